package reconcile

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// The parts don't know each other. Each calls a small interface of its own, which Loop implements here by passing the call on
// to the parts concerned.

// From the registry.

func (l *Loop) entryChanged(e *entry) {
	// Work on an entry may have been in flight when it was removed.
	if !e.removed {
		l.applier.markDirty(e)
	}
}

func (l *Loop) entryRemoved(e *entry) {
	l.applier.forget(e)
	l.drainer.forget(e)
	l.ejector.watch(e)
	l.reloader.forget(e)
	l.creator.forget(e)
	if len(e.routes.entries()) > 0 {
		l.routes.markStale()
	}
	l.meter.traffic.ResetFailures(e.name())
	l.ledger.note(e)
}

func (l *Loop) shapeChanged(e *entry) {
	l.reloader.retryNow(e)
	l.meter.traffic.ResetFailures(e.name())
}

func (l *Loop) routesChanged() { l.routes.markStale() }

func (l *Loop) fileChanged(now time.Time) { l.file.markStale(now) }

func (l *Loop) frontendsChanged() { l.reloader.reviewFrontends() }

// From the applier.

func (l *Loop) stepped(e *entry, step slots.Step, now time.Time) {
	l.ledger.note(e)
	l.tellInstances(e)
	for _, wanted := range step.Probes {
		if wanted.Instance != nil {
			l.asker.enqueue(e, wanted)
		} else {
			l.prober.enqueue(e, wanted)
		}
	}
	if len(step.Changes) > 0 {
		l.meter.traffic.ResetFailures(e.name())
	}
	if serves := e.pool.Serves(); serves != e.served {
		e.served = serves
		wasEnabled := slices.ContainsFunc(step.Before, func(s plan.Slot) bool { return s.State == plan.Serving })
		e.awaitsWorker = serves && len(step.Changes) > 0 && !wasEnabled
		if e.hasOtherVersion() || e.variant.Canary {
			// Routes depend on whether this backend serves. If it does not, they go to the backend of another job version, or
			// from a canary's backend to the service's main one.
			l.routes.markStale()
		}
	}
	l.noteStanding(e)
	l.drainer.watch(e, len(step.Changes) > 0, now)
	l.ejector.watch(e)
	l.reloader.noteNeed(e, now)
	if len(step.Changes) > 0 || step.Grown {
		l.file.slotsChanged(step.Before, e.pool.Backend(), l.registry.surroundings.SharedFile, now)
	}
}

// noteStanding has the routes settled again if a backend that shares one with another source's has become more or less fit.
func (l *Loop) noteStanding(e *entry) {
	if standing := e.standing(); standing != e.lastStanding {
		e.lastStanding = standing
		if l.routes.rivals[e.name()] {
			l.routes.markStale()
		}
	}
}

func (l *Loop) applied(e *entry) {
	if e.isUnconfirmed {
		return
	}
	if e.awaitsWorker {
		e.awaitsWorker = false
		l.noteStanding(e)
	}
	if serves := e.pool.Serves(); serves != e.servesInWorker {
		e.servesInWorker = serves
		if e.variant.Canary {
			l.routes.markStale()
		}
	}
}

func (l *Loop) allowance(e *entry) slots.Usage {
	allowed := l.registry.allowance(e)
	if room := l.reloader.checkRoom; room > 0 && l.observer.worker() != "" {
		// A worker can crash if it gets more checks than it has file descriptors for. The reload that would bring more may fail, so
		// stay within the present worker's room.
		allowed.Checks = min(allowed.Checks, l.ledger.checksWithin(e, room))
	}
	return allowed
}

func (l *Loop) inheritance(backend *plan.Backend) plan.Inheritance {
	return l.registry.surroundings.Inherited[backend.Settings.Defaults]
}

func (l *Loop) newSlotRefused(e *entry) { l.registry.fixSlots(e.service) }

func (l *Loop) applyFailed(worker plan.Worker, retryAt time.Time) {
	if worker == l.observer.worker() {
		l.observer.invalidateWorker(retryAt)
	}
}

