package routing

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

func hasConditions(e route.Entry) bool { return !e.When.IsZero() }

// settleConditions applies the two rules that concern only routes with conditions.
func (s *settlement) settleConditions() {
	if !slices.ContainsFunc(s.entries, hasConditions) {
		return
	}
	table := route.NewTable(slices.Clone(s.entries))
	s.entries = slices.DeleteFunc(s.entries, func(e route.Entry) bool { return s.refuseWayAround(e, table) })
	for _, e := range table {
		if hasConditions(e) && e.Ranked {
			s.spread(e, table)
		}
	}
}

// refuseWayAround refuses a route with conditions if it lacks a restriction of the route that its requests would otherwise
// take, and reports whether it did. Any client can set a header, and so could bypass that restriction. Only routes from our own
// tags are refused. In Traefik's tags such a router is taken as intended, for example to spare an office network the login.
func (s *settlement) refuseWayAround(e route.Entry, table route.Table) bool {
	if !hasConditions(e) || e.Ranked || e.Closed != nil {
		return false
	}
	other := table.Lookup(route.Request{Entrypoint: e.Entrypoint, Host: e.Host, Path: cmp.Or(e.Path, "/")})
	if other == nil || !s.escapes(e, *other) {
		return false
	}
	s.refuse(s.claimOf[e.Backend], e.Key, route.Reason{Code: problem.BadRestriction, Text: fmt.Sprintf(
		"with %s, a request for %s would get around the restrictions of %s: give it the same policies and allow-list", e.When, e.Key, other.Backend)})
	return true
}

// escapes reports whether e lacks a restriction of another route of the same namespace, so that a request which takes e in its
// place gets around that restriction.
func (s *settlement) escapes(e, other route.Entry) bool {
	if e.Closed != nil || !s.sameNamespace(e, other) {
		return false
	}
	lacking := slices.DeleteFunc(slices.Clone(other.Policies), func(name string) bool { return slices.Contains(e.Policies, name) })
	isWider := e.Allow.Intersect(other.Allow).String() != e.Allow.String()
	lacksMiddlewares := other.Ranked && other.Lists.Backend != "" && other.Lists.Backend != e.Lists.Backend &&
		!slices.Contains(s.claimOf[other.Backend].OpenLists, other.Lists.Backend)
	return other.Closed != nil || isWider || lacksMiddlewares || len(lacking) > 0 && s.rules.KeepsOut(lacking)
}

// spread copies a Traefik router that has no host, or only a host pattern, to each host of its namespace where it outranks a
// route. HAProxy would otherwise try that host's own routes first.
func (s *settlement) spread(e route.Entry, table route.Table) {
	tests := e.When.Tests()
	at := slices.IndexFunc(tests, func(t condition.Test) bool { return t.Kind == condition.Host })
	if e.Host != plan.AnyHost && (at < 0 || e.Host[0] != '*') {
		return
	}
	mayMatch := func(string) bool { return true }
	if at >= 0 {
		hosts := tests[at].Pattern()
		mayMatch = func(host string) bool { return host[0] == '*' || hosts.MatchString(host) }
	}
	namespace, last := s.claimOf[e.Backend].Namespace, e.Host
	for _, own := range table {
		isRival := own.Entrypoint == e.Entrypoint && s.hosts.claimed[own.Host] == namespace && priorityOf(e) > priorityOf(own)
		if isRival && own.Host != last && own.Host != e.Host && mayMatch(own.Host) {
			copied := e
			copied.Host, last = own.Host, own.Host
			s.entries = append(s.entries, copied)
		}
	}
}

// Choices returns the entries that tell HAProxy which sets of conditions to try for a request. table must be r.Table, with any
// login paths added.
func (r Routing) Choices(table route.Table) (choices []route.Entry) {
	isDone := map[hostOn]bool{}
	for _, e := range table {
		if !hasConditions(e) {
			continue
		}
		// A request that matches none of a host's entries falls back to the wildcard's, so the wildcard needs choices of its
		// own too.
		for _, host := range []string{e.Host, route.WildcardOf(e.Host)} {
			if at := (hostOn{entrypoint: e.Entrypoint, host: host}); !isDone[at] && len(table.OfHost(host)) > 0 {
				isDone[at] = true
				choices = append(choices, r.settlement.choicesOf(at, table)...)
			}
		}
	}
	return choices
}

// candidate is an entry that may match a host's requests. level counts HAProxy's fallbacks before it: the host's own entries
// have 0, then come the wildcard's, then those for any host.
type candidate struct {
	route.Entry
	level int
}

