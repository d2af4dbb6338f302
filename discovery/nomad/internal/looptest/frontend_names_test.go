package looptest

import (
	"fmt"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestAnEntrypointMayBeNamedLikeATCPPort(t *testing.T) {
	s := newStack(t)
	port, app, database := testbed.Port(t), s.Origin().Address, s.Origin().Address
	// Only a port without an address gives its frontend such a name.
	s.configure(fmt.Sprintf("haproxy_nomad:\n  entrypoints: {tcp-%d: {bind: '%s'}}\n  tcp: [{bind: ':%[1]d', service: default/database}]\n", port, s.Ingress))
	s.register("default", rig.Routed("web", "web.test"), app)
	s.register("default", testbed.Service{Name: "database"}, database)
	s.start()
	both := []visit{{URL: "http://web.test", Status: 200, Body: app}, {To: testbed.Loopback(port), URL: "http://any.test", Status: 200, Body: database}}
	s.Await(both...)
	for i := range 3 {
		name := fmt.Sprint("newcomer", i)
		s.register("default", testbed.Service{Name: name}, app)
		s.Serves(rig.BackendOf("default", name), app)
		s.Check(both...)
	}
	s.restart()
	s.waitUntilReady()
	s.Check(both...)
	s.WaitForNoProblem()
}
