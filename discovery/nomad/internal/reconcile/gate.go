package reconcile

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// The gate decides which route entries a backend may have in the routes map. It is the only place that enforces the rule that
// no request passes before its restrictions are loaded.
//
// A route entry names lists of policies, which only a reload can load. So a change takes three steps. A reload loads the new
// list beside the old one, then the route entries switch to the new list, and a later reload drops the old list. Until the
// switch, the backend keeps its active route entries. It keeps all of them on the affected entrypoint, since a mix of old and
// new paths could be more open than either.
//
// So the routes map and the backends file agree at every moment, and a request meets either the old rules or the new ones.

// sections describes the backends and frontends of one configuration: which lists of policies and sets of conditions they have.
type sections struct {
	backendOf func(*entry) *plan.Backend
	frontends []frontendLists
	// isOutdated means that the worker may not have loaded these sections. Only the lists that active route entries name can
	// then be relied on.
	isOutdated bool
}

type frontendLists struct {
	// entrypoint names the entrypoint whose routes the frontend serves. It is empty for the relay, which serves the routes of
	// all.
	entrypoint string
	lists      []plan.List
	conditions []condition.Set
}

func newSections(backendOf func(*entry) *plan.Backend, frontends []plan.Frontend) sections {
	s := sections{backendOf: backendOf}
	for _, f := range frontends {
		if l, has := edge.ListenerOf(f); has && !l.TCP {
			s.frontends = append(s.frontends, frontendLists{l.RoutesOf(), edge.ListsOf(f), l.Conditions})
		}
	}
	return s
}

// plannedSections returns the sections that a reload will load.
func plannedSections(backends map[*entry]*plan.Backend, frontends []plan.Frontend) sections {
	return newSections(func(e *entry) *plan.Backend { return backends[e] }, frontends)
}

// canRun reports whether the frontends and the backend on a route's way have the lists of policies, and the rule for
// conditions, that the route entry needs.
func (s sections) canRun(e *entry, wanted route.Entry, site edge.Site) bool {
	if wanted.Closed == nil && !s.canTest(wanted) {
		return false
	}
	lists := wanted.Lists
	if lists.Frontend == policy.ByName && (len(wanted.Policies) == 0 || wanted.TCP || !site.RunsLists()) {
		lists.Frontend = ""
	}
	if lists == (route.Lists{}) || wanted.Closed != nil {
		return true
	}
	if s.isOutdated && !slices.ContainsFunc(e.routes.active, func(active route.Entry) bool { return active.Lists == wanted.Lists }) {
		return false
	}
	if backend := s.backendOf(e); lists.Backend != "" && (backend == nil || !hasVersion(backend.Lists, lists.Backend)) {
		return false
	}
	return s.frontendsHave(wanted.Entrypoint, lists.Frontend)
}

// frontendsHave reports whether each frontend that serves an entrypoint's routes has the list with this version. An empty
// version needs no list, so the result is true.
func (s sections) frontendsHave(entrypoint, version string) bool {
	return version == "" || !slices.ContainsFunc(s.frontends, func(f frontendLists) bool {
		return (f.entrypoint == "" || f.entrypoint == entrypoint) && !hasVersion(f.lists, version)
	})
}

// gate holds what is needed to admit route entries. A new one is made each time the routes are settled.
type gate struct {
	site edge.Site
	// loaded is what HAProxy has. upcoming is what the reload that is about to begin will load. Without such a reload, the two
	// are equal.
	loaded, upcoming sections
	// isStuck reports whether the reload that an entry waits for has been refused or has failed.
	isStuck func(*entry) bool
	// challenges is the zero value if HAProxy answers no ACME challenges for us.
	challenges edge.Challenges
}

// admission holds the route entries that the gate allows one backend.
type admission struct {
	entries []route.Entry
	// active is the next value of entryRoutes.active. It keeps any closing of a route or narrowing of an allow-list by the
	// gate, since a new instance may have been let in only because of that restriction.
	active []route.Entry
	// protectsNewcomers means that the entries have every restriction that the wanted ones have.
	protectsNewcomers bool
}

func (g gate) isLoaded(e *entry, wanted route.Entry) bool {
	return g.loaded.canRun(e, wanted, g.site) && g.upcoming.canRun(e, wanted, g.site)
}

// admit decides which route entries e may have now, given the wanted ones. e's backend must exist, or be about to.
func (g gate) admit(e *entry, wanted []route.Entry) admission {
	var waiting []string
	for i := range wanted {
		if !g.isLoaded(e, wanted[i]) && !slices.Contains(waiting, wanted[i].Entrypoint) {
			waiting = append(waiting, wanted[i].Entrypoint)
		}
	}
	a := admission{entries: wanted, protectsNewcomers: true}
	if len(waiting) > 0 {
		isWaiting := func(x route.Entry) bool { return slices.Contains(waiting, x.Entrypoint) }
		a.entries = slices.DeleteFunc(slices.Clone(wanted), isWaiting)
	}
	for _, entrypoint := range waiting {
		g.admitWaiting(&a, e, onEntrypoint(wanted, entrypoint), onEntrypoint(e.routes.active, entrypoint))
	}
	a.active = a.entries
	a.entries = closeOtherMode(g.upcoming.withoutUntestable(a.entries), g.upcoming.backendOf(e))
	return a
}

