package reconcile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// entryRoutes is one backend's routes, on their way from its tags to HAProxy.
type entryRoutes struct {
	// wanted is what the backend's rules come to now.
	wanted edge.Expansion
	// logins are those that its tags define. With overBudget, their routes are closed.
	logins     []jobLogin
	overBudget bool
	// active are the route entries that the gate last admitted. They stay in use while the wanted ones wait for a reload.
	active []route.Entry

	// generation rises with each change of the rules. published is the last generation that HAProxy is known to enforce, or 0.
	generation, published uint64
	// isRestricted means that some rule is not for everyone and everywhere.
	isRestricted bool
}

// setRules takes new rules. Until they are published, HAProxy's routes may be too open for a new instance.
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

// entries returns the wanted route entries, with those closed whose logins are over budget. The caller must not change them.
func (r *entryRoutes) entries() []route.Entry {
	if !r.overBudget {
		return r.wanted.Entries
	}
	entries := slices.Clone(r.wanted.Entries)
	for i, e := range entries {
		if list := r.wanted.List(e.Lists.Backend); list != nil && hasJobLogin(list) {
			entries[i] = closed(e, problem.TooMuchHashing, fmt.Sprintf(
				"with its logins, HAProxy would take more than %s to hash the passwords of its namespace at each reload: use fewer users, or a lower cost", policy.MaxNamespaceHashTime))
		}
	}
	return entries
}

// keepsOut reports whether one of the wanted entries is for only some clients, by more than its entrypoint's own policies.
func (r *entryRoutes) keepsOut(wanted route.Entry) bool {
	isGuard := func(t policy.Traits) bool { return t.Effect == policy.KeepsOut }
	return wanted.Closed != nil || wanted.Allow != nil || r.wanted.List(wanted.Lists.Backend).Any(isGuard)
}

func closed(e route.Entry, code problem.Code, reason string) route.Entry {
	e.Lists, e.Closed = route.Lists{}, &route.Reason{Code: code, Text: reason}
	return e
}

// neededLists are those that the wanted entries name in the backend, sorted by version.
func (r *entryRoutes) neededLists() (needed []plan.List) {
	for _, list := range r.wanted.Lists {
		if !r.overBudget || !hasJobLogin(list) {
			needed = append(needed, list.Stored())
		}
	}
	return needed
}

// policies gives all that the wanted entries run, in a frontend or in the backend. Some may come twice.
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
