// Package routing settles which backend gets each route, and which namespace owns
// each host. It does no I/O and reads no clock.
package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
)

// Claim is one existing backend's wish for routes.
type Claim struct {
	Backend   string
	Namespace string
	Service   string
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

// place is what two routes can't share.
type place struct {
	entrypoint, host, path string
	match                  plan.Match
	priority               int
}

func placeOf(r plan.Route) place { return place{r.Entrypoint, r.Host, r.Path, r.Match, r.Priority} }

// settlement is one call of Settle.
type settlement struct {
	Routing
	rules       Rules
	hosts       owners
	namespaceOf map[string]string
	// holder has the backend that had each place, and taken the one that has it now.
	holder, taken map[place]string
	routed        map[string]bool
	// earlier has the last routes with policies, while some of those are not loaded.
	earlier map[place]plan.Route
}

// Settle decides between the claims. previous is the last result, which carries the ownership of hosts.
func Settle(claims []Claim, previous []plan.Route, rules Rules) Routing {
	s := settlement{
		Routing: Routing{Refusals: map[string][]string{}, Routes: make([]plan.Route, 0, len(previous))}, rules: rules,
		hosts:       owners{rules.Domains, rules.DefaultOwners(), map[string]string{}},
		namespaceOf: make(map[string]string, len(claims)), holder: make(map[place]string, len(previous)), taken: make(map[place]string, len(previous)),
		routed: map[string]bool{}, earlier: map[place]plan.Route{},
	}
	for _, claim := range claims {
		s.namespaceOf[claim.Backend] = claim.Namespace
	}
	keeper := map[string]string{}
	for _, route := range previous {
		namespace, exists := s.namespaceOf[route.Backend]
		if exists && s.hosts.keeps(route, namespace) {
			s.hosts.claimed[route.Host], keeper[route.Host] = namespace, route.Backend
		}
		if exists && !route.Held {
			s.holder[placeOf(route)] = route.Backend
		}
		if route.Policies != "" && len(rules.Unloaded) > 0 {
			s.earlier[placeOf(route)] = route
		}
	}
	s.hearAll(claims)
	for host, backend := range keeper {
		if !s.routed[host] {
			s.Routes = append(s.Routes, plan.Route{Host: host, Backend: backend, Held: true})
		}
	}
	s.shieldFromWildcards()
	s.Routes = byPriority(s.Routes, s.namespaceOf)
	slices.SortFunc(s.Routes, byPlace)
	return s.Routing
}

func (s *settlement) hearAll(claims []Claim) {
	claims = slices.DeleteFunc(slices.Clone(claims), func(c Claim) bool { return len(c.Routes) == 0 })
	slices.SortFunc(claims, func(a, b Claim) int { return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Backend, b.Backend)) })
	for i := range claims {
		claims[i].Routes = s.expand(claims[i])
	}
	s.spreadPatterns(claims)
	// Holders with instances go first, then newcomers, then the idle.
	for _, turn := range []struct{ idle, holds bool }{{false, true}, {false, false}, {true, true}, {true, false}} {
		for _, claim := range claims {
			for _, route := range claim.Routes {
				if claim.Idle == turn.idle && (s.holder[placeOf(route)] == claim.Backend) == turn.holds {
					s.hear(claim, route)
				}
			}
		}
	}
}

func (s *settlement) expand(claim Claim) (all []plan.Route) {
	for _, route := range claim.Routes {
		route.Namespace, route.Service = claim.Namespace, claim.Service
		if path, grantee := s.hosts.grant(route); grantee != "" && route.Match == plan.MatchPrefix && route.Path == path {
			// As a plain prefix it would reach past the grant.
			route.Match = plan.MatchSegments
		}
		entries := s.rules.Expand(route, claim.Namespace)
		if len(entries) == 0 {
			s.refuse(claim, cmp.Or(route.Refusal, fmt.Sprintf("no entrypoint takes %s%s", route.Host, route.Path)))
		}
		for _, entry := range entries {
			if entry = s.untilLoaded(entry); edge.IsNews(entry, entries) {
				s.refuse(claim, entry.Refusal)
			}
			// A Target without entrypoints knows no refused route.
			if entry.Refusal == "" || s.rules.Lacks != nil {
				all = append(all, entry)
			}
		}
	}
	return all
}

