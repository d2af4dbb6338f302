package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// How long each call to the Target may take.
const (
	readLimit      = 15 * time.Second
	applyLimit     = 15 * time.Second
	applyPerChange = 20 * time.Millisecond
	writeLimit     = 20 * time.Second
	// perBackend is added to the calls whose work grows with the configuration.
	perBackend  = 5 * time.Millisecond
	loadLimit   = 2 * time.Minute
	reloadLimit = 2 * time.Minute
	// cleanUpLimit is how long a call that was cancelled gets to return.
	cleanUpLimit = 500 * time.Millisecond
)

const readingServers, readingCounters = "reading HAProxy's servers", "reading HAProxy's counters"

var errTooSlow = errors.New("no answer")

// lane is a lock that lets one call run at a time. It is a channel, so that the wait for it can be cancelled.
type lane chan struct{}

// guardedTarget gives every call to a Target a deadline. If a call ignores its context, the caller stops waiting, but the
// call keeps its lane until it returns. So calls that must not overlap still don't, and hung calls can't pile up.
type guardedTarget struct {
	target plan.Target

	storing, applying, routing, surveying, looking, draining, metering lane

	mu       sync.Mutex
	inFlight []*flight
	// backends is the number of backends in the last config seen.
	backends int
	// lastValidation is how long the last Check took.
	lastValidation time.Duration
}

// flight is a call whose caller is still waiting for it.
type flight struct {
	what   string
	began  time.Time
	warnAt time.Time
}

func newGuardedTarget(target plan.Target) *guardedTarget {
	newLane := func() lane { return make(lane, 1) }
	return &guardedTarget{
		target: target, storing: newLane(), applying: newLane(), routing: newLane(), surveying: newLane(), looking: newLane(), draining: newLane(),
		metering: newLane(),
	}
}

func guarded[T any](ctx context.Context, g *guardedTarget, what string, limit time.Duration, lanes []lane, call func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%s: %w within %s", what, errTooSlow, limit.Round(time.Second)))
	defer cancel()
	defer g.track(what, limit)()

	done := make(chan result, 1)
	go func() {
		var r result
		defer func() { done <- r }()
		for _, l := range lanes {
			select {
			case l <- struct{}{}:
				defer func() { <-l }()
			case <-ctx.Done():
				r.err = ctx.Err()
				return
			}
		}
		r.value, r.err = call(ctx)
	}()

	var r result
	select {
	case r = <-done:
	case <-ctx.Done():
		select {
		case r = <-done:
		case <-time.After(cleanUpLimit):
			r.err = ctx.Err()
		}
	}
	if r.err != nil && ctx.Err() != nil {
		r.err = context.Cause(ctx)
	}
	return r.value, r.err
}

func (g *guardedTarget) do(ctx context.Context, what string, limit time.Duration, l lane, call func(context.Context) error) error {
	_, err := guarded(ctx, g, what, limit, []lane{l}, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

func (g *guardedTarget) track(what string, limit time.Duration) (done func()) {
	now := time.Now()
	f := &flight{what, now, now.Add(limit / 3)}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inFlight = append(g.inFlight, f)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.inFlight = slices.DeleteFunc(g.inFlight, func(other *flight) bool { return other == f })
	}
}

// slowCalls describes the calls that have used a third of their time.
func (g *guardedTarget) slowCalls(now time.Time) (messages []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range g.inFlight {
		if now.After(f.warnAt) {
			messages = append(messages, fmt.Sprintf("%s has had no answer for %s", f.what, now.Sub(f.began).Round(time.Second)))
		}
	}
	return messages
}

// silence returns how long the worker has left a read unanswered, or 0 if the wait is still normal for a busy worker. Only
// reads of servers and counters count: the master process answers the other calls, even while its worker is frozen.
func (g *guardedTarget) silence(now time.Time) (longest time.Duration) {
	usual := g.scaled(3*time.Second, nil)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range g.inFlight {
		if waited := now.Sub(f.began); (f.what == readingServers || f.what == readingCounters) && waited > usual {
			longest = max(longest, waited)
		}
	}
	return longest
}

// scaled returns a limit plus perBackend for each backend. If config is not nil, it first takes the number of backends from
// there.
func (g *guardedTarget) scaled(limit time.Duration, config *plan.Config) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if config != nil {
		g.backends = len(config.Backends)
	}
	return limit + time.Duration(g.backends)*perBackend
}

func (g *guardedTarget) Load(ctx context.Context) (plan.Config, []plan.Route, error) {
	type stored struct {
		config plan.Config
		routes []plan.Route
	}
	s, err := guarded(ctx, g, "reading the stored backends", loadLimit, []lane{g.storing}, func(ctx context.Context) (s stored, err error) {
		s.config, s.routes, err = g.target.Load(ctx)
		return s, err
	})
	g.scaled(0, &s.config)
	return s.config, s.routes, err
}

func (g *guardedTarget) Surroundings(ctx context.Context) (plan.Surroundings, error) {
	return guarded(ctx, g, "reading HAProxy's configuration", g.scaled(readLimit, nil), []lane{g.surveying}, g.target.Surroundings)
}

