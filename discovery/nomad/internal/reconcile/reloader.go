package reconcile

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// stage is how far a reload has come.
type stage int

const (
	idle stage = iota
	// surveying reads the operator's configuration, on which the proposal depends.
	surveying
	// validating has HAProxy check the proposal. Runtime changes continue meanwhile.
	validating
	// validated lets the applier run once more before runtime changes pause.
	validated
	// pausing waits for the runtime changes in flight. No new ones are sent, since the reload would lose them.
	pausing
	// reloading stores the accepted changes, with the members as they were when this stage began, and reloads HAProxy.
	reloading
)

// reloaderWishes is what the reloader needs of the registry.
type reloaderWishes interface {
	sweeps
	entries() iter.Seq[*entry]
	backends() []*plan.Backend
	around() plan.Surroundings
	wantedFrontends(stored []plan.Frontend, nameOf func(*entry) string) []plan.Frontend
	freeName(e *entry, taken func(name string) bool) string
	isNamed(*entry) bool
}

// reloaderListener is what a reload needs of the other parts.
type reloaderListener interface {
	// survey reads the operator's configuration beside the loop. The function that it returns runs in the loop, and updates the
	// registry with the result.
	survey(ctx context.Context) (then func())
	table() route.Table
	// lastLook returns a function that reads the worker's servers. It is needed before a reload, since the new worker won't
	// know which servers were down or drained.
	lastLook() func(context.Context) (then func())
	// lastCounts returns two functions. read fetches the counters that a reload resets, and then records them in the loop.
	lastCounts() (read func(context.Context), then func())
	runtimeIdle() bool
	// reloadBegins announces a reload into these sections, and returns a function that stores the routes for them.
	reloadBegins(backends map[*entry]*plan.Backend, frontends []plan.Frontend) (storeRoutes func(context.Context) error)
	// reloadEnded is called after each reload. worker is empty if the reload failed, or if HAProxy is not running.
	reloadEnded(worker plan.Worker, err error, now time.Time)
	entryChanged(*entry)
	unpinned(*entry)
	// routesChanged is called when the result of isStuck may have changed, since the gate depends on it.
	routesChanged()
}

// reloader makes the changes that need a reload: it proposes them, validates them and reloads HAProxy.
type reloader struct {
	tools
	wishes   reloaderWishes
	listener reloaderListener
	schedule

	stage stage
	// startedAtOnce means that the reload under way did not wait for further changes that might have shared it.
	startedAtOnce bool
	// proposed and accepted are the changes of the reload under way.
	proposed, accepted []*change
	// failing means that the last validation or reload failed as a whole.
	failing bool
	// stored holds our frontends as they were last stored.
	stored []plan.Frontend

	delay      time.Duration
	checkRetry *backoff.ExponentialBackOff
	// reloadRetry backs off more than checkRetry, since a reload that fails may cost traffic.
	reloadRetry *backoff.ExponentialBackOff
}

func newReloader(t tools, wishes reloaderWishes, ledger *ledger, listener reloaderListener, delay time.Duration) *reloader {
	return &reloader{
		tools: t, wishes: wishes, listener: listener, schedule: newSchedule(wishes, ledger), delay: delay,
		checkRetry: newBackOff(time.Second, 5*time.Second), reloadRetry: newBackOff(2*time.Second, 30*time.Second),
	}
}

func (r *reloader) adopt(frontends []plan.Frontend) { r.stored = frontends }

func (r *reloader) frontends() []plan.Frontend { return r.stored }

func (r *reloader) idle() bool { return r.stage == idle }

// holdsRuntime reports whether runtime changes must wait.
func (r *reloader) holdsRuntime() bool { return r.stage >= pausing }

// settled reports whether HAProxy has every HTTP frontend, and every backend that it does not refuse.
func (r *reloader) settled(now time.Time) bool {
	if !r.idle() || r.frontendsStale || r.outdated {
		return false
	}
	for e := range r.awaiting {
		if _, refused := r.refusals[e]; !refused && r.mayReshape(e, now) {
			return false
		}
	}
	for name, refused := range r.frontendRefusals {
		if _, isStored := r.storedFrontend(name); !isStored && !refused.isTCPPort {
			return false
		}
	}
	return true
}

// isStuck reports whether the reload that an entry waits for has been refused or has failed.
func (r *reloader) isStuck(e *entry) bool {
	if _, isRefused := r.refusals[e]; isRefused || r.failing {
		return true
	}
	for name := range r.frontendRefusals {
		// A stored frontend whose change was refused keeps its earlier list of policies. So an entry that needs a list in a
		// frontend may wait in vain.
		_, isStored := r.storedFrontend(name)
		if isStored && slices.ContainsFunc(e.routes.wanted.Entries, func(wanted route.Entry) bool { return wanted.Lists.Frontend != "" }) {
			return true
		}
	}
	return false
}

