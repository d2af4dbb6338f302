package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

// applyGrace is how long a runtime change may go on at shutdown.
const applyGrace = time.Second

// applierListener is what the applier needs of the other parts.
type applierListener interface {
	allowance(*entry) slots.Usage
	inheritance(*plan.Backend) plan.Inheritance
	newSlotRefused(*entry)
	stepped(e *entry, step slots.Step, now time.Time)
	// applied means that an entry has no changes on their way to the worker.
	applied(*entry)
	// applyFailed means that the state of the worker's slots is unknown. The worker should be read again at retryAt.
	applyFailed(worker plan.Worker, retryAt time.Time)
}

// applier is the hot path: it steps the pools whose inputs have changed, and sends the resulting slot changes to the worker,
// one batch at a time. While HAProxy is unreachable the pools are still stepped, and their changes reach only the file.
type applier struct {
	tools
	listener   applierListener
	propagated func(time.Duration)

	dirty    map[*entry]bool
	sleeping map[*entry]time.Time
	sending  bool
	failures int
	retry    *backoff.ExponentialBackOff

	// version counts the batches that have ended. changedIn holds the version of the last batch that changed each entry.
	// Together they show whether an entry has changed since a reading of the worker began.
	version   uint64
	changedIn map[*entry]uint64
	refusals  map[*entry]string
	// unread holds the entries for which HAProxy refused a change, so that their pools no longer match the worker. They get no
	// more changes until the worker has been read again.
	unread map[*entry]bool
}

// batch is the changes of one pass.
type batch struct {
	// changes leaves out the backends that the worker lacks.
	changes []plan.Change
	parts   []batchPart
	// newSlots must be made before the changes are sent, since the changes expect those slots to exist in the state Held.
	newSlots []plan.NewSlot
}

// batchPart is one entry's part in a batch.
type batchPart struct {
	entry   *entry
	changes []plan.Change
	sent    bool
	noticed time.Time
}

func newApplier(t tools, listener applierListener, propagated func(time.Duration)) *applier {
	return &applier{
		tools: t, listener: listener, propagated: propagated, retry: newBackOff(5*time.Millisecond, 5*time.Second),
		dirty: map[*entry]bool{}, sleeping: map[*entry]time.Time{}, changedIn: map[*entry]uint64{}, refusals: map[*entry]string{},
		unread: map[*entry]bool{},
	}
}

func (a *applier) markDirty(e *entry) { a.dirty[e] = true }

func (a *applier) forget(e *entry) {
	delete(a.dirty, e)
	delete(a.sleeping, e)
	delete(a.changedIn, e)
	delete(a.refusals, e)
	delete(a.unread, e)
}

// noteRead resumes the changes to an entry, now that its slots have been read from the worker.
func (a *applier) noteRead(e *entry) {
	if a.unread[e] {
		delete(a.unread, e)
		a.markDirty(e)
	}
}

func (a *applier) idle() bool { return !a.sending }

func (a *applier) settled() bool { return !a.sending && len(a.dirty) == 0 && a.failures == 0 }

func (a *applier) changedSince(e *entry, version uint64) bool { return a.changedIn[e] > version }

func (a *applier) inFlight(e *entry) bool { return a.sending && a.changedSince(e, a.version) }

// run steps the pools that are due, and sends their changes to worker. If worker is empty, only the pools change.
func (a *applier) run(now time.Time, worker plan.Worker) (wake time.Time) {
	if a.sending {
		return time.Time{}
	}
	if worker == "" {
		for e := range a.unread {
			a.noteRead(e)
		}
	}
	b := a.step(now)
	switch {
	case len(b.parts) == 0:
	case worker == "" || len(b.changes) == 0:
		a.finish(b, "", nil)
	default:
		a.sending = true
		a.mailbox.spawnWrite(applyGrace, func(ctx context.Context) func() {
			unmade, err := a.send(ctx, worker, b)
			return func() {
				for _, part := range b.parts {
					if unmade[part.entry.name()] != "" {
						a.listener.newSlotRefused(part.entry)
					}
				}
				a.finish(b, worker, err)
			}
		})
	}
	return a.nextWake()
}

// send makes a batch's new slots and then applies its changes, beside the loop. unmade holds the backends whose new slots were
// refused. None of their changes is sent.
func (a *applier) send(ctx context.Context, worker plan.Worker, b batch) (unmade plan.Refusals, err error) {
	if len(b.newSlots) > 0 {
		err = a.target.MakeSlots(ctx, worker, b.newSlots)
	}
	if err != nil && !errors.As(err, &unmade) {
		return nil, err
	}
	err = a.target.Apply(ctx, worker, slices.DeleteFunc(b.changes, func(c plan.Change) bool { return unmade[c.Backend] != "" }))
	refusals, onlySome := errors.AsType[plan.Refusals](err)
	if len(unmade) == 0 || err != nil && !onlySome {
		return unmade, err
	}
	all := maps.Clone(unmade)
	maps.Copy(all, refusals)
	return unmade, all
}

func (a *applier) nextWake() (wake time.Time) {
	for _, at := range a.sleeping {
		wake = earliest(wake, at)
	}
	return wake
}

