package looptest

import (
	"net/http"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// newTwoSourceStack has prod's web.test behind auth/login. Each source's auth server lets everyone in, and is not yet registered.
func newTwoSourceStack(t *testing.T, moreKeys string) (s *stack, dev, prod *rig.Origin) {
	s = newRoutingStack(t)
	s.clusterOf("dev")
	s.clusterOf("prod").register("default", rig.Tagged("web", "domain=web.test", "policies=sso"), s.Origin().Address)
	s.configureSources("haproxy_nomad:\n  policies: {sso: {forward_auth: {service: auth/login, path: /"+moreKeys+"}}}\n",
		[]string{"name: dev"}, []string{"name: prod"})
	return s, s.Origin(), s.Origin()
}

func (s *stack) registerAuth(source string, server *rig.Origin) testbed.Job {
	return s.clusterOf(source).register("auth", testbed.Service{Name: "login"}, server.Address)
}

func TestAnAuthServiceThatTwoSourcesHaveLetsNobodyIn(t *testing.T) {
	s, dev, prod := newTwoSourceStack(t, "")
	s.registerAuth("prod", prod)
	s.start()
	s.Await(visit{URL: "http://web.test", Status: 200})

	s.registerAuth("dev", dev)
	s.Eventually("the route is closed", func() error {
		got := s.Try(visit{URL: "http://web.test"})
		if dev.Requests.Load() > 0 {
			t.Fatalf("dev's auth server was asked about a request to prod, which got %v", got)
		}
		return rig.Same(got.Status, http.StatusServiceUnavailable)
	})
	s.WaitForProblem("source")
	s.waitUntilReady()
	s.Check(visit{URL: "http://web.test", Status: 503})
	testbed.Must(t, rig.Same(dev.Requests.Load(), 0))
}

func TestOnlyTheNamedSourcesAuthServiceIsAsked(t *testing.T) {
	s, dev, prod := newTwoSourceStack(t, ", source: prod")
	s.registerAuth("dev", dev)
	s.start()
	s.waitUntilReady()
	s.Await(visit{URL: "http://web.test", Status: 503})

	job := s.registerAuth("prod", prod)
	s.Await(visit{URL: "http://web.test", Status: 200})
	if prod.Requests.Load() == 0 {
		t.Error("prod's auth server was not asked")
	}

	s.clusterOf("prod").stopJob(job)
	s.Await(visit{URL: "http://web.test", Status: 503})
	if asked := dev.Requests.Load(); asked > 0 {
		t.Errorf("dev's auth server was asked %d times", asked)
	}
}