// From the observer.

func (l *Loop) slotsVersion() uint64 { return l.applier.version }

func (l *Loop) observed(seen observation, now time.Time) {
	for e := range l.registry.entries() {
		backend := e.pool.Backend()
		if backend == nil || seen.inSync && l.applier.changedSince(e, seen.version) {
			continue
		}
		l.applier.noteRead(e)
		if e.isUnconfirmed {
			e.isUnconfirmed = false
			l.applier.markDirty(e)
		}
		if e.pool.Observe(seen.Backends[backend.Name], seen.newWorker) || e.pool.Cramped() {
			l.applier.markDirty(e)
		}
		if e.pool.Backend() != backend {
			l.file.slotsChanged(backend.Slots, e.pool.Backend(), l.registry.surroundings.SharedFile, now)
		}
	}
	l.applier.confirm()
	if seen.Outdated != l.reloader.outdated {
		l.routes.markStale()
	}
	l.reloader.noteWorker(seen.Running)
	if !seen.inSync {
		l.routes.distrustWorker(now)
	}
}

func (l *Loop) surveyed(surroundings plan.Surroundings) { l.registry.setSurroundings(surroundings) }

// From the creator.

func (l *Loop) uncontestedRoutes(e *entry, backend *plan.Backend) route.Table {
	if l.registry.hasPatterns(e.service.key.Namespace) {
		return nil
	}
	return l.routes.uncontested(e, backend)
}

func (l *Loop) backendMade(e *entry, generation uint64, routes route.Table, now time.Time) {
	l.applier.discardReadings(e)
	l.applier.markDirty(e)
	l.reloader.forget(e)
	l.routes.added(e, generation, routes, now)
	l.file.markStale(now)
	if l.registry.ingress.mapsTCP(e.service.key) {
		l.reloader.reviewFrontends()
	}
}

// From the creator and the reloader.

func (l *Loop) unpinned(e *entry) { l.registry.prune(e.service) }

// For the routeSyncer.

func (l *Loop) entries() iter.Seq[*entry] { return l.registry.entries() }

func (l *Loop) routingRules() routing.Rules { return l.registry.routingRules() }

func (l *Loop) worker() plan.Worker { return l.observer.worker() }

func (l *Loop) gate() gate {
	loaded := newSections(func(e *entry) *plan.Backend { return e.pool.Backend() }, l.reloader.frontends())
	loaded.isOutdated = l.reloader.outdated
	return gate{site: l.registry.site, loaded: loaded, upcoming: loaded, isStuck: l.reloader.isStuck, challenges: l.registry.challenges()}
}

// From the reloader.

func (l *Loop) table() route.Table { return l.routes.table }

func (l *Loop) lastLook() func(context.Context) func() {
	if !l.mayLook() {
		return func(context.Context) func() { return func() {} }
	}
	return l.observer.prepareLook()
}

func (l *Loop) lastCounts() (read func(context.Context), then func()) {
	return l.meter.aroundReload(l.observer.worker())
}

func (l *Loop) survey(ctx context.Context) func() {
	noteSurroundings := l.observer.survey(ctx)
	return func() {
		noteSurroundings()
		l.registry.run(time.Now())
	}
}

func (l *Loop) runtimeIdle() bool { return l.applier.idle() && l.routes.idle() }

func (l *Loop) reloadBegins(backends map[*entry]*plan.Backend, frontends []plan.Frontend) (storeRoutes func(context.Context) error) {
	l.observer.discardLook()
	l.file.rewritten(time.Now())
	return l.routes.prepareAhead(plannedSections(backends, frontends))
}

func (l *Loop) reloadEnded(worker plan.Worker, err error, now time.Time) {
	if worker == "" {
		l.observer.invalidateWorker(now)
	} else {
		l.observer.acceptWorker(worker, now)
	}
	if err == nil {
		l.journal.resolve(topicSave)
	}
	l.routes.reloadEnded(err == nil, now)
	l.file.rewritten(now)
}