// setFailing records why no reload can be made. An empty message means that reloads work again.
func (r *reloader) setFailing(message string) {
	if r.failing != (message != "") {
		r.failing = !r.failing
		r.listener.routesChanged()
	}
	if r.failing {
		r.journal.raise(topicReload, problem.ReloadFailed, message)
	} else {
		r.journal.resolve(topicReload)
	}
}

func (r *reloader) run(now time.Time) (wake time.Time) {
	switch r.stage {
	case idle:
		if due := r.dueAt(now); due.IsZero() || due.After(now) {
			return due
		}
		r.stage, r.startedAtOnce = surveying, r.quiet(now)
		r.mailbox.spawn(func(ctx context.Context) func() {
			noteSurroundings := r.listener.survey(ctx)
			return func() {
				noteSurroundings()
				r.validate(time.Now())
			}
		})
	case validated, pausing:
		r.stage = pausing
		if r.listener.runtimeIdle() {
			r.reload(now)
		}
	case surveying, validating, reloading:
	}
	return time.Time{}
}

// worthReloading reports whether one of the changes, or the worker itself, needs a reload.
func (r *reloader) worthReloading(changes []*change) bool {
	return hasReason(changes) || r.workerNeeds() != ""
}

// awaitsDescriptors reports whether an entry has an instance that waits for a reload, because the running worker has no file
// descriptor left for its check.
func (r *reloader) awaitsDescriptors(e *entry) bool {
	return e.pool.Cramped() && r.workerNeeds() == slots.MoreDescriptors
}

func (r *reloader) validate(now time.Time) {
	p := r.propose(now)
	if !r.worthReloading(p.changes) {
		// The pause lets the fileSyncer run, even if an entry keeps asking for a reload that turns out to change nothing.
		r.stage, r.notBefore = idle, now.Add(holdOff)
		// Nothing needs a reload, so an earlier failure no longer matters.
		r.setFailing("")
		return
	}
	r.stage, r.proposed = validating, p.changes
	for _, c := range p.changes {
		if c.entry != nil {
			c.entry.pinned = true
			r.ledger.reserved += max(0, c.cost())
		}
	}
	lastLook := r.listener.lastLook()
	r.mailbox.spawn(func(ctx context.Context) func() {
		var noteLook func()
		var looking sync.WaitGroup
		looking.Go(func() { noteLook = lastLook(ctx) })
		v, err := p.validate(ctx, r.target)
		looking.Wait()
		return func() {
			noteLook()
			r.takeVerdict(v, err, time.Now())
		}
	})
}

func (r *reloader) takeVerdict(v verdict, err error, now time.Time) {
	if err != nil {
		r.setFailing("no backend can be added or reshaped, and this is retried; instances still come and go: " + err.Error())
		r.notBefore, r.frontendsStale = now.Add(r.checkRetry.NextBackOff()), true
		r.end()
		return
	}
	r.checkRetry.Reset()
	for c, refusal := range v.refused {
		r.refuse(c, refusal.Error(), now)
	}
	if !r.worthReloading(v.accepted) {
		r.setFailing("")
		r.end()
		return
	}
	if r.startedAtOnce && r.hasLatecomers(now) {
		// The frontends' changes must be proposed again, also if the latecomers turn out to need no reload.
		r.busyAt, r.frontendsStale = now, true
		r.end()
		return
	}
	r.stage, r.accepted = validated, v.accepted
}

// hasLatecomers reports whether an entry outside the proposal needs a reload and may take part in one.
func (r *reloader) hasLatecomers(now time.Time) bool {
	for e := range r.awaiting {
		if !e.pinned && r.mayReshape(e, now) {
			return true
		}
	}
	return false
}

func (r *reloader) reload(now time.Time) {
	r.stage = reloading
	config, backends := r.fill(r.accepted, now)
	storeRoutes := r.listener.reloadBegins(backends, config.Frontends)
	readCounts, noteCounts := r.listener.lastCounts()
	r.mailbox.spawnWrite(writeGrace, func(ctx context.Context) func() {
		var worker plan.Worker
		// The new worker reads the routes from the map file, so that file must be up to date first.
		err := storeRoutes(ctx)
		if err == nil {
			readCounts(ctx)
			worker, err = r.target.Reload(ctx, sorted(config))
		}
		return func() {
			noteCounts()
			now := time.Now()
			if err == nil {
				r.reloaded(worker, config, backends, now)
			} else {
				r.setFailing("the reload failed, so the last good file stays and the change is retried: " + err.Error())
				r.notBefore, r.frontendsStale = now.Add(max(r.delay, r.reloadRetry.NextBackOff())), true
			}
			r.listener.reloadEnded(worker, err, now)
			r.end()
		}
	})
}

