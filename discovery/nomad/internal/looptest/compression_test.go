package looptest

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

func TestOnlyTheRouterWithCompressIsCompressed(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	s.register("default", withMiddlewares("web", "pack", "m.pack.compress=true", "r.plain.rule=Host('plain.test')"), s.Origin().Address)
	s.start()
	gzip := rig.Headers("Accept-Encoding: gzip")
	visits := []visit{
		{URL: "http://web.test/large", Sends: gzip, Status: 200, Wants: rig.Headers("Content-Encoding: gzip")},
		{URL: "http://web.test/large", Status: 200, Wants: rig.Headers("Content-Encoding: ")},
		// The app may still compress by itself.
		{URL: "http://plain.test/large", Sends: gzip, Status: 200, Wants: rig.Headers("Content-Encoding: ", "Got-Accept-Encoding: gzip")},
	}
	s.Await(visits...)
	s.StartPatrol(visits...).Stop()
}
