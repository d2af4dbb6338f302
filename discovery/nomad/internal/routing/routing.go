// Package routing settles which backend gets each route, and which namespace owns
// each host. It does no I/O and reads no clock.
package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// Claim is one existing backend's wish for routes.
type Claim struct {
	Backend   string
	Namespace string
	Routes    []plan.Route
	Since     uint64
	// Idle backends have no instance, and give way to their own namespace's.
	Idle bool
}

// Routing is the routes map, and by backend why it did not get a route.
type Routing struct {
	Routes   []plan.Route
	Refusals map[string][]string
}

// owners decides which namespace may use a host.
type owners struct {
	assigned map[string]string
	claimed  map[string]string
}

// assignee looks a host up in the operator's list, where a wildcard covers any depth.
func (o owners) assignee(host string) string {
	if namespace, ok := o.assigned[host]; ok {
		return namespace
	}
	for _, parent, ok := strings.Cut(host, "."); ok; _, parent, ok = strings.Cut(parent, ".") {
		if namespace, ok := o.assigned["*."+parent]; ok {
			return namespace
		}
	}
	return ""
}

func wildcardOf(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

// take gives the host to a namespace, or says why not.
func (o owners) take(host, namespace string) (refusal string) {
	assignee := o.assignee(host)
	switch owner, wildcardOwner := o.claimed[host], o.claimed[wildcardOf(host)]; {
	case assignee != "" && assignee != namespace:
		return fmt.Sprintf("the operator has assigned %s to namespace %s", host, assignee)
	case owner != "" && owner != namespace:
		return fmt.Sprintf("%s belongs to namespace %s, which claimed it first", host, owner)
	case assignee == "" && owner == "" && wildcardOwner != "" && wildcardOwner != namespace:
		return fmt.Sprintf("%s lies under %s, which namespace %s claimed first", host, wildcardOf(host), wildcardOwner)
	}
	o.claimed[host] = namespace
	return ""
}

// Settle decides between the claims. previous is the last result, which carries the
// ownership of hosts; assigned maps hosts to namespaces by the operator's word.
func Settle(claims []Claim, previous []plan.Route, assigned map[string]string) Routing {
	namespaceOf := make(map[string]string, len(claims))
	for _, claim := range claims {
		namespaceOf[claim.Backend] = claim.Namespace
	}
	type place struct{ host, path string }
	hosts := owners{assigned: assigned, claimed: map[string]string{}}
	holder, keeper := map[place]string{}, map[string]string{}
	for _, route := range previous {
		namespace, exists := namespaceOf[route.Backend]
		if assignee := hosts.assignee(route.Host); !exists || assignee != "" && assignee != namespace {
			continue
		}
		hosts.claimed[route.Host], keeper[route.Host] = namespace, route.Backend
		if !route.Held {
			holder[place{route.Host, route.Path}] = route.Backend
		}
	}

	claims = slices.DeleteFunc(slices.Clone(claims), func(c Claim) bool { return len(c.Routes) == 0 })
	slices.SortFunc(claims, func(a, b Claim) int { return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Backend, b.Backend)) })
	result := Routing{Refusals: map[string][]string{}}
	refuse := func(backend, reason string) {
		if !slices.Contains(result.Refusals[backend], reason) {
			result.Refusals[backend] = append(result.Refusals[backend], reason)
		}
	}
	taken, routed := map[place]string{}, map[string]bool{}
	// Holders with instances go first, then newcomers, then the idle.
	for _, turn := range []struct{ idle, holds bool }{{false, true}, {false, false}, {true, true}, {true, false}} {
		for _, claim := range claims {
			for _, route := range claim.Routes {
				at := place{route.Host, route.Path}
				if claim.Idle != turn.idle || (holder[at] == claim.Backend) != turn.holds {
					continue
				}
				if refusal := hosts.take(route.Host, claim.Namespace); refusal != "" {
					refuse(claim.Backend, refusal)
				} else if taken[at] != "" {
					refuse(claim.Backend, fmt.Sprintf("%s%s already goes to %s", route.Host, route.Path, taken[at]))
				} else {
					route.Backend, taken[at], routed[route.Host] = claim.Backend, claim.Backend, true
					result.Routes = append(result.Routes, route)
				}
			}
		}
	}

	for host, backend := range keeper {
		if !routed[host] {
			result.Routes = append(result.Routes, plan.Route{Host: host, Backend: backend, Held: true})
		}
	}
	// Paths that a host's owner does not route must not fall to a stranger's wildcard.
	for _, byHost := range []map[string]string{hosts.claimed, assigned} {
		for host, namespace := range byHost {
			wildcard, root := wildcardOf(host), place{host: host}
			if routed[wildcard] && hosts.claimed[wildcard] != namespace && taken[root] == "" && host != wildcard {
				taken[root] = "-"
				result.Routes = append(result.Routes, plan.Route{Host: host})
			}
		}
	}
	slices.SortFunc(result.Routes, byPlace)
	return result
}

func byPlace(a, b plan.Route) int {
	return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Backend, b.Backend))
}

// Contested reports whether settled routes may bear on a claim to a host.
func Contested(routes []plan.Route, host string) bool {
	has := func(host string) bool {
		_, found := slices.BinarySearchFunc(routes, host, func(r plan.Route, host string) int { return cmp.Compare(r.Host, host) })
		return found
	}
	return strings.HasPrefix(host, "*") || has(host) || has(wildcardOf(host))
}

// Merge gives settled routes with some more.
func Merge(routes, more []plan.Route) []plan.Route {
	merged := append(make([]plan.Route, 0, len(routes)+len(more)), routes...)
	for _, route := range more {
		at, _ := slices.BinarySearchFunc(merged, route, byPlace)
		merged = slices.Insert(merged, at, route)
	}
	return merged
}
