package routing

import (
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// divideSharedPorts assigns each host to one of the two entrypoints on a port that both serves HTTPS and passes TLS through. An
// exact host comes before a wildcard, and a wildcard before a route for any host. If both entrypoints have the same host, HTTPS
// wins, as in Traefik.
func (s *settlement) divideSharedPorts() {
	for _, tcp := range s.rules.Entrypoints {
		if https := edge.PortPartner(s.rules.Entrypoints, tcp); tcp.TCP && https != nil {
			s.refusePassThroughOfHTTPSHosts(tcp.Name, https.Name)
			httpsHosts, tcpHosts := s.hostsOn(https.Name), s.hostsOn(tcp.Name)
			s.keepHostsOff(tcp.Name, tcpHosts, httpsHosts)
			s.keepHostsOff(https.Name, httpsHosts, tcpHosts)
		}
	}
}

func (s *settlement) refusePassThroughOfHTTPSHosts(tcp, https string) {
	servedBy := map[string]string{}
	for _, e := range s.entries {
		if claim := s.claimOf[e.Backend]; e.Entrypoint == https && claim != nil && !claim.Idle {
			servedBy[e.Host] = e.Backend
		}
	}
	s.entries = slices.DeleteFunc(s.entries, func(e route.Entry) bool {
		if e.Entrypoint != tcp || e.Backend == "" || servedBy[e.Host] == "" {
			return false
		}
		text := fmt.Sprintf("TLS for %s can't pass through, since %s serves it over HTTPS on the same port", e.Host, servedBy[e.Host])
		s.refuse(s.claimOf[e.Backend], e.Key, route.Reason{Code: problem.RouteTaken, Text: text})
		return true
	})
}

// hostsOn returns the hosts that have an entry on an entrypoint. The value is true if one of a host's entries has a backend.
func (s *settlement) hostsOn(entrypoint string) map[string]bool {
	hosts := map[string]bool{}
	for _, e := range s.entries {
		if e.Entrypoint == entrypoint {
			hosts[e.Host] = hosts[e.Host] || e.Backend != ""
		}
	}
	return hosts
}

// keepHostsOff keeps an entrypoint's wildcard and any-host routes from matching the hosts that the port's other entrypoint
// routes. It adds an entry without a backend for each such host. own and others are the results of hostsOn for the two.
func (s *settlement) keepHostsOff(entrypoint string, own, others map[string]bool) {
	for host, isRouted := range others {
		_, hasEntry := own[host]
		if isRouted && !hasEntry && (own[route.WildcardOf(host)] || own[plan.AnyHost]) {
			s.entries = append(s.entries, route.Entry{Key: route.Key{Entrypoint: entrypoint, Host: host}})
		}
	}
}
