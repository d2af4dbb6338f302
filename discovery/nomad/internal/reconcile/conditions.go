package reconcile

import (
	"cmp"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// A frontend has a rule for each set of conditions on its entrypoint, so a new set takes a reload, as a new list of policies does.

// All sets of conditions are stored on one line of a frontend, and client-native reads no line of 64 KB. These limits, in
// bytes of Set.Size, keep the sets within that, and keep one namespace from using all of it.
const maxConditionsSize, maxNamespaceConditionsSize = 30 << 10, 12 << 10

// conditionsInUse returns, by entrypoint, the sets of conditions that the frontends must be able to test. Those are the sets of
// the wanted routes, and of the routes that are still in use. overBudget names the namespaces that have sets which don't fit.
func (r *registry) conditionsInUse() (inUse map[string][]condition.Set, overBudget []string) {
	type use struct {
		*route.Entry
		owner *entry
		// isNew is 0 for a route that is in use, so that it keeps its place, and 1 for a wanted one.
		isNew int
	}
	var uses []use
	for e := range r.entries() {
		for isNew, entries := range [][]route.Entry{e.routes.active, e.routes.wanted.Entries} {
			for i := range entries {
				if !entries[i].When.IsZero() {
					uses = append(uses, use{&entries[i], e, isNew})
				}
			}
		}
	}
	slices.SortFunc(uses, func(a, b use) int {
		return cmp.Or(cmp.Compare(a.isNew, b.isNew), cmp.Compare(a.owner.wanted().Since, b.owner.wanted().Since), a.When.Compare(b.When),
			cmp.Compare(a.owner.service.key.Namespace, b.owner.service.key.Namespace))
	})
	inUse = map[string][]condition.Set{}
	fits, total, byNamespace := map[condition.Set]bool{}, 0, map[string]int{}
	for _, u := range uses {
		namespace, size := u.owner.service.key.Namespace, u.When.Size()
		if !fits[u.When] && (total+size > maxConditionsSize || byNamespace[namespace]+size > maxNamespaceConditionsSize) {
			overBudget = append(overBudget, namespace)
			continue
		}
		if !fits[u.When] {
			fits[u.When] = true
			total += size
			byNamespace[namespace] += size
		}
		if !slices.Contains(inUse[u.Entrypoint], u.When) {
			inUse[u.Entrypoint] = append(inUse[u.Entrypoint], u.When)
		}
	}
	return inUse, slices.Compact(slices.Sorted(slices.Values(overBudget)))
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
