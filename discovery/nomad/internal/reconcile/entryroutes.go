package reconcile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// entryRoutes tracks one backend's routes: those that its tags ask for, and those that HAProxy may have so far.
type entryRoutes struct {
	// wanted is the backend's rules, expanded against the operator's present entrypoints and policies.
	wanted edge.Expansion
	// logins are the basic-auth userlists that the backend's tags define. If hashBudget sets overBudget, the routes that use
	// them are closed.
	logins     []jobLogin
	overBudget bool
	// refusedConditions are the sets for which the frontends have no room. The routes that have them are closed.
	refusedConditions []condition.Set
	// active are the route entries that the gate last admitted. They stay in use while the wanted ones wait for a reload.
	active []route.Entry

	// generation rises with each change of the rules. published is the last generation that HAProxy is known to enforce, or 0.
	generation, published uint64
	// isRestricted means that some rule is limited to an entrypoint, is closed, or has a policy, a middleware or an allow-list.
	isRestricted bool
}

// setRules starts a new generation of rules. Until that generation is published, HAProxy's routes may be too open for a new
// instance.
func (r *entryRoutes) setRules(all []route.Rule) {
	r.generation++
	r.isRestricted = slices.ContainsFunc(all, func(rule route.Rule) bool { return rule.Entrypoint != "" || !rule.IsOpen() })
}

func (r *entryRoutes) setWanted(x edge.Expansion) {
	r.wanted, r.logins = x, jobLoginsOf(x.Lists)
	r.overBudget = r.overBudget && len(r.logins) > 0
}

// barsNewcomers reports whether new instances must wait. No instance may get a request before HAProxy has its restrictions.
func (r *entryRoutes) barsNewcomers() bool { return r.isRestricted && r.published != r.generation }

// entries returns the wanted route entries. If the backend is over its hash budget, the entries that use a login from its tags
// are closed. The caller must not change the result.
func (r *entryRoutes) entries() []route.Entry {
	if !r.overBudget && r.refusedConditions == nil {
		return r.wanted.Entries
	}
	entries := slices.Clone(r.wanted.Entries)
	for i, e := range entries {
		if slices.Contains(r.refusedConditions, e.When) {
			entries[i] = closed(e, problem.TooLarge, tooManyConditions)
		} else if list := r.wanted.List(e.Lists.Backend); r.overBudget && list != nil && hasJobLogin(list) {
			entries[i] = closed(e, problem.TooMuchHashing, fmt.Sprintf(
				"with its logins, HAProxy would take more than %s to hash the passwords of its namespace at each reload: use fewer users, or a lower cost", policy.MaxNamespaceHashTime))
		}
	}
	return entries
}

// keepsOut reports whether a wanted route entry keeps some clients out: it is closed, has an allow-list, or runs a policy in
// the backend that does so. Policies that run in the frontend don't count.
func (r *entryRoutes) keepsOut(wanted route.Entry) bool {
	isGuard := func(t policy.Traits) bool { return t.Effect == policy.KeepsOut }
	return wanted.Closed != nil || wanted.Allow != nil || r.wanted.List(wanted.Lists.Backend).Any(isGuard)
}

// openLists returns the versions of the lists that keep no client out, among the wanted ones and those that a backend still has.
func (r *entryRoutes) openLists(backend *plan.Backend) []string {
	versions := r.wanted.OpenLists()
	for _, list := range backend.Lists {
		isGuard := func(t policy.Traits) bool { return t.Effect == policy.KeepsOut }
		if r.wanted.List(list.Version) != nil {
			continue
		}
		if loaded := policy.Loaded(backend.Lists, list.Version); loaded != nil && !loaded.Any(isGuard) {
			versions = append(versions, list.Version)
		}
	}
	return versions
}

func closed(e route.Entry, code problem.Code, reason string) route.Entry {
	e.Lists, e.Closed = route.Lists{}, &route.Reason{Code: code, Text: reason}
	return e
}

// neededLists returns the lists of policies that the backend must load for the wanted route entries, sorted by version.
func (r *entryRoutes) neededLists() (needed []plan.List) {
	for _, list := range r.wanted.Lists {
		if !r.overBudget || !hasJobLogin(list) {
			needed = append(needed, list.Stored())
		}
	}
	return needed
}

// policies returns every policy that the wanted route entries run, in a frontend or in the backend. It may return duplicates.
func (r *entryRoutes) policies(site edge.Site) (all []policy.Policy) {
	seen := map[string]bool{"": true}
	for _, e := range r.wanted.Entries {
		if !seen[e.Lists.Frontend] {
			seen[e.Lists.Frontend] = true
			all = append(all, site.EntrypointList(e.Entrypoint).All()...)
		}
	}
	for _, list := range r.wanted.Lists {
		all = append(all, list.All()...)
	}
	return all
}

// needsReload reports whether a backend must be reloaded before the wanted entries can take effect.
func (r *entryRoutes) needsReload(backend *plan.Backend) bool {
	if backend == nil || backend.Settings.Mode != plan.ModeHTTP || len(r.wanted.Lists)+len(backend.Lists) == 0 {
		return false
	}
	needed := r.neededLists()
	// A list that is no longer needed can stay loaded, and a retired list can be used again, both without a reload. The
	// exception is a list that affects the whole backend.
	for _, list := range backend.Lists {
		if isNeeded := hasVersion(needed, list.Version); isNeeded == list.Retired && isSectionWide(list) {
			return true
		}
	}
	return slices.ContainsFunc(needed, func(list plan.List) bool { return !hasVersion(backend.Lists, list.Version) })
}

func hasVersion(lists []plan.List, version string) bool {
	return slices.ContainsFunc(lists, func(list plan.List) bool { return list.Version == version })
}

func isSectionWide(list plan.List) bool {
	return policy.Loaded([]plan.List{list}, list.Version).Any(func(t policy.Traits) bool { return t.SectionWide })
}

// listsToLoad returns the needed lists, followed by the loaded lists that are no longer needed but still in use. The latter
// are marked as retired.
func listsToLoad(needed, loaded []plan.List, inUse func(version string) bool) []plan.List {
	var retired []plan.List
	for _, list := range loaded {
		if !hasVersion(needed, list.Version) && inUse(list.Version) {
			list.Retired = true
			retired = append(retired, list)
		}
	}
	slices.SortFunc(retired, func(a, b plan.List) int { return cmp.Compare(a.Version, b.Version) })
	return append(slices.Clip(needed), retired...)
}
