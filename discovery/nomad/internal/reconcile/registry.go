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
)

// registryListener hears what the registry's changes call for.
type registryListener interface {
	entryChanged(*entry)
	entryRemoved(*entry)
	// shapeChanged means that an entry wants other settings than before.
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
	// surveyed is false until the surroundings have been read once.
	surveyed bool
	ledger   *ledger
	// makesSlots means that the Target can make servers at run time.
	makesSlots bool

	// patterned holds the entries with a route that bears on other hosts of their namespace.
	patterned map[*entry]bool
	// uninterpreted holds the services that have news, with when the first of it was heard.
	uninterpreted map[*service]time.Time
	// heardAt is when a source in its first sweep last published a service.
	heardAt time.Time
	// retireAt is when the grace of some service without a source may end.
	retireAt time.Time
	// reconfigured is set until the dangling references of new settings have been logged.
	reconfigured bool
}

func newRegistry(journal *journal, listener registryListener) *registry {
	return &registry{
		journal: journal, listener: listener, ledger: newLedger(SpareBudget{}),
		sources: map[string]*source{}, services: map[serviceKey]*service{}, uninterpreted: map[*service]time.Time{},
		patterned: map[*entry]bool{},
	}
}

// run interprets the news. A service that changed many times since the last pass is interpreted once.
func (r *registry) run(now time.Time) (wake time.Time) {
	if len(r.uninterpreted) > 0 {
		for s, noticed := range r.uninterpreted {
			r.interpret(s, noticed, now)
		}
		// A new map, since ranging over one costs as much as it has ever held.
		r.uninterpreted = map[*service]time.Time{}
	}
	return r.retireOrphans(now)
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

// backends lists those that exist, unsorted.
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

// adopt takes over what is stored, unchanged.
func (r *registry) adopt(backends []*plan.Backend, routes []plan.Route, now time.Time) {
	byBackend := map[string][]plan.Route{}
	for _, route := range routes {
		if backend := route.Backend; !route.Held && (!route.TCP || route.Path == "") {
			route.Backend, route.Namespace, route.Service = "", "", ""
			byBackend[backend] = append(byBackend[backend], route)
		}
	}
	r.heardAt, r.retireAt = now, now.Add(orphanGrace)
	for _, backend := range backends {
		s := r.service(keyOf(backend.Owner))
		e := &entry{service: s, variant: desired.VariantOf(backend.Owner), pool: slots.AdoptPool(backend, byBackend[backend.Name]), emptySince: now}
		s.entries, s.retireAt = append(s.entries, e), r.retireAt
		r.ledger.note(e)
		r.listener.entryChanged(e)
	}
}

func (r *registry) setIngress(ingress Ingress) {
	r.ingress, r.reconfigured = ingress, true
	r.listener.frontendsChanged()
	r.listener.routesChanged()
	r.reinterpretAll()
}

func (r *registry) setSurroundings(surroundings plan.Surroundings) {
	before := r.surroundings
	r.surroundings, r.surveyed = surroundings, true
	if !reflect.DeepEqual(before.Lacks, surroundings.Lacks) {
		r.setIngress(r.ingress)
	}
	inheritsOtherwise := !maps.Equal(before.Modes, surroundings.Modes) || !reflect.DeepEqual(before.Inherited, surroundings.Inherited) ||
		before.FrontendDefaults != surroundings.FrontendDefaults || before.BackendDefaults != surroundings.BackendDefaults
	if inheritsOtherwise || before.RoutesMap != surroundings.RoutesMap || !slices.Equal(before.Listeners, surroundings.Listeners) ||
		before.Relay != surroundings.Relay || before.RelaysByHand != surroundings.RelaysByHand {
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
	if from := r.sourceOf(s.key); from != nil && from.Enabled && s.latest != nil {
		defaults := r.defaultsOf(from)
		site := desired.Site{
			Defaults: defaults, Mode: r.surroundings.Modes[defaults], Inheritance: r.surroundings.Inherited[defaults],
			MakesSlots: r.makesSlots && !s.refusesNewSlots, MakesH2Slots: r.surroundings.MakesH2Slots, GuardsPaths: r.surroundings.RoutesByHand,
			Edge: r.site(), AllowsHostless: r.ingress.Domains[plan.AnyHost] == s.key.Namespace, Own: r.ingress.ownListener,
			CAFile: r.ingress.CAFile, UnverifiedTransports: r.ingress.UnverifiedTransports, HasTCPPort: r.ingress.mapsTCP(s.key),
		}
		lending := from.lendingOf(s.key.Namespace)
		site.Middlewares = lending.all
		outcome := from.Policy.Interpret(s.latest, site, s.wishes())
		if lending.borrowers[s] = true; !outcome.Borrows {
			delete(lending.borrowers, s)
		}
		// A start must not close a route just because what it needs has yet to be read.
		if outcome.Borrows && !from.swept || !s.interpreted && len(s.entries) > 0 && awaitsLookup(s.latest) {
			return
		}
		s.interpreted = true
		r.accept(s, outcome, noticed, now)
	}
}

// defaultsOf names the section that a source's backends inherit.
func (r *registry) defaultsOf(from *source) string {
	return cmp.Or(from.Policy.Defaults(), r.surroundings.BackendDefaults)
}

// allowance is the most that an entry may use without a reload.
func (r *registry) allowance(e *entry) slots.Usage {
	return r.ledger.allowance(e, r.surroundings.CheckLimit)
}

// fixSlots has a service grow by reloads from now on.
func (r *registry) fixSlots(s *service) {
	s.refusesNewSlots = true
	r.reinterpret(s, time.Time{})
}

// freeName names a new backend. taken holds the names of ours.
func (r *registry) freeName(e *entry, taken func(name string) bool) string {
	return desired.BackendName(e.owner(), func(name string) bool { return taken(name) || r.surroundings.Proxies[name] })
}

func (r *registry) accept(s *service, outcome desired.Outcome, noticed, now time.Time) {
	r.logNews(s, outcome)
	s.leftOut, s.problems = outcome.LeftOut, outcome.Problems
	for _, wanted := range outcome.Backends {
		r.want(s, wanted, noticed, now)
	}
	r.prune(s)
}

// logNews logs what is wrong with a service, and was not before.
func (r *registry) logNews(s *service, outcome desired.Outcome) {
	for out := range added(s.leftOut, outcome.LeftOut) {
		if log := r.journal.logFor(s).WithField("allocation", out.Allocation); out.Filtered {
			log.Debug("left out: " + out.Reason)
		} else {
			log.Warn("left out: " + out.Reason)
		}
	}
	for problem := range added(s.problems, outcome.Problems) {
		r.journal.logFor(s).Warn(problem.Message)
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

func (r *registry) want(s *service, wanted *desired.Wanted, noticed, now time.Time) {
	e := s.entry(wanted.Variant)
	if e == nil {
		e = &entry{service: s, variant: wanted.Variant, pool: slots.NewPool(wanted)}
		s.entries = append(s.entries, e)
	}
	before := e.wanted()
	e.pool.Want(wanted)
	delete(r.patterned, e)
	if slices.ContainsFunc(wanted.Routes, func(route plan.Route) bool { return route.HostPattern != "" }) {
		r.patterned[e] = true
	}
	if restrictions := wanted.Restrictions(); restrictions != e.restrictions {
		// They may be changing back, while looser ones are on their way to HAProxy.
		e.restrictions = restrictions
		e.notePublished("")
		r.listener.routesChanged()
	}
	wasEmpty, isEmpty := len(before.Members) == 0, len(wanted.Members) == 0
	if isEmpty && !wasEmpty {
		e.emptySince = now
	}
	claimsOtherwise := !slices.Equal(before.Routes, wanted.Routes) || len(wanted.Routes) > 0 && wasEmpty != isEmpty
	if claimsOtherwise && (e.pool.Backend() != nil || len(s.entries) > 1) {
		r.listener.routesChanged()
	}
	if before.Settings != wanted.Settings || before.Link != wanted.Link || before.Growth != wanted.Growth {
		r.listener.shapeChanged(e)
	}
	e.noticed = earliest(e.noticed, noticed)
	r.listener.entryChanged(e)
}

// prune forgets what neither has a backend nor needs one.
func (r *registry) prune(s *service) {
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool {
		e.removed = e.pool.Backend() == nil && len(e.wanted().Members) == 0 && !e.pinned
		if e.removed {
			delete(r.patterned, e)
			r.listener.entryRemoved(e)
		}
		return e.removed
	})
	hasInstances := s.latest != nil && len(s.latest.Instances) > 0
	if len(s.entries) == 0 && len(s.leftOut) == 0 && !hasInstances && r.services[s.key] == s {
		delete(r.services, s.key)
	}
}
