package routing

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// HAProxy takes the longest path that matches. Traefik takes the router with the highest priority. To get Traefik's result from
// HAProxy, a route is left out of the map if a route with a shorter path outranks it.

// priorityOf returns an entry's priority. A route from our own tags has none, so it gets the one that Traefik would give to
// the same route: the length of its rule.
func priorityOf(e route.Entry) int {
	switch {
	case e.Ranked:
		return e.Priority
	case e.Backend == "":
		return math.MinInt
	case e.Path == "":
		return len("Host(``)" + e.Host)
	}
	return len("Host(``) && PathPrefix(``)" + e.Host + e.Path)
}

// covers reports whether a matches every path that b does. Neither may have plan.MatchSegments.
func covers(a, b route.Entry) bool {
	if a.Match == plan.MatchExact {
		return b.Match == plan.MatchExact && a.Path == b.Path
	}
	return strings.HasPrefix(b.Path, a.Path)
}

// hostOn is a key that groups entries by entrypoint, host and set of conditions.
type hostOn struct {
	entrypoint, host string
	when             condition.Set
}

// byPriority returns the entries without those that are outranked.
func (s *settlement) byPriority() []route.Entry {
	hasRanked, tcpRoutes := map[hostOn]bool{}, map[string]int{}
	for i := range s.entries {
		e := &s.entries[i]
		if e.Ranked {
			hasRanked[hostOn{e.Entrypoint, e.Host, e.When}] = true
		}
		if e.TCP {
			tcpRoutes[e.Entrypoint]++
		}
	}
	if len(hasRanked)+len(tcpRoutes) == 0 {
		return s.entries
	}
	var settled []route.Entry
	groups := map[hostOn][]route.Entry{}
	for _, e := range s.entries {
		if e.TCP && e.Host == plan.AnyHost && tcpRoutes[e.Entrypoint] == 1 {
			sole := e
			sole.Path, sole.Match = convention.SoleRoutePath, plan.MatchPrefix
			settled = append(settled, sole)
		}
		if at := (hostOn{e.Entrypoint, e.Host, e.When}); hasRanked[at] || hasRanked[hostOn{e.Entrypoint, plan.AnyHost, e.When}] && !e.TCP {
			groups[at] = append(groups[at], withoutSegments(e)...)
		} else {
			settled = append(settled, e)
		}
	}
	for at, group := range groups {
		groups[at] = s.withoutReplaced(group)
	}
	for at, group := range groups {
		var hostless []route.Entry
		if at.host != plan.AnyHost && !group[0].TCP {
			hostless = groups[hostOn{at.entrypoint, plan.AnyHost, at.when}]
		}
		settled = append(settled, s.survivors(group, hostless)...)
	}
	return settled
}

// withoutSegments replaces an entry that matches by segments with its equivalents: /a becomes the prefix /a/ and the exact path
// /a. It returns any other entry unchanged.
func withoutSegments(e route.Entry) []route.Entry {
	if e.Match != plan.MatchSegments {
		return []route.Entry{e}
	}
	prefix, exact := e, e
	prefix.Match, exact.Match = plan.MatchPrefix, plan.MatchExact
	if e.Path == "" {
		return []route.Entry{prefix}
	}
	prefix.Path += "/"
	return []route.Entry{prefix, exact}
}

func (s *settlement) sameNamespace(a, b route.Entry) bool {
	first, second := s.claimOf[a.Backend], s.claimOf[b.Backend]
	return first == second || first != nil && second != nil && first.Namespace == second.Namespace
}

// givesWay reports whether the first entry should yield to the second: both have the same host, path and namespace, and the
// second's backend is more ready to serve. That happens when a deploy moves a route to another backend, by changing its
// priority or by switching between our tags and Traefik's.
func (s *settlement) givesWay(e, to route.Entry) bool {
	readiness := func(e route.Entry) int {
		switch claim := s.claimOf[e.Backend]; {
		case claim == nil || claim.Idle:
			return 0
		case claim.Standby && e.Closed == nil:
			return 1
		}
		return 2
	}
	samePath := strings.TrimSuffix(e.Path, "/") == strings.TrimSuffix(to.Path, "/")
	return samePath && e.Host == to.Host && s.sameNamespace(e, to) && readiness(e) < readiness(to)
}

// withoutReplaced drops each entry that gives way to another entry, if that other entry matches all of its requests.
func (s *settlement) withoutReplaced(group []route.Entry) []route.Entry {
	return slices.DeleteFunc(slices.Clone(group), func(e route.Entry) bool {
		return slices.ContainsFunc(group, func(live route.Entry) bool { return covers(live, e) && s.givesWay(e, live) })
	})
}

// survivors returns those of one host's routes that no other route of their namespace outranks.
//
// HAProxy tries the routes without a host last, whatever their priority. So such a route is copied to this host if one of
// the host's own routes would otherwise take its requests.
func (s *settlement) survivors(group, hostless []route.Entry) (kept []route.Entry) {
	hostless = slices.DeleteFunc(slices.Clone(hostless), func(e route.Entry) bool { return !e.Ranked })
	group = slices.Clone(group)
	for _, e := range hostless {
		if slices.ContainsFunc(group, func(own route.Entry) bool { return covers(own, e) && s.sameNamespace(own, e) }) {
			e.Host = group[0].Host
			group = append(group, e)
		}
	}
	slices.SortStableFunc(group, func(a, b route.Entry) int {
		return cmp.Or(cmp.Compare(priorityOf(b), priorityOf(a)), cmp.Compare(openness(a), openness(b)), a.Compare(b.Key), cmp.Compare(a.Backend, b.Backend))
	})
	for _, e := range group {
		outranks := func(other route.Entry) bool {
			sameRequests := other.Host == e.Host && covers(other, e) && covers(e, other)
			return sameRequests || covers(other, e) && s.sameNamespace(other, e) && priorityOf(other) > priorityOf(e) && !s.givesWay(other, e)
		}
		if !slices.ContainsFunc(kept, outranks) && !slices.ContainsFunc(hostless, outranks) {
			kept = append(kept, e)
		}
	}
	return kept
}

// openness ranks an entry by how many clients it may let in: 0 if closed, 1 if restricted, and 2 if open. The lower rank wins a
// tie.
func openness(e route.Entry) int {
	switch {
	case e.Closed != nil:
		return 0
	case e.Lists.Backend != "" || e.Allow != nil:
		return 1
	}
	return 2
}