func onEntrypoint(entries []route.Entry, name string) []route.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e route.Entry) bool { return e.Entrypoint != name })
}

func findKey(entries []route.Entry, key route.Key) *route.Entry {
	if at := slices.IndexFunc(entries, func(e route.Entry) bool { return e.Key == key }); at >= 0 {
		return &entries[at]
	}
	return nil
}

// admitWaiting handles an entrypoint on which some wanted route entry needs a list that is not loaded. It adds the entries to
// use meanwhile to the admission. These are the active entries, if they can still run.
func (g gate) admitWaiting(a *admission, e *entry, wanted, active []route.Entry) {
	canKeep := g.loaded.backendOf(e) != nil &&
		slices.ContainsFunc(active, func(x route.Entry) bool { return x.Closed == nil }) &&
		!slices.ContainsFunc(active, func(x route.Entry) bool { return !g.isLoaded(e, x) })
	if !canKeep {
		active = nil
	}
	for _, old := range active {
		next := findKey(wanted, old.Key)
		kept, protects := old, false
		switch {
		case next != nil:
			kept, protects = g.keep(e, old, *next)
		case g.isStuck(e):
			// Nobody asks for this route any more, and the reload that would end it may never come.
			kept, protects = closed(old, problem.AwaitsReload, "it has been replaced, and what replaces it waits for a reload"), true
		}
		a.entries = append(a.entries, kept)
		a.protectsNewcomers = a.protectsNewcomers && protects
	}
	for _, next := range wanted {
		switch {
		case findKey(active, next.Key) != nil:
		case canKeep && !g.isStuck(e):
			// Leave the new route out. Until the reload, its requests may match an active entry, which may lack its
			// restrictions.
			a.protectsNewcomers = false
		case g.upcoming.canRun(e, next, g.site):
			// No request that is served now depends on it, so it can be stored ahead of its reload.
			a.entries = append(a.entries, next)
		case !next.When.IsZero() && !e.routes.keepsOut(next):
			// Leave out a route with conditions that keeps nobody out. Until the reload, its requests go to the next route that
			// matches.
		default:
			a.entries = append(a.entries, closed(next, problem.AwaitsReload, "its policies have changed, and it waits for a reload"))
		}
	}
}

// keep returns the active entry old, tightened by those restrictions of next that need no reload. protects means that the
// result lets no request through that next would refuse, so that new instances may serve.
func (g gate) keep(e *entry, old, next route.Entry) (kept route.Entry, protects bool) {
	if next.Closed != nil {
		return next, true
	}
	old.Allow = old.Allow.Intersect(next.Allow)
	if old.Closed != nil {
		return old, true
	}
	running := policy.Loaded(g.loaded.backendOf(e).Lists, old.Lists.Backend).All()
	wanted := e.service.wantedList(next.Lists.Backend).All()
	if next.Lists.Frontend != "" {
		wanted = append(wanted, g.site.EntrypointList(next.Entrypoint).All()...)
	}
	protects = old.Action == next.Action
	for _, p := range wanted {
		isNamesake := func(other policy.Policy) bool { return other.Name == p.Name && other.Operator == p.Operator }
		isNew := !slices.ContainsFunc(running, isNamesake) && (!p.Operator || !slices.Contains(old.Policies, p.Name))
		switch effect := p.Effect(); {
		case isNew && effect == policy.KeepsOut && g.isStuck(e):
			// The new policy can't be loaded while reloads fail. The route is closed, or it would stay open to the clients that the
			// policy is meant to keep out.
			return closed(next, problem.AwaitsReload, p.Name+" is new to it, and waits for a reload"), true
		case isNew:
			protects = protects && effect == policy.ChangesReply
		case effect == policy.KeepsOut && !p.Operator:
			// A job only names an operator's policy, so any loaded version will do. A job defines its middlewares itself, so exactly the
			// wanted version must be running.
			protects = protects && slices.ContainsFunc(running, func(other policy.Policy) bool { return other.Version() == p.Version() })
		}
	}
	return old, protects
}

// closeOtherMode closes the HTTP routes of a backend that is still in mode tcp, and the other way round.
func closeOtherMode(entries []route.Entry, backend *plan.Backend) []route.Entry {
	isOtherMode := func(e route.Entry) bool { return e.TCP != (backend.Settings.Mode == plan.ModeTCP) }
	if !slices.ContainsFunc(entries, isOtherMode) {
		return entries
	}
	entries = slices.Clone(entries)
	for i, e := range entries {
		if isOtherMode(e) {
			entries[i] = closed(e, problem.AwaitsReload, "its backend waits for a reload")
		}
	}
	return entries
}
