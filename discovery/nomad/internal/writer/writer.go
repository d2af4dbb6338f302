// Package writer carries the planner's decisions out on a Target.
//
// One goroutine owns all state and makes the runtime changes itself. Whatever
// is slow (probes, reading HAProxy's state, validating, writing, reloading)
// runs beside it and posts its result back, so a change never waits for a disk.
package writer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// storeTimeout bounds a validation, a write or a reload, which shutdown waits for.
const storeTimeout = 2 * time.Minute

// ErrStopped means that the writer no longer runs.
var ErrStopped = errors.New("the provider has stopped")

// Options configure a Writer.
type Options struct {
	Target plan.Target
	Probe  func(context.Context, planner.Probe) error
	Log    logrus.FieldLogger
	// ReloadDelay is the least time between reloads.
	ReloadDelay time.Duration
	// Propagated is told how long each change took from Nomad to HAProxy.
	Propagated func(time.Duration)
}

// Writer keeps one HAProxy equal to what its sources publish.
type Writer struct {
	options Options
	target  plan.Target
	log     logrus.FieldLogger

	mu      sync.Mutex
	mail    []func()
	posted  chan struct{}
	stopped chan struct{}

	// The rest belongs to the loop.
	ctx        context.Context
	background sync.WaitGroup
	started    time.Time
	// alarm is when the loop must run again; each pass sets it anew.
	alarm time.Time
	// preview keeps the writer from changing anything.
	preview bool

	sources      map[string]*source
	services     map[serviceKey]*service
	ingress      Ingress
	surroundings plan.Surroundings
	// retireAt is when some orphan's grace may end.
	retireAt time.Time
	// reconfigured is set until the loose ends of new settings have been logged.
	reconfigured bool

	dirty    map[*entry]bool
	sleeping map[*entry]time.Time
	// clock counts the passes that changed slots, to tell a stale observation.
	clock uint64

	probes  prober
	drains  drainer
	monitor monitor
	store   store
	router  router
	journal journal
}

// New returns a writer that does nothing until Run or Preview.
func New(options Options) *Writer {
	return &Writer{
		options: options, target: options.Target, log: options.Log,
		posted: make(chan struct{}, 1), stopped: make(chan struct{}),
		sources: map[string]*source{}, services: map[serviceKey]*service{},
		dirty: map[*entry]bool{}, sleeping: map[*entry]time.Time{},
		drains:  drainer{due: map[*entry]time.Time{}},
		store:   newStore(),
		router:  router{dirty: true, force: true, retry: newBackOff(time.Second, 10*time.Second)},
		journal: newJournal(),
	}
}

func newBackOff(first, last time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: last, Multiplier: 2}
}

// post queues work for the loop. It never blocks.
func (w *Writer) post(work func()) {
	w.mu.Lock()
	w.mail = append(w.mail, work)
	w.mu.Unlock()
	select {
	case w.posted <- struct{}{}:
	default:
	}
}

// ask runs a function in the loop and waits for its answer.
func ask[T any](ctx context.Context, w *Writer, question func() T) (answer T, err error) {
	select {
	case <-w.stopped:
		return answer, ErrStopped
	default:
	}
	answered := make(chan T, 1)
	w.post(func() { answered <- question() })
	select {
	case answer = <-answered:
		return answer, nil
	case <-w.stopped:
		return answer, ErrStopped
	case <-ctx.Done():
		return answer, ctx.Err()
	}
}

// spawn runs slow work beside the loop, then what it returns in the loop.
func (w *Writer) spawn(work func(ctx context.Context) (then func())) {
	w.background.Go(func() { w.post(work(w.ctx)) })
}

// spawnWrite is spawn for work that must not stop half-way at shutdown.
func (w *Writer) spawnWrite(work func(ctx context.Context) (then func())) {
	w.spawn(func(ctx context.Context) func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
		defer cancel()
		return work(ctx)
	})
}

// due reports whether a time has come, and sets the alarm for it if not.
func (w *Writer) due(at, now time.Time) bool {
	if !at.After(now) {
		return true
	}
	if w.alarm.IsZero() || at.Before(w.alarm) {
		w.alarm = at
	}
	return false
}

// Run works until ctx ends, then stores what is not yet stored.
func (w *Writer) Run(ctx context.Context) error {
	defer close(w.stopped)
	if err := w.start(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	w.loop(func() bool { return false })
	return w.flush()
}

// start adopts what is stored, and what HAProxy runs, before any source is heard.
func (w *Writer) start(ctx context.Context) error {
	w.ctx = ctx
	for retry := newBackOff(100*time.Millisecond, 5*time.Second); ; {
		config, routes, err := w.target.Load(ctx)
		if err == nil {
			w.started = time.Now()
			w.store.frontendsAt = w.started.Add(frontendWait)
			w.adopt(config, routes)
			w.look(w.ctx, "", true, w.clock, w.monitor.epoch)()
			return nil
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being stopped is no failure.
		}
		if !errors.Is(err, plan.ErrUnavailable) || w.preview {
			return fmt.Errorf("reading the stored backends: %w", err)
		}
		w.raise(topicReach, err.Error())
		select {
		case <-time.After(retry.NextBackOff()):
		case <-ctx.Done():
		}
	}
}

func (w *Writer) loop(done func() bool) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for w.ctx.Err() == nil {
		w.readMail()
		w.pass()
		if done() {
			return
		}
		if timer.Stop(); !w.alarm.IsZero() {
			timer.Reset(time.Until(w.alarm))
		}
		select {
		case <-w.posted:
		case <-timer.C:
		case <-w.ctx.Done():
		}
	}
}

func (w *Writer) readMail() {
	w.mu.Lock()
	mail := w.mail
	w.mail = nil
	w.mu.Unlock()
	for _, work := range mail {
		work()
	}
}

// pass makes the runtime changes that are due, then starts whatever else is.
func (w *Writer) pass() {
	w.alarm = time.Time{}
	w.retireOrphans(time.Now())
	if !w.store.reloading {
		w.step(time.Now())
	}
	w.startProbes()
	w.logLooseEnds()
	now := time.Now()
	if !w.store.reloading {
		w.pollDrains(now)
		for e, at := range w.sleeping {
			if w.due(at, now) {
				w.dirty[e] = true
			}
		}
		if len(w.dirty) > 0 {
			w.alarm = now
		}
	}
	if !w.preview {
		w.startLook(now)
		w.startRouting(now)
		w.startStoring(now)
		w.noteReadiness()
	}
}

// flush lets the work in flight end, and writes what is left.
func (w *Writer) flush() error {
	w.background.Wait()
	w.readMail()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), storeTimeout)
	defer cancel()
	w.ctx = ctx
	w.step(time.Now())
	var routesErr, saveErr error
	if w.router.dirty {
		routes := planner.Route(w.claims(nil), w.router.routes, w.ingress.Domains).Routes
		routesErr = w.target.SetRoutes(ctx, w.monitor.worker, routes)
	}
	if w.store.unsaved {
		saveErr = w.target.Save(ctx, sorted(w.config(nil)))
	}
	return errors.Join(routesErr, saveErr)
}