// flush sends the last batch, at shutdown.
func (a *applier) flush(ctx context.Context, worker plan.Worker) {
	ctx, cancel := context.WithTimeout(ctx, applyGrace)
	defer cancel()
	if b := a.step(time.Now()); worker != "" && len(b.changes) > 0 {
		_, err := a.send(ctx, worker, b)
		a.finish(b, worker, err)
	}
}

// step advances the pools that are dirty or due, and returns their changes. From then on, the pools assume that those changes
// have been made.
func (a *applier) step(now time.Time) (b batch) {
	for e, at := range a.sleeping {
		if !at.After(now) {
			a.dirty[e] = true
		}
	}
	if len(a.dirty) == 0 {
		return b
	}
	dirty := a.dirty
	// Use a new map: a range over a cleared map takes as long as when the map was at its largest.
	a.dirty = map[*entry]bool{}
	for e := range dirty {
		delete(a.sleeping, e)
		if a.unread[e] {
			continue
		}
		e.pool.Allow(a.listener.allowance(e))
		step := e.pool.Step(now)
		if !step.Wake.IsZero() {
			a.sleeping[e] = step.Wake
		}
		if len(step.Changes) > 0 {
			a.changedIn[e] = a.version + 1
			b.parts = append(b.parts, batchPart{e, step.Changes, !e.pool.Absent(), e.noticed})
		}
		if !e.pool.Absent() {
			a.add(&b, e.pool.Backend(), step.Changes)
		}
		if !e.pool.Deciding() {
			e.noticed = time.Time{}
		}
		a.listener.stepped(e, step, now)
		if len(step.Changes) == 0 {
			a.listener.applied(e)
		}
	}
	return b
}

func (a *applier) add(b *batch, backend *plan.Backend, changes []plan.Change) {
	for _, change := range changes {
		if change.From.Bare && change.From.State == plan.Free {
			b.newSlots = append(b.newSlots, plan.NewSlot{Backend: backend, Index: change.Index, Inherited: a.listener.inheritance(backend)})
			change.From = change.To
			change.From.State = plan.Held
		}
		b.changes = append(b.changes, change)
	}
}

// discardReadings marks an entry as changed, so that readings of the worker that are under way are ignored for that entry.
func (a *applier) discardReadings(e *entry) {
	a.changedIn[e] = a.version + 1
	if !a.sending {
		a.version++
	}
}

// finish records the result of a batch. An empty worker means that nothing was sent.
func (a *applier) finish(b batch, worker plan.Worker, err error) {
	a.sending = false
	a.version++
	refusals, onlySome := errors.AsType[plan.Refusals](err)
	if err != nil && !onlySome {
		// The changes may have been made all the same. The next reading of the worker will show.
		for _, part := range b.parts {
			part.entry.isUnconfirmed = true
		}
		a.failed(worker, err)
		return
	}
	if worker != "" {
		a.failures = 0
		a.retry.Reset()
		a.journal.resolve(topicApply)
	}
	if onlySome {
		a.journal.countError()
	}
	for _, part := range b.parts {
		refusal := refusals[part.entry.name()]
		if refusal == "" {
			a.listener.applied(part.entry)
		}
		a.report(part, refusal, worker != "" && part.sent)
	}
}

func (a *applier) failed(worker plan.Worker, err error) {
	a.failures++
	// A single failure most likely means that someone else is reloading HAProxy.
	if a.failures == 1 && errors.Is(err, plan.ErrUnavailable) {
		a.journal.countError()
		a.journal.log.WithError(err).Debug("a runtime change failed")
	} else {
		a.journal.raise(topicApply, problem.ApplyFailed, "instances can't be added or removed, and this is retried: "+err.Error())
	}
	a.listener.applyFailed(worker, time.Now().Add(a.retry.NextBackOff()))
}

// confirm is called after the worker has been read. If no change is left to send, it clears any earlier failure.
func (a *applier) confirm() {
	if a.failures > 0 && !a.sending && len(a.dirty) == 0 {
		a.failures = 0
		a.retry.Reset()
		a.journal.resolve(topicApply)
	}
}

func (a *applier) report(part batchPart, refusal string, applied bool) {
	e := part.entry
	if refusal != "" {
		if a.refusals[e] != refusal {
			a.journal.logFor(e.service).Error("HAProxy refused a runtime change: " + refusal)
		}
		a.refusals[e], a.unread[e] = refusal, true
		return
	}
	delete(a.refusals, e)
	if applied && !part.noticed.IsZero() && a.propagated != nil {
		a.propagated(time.Since(part.noticed))
	}
	for _, change := range part.changes {
		message := describeChange(change)
		if m := e.wanted().Member(change.To.Address); m != nil && m.Instance != nil && m.Instance.AllocID != "" {
			// With the allocation in this message, a reader can trace a server in the access log to its allocation.
			message += ", allocation " + m.Instance.AllocID
		}
		if !applied {
			message += " (in the file only, for now)"
		}
		a.journal.changed(e, change.Backend, message)
	}
}

func describeChange(change plan.Change) string {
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
