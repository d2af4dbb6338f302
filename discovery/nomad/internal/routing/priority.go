package routing

import (
	"cmp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// HAProxy takes the longest path that matches. Traefik takes the router with the highest
// priority. The two agree once each route that a shorter one outranks is left out.

// priorityOf ranks a route of ours as Traefik would its rule, by length.
func priorityOf(r plan.Route) int {
	switch {
	case r.Priority > 0:
		return r.Priority
	case r.Backend == "":
		return 0
	case r.Path == "":
		return plan.BasePriority + len("Host(``)"+r.Host)
	}
	return plan.BasePriority + len("Host(``) && PathPrefix(``)"+r.Host+r.Path)
}

// covers reports whether a matches all that b does. Neither matches by segments.
func covers(a, b plan.Route) bool {
	if a.Match == plan.MatchExact {
		return b.Match == plan.MatchExact && a.Path == b.Path
	}
	return strings.HasPrefix(b.Path, a.Path)
}

func byPriority(routes []plan.Route, namespaceOf map[string]string) []plan.Route {
	type site struct{ entrypoint, host string }
	foreign, perEntrypoint := map[site]bool{}, map[string]int{}
	for _, r := range routes {
		if r.Priority > 0 {
			foreign[site{r.Entrypoint, r.Host}] = true
		}
		if r.TCP {
			perEntrypoint[r.Entrypoint]++
		}
	}
	if len(foreign)+len(perEntrypoint) == 0 {
		return routes
	}
	var settled []plan.Route
	groups := map[site][]plan.Route{}
	for _, r := range routes {
		if r.TCP && r.Host == plan.AnyHost && perEntrypoint[r.Entrypoint] == 1 {
			sole := r
			sole.Path, sole.Match = convention.SoleRoutePath, plan.MatchPrefix
			settled = append(settled, sole)
		}
		if at := (site{r.Entrypoint, r.Host}); foreign[at] || foreign[site{r.Entrypoint, plan.AnyHost}] && !r.TCP {
			groups[at] = append(groups[at], withoutSegments(r)...)
		} else {
			settled = append(settled, r)
		}
	}
	for at, group := range groups {
		var hostless []plan.Route
		if at.host != plan.AnyHost && !group[0].TCP {
			hostless = groups[site{at.entrypoint, plan.AnyHost}]
		}
		settled = append(settled, survivors(group, hostless, namespaceOf)...)
	}
	return settled
}

func withoutSegments(r plan.Route) []plan.Route {
	if r.Match != plan.MatchSegments {
		return []plan.Route{r}
	}
	prefix, exact := r, r
	if prefix.Match = plan.MatchPrefix; r.Path == "" {
		return []plan.Route{prefix}
	}
	prefix.Path, exact.Match = r.Path+"/", plan.MatchExact
	return []plan.Route{prefix, exact}
}

// survivors gives those of one host's routes that no other of their namespace outranks. A route
// without a host is tried last, so it is copied in where one of the host's would take its requests.
func survivors(group, hostless []plan.Route, namespaceOf map[string]string) (kept []plan.Route) {
	peers := func(a, b plan.Route) bool { return namespaceOf[a.Backend] == namespaceOf[b.Backend] }
	hostless = slices.DeleteFunc(slices.Clone(hostless), func(r plan.Route) bool { return r.Priority == 0 })
	for _, r := range hostless {
		if slices.ContainsFunc(group, func(own plan.Route) bool { return covers(own, r) && peers(own, r) }) {
			r.Host = group[0].Host
			group = append(group, r)
		}
	}
	// Of equals, the one that lets fewer in comes first.
	slices.SortStableFunc(group, func(a, b plan.Route) int {
		return cmp.Or(cmp.Compare(priorityOf(b), priorityOf(a)), cmp.Compare(b.Refusal, a.Refusal), cmp.Compare(len(b.Chain), len(a.Chain)), byPlace(a, b))
	})
	for _, r := range group {
		outranks := func(other plan.Route) bool {
			sameKey := other.Host == r.Host && covers(other, r) && covers(r, other)
			return sameKey || covers(other, r) && peers(other, r) && priorityOf(other) > priorityOf(r)
		}
		if !slices.ContainsFunc(kept, outranks) && !slices.ContainsFunc(hostless, outranks) {
			kept = append(kept, r)
		}
	}
	return kept
}
