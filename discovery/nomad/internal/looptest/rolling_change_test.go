package looptest

import (
	"net"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// rollOver replaces the two instances of a version by two of another service definition, one at a time, under a patrol.
func (s *stack) rollOver(old *version, oldAddresses []string, next testbed.Service, patrol *rig.Patrol) (addresses []string) {
	s.Helper()
	for _, leaving := range oldAddresses {
		address := s.Origin().Address
		addresses = append(addresses, address)
		s.deploy(jobOf(next), address)
		s.Eventually("the new instance is in HAProxy", func() error { return rig.Same(s.isEnabled(address), true) })
		patrol.Run()
		old.end(leaving)
		s.Eventually("the old instance has left HAProxy", func() error { return rig.Same(s.isEnabled(leaving), false) })
		patrol.Run()
	}
	return addresses
}

// isEnabled reports whether any backend of the worker may send requests to an address.
func (s *stack) isEnabled(address string) bool {
	const ip, operational, administrative, port = 4, 5, 6, 18
	for line := range strings.Lines(s.HAProxy.Command("show servers state")) {
		if f := strings.Fields(line); len(f) > port && net.JoinHostPort(f[ip], f[port]) == address && f[operational] == "2" && f[administrative] == "0" {
			return true
		}
	}
	return false
}

func TestARollingChangeOfDialectLosesNoRequest(t *testing.T) {
	t.Parallel()
	ours := rig.Routed("web", "web.test")
	traefik := func(tags ...string) testbed.Service {
		return rig.TraefikTagged("web", append(tags, "r.web.rule=Host('web.test')")...)
	}
	for name, change := range map[string][2]testbed.Service{
		"from Traefik":                 {traefik(), ours},
		"to Traefik":                   {ours, traefik()},
		"from Traefik with priority":   {traefik("r.web.priority=1000"), ours},
		"to Traefik with priority":     {ours, traefik("r.web.priority=1000")},
		"to Traefik with low priority": {ours, traefik("r.web.priority=1")},
		"from a named Traefik service": {traefik("r.web.service=site", "s.site.loadbalancer.server.scheme=http"), ours},
		"to a named Traefik service":   {ours, traefik("r.web.service=site", "s.site.loadbalancer.server.scheme=http")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newRoutingStack(t)
			s.configurePolicies()
			addresses := s.Addresses(2)
			old := s.deploy(jobOf(change[0]), addresses...)
			s.start()
			s.AnswersOnly("web.test", addresses...)

			patrol := s.StartPatrol(visit{URL: "http://web.test", Status: 200})
			addresses = s.rollOver(old, addresses, change[1], patrol)
			s.AnswersOnly("web.test", addresses...)
			patrol.Stop()
		})
	}
}

func TestARollingChangeOfAMiddlewareLosesNoRequestThatBothVersionsAllow(t *testing.T) {
	t.Parallel()
	hash := strings.TrimPrefix(rig.AnnsBcrypt(t), "ann")
	for name, c := range map[string]struct {
		before, after string
		// throughout must go as it should all the time, and atTheEnd once the old version has gone. Their URLs are left out.
		throughout, atTheEnd []visit
	}{
		"headers": {
			before: "headers.customresponseheaders.X-Version=1", after: "headers.customresponseheaders.X-Version=2",
			throughout: []visit{{Status: 200}}, atTheEnd: []visit{{Status: 200, Wants: rig.Headers("X-Version: 2")}},
		},
		"ipallowlist": {
			before: "ipallowlist.sourcerange=127.0.0.6/32,127.0.0.8/32", after: "ipallowlist.sourcerange=127.0.0.6/32,127.0.0.10/32",
			throughout: []visit{{From: "127.0.0.6", Status: 200}, {Status: 403}},
			atTheEnd:   []visit{{From: "127.0.0.10", Status: 200}, {From: "127.0.0.8", Status: 403}},
		},
		"basicauth": {
			before: "basicauth.users=ann" + hash + ",bob" + hash, after: "basicauth.users=ann" + hash + ",carol" + hash,
			throughout: []visit{{Sends: loginAs("ann", "secret"), Status: 200}, {Status: 401}},
			atTheEnd:   []visit{{Sends: loginAs("carol", "secret"), Status: 200}, {Sends: loginAs("bob", "secret"), Status: 401}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBothHosts := func(visits []visit) (all []visit) {
				for _, v := range visits {
					for _, v.URL = range []string{"http://web.test", "http://borrower.test"} {
						all = append(all, v)
					}
				}
				return all
			}
			s := newRoutingStack(t)
			s.configurePolicies()
			addresses := s.Addresses(2)
			old := s.deploy(jobOf(withMiddlewares("web", "shared", "m.shared."+c.before)), addresses...)
			s.register("default", withMiddlewares("borrower", "shared"), s.Origin().Address)
			s.start()
			s.Await(onBothHosts(c.throughout)...)

			patrol := s.StartPatrol(onBothHosts(c.throughout)...)
			s.rollOver(old, addresses, withMiddlewares("web", "shared", "m.shared."+c.after), patrol)
			for _, v := range onBothHosts(c.atTheEnd) {
				if v.From == "" {
					s.awaitFromNewClients(v)
				} else {
					s.Await(v)
				}
			}
			patrol.Stop()
		})
	}
}