func (g *guardedTarget) Worker(ctx context.Context) (plan.Worker, error) {
	return guarded(ctx, g, "asking for HAProxy's worker", readLimit, []lane{g.looking}, g.target.Worker)
}

func (g *guardedTarget) Observe(ctx context.Context, worker plan.Worker) (plan.Running, error) {
	return guarded(ctx, g, readingServers, g.scaled(readLimit, nil), []lane{g.looking}, func(ctx context.Context) (plan.Running, error) {
		return g.target.Observe(ctx, worker)
	})
}

func (g *guardedTarget) Busy(ctx context.Context, worker plan.Worker, backend string) ([]bool, error) {
	return guarded(ctx, g, "reading a backend's connections", readLimit, []lane{g.draining}, func(ctx context.Context) ([]bool, error) {
		return g.target.Busy(ctx, worker, backend)
	})
}

// Counters may be called only if the Target is a plan.Meter.
func (g *guardedTarget) Counters(ctx context.Context, worker plan.Worker) (map[string]plan.Counters, error) {
	return guarded(ctx, g, readingCounters, g.scaled(readLimit, nil), []lane{g.metering}, func(ctx context.Context) (map[string]plan.Counters, error) {
		return g.target.(plan.Meter).Counters(ctx, worker)
	})
}

// SlotCounters may be called only if the Target is a plan.SlotMeter.
func (g *guardedTarget) SlotCounters(ctx context.Context, worker plan.Worker, backend string) ([]plan.SlotCounters, error) {
	return guarded(ctx, g, readingCounters, g.scaled(readLimit, nil), []lane{g.metering}, func(ctx context.Context) ([]plan.SlotCounters, error) {
		return g.target.(plan.SlotMeter).SlotCounters(ctx, worker, backend)
	})
}

func (g *guardedTarget) Apply(ctx context.Context, worker plan.Worker, changes []plan.Change) error {
	limit := applyLimit + time.Duration(len(changes))*applyPerChange
	return g.do(ctx, "a runtime change", limit, g.applying, func(ctx context.Context) error { return g.target.Apply(ctx, worker, changes) })
}

func (g *guardedTarget) MakeSlots(ctx context.Context, worker plan.Worker, slots []plan.NewSlot) error {
	var makeSlots func(context.Context, plan.Worker, []plan.NewSlot) error
	switch able := g.target.(type) {
	case plan.SlotMaker:
		makeSlots = able.MakeSlots
	case plan.SlotAdder:
		makeSlots = able.AddSlots
	default:
		return errors.ErrUnsupported
	}
	limit := applyLimit + time.Duration(len(slots))*applyPerChange
	return g.do(ctx, "making servers", limit, g.applying, func(ctx context.Context) error { return makeSlots(ctx, worker, slots) })
}

func (g *guardedTarget) makesBackends() bool {
	maker, able := g.target.(plan.BackendMaker)
	return able && maker.MakesBackends()
}

// MakeBackend may be called only if makesBackends returns true.
func (g *guardedTarget) MakeBackend(ctx context.Context, worker plan.Worker, backend *plan.Backend, routes []plan.Route) error {
	return g.do(ctx, "making a backend", applyLimit, g.routing, func(ctx context.Context) error {
		return g.target.(plan.BackendMaker).MakeBackend(ctx, worker, backend, routes)
	})
}

func (g *guardedTarget) SetRoutes(ctx context.Context, worker plan.Worker, routes []plan.Route) error {
	limit := writeLimit + time.Duration(len(routes))*applyPerChange
	return g.do(ctx, "setting the routes", limit, g.routing, func(ctx context.Context) error { return g.target.SetRoutes(ctx, worker, routes) })
}

// writeLimitFor returns the deadline of a call that may run `haproxy -c`. That also hashes every password, which on a busy
// machine can take longer than writeLimit. So the deadline grows with the time that the last validation took, or was given.
func (g *guardedTarget) writeLimitFor(config plan.Config) time.Duration {
	usual := g.scaled(writeLimit, &config)
	g.mu.Lock()
	defer g.mu.Unlock()
	return max(usual, min(3*g.lastValidation, reloadLimit))
}

func (g *guardedTarget) Check(ctx context.Context, config plan.Config) error {
	began := time.Now()
	err := g.do(ctx, "validating the configuration", g.writeLimitFor(config), g.storing, func(ctx context.Context) error { return g.target.Check(ctx, config) })
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lastValidation = time.Since(began)
	return err
}

func (g *guardedTarget) Save(ctx context.Context, config plan.Config) error {
	return g.do(ctx, "storing the backends", g.writeLimitFor(config), g.storing, func(ctx context.Context) error { return g.target.Save(ctx, config) })
}

func (g *guardedTarget) Reload(ctx context.Context, config plan.Config) (plan.Worker, error) {
	return guarded(ctx, g, "the reload", g.scaled(reloadLimit, &config), []lane{g.storing, g.applying}, func(ctx context.Context) (plan.Worker, error) {
		return g.target.Reload(ctx, config)
	})
}
