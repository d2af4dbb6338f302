package reconcile

import (
	"cmp"
	"maps"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// All sets of conditions are stored on one line of a frontend, and client-native reads no line of 64 KB. So the sets share a
// budget, of which one namespace can take only a part. A route whose set does not fit is closed. Sets that were admitted
// earlier take precedence over new ones.

// These limits are in bytes of condition.Set.Size.
const maxConditionsSize, maxNamespaceConditionsSize = 30 << 10, 12 << 10

const tooManyConditions = "its conditions don't fit: its namespace, or the cluster, has too many different ones"

// conditionBudget decides which sets of conditions the frontends get.
type conditionBudget struct {
	// claimants are the entries that have, or still use, routes with conditions.
	claimants         map[*entry]bool
	admitted, refused map[condition.Set]bool
	stale             bool
}

// note is called when an entry's routes have changed, or the entry has been removed.
func (b *conditionBudget) note(e *entry) {
	if b.claimants[e] || slices.ContainsFunc(e.routes.wanted.Entries, func(x route.Entry) bool { return !x.When.IsZero() }) {
		b.claimants[e], b.stale = true, true
	}
}

// needsSharing reports whether the budget must be divided again. That is always so while some set is refused, because a route
// that has gone out of use frees its room without a call of note.
func (b *conditionBudget) needsSharing() bool { return b.stale || len(b.refused) > 0 }

// share divides the budget. It sets refusedConditions in each claimant, and returns the entries in which that has changed.
func (b *conditionBudget) share() (changed []*entry) {
	maps.DeleteFunc(b.claimants, func(e *entry, _ bool) bool {
		return e.removed || len(b.setsOf(e)) == 0 && e.routes.refusedConditions == nil
	})
	claimants := slices.SortedFunc(maps.Keys(b.claimants), func(x, y *entry) int {
		return cmp.Or(cmp.Compare(x.wanted().Since, y.wanted().Since), cmp.Compare(x.name(), y.name()))
	})
	admitted, total, byNamespace := map[condition.Set]bool{}, 0, map[string]int{}
	for _, wasAdmitted := range []bool{true, false} {
		for _, e := range claimants {
			namespace := e.service.key.Namespace
			for _, set := range b.setsOf(e) {
				fits := total+set.Size() <= maxConditionsSize && byNamespace[namespace]+set.Size() <= maxNamespaceConditionsSize
				if b.admitted[set] == wasAdmitted && !admitted[set] && (fits || wasAdmitted) {
					admitted[set] = true
					total += set.Size()
					byNamespace[namespace] += set.Size()
				}
			}
		}
	}
	refused := map[condition.Set]bool{}
	for _, e := range claimants {
		var own []condition.Set
		for _, set := range b.setsOf(e) {
			if !admitted[set] {
				own, refused[set] = append(own, set), true
			}
		}
		if !slices.Equal(own, e.routes.refusedConditions) {
			e.routes.refusedConditions = own
			changed = append(changed, e)
		}
	}
	b.admitted, b.refused, b.stale = admitted, refused, false
	return changed
}

// setsOf returns the sets of an entry's wanted routes, and the admitted sets of the routes that it still uses.
func (b *conditionBudget) setsOf(e *entry) (sets []condition.Set) {
	for _, x := range e.routes.wanted.Entries {
		sets = append(sets, x.When)
	}
	for _, x := range e.routes.active {
		if b.admitted[x.When] {
			sets = append(sets, x.When)
		}
	}
	sets = slices.DeleteFunc(sets, condition.Set.IsZero)
	return slices.Compact(slices.SortedFunc(slices.Values(sets), condition.Set.Compare))
}
