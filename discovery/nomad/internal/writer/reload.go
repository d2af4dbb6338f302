package writer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// A reload has three stages. The changes are proposed and validated while
// runtime changes go on. Then runtime changes pause, the accepted structure is
// filled with the members of that moment, and HAProxy reloads. Last, the pools
// take over the new slots and catch up on what happened meanwhile.

func (w *Writer) startReload() {
	w.store.busy = true
	w.spawn(func(ctx context.Context) func() {
		noteSurroundings := w.readSurroundings(ctx)
		return func() {
			noteSurroundings()
			if w.ctx.Err() == nil {
				w.startValidating(time.Now())
			}
		}
	})
}

func (w *Writer) startValidating(now time.Time) {
	p := w.propose(now)
	w.store.frontendsStale = false
	if !hasReason(p.changes) && !w.monitor.outdated {
		// The pause lets writes through, should some need keep coming to nothing.
		w.store.busy, w.store.reloadAt = false, now.Add(holdOff)
		return
	}
	for _, c := range p.changes {
		if c.entry != nil {
			c.entry.proposed = true
		}
	}
	worker, clock, epoch := w.monitor.worker, w.clock, w.monitor.epoch
	w.spawn(func(ctx context.Context) func() {
		// A reload forgets who is down or drained, so that is read one last time.
		var running plan.Running
		var observed bool
		var observer sync.WaitGroup
		if worker != "" {
			observer.Go(func() {
				var err error
				running, err = w.target.Observe(ctx, worker)
				observed = err == nil
			})
		}
		v, err := p.validate(ctx, w.target)
		observer.Wait()
		return func() {
			if w.ctx.Err() != nil {
				return
			}
			if observed && epoch == w.monitor.epoch && worker == w.monitor.worker {
				w.observed(worker, running, clock, time.Now())
			}
			w.validated(p, v, err, time.Now())
		}
	})
}

func (w *Writer) validated(p proposal, v verdict, err error, now time.Time) {
	s := &w.store
	if err != nil {
		w.raise(topicReload, "no backend can be added or reshaped, and this is retried; instances still come and go: "+err.Error())
		s.reloadAt, s.frontendsStale = now.Add(s.checkRetry.NextBackOff()), true
		w.endReload(p)
		return
	}
	s.checkRetry.Reset()
	for c, refusal := range v.refused {
		w.refuse(c, refusal.Error(), now)
	}
	if !hasReason(v.accepted) && !w.monitor.outdated {
		w.resolve(topicReload)
		w.endReload(p)
		return
	}

	w.step(now)
	config, backends := w.fill(v.accepted, now)
	s.reloading, s.unsaved = true, false
	w.monitor.epoch++
	storeRoutes := w.routesAhead(backends)
	w.spawnWrite(func(ctx context.Context) func() {
		storeRoutes(ctx)
		worker, err := w.target.Reload(ctx, sorted(config))
		return func() {
			s.reloading = false
			if err == nil {
				w.reloaded(worker, v.accepted, config, backends, time.Now())
			} else {
				w.raise(topicReload, "the reload failed, so the last good file stays and the change is retried: "+err.Error())
				s.reloadAt, s.frontendsStale = time.Now().Add(max(w.options.ReloadDelay, s.reloadRetry.NextBackOff())), true
				w.monitor.lose()
			}
			s.touch(time.Now())
			w.endReload(p)
		}
	})
}

// fill gives the config with the changes made and the members as they are now,
// and each entry's backend in it.
func (w *Writer) fill(changes []*change, now time.Time) (plan.Config, map[*entry]*plan.Backend) {
	backends := make(map[*entry]*plan.Backend, len(w.services))
	for _, c := range changes {
		switch e := c.entry; {
		case e == nil:
		case c.backend != nil:
			backends[e] = e.pool.Reshaped(c.name, e.owner(), c.shape, now)
		case len(e.wanted().Members) == 0:
			backends[e] = nil
		}
	}
	config := w.config(func(e *entry) *plan.Backend {
		if _, changed := backends[e]; !changed && e.pool.Backend() != nil {
			backends[e] = e.pool.Backend()
		}
		return backends[e]
	})
	config.Frontends = frontendsWith(w.store.frontends, changes, config.Backends)
	return config, backends
}

