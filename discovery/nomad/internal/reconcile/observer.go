package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

const (
	// workerInterval bounds how long someone else's reload goes unnoticed.
	workerInterval = 250 * time.Millisecond
	// For lostPatience after contact is lost, the observer looks every lostInterval instead. A master does not answer while it
	// reloads, and its new worker may need repair at once.
	lostInterval = 20 * time.Millisecond
	lostPatience = 5 * time.Second

	// The pause between two readings of all servers is observeShare times as long as a reading takes, within these bounds.
	observeShare       = 400
	minObserveInterval = time.Second
	maxObserveInterval = 8 * time.Second
)

// observerListener receives what the observer reads.
type observerListener interface {
	// slotsVersion returns the number of batches of runtime changes that have ended. It shows whether a reading began before a
	// change.
	slotsVersion() uint64
	observed(seen observation, now time.Time)
	surveyed(plan.Surroundings)
}

// observation is a reading of every server.
type observation struct {
	plan.Running
	// version is the slotsVersion from before the reading began.
	version uint64
	// inSync means that the pools' slots were already known to match this worker before the reading.
	inSync    bool
	newWorker bool
}

// observer keeps track of the running HAProxy, and of the operator's configuration.
type observer struct {
	tools
	listener observerListener

	// synced is the worker that the pools' slots are known to match, or empty if there is none.
	synced plan.Worker
	// last is the worker that was read last.
	last   plan.Worker
	lostAt time.Time
	// epoch rises to discard the result of a look that is under way. A look is one read of the running HAProxy.
	epoch   uint64
	looking bool
	// timedOut means that the last look got no answer in time.
	timedOut bool

	nextLook    time.Time
	nextObserve time.Time
}

func newObserver(t tools, listener observerListener) *observer {
	return &observer{tools: t, listener: listener}
}

// worker returns the worker that runtime changes go to, or "" if none is known.
func (o *observer) worker() plan.Worker { return o.synced }

func (o *observer) lastWorker() plan.Worker { return o.last }

// expectStart prepares for an HAProxy that is about to be started. For a while, the observer looks often and does not report
// that HAProxy is unreachable.
func (o *observer) expectStart(now time.Time) { o.lostAt = now.Add(lostPatience) }

// blind reports whether the last look timed out, so that a worker may be running whose servers can't be read. A reload would
// then replace those servers with an older state.
func (o *observer) blind() bool { return o.timedOut }

// invalidateWorker stops runtime changes until a worker has been read again, which begins at retryAt.
func (o *observer) invalidateWorker(retryAt time.Time) {
	if o.synced != "" {
		o.lostAt = time.Now()
	}
	o.synced, o.nextLook = "", retryAt
	o.discardLook()
}

func (o *observer) discardLook() { o.epoch++ }

// acceptWorker records the worker that our own reload has started. That worker loaded the pools' slots, so runtime changes can
// resume without a reading.
func (o *observer) acceptWorker(worker plan.Worker, now time.Time) {
	o.synced, o.last, o.nextObserve = worker, worker, now
	o.journal.resolve(topicReach)
}

func (o *observer) run(now time.Time) (wake time.Time) {
	if o.looking {
		return time.Time{}
	}
	if o.nextLook.After(now) {
		return o.nextLook
	}
	o.looking = true
	look := o.newLook(!now.Before(o.nextObserve))
	o.mailbox.spawn(func(ctx context.Context) func() {
		then := look(ctx)
		return func() {
			o.looking = false
			then()
		}
	})
	return time.Time{}
}

// lookNow makes a thorough look in the calling goroutine. It is for use before the loop runs.
func (o *observer) lookNow(ctx context.Context) {
	if then := o.newLook(true)(ctx); ctx.Err() == nil {
		then()
	}
}

// newLook returns a function to run beside the loop. The function asks which worker serves, and reads that worker's servers if
// it is not the synced one. A thorough look always reads the servers, and the operator's configuration too.
func (o *observer) newLook(thorough bool) func(context.Context) (then func()) {
	known, version, epoch := o.synced, o.listener.slotsVersion(), o.epoch
	return func(ctx context.Context) func() {
		began := time.Now()
		worker, err := o.target.Worker(ctx)
		var running plan.Running
		readServers := err == nil && (thorough || worker != known)
		if readServers {
			running, err = o.target.Observe(ctx, worker)
		}
		noteSurroundings := func() {}
		if thorough {
			noteSurroundings = o.survey(ctx)
		}
		cost := time.Since(began)
		return func() {
			noteSurroundings()
			o.timedOut = errors.Is(err, errTooSlow)
			if epoch != o.epoch && !o.timedOut {
				return
			}
			now := time.Now()
			o.nextLook = now.Add(workerInterval)
			if thorough {
				o.nextObserve = now.Add(min(max(observeShare*cost, minObserveInterval), maxObserveInterval))
			}
			if err != nil {
				o.unreachable(err, now)
			} else if readServers {
				o.accept(worker, running, version, now)
			}
		}
	}
}

// prepareLook returns a function that makes an extra read of the worker's servers, and reports no failure. If no worker is
// known, the function first asks for one, since someone else may have started HAProxy on an older file.
func (o *observer) prepareLook() func(context.Context) (then func()) {
	known, version, epoch := o.synced, o.listener.slotsVersion(), o.epoch
	return func(ctx context.Context) func() {
		worker, err := known, error(nil)
		if known == "" {
			worker, err = o.target.Worker(ctx)
		}
		var running plan.Running
		if err == nil {
			running, err = o.target.Observe(ctx, worker)
		}
		return func() {
			if err == nil && epoch == o.epoch && known == o.synced {
				o.accept(worker, running, version, time.Now())
			}
		}
	}
}

func (o *observer) unreachable(err error, now time.Time) {
	o.invalidateWorker(now.Add(lostInterval))
	if now.Sub(o.lostAt) > lostPatience || o.timedOut {
		o.nextLook = now.Add(workerInterval)
		o.journal.raiseUnreachable(err)
	}
}

func (o *observer) accept(worker plan.Worker, running plan.Running, version uint64, now time.Time) {
	seen := observation{Running: running, version: version, inSync: worker == o.synced, newWorker: worker != o.last}
	if seen.newWorker && o.last != "" {
		o.journal.log.WithField("worker", worker).Info("HAProxy has a new worker; comparing and repairing")
	}
	o.synced, o.last = worker, worker
	o.listener.observed(seen, now)
	o.journal.resolve(topicReach)
}

// survey reads the operator's configuration, beside the loop.
func (o *observer) survey(ctx context.Context) (then func()) {
	surroundings, err := o.target.Surroundings(ctx)
	return func() {
		if err != nil {
			o.journal.raise(topicSurroundings, problem.ConfigUnreadable, "reading HAProxy's configuration: "+err.Error())
			return
		}
		o.journal.resolve(topicSurroundings)
		o.listener.surveyed(surroundings)
	}
}