// fill returns the config for a reload: the changes applied, and the slots filled with the present members. It also returns
// each entry's backend in that config, which is nil for a backend that is removed.
func (r *reloader) fill(changes []*change, now time.Time) (plan.Config, map[*entry]*plan.Backend) {
	backends := make(map[*entry]*plan.Backend)
	for e := range r.wishes.entries() {
		if backend := e.pool.Backend(); backend != nil {
			backends[e] = backend
		}
	}
	for _, c := range changes {
		switch e := c.entry; {
		case e == nil:
		case c.backend != nil:
			backends[e] = c.reshaped(now)
		case len(e.wanted().Members) == 0:
			backends[e] = nil
		}
	}
	config := plan.Config{Backends: make([]*plan.Backend, 0, len(backends))}
	for _, backend := range backends {
		if backend != nil {
			config.Backends = append(config.Backends, backend)
		}
	}
	config.Frontends = frontendsWith(r.stored, changes, config.Backends)
	return config, backends
}

func (r *reloader) reloaded(worker plan.Worker, config plan.Config, backends map[*entry]*plan.Backend, now time.Time) {
	for e, backend := range backends {
		if backend == nil {
			e.pool = slots.NewPool(e.wanted())
			e.routes.active = nil
			e.notePublished(0)
		} else {
			e.pool.Loaded(backend)
			e.pool.SetOwner(e.owner())
		}
		r.ledger.note(e)
		r.listener.entryChanged(e)
	}
	for _, c := range r.accepted {
		if c.entry != nil {
			delete(r.refusals, c.entry)
			r.journal.changed(c.entry, c.name, c.describe())
		} else if c.frontend != nil {
			r.acceptFrontend(c.name)
		}
	}
	if first, summary := summarize(r.accepted, r.workerNeeds()); worker == "" {
		r.journal.log.WithField("reason", summary).Info("stored the backends for HAProxy to load when it starts")
	} else {
		r.journal.reloaded(worker, first, summary)
	}
	r.setFailing("")

	r.stored, r.notBefore, r.busyAt = config.Frontends, now.Add(r.delay), now
	if worker == "" {
		// Nothing has been reloaded, and HAProxy's start may be waiting for the next change.
		r.notBefore = now
	}
	if r.outdated || slices.ContainsFunc(r.accepted, func(c *change) bool { return c.reason == slots.NotLoaded }) {
		// Back off: if HAProxy does not read our file at all, these reloads would repeat for ever.
		r.notBefore = r.notBefore.Add(r.reloadRetry.NextBackOff())
	} else {
		r.reloadRetry.Reset()
	}
	r.outdated = false
	if r.checkRoom > 0 {
		// Until the new worker has been read, assume that it has room for all present checks. Otherwise workerNeeds would ask
		// for another reload.
		r.checkRoom = max(r.checkRoom, r.ledger.total.Checks+1)
	}
}

func (r *reloader) end() {
	proposed := r.proposed
	r.stage, r.proposed, r.accepted, r.ledger.reserved = idle, nil, nil, 0
	for _, c := range proposed {
		if c.entry != nil {
			c.entry.pinned = false
			r.listener.unpinned(c.entry)
		}
	}
}

func (r *reloader) refuse(c *change, reason string, now time.Time) {
	r.listener.routesChanged()
	if c.entry == nil {
		refused := r.frontendRefusals[c.name].next(reason, now)
		refused.isTCPPort = c.frontend != nil && c.frontend.Backend != ""
		r.frontendRefusals[c.name] = refused
		subject := problem.About(problem.Entrypoint, strings.TrimPrefix(c.name, edge.FrontendPrefix))
		r.journal.raiseProblem(topic(c.name), problem.Error(problem.FrontendRefused, subject, fmt.Sprintf("frontend %s is not written: %s", c.name, reason)))
		return
	}
	if _, known := r.refusals[c.entry]; !known {
		r.journal.countError()
		r.journal.logFor(c.entry.service).Error("the backend is not changed: " + reason)
	}
	r.refusals[c.entry] = r.refusals[c.entry].next(reason, now)
}

func (r *reloader) acceptFrontend(name string) {
	delete(r.frontendRefusals, name)
	r.journal.resolve(topic(name))
}
