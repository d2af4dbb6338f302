package reconcile

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// A frontend has a rule for each set of conditions on its entrypoint, so a new set takes a reload, as a new list of policies does.

// conditionsInUse returns, for each entrypoint, the sets of conditions of its active routes and of its wanted routes. It leaves
// out the sets that are over the budget.
func (r *registry) conditionsInUse() map[string][]condition.Set {
	inUse := map[string][]condition.Set{}
	for e := range r.entries() {
		for _, entries := range [][]route.Entry{e.routes.wanted.Entries, e.routes.active} {
			for i := range entries {
				x := &entries[i]
				if r.conditions.admitted[x.When] && !slices.Contains(inUse[x.Entrypoint], x.When) {
					inUse[x.Entrypoint] = append(inUse[x.Entrypoint], x.When)
				}
			}
		}
	}
	return inUse
}

func hasConditions(rule route.Rule) bool { return !rule.When.IsZero() }

// hasNewConditions reports whether an entry in after has a set of conditions that no entry in before has on the same
// entrypoint.
func hasNewConditions(before, after []route.Entry) bool {
	return slices.ContainsFunc(after, func(next route.Entry) bool {
		return !next.When.IsZero() && !slices.ContainsFunc(before, func(old route.Entry) bool { return old.When == next.When && old.Entrypoint == next.Entrypoint })
	})
}

// canTest reports whether each frontend that serves an entry's entrypoint has a rule for its conditions.
func (s sections) canTest(e route.Entry) bool {
	return e.When.IsZero() || !slices.ContainsFunc(s.frontends, func(f frontendLists) bool {
		return (f.entrypoint == "" || f.entrypoint == e.Entrypoint) && !slices.Contains(f.conditions, e.When)
	})
}

// withoutUntestable returns the entries without those whose conditions the frontends have no rule for. The exception is a
// closed route from Traefik's tags, which may be meant to guard its requests. It is kept without its conditions, and so closes
// every request that it might match.
func (s sections) withoutUntestable(entries []route.Entry) (testable []route.Entry) {
	if !slices.ContainsFunc(entries, func(e route.Entry) bool { return !s.canTest(e) }) {
		return entries
	}
	for _, e := range entries {
		if !s.canTest(e) && (e.Closed == nil || !e.Ranked) {
			continue
		}
		if !s.canTest(e) {
			e.When = condition.Set{}
		}
		testable = append(testable, e)
	}
	return testable
}

// withoutIdleConditions drops the routes with conditions if e's backend is idle, so that their requests go to the next route
// that matches. A backend is idle if it has no instance, unless the tag hold makes its requests wait. A canary's backend is
// idle whenever no instance serves. A route from Traefik's tags that keeps clients out is never dropped.
func withoutIdleConditions(e *entry, entries []route.Entry) []route.Entry {
	wanted := e.wanted()
	isIdle := len(wanted.Members) == 0 && !options.Carried(wanted.Settings.Options).Has(options.Hold)
	if wanted.Variant.Canary {
		isIdle = len(wanted.Members) == 0 || !e.pool.Serves() || !e.servesInWorker
	}
	givesWay := func(x route.Entry) bool { return !x.When.IsZero() && (!x.Ranked || !e.routes.keepsOut(x)) }
	if !isIdle || !slices.ContainsFunc(entries, givesWay) {
		return entries
	}
	return slices.DeleteFunc(slices.Clone(entries), givesWay)
}