// untilLoaded keeps a route's earlier allow-list while HAProxy runs the earlier rest of its
// policy. A policy that trades its allow-list for a login would have neither in between.
func (s *settlement) untilLoaded(entry plan.Route) plan.Route {
	for _, name := range s.rules.Unloaded {
		if !slices.Contains(edge.Words(entry.Policies), name) {
			continue
		}
		if before := s.earlier[placeOf(entry)]; before.Refusal == "" && slices.Contains(edge.Words(before.Policies), name) {
			entry.Allow = edge.Intersect(entry.Allow, before.Allow)
		} else {
			entry.Refusal = cmp.Or(entry.Refusal, fmt.Sprintf("policy %s has changed, and waits for a reload", name))
		}
	}
	return entry
}

func (s *settlement) hear(claim Claim, route plan.Route) {
	at := placeOf(route)
	switch refusal := s.hosts.take(route, claim.Namespace); {
	case refusal != "":
		s.refuse(claim, refusal)
	case s.taken[at] == claim.Backend:
	case s.taken[at] != "":
		s.refuse(claim, fmt.Sprintf("%s%s already goes to %s", route.Host, route.Path, s.taken[at]))
	default:
		route.Backend, s.taken[at] = claim.Backend, claim.Backend
		s.routed[route.Host] = s.routed[route.Host] || s.hosts.keeps(route, claim.Namespace)
		s.Routes = append(s.Routes, route)
	}
}

// refuse tells a claim why, unless it has no instance, and so nobody who could mend it.
func (s *settlement) refuse(claim Claim, reason string) {
	if !claim.Idle && !slices.Contains(s.Refusals[claim.Backend], reason) {
		s.Refusals[claim.Backend] = append(s.Refusals[claim.Backend], reason)
	}
}

// shieldFromWildcards keeps the paths that a host's owner does not route from a stranger's wildcard.
func (s *settlement) shieldFromWildcards() {
	entrypointsOf := map[string][]string{}
	for _, route := range s.Routes {
		if strings.HasPrefix(route.Host, "*.") && !route.Held && !slices.Contains(entrypointsOf[route.Host], route.Entrypoint) {
			entrypointsOf[route.Host] = append(entrypointsOf[route.Host], route.Entrypoint)
		}
	}
	if len(entrypointsOf) == 0 {
		return
	}
	hasRoot := map[place]bool{}
	for _, route := range s.Routes {
		if route.Path == "" && !route.Held {
			hasRoot[place{entrypoint: route.Entrypoint, host: route.Host}] = true
		}
	}
	for _, byHost := range []map[string]string{s.hosts.claimed, s.rules.Domains} {
		for host, namespace := range byHost {
			wildcard := wildcardOf(host)
			for _, entrypoint := range entrypointsOf[wildcard] {
				if root := (place{entrypoint: entrypoint, host: host}); s.hosts.claimed[wildcard] != namespace && !hasRoot[root] && host != wildcard {
					hasRoot[root] = true
					s.Routes = append(s.Routes, plan.Route{Entrypoint: entrypoint, Host: host})
				}
			}
		}
	}
}

func byPlace(a, b plan.Route) int {
	if a.Host != b.Host {
		return cmp.Compare(a.Host, b.Host)
	}
	return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Entrypoint, b.Entrypoint), cmp.Compare(a.Match, b.Match), cmp.Compare(a.Backend, b.Backend))
}

// Contested reports whether settled routes may bear on a claim to a host.
func Contested(routes []plan.Route, host string) bool {
	has := func(host string) bool {
		_, found := slices.BinarySearchFunc(routes, host, func(r plan.Route, host string) int { return cmp.Compare(r.Host, host) })
		return found
	}
	return strings.HasPrefix(host, "*") || has(host) || has(wildcardOf(host)) || has(plan.AnyHost)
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
