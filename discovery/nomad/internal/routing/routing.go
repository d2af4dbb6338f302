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
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Claim is the routes that one backend asks for.
type Claim struct {
	Backend   string
	Namespace string
	Service   string
	// Entries have no Backend yet.
	Entries []route.Entry
	// OpenLists are the versions of those of the backend's lists that keep no client out.
	OpenLists []string
	// Since is lower for an older claim, which wins a host.
	Since uint64
	// Idle means that the backend has no instance. Another backend of its namespace may then take its routes.
	Idle bool
	// Standby means that none of the backend's instances serves, while another backend of the service has instances of another
	// version of the job.
	Standby bool
	// Source is the source that the service comes from.
	Source string
	// Standing picks the winner when services of several sources claim the same route in the same namespace.
	Standing Standing
}

// Refusal is why a backend did not get a route.
type Refusal struct {
	// Route is a host with its path.
	Route string
	route.Reason
}

// Routing is the result of Settle: the routes map, and the refusals by backend.
type Routing struct {
	Table    route.Table
	Refusals map[string][]Refusal
	// Rivals are the backends that claim the same route as a backend of another source. Their Standing decides who gets it.
	Rivals map[string]bool

	settlement *settlement
}

// settlement holds the working state of one call of Settle.
type settlement struct {
	rules    Rules
	hosts    owners
	entries  []route.Entry
	refusals map[string][]Refusal
	// claimOf is by backend.
	claimOf map[string]*Claim
	// heldBy has the backend that had each key in the previous table, and takenBy the one that has it now.
	heldBy, takenBy map[route.Key]string
	// routed holds the hosts that have a route which shows who owns them. They need no Held entry to record the owner.
	routed map[string]bool
	rivals map[string]bool
}

// Settle decides which backend gets each route that is claimed. previous is the table from the last call, which records who
// owns each host.
func Settle(claims []Claim, previous route.Table, rules Rules) Routing {
	s := settlement{
		rules: rules, hosts: owners{rules.Domains, edge.DefaultOwners(rules.Entrypoints), map[string]string{}},
		entries: make([]route.Entry, 0, len(previous)), refusals: map[string][]Refusal{}, claimOf: make(map[string]*Claim, len(claims)),
		heldBy: make(map[route.Key]string, len(previous)), takenBy: make(map[route.Key]string, len(previous)), routed: map[string]bool{},
		rivals: map[string]bool{},
	}
	for i := range claims {
		s.claimOf[claims[i].Backend] = &claims[i]
	}
	ownedThrough := s.recall(previous)
	s.addClaims(claims)
	for host, backend := range ownedThrough {
		if !s.routed[host] {
			s.entries = append(s.entries, route.Entry{Key: route.Key{Host: host}, Backend: backend, Held: true})
		}
	}
	s.shieldFromWildcards()
	s.divideSharedPorts()
	s.settleConditions()
	return Routing{Table: route.NewTable(s.byPriority()), Refusals: s.refusals, Rivals: s.rivals, settlement: &s}
}

// recall restores the owners of hosts and the holders of routes from the previous table. For each host, it returns one of
// the owner's backends that had an entry there.
func (s *settlement) recall(previous route.Table) (ownedThrough map[string]string) {
	ownedThrough = map[string]string{}
	for i := range previous {
		e := &previous[i]
		claim := s.claimOf[e.Backend]
		if claim == nil {
			continue
		}
		if s.hosts.keeps(e.Key, claim.Namespace) {
			s.hosts.claimed[e.Host], ownedThrough[e.Host] = claim.Namespace, e.Backend
		}
		if !e.Held {
			s.heldBy[e.Key] = e.Backend
		}
	}
	return ownedThrough
}

func (s *settlement) addClaims(claims []Claim) {
	claims = slices.DeleteFunc(slices.Clone(claims), func(c Claim) bool { return len(c.Entries) == 0 })
	slices.SortFunc(claims, func(a, b Claim) int { return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Backend, b.Backend)) })
	for i := range claims {
		claims[i].Entries = s.usableEntries(&claims[i])
	}
	s.spreadPatterns(claims)
	// Backends with instances come before idle ones, and in each group those that had a route before newcomers.
	for _, turn := range []struct{ idle, hadIt bool }{{false, true}, {false, false}, {true, true}, {true, false}} {
		for i := range claims {
			claim := &claims[i]
			for _, e := range claim.Entries {
				if claim.Idle == turn.idle && (s.heldBy[e.Key] == claim.Backend) == turn.hadIt {
					s.addClaim(claim, e)
				}
			}
		}
	}
}

