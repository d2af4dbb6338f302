// Package reconcile keeps a Target equal to what the sources publish.
//
// One goroutine, the loop, runs all parts in turn. Each part owns its state, and its run method starts what is due and returns
// when to run it next. Every call to the Target runs "beside the loop", which means in another goroutine, and posts its result
// back, so the loop never waits. A part knows the others only through the small interface that it declares, and wiring.go
// connects them.
//
//	registry     what the sources want: services and their backends
//	applier      runtime changes to slots
//	drainer      whether freed slots have lost their connections
//	ejector      each slot's failures, for the tag eject
//	prober       the daemon's own health checks; a second one asks for Nomad's verdicts
//	authHosts    the addresses of auth services that a URL names
//	observer     the running worker, and the operator's configuration
//	routeSyncer  the routes map; the gate says which entries may be in it
//	meter        HAProxy's counters
//	fileSyncer   the stored sections, between reloads
//	creator      new backends without a reload
//	reloader     changes of structure
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// flushLimit bounds the last writes at shutdown.
const flushLimit = 5 * time.Second

// Options configure a Loop.
type Options struct {
	Target plan.Target
	Probe  func(context.Context, slots.Probe) error
	// AskNomad asks a source's Nomad whether Probe.Instance passes its checks, and returns nil if it does.
	AskNomad func(ctx context.Context, sourceID string, p slots.Probe) error
	// Resolve looks up the host names of auth services. If it is nil, HAProxy resolves them at each reload.
	Resolve Resolver
	// MaxProbes bounds the probes that run at once.
	MaxProbes int
	Log       logrus.FieldLogger
	// ReloadDelay is the least time between reloads.
	ReloadDelay time.Duration
	// StartsHAProxy means that the caller starts HAProxy once the files are stored. An HAProxy that is down at first is then
	// not reported as a problem.
	StartsHAProxy bool
	// Spare bounds the free slots. A field that is zero takes its default.
	Spare SpareBudget
	// Propagated is told how long each change took from Nomad to HAProxy.
	Propagated func(time.Duration)
	// OnInstances, if not nil, is called with a backend's wanted instances when they change, before HAProxy gets them.
	OnInstances func(models.ServiceStatus)
}

// tools are what every part works with.
type tools struct {
	target  *guardedTarget
	mailbox *mailbox
	journal *journal
}

// Loop keeps one HAProxy equal to what its sources publish.
type Loop struct {
	tools
	onInstances   func(models.ServiceStatus)
	registry      *registry
	ledger        *ledger
	applier       *applier
	drainer       *drainer
	ejector       *ejector
	prober, asker *prober
	authHosts     *authHosts
	observer      *observer
	meter         *meter
	routes        *routeSyncer
	file          *fileSyncer
	creator       *creator
	reloader      *reloader
}

// New returns a loop that does nothing until Run or Preview.
func New(options Options) *Loop {
	l := &Loop{tools: tools{target: newGuardedTarget(options.Target), mailbox: newMailbox(), journal: newJournal(options.Log)}}
	l.ledger, l.onInstances = newLedger(options.Spare), options.OnInstances
	l.registry = newRegistry(l.journal, l.ledger, l)
	_, l.registry.makesSlots = options.Target.(plan.SlotMaker)
	_, l.registry.addsSlots = options.Target.(plan.SlotAdder)
	l.creator = newCreator(l.tools, l.registry, l)
	l.observer, l.meter = newObserver(l.tools, l), &meter{tools: l.tools}
	if options.StartsHAProxy {
		l.observer.expectStart(time.Now())
	}
	l.applier = newApplier(l.tools, l, options.Propagated)
	l.drainer = newDrainer(l.tools, l.entryChanged, l.applier.inFlight)
	l.ejector = &ejector{tools: l.tools, changed: l.entryChanged, last: map[*entry][]plan.SlotCounters{}}
	check := func(ctx context.Context, _ string, p slots.Probe) error { return options.Probe(ctx, p) }
	l.prober = newProber(l.mailbox, check, options.MaxProbes, 0, l.entryChanged)
	l.asker = newProber(l.mailbox, options.AskNomad, maxVerdicts, verdictPace, l.entryChanged)
	l.authHosts = &authHosts{mailbox: l.mailbox, resolve: options.Resolve, hosts: l.registry.auth.hostNames, resolved: l.registry.takeResolutions}
	l.file = newFileSyncer(l.tools, l.config)
	l.reloader = newReloader(l.tools, l.registry, l.ledger, l, options.ReloadDelay)
	l.routes = newRouteSyncer(l.tools, l)
	return l
}

// Run works until ctx ends, then stores what is not yet stored.
func (l *Loop) Run(ctx context.Context) error {
	defer l.mailbox.close()
	if err := l.start(ctx, true); err != nil || ctx.Err() != nil {
		return err
	}
	l.mailbox.serve(func(now time.Time) (time.Time, bool) { return l.pass(now), false })
	return l.flush(ctx)
}