func (w *Writer) reloaded(worker plan.Worker, changes []*change, config plan.Config, backends map[*entry]*plan.Backend, now time.Time) {
	s, m := &w.store, &w.monitor
	for e, backend := range backends {
		if backend == nil {
			e.pool = planner.NewPool(e.wanted())
		} else {
			e.pool.Loaded(backend)
			if owner := e.owner(); owner != backend.Owner {
				e.pool.Reown(owner)
			}
		}
		w.wake(e)
	}
	for _, c := range changes {
		if c.entry != nil {
			c.entry.refusal = refusal{}
		} else {
			delete(s.frontendRefusals, c.name)
			w.resolve(topic(c.name))
		}
	}
	w.announce(worker, changes)
	w.resolve(topicReload)
	w.resolve(topicSave)

	s.frontends, s.reloadAt = config.Frontends, now.Add(w.options.ReloadDelay)
	if m.outdated || slices.ContainsFunc(changes, func(c *change) bool { return c.reason == planner.NotLoaded }) {
		// If HAProxy does not read our file at all, this would repeat for ever.
		s.reloadAt = s.reloadAt.Add(s.reloadRetry.NextBackOff())
	} else {
		s.reloadRetry.Reset()
	}
	w.router.dirty, w.router.force, w.router.notBefore = true, true, now
	if m.outdated = false; worker == "" {
		m.lose()
		return
	}
	m.worker, m.last, m.nextObserve = worker, worker, now
	w.resolve(topicReach)
}

func (w *Writer) endReload(p proposal) {
	w.store.busy = false
	for _, c := range p.changes {
		if c.entry != nil {
			c.entry.proposed = false
			w.prune(c.entry.service)
		}
	}
}

// announce logs a reload with its reasons.
func (w *Writer) announce(worker plan.Worker, changes []*change) {
	for _, c := range changes {
		if c.entry != nil {
			w.logFor(c.entry.service).WithField("backend", c.name).Info(c.describe())
			w.journal.record(c.entry.service.key.sourceID, models.EventChange, c.name, c.describe())
		}
	}
	first, summary := summarize(changes)
	if worker == "" {
		w.log.WithField("reason", summary).Info("stored the backends for HAProxy to load when it starts")
		return
	}
	w.log.WithField("reason", summary).WithField("worker", worker).Info("reloaded HAProxy")
	w.journal.countReload(first)
	w.journal.record("", models.EventReload, "", summary)
}

func (c *change) describe() string {
	switch {
	case c.backend == nil:
		return "removed the backend, which was empty for an hour"
	case c.reason == "":
		return fmt.Sprintf("tidied the spare slots: %d slots", len(c.backend.Slots))
	}
	return fmt.Sprintf("%s: %d slots, check %s", c.reason, len(c.backend.Slots), c.backend.Settings.Check)
}

// summarize gives a reload's first reason, and all of them in a line.
func summarize(changes []*change) (planner.Reason, string) {
	const shown = 3
	reasoned := slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return c.reason == "" })
	if len(reasoned) == 0 {
		return planner.NotLoaded, string(planner.NotLoaded)
	}
	var parts []string
	for _, c := range reasoned[:min(len(reasoned), shown)] {
		parts = append(parts, fmt.Sprintf("%s (%s)", c.reason, c.name))
	}
	if len(reasoned) > shown {
		parts = append(parts, fmt.Sprintf("and %d more", len(reasoned)-shown))
	}
	return reasoned[0].reason, strings.Join(parts, ", ")
}
