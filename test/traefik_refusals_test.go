package test

import (
	"crypto/tls"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestABlockThatRedirectsStillBlocksOverHTTPS(t *testing.T) {
	d := newDuel(t)
	d.add("site", "r.site.rule=Host('site.test')", "r.block.rule=Host('site.test') && PathPrefix('/admin')", "r.block.service=noop@internal",
		"r.block.middlewares=up", "m.up.redirectscheme.scheme=https", "r.other.rule=Host('other.test')", "r.other.tls=true", "r.other.entrypoints=webSecure")
	d.begin()
	d.agree(visit{url: "http://site.test/admin", status: 302}, visit{url: "http://site.test/", status: 200})
	d.agree(visit{to: "webSecure", url: "https://site.test/admin", status: 404})

	// Where plain routers are served over TLS too, the site's is, and so the block must be.
	testbed.WriteFile(t, d.configFile, strings.Replace(testbed.ReadFile(t, d.configFile), "only_tls_routers: true", "only_tls_routers: false", 1))
	d.daemon.Signal(syscall.SIGHUP)
	d.await(visit{to: d.ours["webSecure"], tls: &tls.Config{InsecureSkipVerify: true}, url: "https://site.test/admin", status: 418})
}