// start adopts the stored sections and routes, and reads the running HAProxy, before any source's services are handled. With
// waitForTarget, it retries while the Target is unavailable or too slow.
func (l *Loop) start(ctx context.Context, waitForTarget bool) error {
	l.mailbox.open(ctx)
	for retry := newBackOff(100*time.Millisecond, 5*time.Second); ; {
		config, routes, err := l.target.Load(ctx)
		switch {
		case err == nil:
			l.reloader.adopt(config.Frontends)
			table := l.routes.adopt(route.TableOf(routes))
			l.registry.adopt(config, table, time.Now())
			l.observer.lookNow(ctx)
			return nil
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Being stopped is no failure.
		case !waitForTarget || !errors.Is(err, plan.ErrUnavailable) && !errors.Is(err, errTooSlow):
			return fmt.Errorf("reading the stored backends: %w", err)
		}
		l.journal.raiseUnreachable(err)
		select {
		case <-time.After(retry.NextBackOff()):
		case <-ctx.Done():
		}
	}
}

// pass runs each part once, starting with those that affect traffic, and returns when the next pass is due.
func (l *Loop) pass(now time.Time) time.Time {
	wake := l.registry.run(now)
	if !l.reloader.holdsRuntime() {
		wake = earliest(wake, l.applier.run(now, l.observer.worker()), l.drainer.run(now, l.observer.worker()), l.meter.run(now, l.observer.worker()))
		wake = earliest(wake, l.ejector.run(now, l.observer.worker()))
		if l.mayLook() {
			wake = earliest(wake, l.observer.run(now))
		}
	}
	creating := l.create()
	if !l.reloader.holdsRuntime() && l.creator.idle() && l.registry.surveyed {
		wake = earliest(wake, l.routes.run(now))
	}
	wake = earliest(wake, l.prober.run(now), l.asker.run(now), l.authHosts.run(now))
	if l.file.idle() && !creating && (!l.reloader.idle() || !l.observer.blind()) {
		wake = earliest(wake, l.reloader.run(now))
	}
	if l.observer.lastWorker() == "" && l.registry.allRead() && l.journal.firstSyncStored() != nil {
		// HAProxy's start may be waiting for the file.
		l.file.hurry(now)
	}
	if l.reloader.idle() {
		wake = earliest(wake, l.file.run(now))
	}
	l.logSetupProblems()
	l.journal.noteProgress(l.observer.lastWorker(), func() bool { return l.caughtUp(now) }, func() bool { return l.stored(now) })
	return wake
}

// mayLook reports whether the observer may read the worker. With no known worker, it must wait for the batch in flight: a
// reading from the middle of that batch would be mistaken for its result.
func (l *Loop) mayLook() bool { return l.observer.worker() != "" || l.applier.idle() }

// create has the creator add the next new backend without a reload. It reports whether a backend is being added, or waits only
// for a send of the routes to end.
func (l *Loop) create() bool {
	if !l.creator.idle() || !l.reloader.idle() || l.observer.worker() == "" {
		return !l.creator.idle()
	}
	for e := l.creator.next(l.reloader.awaiting); e != nil; e = l.creator.next(l.reloader.awaiting) {
		if !l.routes.idle() {
			return true
		}
		l.creator.make(e, l.observer.worker())
		if !l.creator.idle() {
			return true
		}
	}
	return false
}

// caughtUp reports whether HAProxy has all that the sources have said.
func (l *Loop) caughtUp(now time.Time) bool {
	return l.registry.allRead() && l.applier.settled() && l.routes.settled() && l.reloader.settled(now) && l.file.audited()
}

// stored reports whether both HAProxy and the files have all that the sources have said, and no instance waits for its first
// probe.
func (l *Loop) stored(now time.Time) bool {
	if !l.caughtUp(now) || !l.file.settled() {
		return false
	}
	for e := range l.registry.entries() {
		if e.pool.Deciding() {
			return false
		}
	}
	return true
}

// config returns all frontends and backends that should be stored. The backends are unsorted, so that the caller can sort them
// beside the loop.
func (l *Loop) config() plan.Config {
	return plan.Config{Frontends: l.reloader.frontends(), Backends: l.registry.backends()}
}

// flush lets the work in flight end, and writes what is left.
func (l *Loop) flush(ctx context.Context) error {
	l.mailbox.finish()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushLimit)
	defer cancel()
	l.registry.run(time.Now())
	l.applier.flush(ctx, l.observer.worker())
	if !l.registry.surveyed {
		// What the Target can enforce is not known, so the stored routes stay.
		return l.file.flush(ctx)
	}
	return errors.Join(l.routes.flush(ctx), l.file.flush(ctx))
}

func newBackOff(first, last time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: last, Multiplier: 2}
}

// earliest returns the earliest of the times. The zero time stands for "never", and is returned only if there is no other.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}

// latest returns the latest of the times.
func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
