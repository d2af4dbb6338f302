package writer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	firstDrainPause = 5 * time.Millisecond
	lastDrainPause  = 500 * time.Millisecond
)

// stepped is one entry's part in a batch of runtime changes.
type stepped struct {
	entry   *entry
	changes []plan.Change
	noticed time.Time
}

// step is the hot path: it steps the dirty pools and sends their changes.
// While HAProxy is out of reach the pools go on alone, and the file follows them.
func (w *Writer) step(now time.Time) {
	var batch []plan.Change
	var parts []stepped
	for e := range w.dirty {
		step := e.pool.Step(now)
		w.probes.enqueue(e, step.Probes)
		if delete(w.sleeping, e); !step.Wake.IsZero() {
			w.sleeping[e] = step.Wake
		}
		if len(step.Changes) > 0 {
			e.changedAt, e.drainPause = w.clock+1, 0
			delete(w.drains.due, e)
			parts = append(parts, stepped{e, step.Changes, e.noticed})
			if !e.pool.Absent() {
				batch = append(batch, step.Changes...)
			}
		}
		if !e.pool.Deciding() {
			e.noticed = time.Time{}
		}
		if _, draining := e.pool.Draining(); draining && w.drains.due[e].IsZero() {
			w.drains.schedule(e, now)
		}
		w.store.noteNeed(e, now)
	}
	// A new map, since ranging over one costs as much as it has ever held.
	if len(w.dirty) > 0 {
		w.dirty = map[*entry]bool{}
	}
	if len(parts) == 0 || w.preview {
		return
	}
	w.clock++
	w.store.touch(now)
	refusals, applied := w.apply(batch)
	for _, part := range parts {
		w.report(part, refusals, applied && !part.entry.pool.Absent())
	}
}

func (w *Writer) apply(batch []plan.Change) (plan.Refusals, bool) {
	if len(batch) == 0 || w.monitor.worker == "" {
		return nil, false
	}
	err := w.target.Apply(context.WithoutCancel(w.ctx), w.monitor.worker, batch)
	refusals, partial := errors.AsType[plan.Refusals](err)
	if err != nil {
		w.journal.countError()
	}
	if err != nil && !partial {
		// Most likely a reload. What was made is unknown until the worker is read again.
		w.log.WithError(err).Debug("a runtime change failed")
		w.monitor.lose()
		return nil, false
	}
	return refusals, true
}

func (w *Writer) report(part stepped, refusals plan.Refusals, applied bool) {
	e := part.entry
	if reason := refusals[e.name()]; reason != "" {
		if e.runtimeRefusal != reason {
			w.logFor(e.service).Error("HAProxy refused a runtime change: " + reason)
		}
		e.runtimeRefusal = reason
		return
	}
	e.runtimeRefusal = ""
	if applied && !part.noticed.IsZero() && w.options.Propagated != nil {
		w.options.Propagated(time.Since(part.noticed))
	}
	for _, change := range part.changes {
		message := describe(change)
		if !applied {
			message += " (in the file only, for now)"
		}
		w.logFor(e.service).WithField("backend", change.Backend).Info(message)
		w.journal.record(e.service.key.sourceID, models.EventChange, change.Backend, message)
	}
}

func describe(change plan.Change) string {
	slot, from, to := plan.SlotName(change.Index), change.From, change.To
	switch {
	case to.State == plan.Free:
		return fmt.Sprintf("%s: removed %s", slot, from.Address)
	case from.State == to.State:
		return fmt.Sprintf("%s: %s has weight %d", slot, to.Address, to.Weight)
	case to.State == plan.Serving:
		return fmt.Sprintf("%s: %s takes traffic", slot, to.Address)
	case to.State == plan.Drained:
		return fmt.Sprintf("%s: %s stays drained", slot, to.Address)
	}
	return fmt.Sprintf("%s: %s waits for its check to pass", slot, to.Address)
}

// drainer finds out when freed slots have lost their connections.
type drainer struct {
	due     map[*entry]time.Time
	polling bool
}

func (d *drainer) schedule(e *entry, now time.Time) {
	e.drainPause = min(max(2*e.drainPause, firstDrainPause), lastDrainPause)
	d.due[e] = now.Add(e.drainPause)
}

func (w *Writer) pollDrains(now time.Time) {
	if w.drains.polling {
		return
	}
	type poll struct {
		entry *entry
		name  string
		mark  uint64
		busy  []bool
		err   error
	}
	var polls []poll
	for e, at := range w.drains.due {
		if !w.due(at, now) {
			continue
		}
		delete(w.drains.due, e)
		if mark, draining := e.pool.Draining(); draining && (w.monitor.worker == "" || e.pool.Absent()) {
			// Nothing is sent now, and the worker is read again before anything is.
			e.pool.Drained(mark, nil)
			w.dirty[e] = true
		} else if draining {
			polls = append(polls, poll{entry: e, name: e.name(), mark: mark})
		}
	}
	if len(polls) == 0 {
		return
	}
	w.drains.polling = true
	worker := w.monitor.worker
	w.spawn(func(ctx context.Context) func() {
		var err error
		for i := range polls {
			if err == nil || !errors.Is(err, plan.ErrUnavailable) {
				polls[i].busy, err = w.target.Busy(ctx, worker, polls[i].name)
			}
			polls[i].err = err
		}
		return func() {
			w.drains.polling = false
			for _, p := range polls {
				if p.err == nil && worker == w.monitor.worker {
					p.entry.pool.Drained(p.mark, p.busy)
				}
				w.wake(p.entry)
			}
		}
	})
}

// wake marks an entry dirty, unless it was pruned while work on it was in flight.
func (w *Writer) wake(e *entry) {
	if *e.service.slot(e.canary) == e {
		w.dirty[e] = true
	}
}
