package looptest

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// configurePolicies writes a config with these policies, each as "name: {...}", whose source reads Traefik's tags too.
func (s *stack) configurePolicies(policies ...string) {
	s.Helper()
	s.configure("haproxy_nomad:\n  policies: {"+strings.Join(policies, ", ")+"}\n", "traefik_tags: true")
}

// withMiddlewares gives a service with a Traefik router for the host NAME.test, and further tags as for rig.TraefikTagged.
func withMiddlewares(name, middlewares string, tags ...string) testbed.Service {
	return rig.TraefikTagged(name, append([]string{"r." + name + ".rule=Host('" + name + ".test')", "r." + name + ".middlewares=" + middlewares}, tags...)...)
}

// serveNewcomer registers a new service and waits for it. That takes a reload, which also loads all earlier changes.
func (s *stack) serveNewcomer() {
	s.Helper()
	app := s.Origin().Address
	s.register("default", rig.Routed("newcomer", "newcomer.test"), app)
	s.Await(visit{URL: "http://newcomer.test", Status: 200, Body: app})
}

// awaitFromNewClients is Await with another client address for each try, so that waiting uses up no client's limit.
func (s *stack) awaitFromNewClients(v visit) {
	s.Helper()
	tries := 0
	s.Eventually(v.URL+" goes as it should", func() error {
		tries++
		v.From = fmt.Sprintf("127.1.%d.%d", tries/250, tries%250+1)
		return v.Judge(s.Try(v))
	})
}

// checkClosed makes a visit that must find no route, or one that serves nobody.
func (s *stack) checkClosed(v visit) {
	s.Helper()
	if got := s.Try(v); got.Status != http.StatusNotFound && got.Status != http.StatusServiceUnavailable {
		s.Errorf("%s got %v, want it closed", v.URL, got)
	}
}
