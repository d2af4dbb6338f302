package writer

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// service is one Nomad service, with up to two backends.
type service struct {
	key serviceKey
	// latest is nil until the service has been read.
	latest       *catalog.Service
	main, canary *entry
	leftOut      []models.LeftOut
	problems     []models.Problem
	// retireAt is set while the service's source is gone and its backends still serve.
	retireAt time.Time
}

// entry is one backend, existing or wanted.
type entry struct {
	service *service
	canary  bool
	pool    *planner.Pool

	// noticed is when the change now under way was first heard of.
	noticed    time.Time
	changedAt  uint64
	emptySince time.Time
	drainPause time.Duration
	// proposed keeps the entry alive while a reload is planned with it.
	proposed bool

	refusal        refusal
	runtimeRefusal string
	routeRefusals  []string
}

func (e *entry) owner() plan.Owner { return e.service.key.owner(e.canary) }

func (e *entry) wanted() *planner.Wanted {
	if e == nil {
		return nil
	}
	return e.pool.Wanted()
}

// name gives the backend's name, or the likely name of one that does not exist yet.
func (e *entry) name() string {
	if backend := e.pool.Backend(); backend != nil {
		return backend.Name
	}
	return planner.BackendName(e.owner(), func(string) bool { return false })
}

func (s *service) slot(canary bool) **entry {
	if canary {
		return &s.canary
	}
	return &s.main
}

func (s *service) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		_ = (s.main == nil || yield(s.main)) && (s.canary == nil || yield(s.canary))
	}
}

func (w *Writer) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, s := range w.services {
			for e := range s.entries() {
				if !yield(e) {
					return
				}
			}
		}
	}
}

func (w *Writer) logFor(s *service) logrus.FieldLogger {
	return w.log.WithFields(logrus.Fields{"ID": s.key.sourceID, "namespace": s.key.Namespace, "service": s.key.Name})
}

// adopt takes over what is stored, unchanged.
func (w *Writer) adopt(config plan.Config, routes []plan.Route) {
	w.store.frontends, w.router.routes = config.Frontends, routes
	byBackend := map[string][]plan.Route{}
	for _, route := range routes {
		if backend := route.Backend; !route.Held {
			route.Backend = ""
			byBackend[backend] = append(byBackend[backend], route)
		}
	}
	w.retireAt = w.started.Add(orphanGrace)
	for _, backend := range config.Backends {
		key := keyOf(backend.Owner)
		if w.services[key] == nil {
			w.services[key] = &service{key: key, retireAt: w.retireAt}
		}
		e := &entry{service: w.services[key], canary: backend.Owner.Canary, emptySince: w.started}
		e.pool = planner.AdoptPool(backend, byBackend[backend.Name])
		*e.service.slot(e.canary), w.dirty[e] = e, true
	}
}

// interpret works out anew what a service should be.
func (w *Writer) interpret(s *service, noticed time.Time) {
	if from := w.sourceOf(s.key); from != nil && from.Enabled && s.latest != nil {
		site := planner.Site{Modes: w.surroundings.Modes, CAFile: w.ingress.CAFile, HasTCPPort: w.ingress.mapsTCP(s.key)}
		w.accept(s, from.Policy.Interpret(s.latest, site, s.main.wanted(), s.canary.wanted()), noticed)
	}
}

func (w *Writer) interpretAll() {
	for _, s := range w.services {
		w.interpret(s, time.Time{})
	}
}

func (w *Writer) accept(s *service, outcome planner.Outcome, noticed time.Time) {
	for _, out := range outcome.LeftOut {
		if slices.Contains(s.leftOut, out) {
			continue
		}
		if log := w.logFor(s).WithField("allocation", out.Allocation); out.Filtered {
			log.Debug("left out: " + out.Reason)
		} else {
			log.Warn("left out: " + out.Reason)
		}
	}
	for _, problem := range outcome.Problems {
		if !slices.Contains(s.problems, problem) {
			w.logFor(s).Warn(problem.Message)
		}
	}
	s.leftOut, s.problems = outcome.LeftOut, outcome.Problems
	w.want(s, false, outcome.Main, noticed)
	w.want(s, true, outcome.Canary, noticed)
	w.prune(s)
}

func (w *Writer) want(s *service, canary bool, wanted *planner.Wanted, noticed time.Time) {
	if wanted == nil {
		return
	}
	now, e := time.Now(), *s.slot(canary)
	if e == nil {
		e = &entry{service: s, canary: canary, pool: planner.NewPool(wanted)}
		*s.slot(canary) = e
	}
	before := e.wanted()
	e.pool.Want(wanted)
	wasEmpty, isEmpty := len(before.Members) == 0, len(wanted.Members) == 0
	if isEmpty && !wasEmpty {
		e.emptySince = now
	}
	if !slices.Equal(before.Routes, wanted.Routes) || len(wanted.Routes) > 0 && wasEmpty != isEmpty {
		w.router.dirty = true
	}
	if before.Settings != wanted.Settings || before.Link != wanted.Link || before.Growth != wanted.Growth {
		e.refusal = refusal{}
	}
	if e.noticed.IsZero() {
		e.noticed = noticed
	}
	w.dirty[e] = true
}

// prune forgets what neither has a backend nor needs one.
func (w *Writer) prune(s *service) {
	for e := range s.entries() {
		if e.pool.Backend() == nil && len(e.wanted().Members) == 0 && !e.proposed {
			*s.slot(e.canary) = nil
			delete(w.dirty, e)
			delete(w.sleeping, e)
			delete(w.drains.due, e)
			delete(w.store.needy, e)
		}
	}
	if s.main == nil && s.canary == nil && len(s.leftOut) == 0 && w.services[s.key] == s {
		delete(w.services, s.key)
	}
}

// config gathers everything, unsorted, as sorting is best done beside the loop.
// replace may give another backend for an entry, or nil to leave it out.
func (w *Writer) config(replace func(*entry) *plan.Backend) plan.Config {
	config := plan.Config{Frontends: w.store.frontends, Backends: make([]*plan.Backend, 0, len(w.services))}
	for e := range w.entries() {
		backend := e.pool.Backend()
		if replace != nil {
			backend = replace(e)
		}
		if backend != nil {
			config.Backends = append(config.Backends, backend)
		}
	}
	return config
}

func sorted(config plan.Config) plan.Config {
	slices.SortFunc(config.Backends, func(a, b *plan.Backend) int { return cmp.Compare(a.Name, b.Name) })
	return config
}