// usableEntries returns a copy of a claim's entries, without the closed ones if the Target can't keep them closed. It also
// records why entries are closed, as refusals.
func (s *settlement) usableEntries(claim *Claim) []route.Entry {
	usable := make([]route.Entry, 0, len(claim.Entries))
	for _, e := range claim.Entries {
		if path, grantee := s.hosts.grant(e.Key); grantee != "" && e.Match == plan.MatchPrefix && e.Path == path {
			// As a plain prefix, a granted path such as /app would also match /apple, which is outside the grant.
			e.Match = plan.MatchSegments
		}
		if isWorthReporting(e, claim.Entries) {
			s.refuse(claim, e.Key, *e.Closed)
		}
		if e.Closed == nil || s.rules.KeepsClosedRoutes {
			usable = append(usable, e)
		}
	}
	return usable
}

// isWorthReporting reports whether a route is closed, and its job's author should be told. That is not so if it was already
// closed in the stored map, or if it is closed only in the operator's own frontends while an entrypoint has it.
func isWorthReporting(e route.Entry, all []route.Entry) bool {
	if e.Closed == nil || e.Closed.Code == problem.ClosedInMap {
		return false
	}
	return e.Entrypoint != "" || !slices.ContainsFunc(all, func(other route.Entry) bool {
		return other.Entrypoint != "" && other.Host == e.Host && other.Path == e.Path
	})
}

func (s *settlement) addClaim(claim *Claim, e route.Entry) {
	switch refusal := s.hosts.take(e.Key, claim.Namespace); {
	case refusal != "":
		s.refuse(claim, e.Key, route.Reason{Code: problem.HostTaken, Text: refusal})
	case s.takenBy[e.Key] == claim.Backend:
	case s.takenBy[e.Key] != "" && s.failOver(claim, e):
	case s.takenBy[e.Key] != "":
		s.refuse(claim, e.Key, route.Reason{Code: problem.RouteTaken, Text: fmt.Sprintf("%s already goes to %s", e.Key, s.takenBy[e.Key])})
	default:
		e.Backend, s.takenBy[e.Key] = claim.Backend, claim.Backend
		s.routed[e.Host] = s.routed[e.Host] || s.hosts.keeps(e.Key, claim.Namespace)
		s.entries = append(s.entries, e)
	}
}

// refuse records a refusal, once for each backend and reason. It records none for an idle backend, which has no running job to
// fix.
func (s *settlement) refuse(claim *Claim, key route.Key, reason route.Reason) {
	isKnown := slices.ContainsFunc(s.refusals[claim.Backend], func(r Refusal) bool { return r.Reason == reason })
	if !claim.Idle && !isKnown {
		s.refusals[claim.Backend] = append(s.refusals[claim.Backend], Refusal{Route: key.String(), Reason: reason})
	}
}

// shieldFromWildcards adds an entry without a backend for each owned host that lies under another namespace's wildcard.
// Without that entry, the wildcard would get the paths that the host's owner does not route.
func (s *settlement) shieldFromWildcards() {
	entrypointsOf := map[string][]string{}
	for _, e := range s.entries {
		if strings.HasPrefix(e.Host, "*.") && !e.Held && !slices.Contains(entrypointsOf[e.Host], e.Entrypoint) {
			entrypointsOf[e.Host] = append(entrypointsOf[e.Host], e.Entrypoint)
		}
	}
	if len(entrypointsOf) == 0 {
		return
	}
	hasRoot := map[route.Key]bool{}
	for _, e := range s.entries {
		if e.Path == "" && !e.Held && e.When.IsZero() {
			hasRoot[route.Key{Entrypoint: e.Entrypoint, Host: e.Host}] = true
		}
	}
	for _, byHost := range []map[string]string{s.hosts.claimed, s.rules.Domains} {
		for host, namespace := range byHost {
			wildcard := route.WildcardOf(host)
			for _, entrypoint := range entrypointsOf[wildcard] {
				root := route.Key{Entrypoint: entrypoint, Host: host}
				if s.hosts.claimed[wildcard] != namespace && !hasRoot[root] && host != wildcard {
					hasRoot[root] = true
					s.entries = append(s.entries, route.Entry{Key: root})
				}
			}
		}
	}
}

// Contested reports whether a claim to a host may be affected by a table's entries: those for the host, for its wildcard or for
// any host. A wildcard host always counts as contested.
func Contested(table route.Table, host string) bool {
	has := func(host string) bool { return len(table.OfHost(host)) > 0 }
	return strings.HasPrefix(host, "*") || has(host) || has(route.WildcardOf(host)) || has(plan.AnyHost)
}
