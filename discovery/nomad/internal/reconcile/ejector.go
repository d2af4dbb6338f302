package reconcile

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

const (
	// ejectorPause bounds how long a failing instance goes unnoticed.
	ejectorPause = 250 * time.Millisecond
	// The pause after a reading is at least ejectorShare times as long as the reading took. So readings take about a tenth of
	// the time at most, however many backends are watched.
	ejectorShare = 10
)

// ejector reads the counters of each slot, for the backends that have the tag eject.
type ejector struct {
	tools
	// changed is called with an entry that has an instance to eject.
	changed func(*entry)
	// last holds the watched entries, each with the counters that were last read for it from worker.
	last    map[*entry][]plan.SlotCounters
	worker  plan.Worker
	next    time.Time
	reading bool
}

func (j *ejector) watch(e *entry) {
	_, isWatched := j.last[e]
	if e.removed || e.pool.Backend() == nil || e.pool.EjectsAfter() == 0 {
		delete(j.last, e)
	} else if !isWatched {
		j.last[e] = nil
	}
}

func (j *ejector) run(now time.Time, worker plan.Worker) (wake time.Time) {
	if _, able := j.target.target.(plan.SlotMeter); !able || j.reading || worker == "" || len(j.last) == 0 {
		return time.Time{}
	}
	if j.next.After(now) {
		return j.next
	}
	names := map[*entry]string{}
	for e := range j.last {
		names[e] = e.name()
	}
	j.reading = true
	j.mailbox.spawn(func(ctx context.Context) func() {
		readings := map[*entry][]plan.SlotCounters{}
		for e, name := range names {
			// An error needs no report here, since the observer reports an HAProxy that does not answer.
			if counters, err := j.target.SlotCounters(ctx, worker, name); err == nil {
				readings[e] = counters
			}
		}
		return func() { j.take(worker, readings, time.Since(now)) }
	})
	return time.Time{}
}

func (j *ejector) take(worker plan.Worker, readings map[*entry][]plan.SlotCounters, cost time.Duration) {
	now := time.Now()
	for e, before := range j.last {
		if worker != j.worker {
			before = nil
		}
		after, wasRead := readings[e]
		if j.last[e] = after; wasRead && e.pool.Backend() != nil && e.pool.Counted(before, after, now) {
			j.changed(e)
		}
	}
	j.worker, j.reading, j.next = worker, false, now.Add(max(ejectorPause, ejectorShare*cost))
}
