package reconcile

import (
	"cmp"
	"iter"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// registryListener is notified of changes in the registry, so that the other parts can act on them.
type registryListener interface {
	entryChanged(*entry)
	entryRemoved(*entry)
	// shapeChanged means that an entry wants different settings, slots or lists of policies than before.
	shapeChanged(*entry)
	routesChanged()
	fileChanged(now time.Time)
	frontendsChanged()
}

// registry holds what the operator and the sources want.
type registry struct {
	journal  *journal
	listener registryListener

	sources      map[string]*source
	services     map[serviceKey]*service
	ingress      Ingress
	surroundings plan.Surroundings
	// surveyed is false until surroundings, which describes the operator's configuration, has been read once.
	surveyed bool
	// site holds the operator's entrypoints and policies, combined with what this Target supports.
	site       edge.Site
	auth       authServices
	hashes     hashBudget
	conditions conditionBudget
	ledger     *ledger
	// makesSlots means that the Target can make servers at run time.
	makesSlots bool
	// addsSlots means that the Target can add servers at run time, but only without a check.
	addsSlots bool

	// patterned holds the entries that have a route with a host pattern or with conditions. See hasPatterns.
	patterned map[*entry]bool
	// uninterpreted holds the services to interpret in the next run, each with the time when its earliest change was noticed.
	uninterpreted map[*service]time.Time
	// heardAt is when a source in its first sweep last published a service.
	heardAt time.Time
	// retireAt is when to look next for services whose source is gone and whose orphanGrace has ended.
	retireAt time.Time
	// reconfigured is set until the problems of new settings have been logged.
	reconfigured bool
}

func newRegistry(journal *journal, ledger *ledger, listener registryListener) *registry {
	return &registry{
		journal: journal, listener: listener, ledger: ledger,
		sources: map[string]*source{}, services: map[serviceKey]*service{}, uninterpreted: map[*service]time.Time{},
		patterned: map[*entry]bool{}, hashes: hashBudget{claimants: map[*entry]bool{}}, conditions: conditionBudget{claimants: map[*entry]bool{}},
	}
}

// run works out the wanted backends of the services that have changed. A service that changed many times since the last pass is
// interpreted once.
func (r *registry) run(now time.Time) (wake time.Time) {
	if len(r.uninterpreted) > 0 {
		for s, noticed := range r.uninterpreted {
			r.interpret(s, noticed, now)
		}
		// Use a new map: a range over a cleared map takes as long as when the map was at its largest.
		r.uninterpreted = map[*service]time.Time{}
	}
	wake = r.retireOrphans(now)
	r.settlePolicies()
	return wake
}

func (r *registry) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, s := range r.services {
			for _, e := range s.entries {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// backends returns the backends that have been created, unsorted.
func (r *registry) backends() []*plan.Backend {
	backends := make([]*plan.Backend, 0, len(r.services))
	for e := range r.entries() {
		if backend := e.pool.Backend(); backend != nil {
			backends = append(backends, backend)
		}
	}
	return backends
}

func sorted(config plan.Config) plan.Config {
	slices.SortFunc(config.Backends, func(a, b *plan.Backend) int { return cmp.Compare(a.Name, b.Name) })
	return config
}

// service finds or adds a service.
func (r *registry) service(key serviceKey) *service {
	if r.services[key] == nil {
		r.services[key] = &service{key: key}
	}
	return r.services[key]
}

func (r *registry) servicesOf(sourceIDs []string) (services []keyedService) {
	for key, s := range r.services {
		if slices.Contains(sourceIDs, key.sourceID) {
			services = append(services, keyedService{key, s})
		}
	}
	return services
}

// adopt creates a service and an entry for each stored backend, so that the backend and its routes stay as they are until its
// source has been read.
func (r *registry) adopt(config plan.Config, table route.Table, now time.Time) {
	byBackend := map[string][]route.Entry{}
	for _, stored := range table {
		if backend := stored.Backend; !stored.Held && !stored.IsSoleCopy() {
			stored.Backend = ""
			byBackend[backend] = append(byBackend[backend], stored)
		}
	}
	var lists []plan.List
	for _, f := range config.Frontends {
		lists = append(lists, edge.ListsOf(f)...)
	}
	r.heardAt, r.retireAt = now, now.Add(orphanGrace)
	for _, backend := range config.Backends {
		s, active := r.service(keyOf(backend.Owner)), byBackend[backend.Name]
		e := &entry{service: s, variant: desired.VariantOf(backend.Owner), pool: slots.AdoptPool(backend, desired.StoredRules(backend, active)), emptySince: now}
		// Its instances are those that were stored with these routes, so none of them has to wait.
		e.routes = entryRoutes{active: active, generation: 1}
		s.entries = append(s.entries, e)
		s.retireAt = r.retireAt
		lists = append(lists, backend.Lists...)
		r.ledger.note(e)
		r.expand(e)
		r.listener.entryChanged(e)
	}
	r.auth.adopt(lists)
}

func (r *registry) setIngress(ingress Ingress) {
	r.ingress, r.reconfigured = ingress, true
	r.auth.setPolicies(ingress.Edge.Policies)
	r.findAuthBackends()
	r.rebuildSite()
	r.reinterpretAll()
}

// around returns the operator's configuration as it was last read.
func (r *registry) around() plan.Surroundings { return r.surroundings }

func (r *registry) setSurroundings(surroundings plan.Surroundings) {
	before := r.surroundings
	r.surroundings, r.surveyed = surroundings, true
	if !reflect.DeepEqual(before.Lacks, surroundings.Lacks) || !slices.Equal(before.Enforces, surroundings.Enforces) {
		r.setIngress(r.ingress)
	}
	inheritsOtherwise := !maps.Equal(before.Modes, surroundings.Modes) || !reflect.DeepEqual(before.Inherited, surroundings.Inherited) ||
		before.FrontendDefaults != surroundings.FrontendDefaults || before.BackendDefaults != surroundings.BackendDefaults
	if inheritsOtherwise || before.RoutesMap != surroundings.RoutesMap || !slices.Equal(before.Listeners, surroundings.Listeners) ||
		before.Relay != surroundings.Relay || before.RelaysByHand != surroundings.RelaysByHand || before.MaxConn != surroundings.MaxConn {
		r.listener.frontendsChanged()
	}
	if inheritsOtherwise || before.RoutesByHand != surroundings.RoutesByHand || before.MakesH2Slots != surroundings.MakesH2Slots {
		r.reinterpretAll()
	}
	if !maps.Equal(before.Referenced, surroundings.Referenced) {
		// A Target may store an empty backend for a name that no service has.
		r.listener.fileChanged(time.Now())
	}
}

// reinterpret has the next run work out anew what a service should be.
func (r *registry) reinterpret(s *service, noticed time.Time) {
	r.uninterpreted[s] = earliest(r.uninterpreted[s], noticed)
}

func (r *registry) reinterpretAll() {
	for _, s := range r.services {
		r.reinterpret(s, time.Time{})
	}
}

func (r *registry) interpret(s *service, noticed, now time.Time) {
	from := r.sourceOf(s.key)
	if from == nil || !from.Enabled || s.latest == nil {
		return
	}
	shared, defaults := from.middlewaresOf(s.key.Namespace), r.defaultsOf(from)
	site := desired.Site{
		Defaults: defaults, Mode: r.surroundings.Modes[defaults], Inheritance: r.surroundings.Inherited[defaults],
		// The forward-auth script can connect only to servers that HAProxy has had from its start.
		MakesSlots:   r.makesSlots && !s.refusesNewSlots && !r.auth.mayAsk(s.key),
		AddsSlots:    r.addsSlots && !s.refusesNewSlots && !r.auth.mayAsk(s.key),
		MakesH2Slots: r.surroundings.MakesH2Slots, GuardsPaths: r.surroundings.RoutesByHand,
		Edge: r.site, AllowsHostless: r.ingress.Domains[plan.AnyHost] == s.key.Namespace, Own: r.ingress.ownListener, Middlewares: shared.all,
		CAFile: r.ingress.CAFile, UnverifiedTransports: r.ingress.UnverifiedTransports, HasTCPPort: r.ingress.mapsTCP(s.key),
		IsLoaded: s.isLoaded,
	}
	outcome := from.Policy.Interpret(s.latest, site, s.wishes())
	shared.setBorrower(s, outcome.Borrows)
	// After a start, keep the stored routes until the other services' middlewares have been read and the auth hosts have
	// resolved. The outcome would close the routes that need those.
	if outcome.Borrows && !from.swept || !s.interpreted && len(s.entries) > 0 && awaitsLookup(s.latest) {
		return
	}
	s.interpreted = true
	r.accept(s, outcome, noticed, now)
}

// defaultsOf returns the name of the defaults section that a source's backends inherit.
func (r *registry) defaultsOf(from *source) string {
	return cmp.Or(from.Policy.Defaults(), r.surroundings.BackendDefaults)
}

// allowance returns the most spare and checked slots that an entry may have without a reload.
func (r *registry) allowance(e *entry) slots.Usage {
	return r.ledger.allowance(e, r.surroundings.CheckLimit)
}

// fixSlots stops adding servers to a service at run time, after HAProxy has refused one. More slots then take a reload.
func (r *registry) fixSlots(s *service) {
	s.refusesNewSlots = true
	r.reinterpret(s, time.Time{})
}

// freeName returns an unused name for an entry's new backend. taken reports whether a backend of ours has a name, or is about
// to get it.
func (r *registry) freeName(e *entry, taken func(name string) bool) string {
	if e.reservedName != "" && !taken(e.reservedName) {
		return e.reservedName
	}
	return desired.BackendName(e.owner(), func(name string) bool {
		return taken(name) || r.surroundings.Proxies[name] || r.auth.entries[name] != nil
	})
}

// reserveName returns the name of an entry's backend, and reserves one if the backend does not exist yet. A list of policies
// can then name an auth backend in the same reload that creates the backend.
func (r *registry) reserveName(e *entry) string {
	if e.pool.Backend() == nil && e.reservedName == "" {
		taken := map[string]bool{}
		for other := range r.entries() {
			taken[other.name()] = taken[other.name()] || other != e
		}
		e.reservedName = r.freeName(e, func(name string) bool { return taken[name] })
	}
	return e.name()
}

// isNamed reports whether the operator's own lines or policies name an entry's backend.
func (r *registry) isNamed(e *entry) bool {
	return r.surroundings.Referenced[e.name()] || r.auth.entries[e.name()] == e
}

func (r *registry) accept(s *service, outcome desired.Outcome, noticed, now time.Time) {
	r.logNews(s, outcome)
	s.leftOut, s.problems = outcome.LeftOut, outcome.Problems
	for _, wanted := range outcome.Backends {
		r.want(s, wanted, noticed, now)
	}
	r.prune(s)
}

// logNews logs those of a service's left-out instances and problems that are new in outcome.
func (r *registry) logNews(s *service, outcome desired.Outcome) {
	for out := range added(s.leftOut, outcome.LeftOut) {
		if log := r.journal.logFor(s).WithField("allocation", out.Allocation); out.Filtered {
			log.Debug("left out: " + out.Reason)
		} else {
			log.Warn("left out: " + out.Reason)
		}
	}
	for p := range added(s.problems, outcome.Problems) {
		r.journal.logFor(s).WithField("code", p.Code).Warn(p.Message)
	}
}

// added yields the items of after that before lacks.
func added[T comparable](before, after []T) iter.Seq[T] {
	return func(yield func(T) bool) {
		if len(after) == 0 {
			return
		}
		known := make(map[T]bool, len(before))
		for _, item := range before {
			known[item] = true
		}
		for _, item := range after {
			if !known[item] && !yield(item) {
				return
			}
		}
	}
}

// want sets the wanted state of one of a service's backends, and adds an entry for it if there is none.
func (r *registry) want(s *service, wanted *desired.Wanted, noticed, now time.Time) {
	e, isNew := s.entry(wanted.Variant), false
	if e == nil {
		e, isNew = &entry{service: s, variant: wanted.Variant, pool: slots.NewPool(wanted)}, true
		s.entries = append(s.entries, e)
		r.auth.stale = r.auth.stale || r.auth.mayAsk(s.key)
	}
	before, wasStored := e.wanted(), e.pool.IsAsStored()
	e.pool.Want(wanted)

	wasEmpty, isEmpty := len(before.Members) == 0, len(wanted.Members) == 0
	if isEmpty && !wasEmpty {
		e.emptySince = now
		e.movesRoutes = len(wanted.Routes) > 0 && e.hasOtherVersion() || slices.ContainsFunc(before.Routes, hasConditions)
	}
	// Other backends may take the routes of a backend without instances. So gaining the first instance or losing the last
	// changes the claim, even if the rules are the same.
	claimsOtherwise := len(wanted.Routes) > 0 && wasEmpty != isEmpty
	if isNew || wasStored || e.movesRoutes || !slices.EqualFunc(before.Routes, wanted.Routes, route.Rule.Equal) {
		r.takeRules(e)
		claimsOtherwise = claimsOtherwise || len(before.Routes)+len(wanted.Routes) > 0
	} else if wasEmpty != isEmpty {
		r.hashes.note(e)
	}
	if claimsOtherwise && (e.pool.Backend() != nil || len(s.entries) > 1 || slices.ContainsFunc(e.routes.entries(), e.routes.keepsOut)) {
		r.listener.routesChanged()
	}
	if before.Settings != wanted.Settings || before.Link != wanted.Link || before.Growth != wanted.Growth {
		r.listener.shapeChanged(e)
	}
	e.noticed = earliest(e.noticed, noticed)
	r.listener.entryChanged(e)
}

// prune removes a service's entries that neither have a backend nor need one, and then the service if nothing is left of it.
func (r *registry) prune(s *service) {
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool {
		e.removed = e.pool.Backend() == nil && len(e.wanted().Members) == 0 && !e.pinned
		if e.removed {
			delete(r.patterned, e)
			r.hashes.note(e)
			r.conditions.note(e)
			r.auth.stale = r.auth.stale || r.auth.mayAsk(s.key)
			r.listener.entryRemoved(e)
		}
		return e.removed
	})
	hasInstances := s.latest != nil && len(s.latest.Instances) > 0
	if len(s.entries) == 0 && len(s.leftOut) == 0 && !hasInstances && r.services[s.key] == s {
		delete(r.services, s.key)
	}
}
