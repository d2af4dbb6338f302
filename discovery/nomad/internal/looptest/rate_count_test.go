package looptest

import (
	"slices"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

func TestAChangeOfAPolicyKeepsItsRateCounts(t *testing.T) {
	t.Parallel()
	// Each client has made 3 requests before the change.
	for name, c := range map[string]struct {
		limit string
		left  int
	}{
		"requests":    {"{requests: 5, per: 1h}", 2},
		"per":         {"{requests: 3, per: 2h}", 0},
		"another key": {"{requests: 3, per: 1h}", 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newRoutingStack(t)
			// The header tells when the change is loaded.
			s.configurePolicies("limited: {rate_limit: {requests: 3, per: 1h}, response_headers: {X-Version: old}}")
			hosts := s.registerPickers("limited", s.Origin().Address)
			s.start()
			awaitVersion := func(version string) {
				for _, host := range hosts {
					s.awaitFromNewClients(visit{URL: "http://" + host, Status: 200, Wants: rig.Headers("X-Version: " + version)})
				}
			}
			useUp := func(requests int) {
				t.Helper()
				for _, host := range hosts {
					s.Check(slices.Repeat([]visit{{URL: "http://" + host, Status: 200}}, requests)...)
					s.Check(visit{URL: "http://" + host, Status: 429})
				}
			}
			awaitVersion("old")
			s.waitUntilReady()
			s.HAProxy.WaitForPeers()
			useUp(3)

			s.configurePolicies("limited: {rate_limit: " + c.limit + ", response_headers: {X-Version: new}}")
			awaitVersion("new")
			// A new worker has the counts once the old one has ended, and no further reload may follow.
			s.stop()
			s.WaitForOneWorker()
			useUp(c.left)
		})
	}
}

func TestARateLimitThatIsNamedTwiceCountsARequestOnce(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  policies: {limit: {rate_limit: {requests: 4, per: 1h}}}\n  namespace_policies: {default: [limit]}\n", "traefik_tags: true")
	s.serve(withMiddlewares("web", "under,limit@file", "m.under.addprefix.prefix=/api"))
	s.start()
	s.awaitFromNewClients(visit{URL: "http://web.test", Status: 200})
	s.Check(slices.Repeat([]visit{{URL: "http://web.test", Status: 200}}, 4)...)
	s.Check(visit{URL: "http://web.test", Status: 429})
}
