package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

const (
	firstDrainPause = 5 * time.Millisecond
	lastDrainPause  = 500 * time.Millisecond
	// drainFailuresToReport is how many polls in a row must fail before that is reported. A few fail during any reload.
	drainFailuresToReport = 10
)

// drainer finds out when freed slots have lost their connections.
type drainer struct {
	tools
	// changed is called with each entry whose poll has ended.
	changed func(*entry)
	// inFlight reports whether an entry's changes are still being sent, so that a freed slot may yet get a connection.
	inFlight func(*entry) bool

	watched  map[*entry]*drainWatch
	polling  bool
	failures int
}

type drainWatch struct {
	pause time.Duration
	// due is zero from the start of a poll until the entry is stepped again.
	due time.Time
}

type drainPoll struct {
	entry   *entry
	backend string
	mark    uint64
	busy    []bool
	err     error
}

func newDrainer(t tools, changed func(*entry), inFlight func(*entry) bool) *drainer {
	return &drainer{tools: t, changed: changed, inFlight: inFlight, watched: map[*entry]*drainWatch{}}
}

func (d *drainer) forget(e *entry) { delete(d.watched, e) }

// watch schedules a poll if an entry has a freed slot that may still have connections. The pause before each poll doubles, and
// starts over when the entry's slots change.
func (d *drainer) watch(e *entry, slotsChanged bool, now time.Time) {
	if _, draining := e.pool.Draining(); !draining {
		delete(d.watched, e)
		return
	}
	if d.watched[e] == nil || slotsChanged {
		d.watched[e] = &drainWatch{}
	}
	if w := d.watched[e]; w.due.IsZero() {
		w.pause = min(max(2*w.pause, firstDrainPause), lastDrainPause)
		w.due = now.Add(w.pause)
	}
}

func (d *drainer) run(now time.Time, worker plan.Worker) (wake time.Time) {
	if d.polling {
		return time.Time{}
	}
	if len(d.watched) == 0 && d.failures > 0 {
		d.polled(nil)
	}
	var polls []drainPoll
	for e, w := range d.watched {
		if d.inFlight(e) {
			continue
		}
		if w.due.IsZero() || w.due.After(now) {
			wake = earliest(wake, w.due)
			continue
		}
		w.due = time.Time{}
		mark, draining := e.pool.Draining()
		if draining && worker != "" && !e.pool.Absent() {
			polls = append(polls, drainPoll{entry: e, backend: e.name(), mark: mark})
			continue
		}
		if draining {
			// There is no worker or backend to ask, so treat the slots as idle. That is safe, since no change is sent until the
			// worker has been read again.
			e.pool.Drained(mark, nil)
		}
		d.changed(e)
		wake = now
	}
	if len(polls) > 0 {
		d.poll(worker, polls)
	}
	return wake
}

func (d *drainer) poll(worker plan.Worker, polls []drainPoll) {
	d.polling = true
	d.mailbox.spawn(func(ctx context.Context) func() {
		var err error
		for i := range polls {
			if !errors.Is(err, plan.ErrUnavailable) && !errors.Is(err, errTooSlow) {
				polls[i].busy, err = d.target.Busy(ctx, worker, polls[i].backend)
			}
			polls[i].err = err
		}
		return func() { d.polled(polls) }
	})
}

func (d *drainer) polled(polls []drainPoll) {
	d.polling = false
	var failure error
	for _, p := range polls {
		if p.err == nil {
			p.entry.pool.Drained(p.mark, p.busy)
		} else {
			failure = p.err
		}
		d.changed(p.entry)
	}
	d.failures++
	switch {
	case failure == nil:
		d.failures = 0
		d.journal.resolve(topicDrains)
	case d.failures >= drainFailuresToReport || errors.Is(failure, errTooSlow):
		d.journal.raise(topicDrains, problem.DrainFailed, "freed slots can't be reused, and this is retried: "+failure.Error())
	}
}
