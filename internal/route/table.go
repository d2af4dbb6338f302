package route

import (
	"cmp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
)

// Table is the routes map. It is sorted, and never modified once made.
type Table []Entry

// NewTable sorts entries into a table.
func NewTable(entries []Entry) Table {
	slices.SortFunc(entries, compareEntries)
	return entries
}

func compareEntries(a, b Entry) int {
	if order := a.Compare(b.Key); order != 0 {
		return order
	}
	return cmp.Compare(a.Backend, b.Backend)
}

// TableOf is the inverse of Plan.
func TableOf(routes []plan.Route) Table {
	entries := make([]Entry, len(routes))
	for i, r := range routes {
		entries[i] = EntryOf(r)
	}
	return NewTable(entries)
}

// Plan gives the table as a Target gets it.
func (t Table) Plan() []plan.Route {
	routes := make([]plan.Route, len(t))
	for i := range t {
		routes[i] = t[i].Plan()
	}
	return routes
}

// With returns a new table with the entries of both tables.
func (t Table) With(more Table) Table {
	merged := append(make(Table, 0, len(t)+len(more)), t...)
	for _, e := range more {
		at, _ := slices.BinarySearchFunc(merged, e, compareEntries)
		merged = slices.Insert(merged, at, e)
	}
	return merged
}

// OfHost returns the entries whose Host equals host. It does not expand wildcards.
func (t Table) OfHost(host string) Table {
	first, _ := slices.BinarySearchFunc(t, host, func(e Entry, host string) int { return cmp.Compare(e.Host, host) })
	end := first
	for end < len(t) && t[end].Host == host {
		end++
	}
	return t[first:end]
}

// Request holds the parts of a request that a look-up uses. Entrypoint is empty for the operator's own frontends.
type Request struct {
	Entrypoint, Host, Path string
	// When limits the look-up to the routes that have exactly this set of conditions.
	When condition.Set
}

// Lookup finds a request's entry as HAProxy does, or returns nil. It tries the host, then its wildcard, then any host. At the
// first of these that has a match, the longest matching path wins.
func (t Table) Lookup(request Request) *Entry {
	for _, host := range []string{request.Host, WildcardOf(request.Host), plan.AnyHost} {
		var best *Entry
		longest, entries := noMatch, t.OfHost(host)
		for i, e := range entries {
			length := e.matchLength(request.Path)
			if e.Entrypoint == request.Entrypoint && e.When == request.When && !e.Held && length > longest {
				best, longest = &entries[i], length
			}
		}
		if best != nil {
			return best
		}
	}
	return nil
}

const noMatch = -1

// Matches reports whether the entry matches a request's path.
func (e Entry) Matches(path string) bool { return e.matchLength(path) != noMatch }

// matchLength ranks a match as HAProxy does, by the length of the path in the entry's map key, or gives noMatch.
// A key that matches whole segments or an exact path ends with "/" or "?", and that character counts.
func (e Entry) matchLength(path string) int {
	rest, isUnder := strings.CutPrefix(path, e.Path)
	switch {
	case e.IsSoleCopy():
		return noMatch
	case e.TCP:
		return 0
	case !isUnder:
		return noMatch
	case e.Match == plan.MatchPrefix, e.Match == plan.MatchSegments && e.Path == "":
		return len(e.Path)
	case rest == "", e.Match == plan.MatchSegments && rest[0] == '/':
		return len(e.Path) + 1
	}
	return noMatch
}
