package test

import (
	"testing"
)

func TestAnInstanceWaitsUntilItsJobHasBeenRead(t *testing.T) {
	s := newRoutingStack(t)
	nomad := s.startRelay()
	s.configure(officePolicy, "address: "+nomad.server.URL)
	nomad.jobsFail.Store(true)
	s.start()
	defer s.keepVisiting(visit{url: "http://web.test"}, 0, 404, 503, 403)()
	service := tagged("web", "domain=web.test")
	service.Meta = map[string]string{"haproxy_policies": "office"}
	s.register("default", service, s.origin().address)
	s.waitForProblem("its new instances wait")
	s.await(visit{url: "http://web.test", status: 503})
	nomad.jobsFail.Store(false)
	s.await(visit{url: "http://web.test", from: "127.0.0.6", status: 200})
}

func TestAnUpdateInPlaceKeepsARestrictionInMeta(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	defer s.keepVisiting(visit{url: "http://web.test"}, 0, 404, 503, 403)()
	service := tagged("web", "domain=web.test")
	service.Meta = map[string]string{"haproxy_allow": "127.0.0.6"}
	// Each has another port, and so another registration of the same allocation.
	for _, address := range s.addresses(12) {
		s.register("default", service, address)
		s.await(visit{url: "http://web.test", from: "127.0.0.6", status: 200, body: address})
	}
}
