package test

import (
	"testing"
)

func TestABlockThatRedirectsStillBlocksOverHTTPS(t *testing.T) {
	d := newDuel(t)
	d.add("site", "r.site.rule=Host('site.test')", "r.block.rule=Host('site.test') && PathPrefix('/admin')", "r.block.service=noop@internal",
		"r.block.middlewares=up", "m.up.redirectscheme.scheme=https", "r.other.rule=Host('other.test')", "r.other.tls=true", "r.other.entrypoints=webSecure")
	d.begin()
	d.agree(visit{url: "http://site.test/admin", status: 302}, visit{url: "http://site.test/", status: 200})
	if theirs, ours := d.outcomes(visit{to: "webSecure", url: "https://site.test/admin"}); theirs != "404" || ours != "418" {
		t.Errorf("Traefik gives %s, and we give %s", theirs, ours)
	}
}
