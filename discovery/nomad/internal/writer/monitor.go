package writer

import (
	"context"
	"maps"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

const (
	// workerInterval bounds how long someone else's reload goes unnoticed.
	workerInterval = 250 * time.Millisecond
	// lostInterval replaces it for lostPatience after contact is lost: a master
	// that reloads does not answer, and its new worker wants repair at once.
	lostInterval = 20 * time.Millisecond
	lostPatience = 5 * time.Second

	// Reading every server takes a 400th of the time, within these bounds.
	observeShare       = 400
	minObserveInterval = time.Second
	maxObserveInterval = 8 * time.Second
)

// monitor keeps track of the running HAProxy.
type monitor struct {
	// worker is empty unless the pools' slots are known to be that worker's.
	worker plan.Worker
	// last is the worker that was read last.
	last   plan.Worker
	lostAt time.Time
	// epoch rises when a look in flight becomes worthless.
	epoch    uint64
	looking  bool
	outdated bool

	nextLook    time.Time
	nextObserve time.Time
}

func (m *monitor) lose() {
	if m.worker != "" {
		m.lostAt = time.Now()
	}
	m.worker, m.nextLook = "", time.Now().Add(lostInterval/4)
	m.epoch++
}

func (w *Writer) startLook(now time.Time) {
	m := &w.monitor
	if m.looking || w.store.reloading || !w.due(m.nextLook, now) {
		return
	}
	m.looking = true
	known, observe, clock, epoch := m.worker, !now.Before(m.nextObserve), w.clock, m.epoch
	w.spawn(func(ctx context.Context) func() { return w.look(ctx, known, observe, clock, epoch) })
}

// look runs beside the loop. It reads every server if asked to, or if the worker is not the known one.
func (w *Writer) look(ctx context.Context, known plan.Worker, observe bool, clock, epoch uint64) (then func()) {
	began := time.Now()
	worker, err := w.target.Worker(ctx)
	var running *plan.Running
	if err == nil && (observe || worker != known) {
		running = new(plan.Running)
		*running, err = w.target.Observe(ctx, worker)
	}
	noteSurroundings := func() {}
	if observe {
		noteSurroundings = w.readSurroundings(ctx)
	}
	cost := time.Since(began)
	if ctx.Err() != nil {
		return func() {}
	}
	return func() {
		m, now := &w.monitor, time.Now()
		m.looking = false
		noteSurroundings()
		if epoch != m.epoch {
			return
		}
		if m.nextLook = now.Add(workerInterval); observe {
			m.nextObserve = now.Add(min(max(observeShare*cost, minObserveInterval), maxObserveInterval))
		}
		switch {
		case err != nil:
			w.unreachable(err, now)
		case running != nil:
			w.observed(worker, *running, clock, now)
		}
	}
}

func (w *Writer) unreachable(err error, now time.Time) {
	m := &w.monitor
	m.lose()
	if m.nextLook = now.Add(lostInterval); now.Sub(m.lostAt) > lostPatience {
		m.nextLook = now.Add(workerInterval)
		w.raise(topicReach, err.Error())
	}
}

// observed hands a worker's state to the pools. clock is from before it was read.
func (w *Writer) observed(worker plan.Worker, running plan.Running, clock uint64, now time.Time) {
	m := &w.monitor
	inSync, newWorker := worker == m.worker, worker != m.last
	if newWorker && m.last != "" {
		w.log.WithField("worker", worker).Info("HAProxy has a new worker; comparing and repairing")
	}
	for e := range w.entries() {
		backend := e.pool.Backend()
		if backend == nil || inSync && e.changedAt > clock {
			continue
		}
		if e.pool.Observe(running.Backends[backend.Name], newWorker) {
			w.dirty[e] = true
		}
		if e.pool.Backend() != backend {
			w.store.touch(now)
		}
	}
	m.worker, m.last, m.outdated = worker, worker, running.Outdated
	if !inSync {
		w.router.dirty, w.router.force = true, true
	}
	w.resolve(topicReach)
}

// readSurroundings runs beside the loop.
func (w *Writer) readSurroundings(ctx context.Context) (then func()) {
	surroundings, err := w.target.Surroundings(ctx)
	if ctx.Err() != nil {
		return func() {}
	}
	return func() {
		if err != nil {
			w.raise(topicSurroundings, "reading HAProxy's configuration: "+err.Error())
			return
		}
		w.resolve(topicSurroundings)
		before := w.surroundings
		w.surroundings = surroundings
		if before.RoutesMap != surroundings.RoutesMap {
			w.store.frontendsStale = true
		}
		if !maps.Equal(before.Modes, surroundings.Modes) {
			w.interpretAll()
		}
	}
}