// choicesOf returns a host's entries in the table of choices, one for each distinct path among its candidates. The Backend
// field of each holds the ids of the sets of conditions to try, in order.
func (s *settlement) choicesOf(at hostOn, table route.Table) (choices []route.Entry) {
	var all []candidate
	for level, host := range slices.Compact([]string{at.host, route.WildcardOf(at.host), plan.AnyHost}) {
		for _, e := range table.OfHost(host) {
			if e.Entrypoint == at.entrypoint && !e.Held && (level == 0 || host != at.host) {
				for _, plain := range withoutSegments(e) {
					all = append(all, candidate{plain, level})
				}
			}
		}
	}
	isDone := map[route.Key]bool{}
	for _, region := range all {
		key := route.Key{Entrypoint: at.entrypoint + route.ChoicesSuffix, Host: at.host, Path: region.Path, Match: region.Match}
		if isDone[key] {
			continue
		}
		isDone[key] = true
		choice := route.Entry{Key: key}
		for _, id := range s.order(slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return !covers(c.Entry, region.Entry) })) {
			choice.Backend += id + route.ChoiceEnd
		}
		choices = append(choices, choice)
	}
	return choices
}

// order returns the ids of the sets of conditions to try for a request, in order. It leaves out the candidates that lose to the
// route which HAProxy finds without any conditions.
func (s *settlement) order(all []candidate) (ids []string) {
	slices.SortStableFunc(all, byLookup)
	plain := slices.IndexFunc(all, func(c candidate) bool { return !hasConditions(c.Entry) })
	var tried []candidate
	for _, c := range all {
		if hasConditions(c.Entry) && (plain < 0 || s.comesBeforePlain(c, all[plain])) {
			tried = append(tried, c)
		}
	}
	slices.SortStableFunc(tried, func(a, b candidate) int {
		order := s.precedence(a, b)
		if a.Ranked || b.Ranked {
			order = cmp.Or(order, cmp.Compare(openness(a.Entry), openness(b.Entry)))
		}
		return cmp.Or(order, cmp.Compare(len(b.When.Tests()), len(a.When.Tests())), a.When.Compare(b.When))
	})
	for _, c := range s.restrictedFirst(tried) {
		if !slices.Contains(ids, c.When.ID()) {
			ids = append(ids, c.When.ID())
		}
	}
	return ids
}

// comesBeforePlain reports whether a candidate with conditions is tried before the route that a request finds without any.
func (s *settlement) comesBeforePlain(c, plain candidate) bool {
	// refuseWayAround has seen only the route at c's own path. plain may be a longer path, of the host or of its wildcard.
	// Only Traefik's routers may outrank that, or get around its restrictions.
	return !plain.IsLoginPath() && s.precedence(c, plain) <= 0 && (c.Ranked || byLookup(c, plain) <= 0 && !s.escapes(c.Entry, plain.Entry))
}

// restrictedFirst returns the candidates in their order, except that each is moved ahead of the first route from our own tags
// that would get around its restrictions. If each of two has a restriction that the other lacks, the narrower one stays first.
func (s *settlement) restrictedFirst(tried []candidate) (ordered []candidate) {
	for _, c := range tried {
		at := slices.IndexFunc(ordered, func(earlier candidate) bool {
			return !earlier.Ranked && s.escapes(earlier.Entry, c.Entry) && !s.escapes(c.Entry, earlier.Entry)
		})
		if at < 0 {
			at = len(ordered)
		}
		ordered = slices.Insert(ordered, at, c)
	}
	return ordered
}

// byLookup compares candidates in the order of HAProxy's look-up: the lowest level first, and then the longest path.
func byLookup(a, b candidate) int {
	length := func(c candidate) int {
		if c.Match == plan.MatchExact {
			return len(c.Path) + 1
		}
		return len(c.Path)
	}
	return cmp.Or(cmp.Compare(a.level, b.level), cmp.Compare(length(b), length(a)))
}

// precedence is negative if a comes before b. Priority counts only within a namespace, and not between a host and its wildcard.
func (s *settlement) precedence(a, b candidate) int {
	if (a.Ranked || b.Ranked) && s.sameNamespace(a.Entry, b.Entry) && (a.level == b.level || a.Host == plan.AnyHost || b.Host == plan.AnyHost) {
		return cmp.Compare(priorityOf(b.Entry), priorityOf(a.Entry))
	}
	return byLookup(a, b)
}
