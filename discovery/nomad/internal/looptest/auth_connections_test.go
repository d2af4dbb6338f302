package looptest

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

// HAProxy 2.6 loses a reply now and then on a connection that outlives its timeout, so the script must replace its connections.
func TestConnectionsToAnAuthServiceAreKeptButNotForEver(t *testing.T) {
	s := prepareStack(t)
	s.addGlobalLines("  nbthread 1")
	s.HAProxy.Start()
	s.flags.HTTPBind = s.Ingress
	var connections, questions atomic.Int64
	auth := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { questions.Add(1) }))
	auth.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	auth.Start()
	defer auth.Close()
	s.configurePolicies("sso: {forward_auth: {url: '" + auth.URL + "'}}")
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=sso"), s.Origin().Address)
	s.start()
	admitted := visit{URL: "http://web.test", Status: 200}
	s.Await(admitted)
	s.Eventually("a connection has been used again, and then replaced", func() error {
		s.Check(admitted)
		if connections.Load() < 2 || questions.Load() <= connections.Load() {
			return fmt.Errorf("%d questions on %d connections", questions.Load(), connections.Load())
		}
		return nil
	})
}
