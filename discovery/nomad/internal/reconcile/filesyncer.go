package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

const (
	// holdOff is a short delay, so that the changes caused by one write in Nomad are handled together.
	holdOff = 20 * time.Millisecond
	// After a write, changes that are not urgent wait saveRestFactor times as long as the write took, but at least minSaveRest
	// and at most maxSaveRest.
	minSaveRest    = 100 * time.Millisecond
	saveRestFactor = 19
	maxSaveRest    = 10 * time.Second
	// sharedFilePatience is how long a new instance may stay unstored when others edit the same file, where each write of ours
	// can make theirs fail. In a rolling deploy a removal soon follows, and the write for that removal stores the new instance
	// too.
	sharedFilePatience = 10 * time.Second
	// writeGrace is how long a write or a reload may go on at shutdown.
	writeGrace = 5 * time.Second

	// Even when nothing has changed, an audit compares the file and the routes with what they should be. The pause between two
	// audits is auditShare times as long as an audit takes, within these bounds.
	auditShare       = 1000
	minAuditInterval = 5 * time.Second
	maxAuditInterval = time.Minute
)

func auditInterval(cost time.Duration) time.Duration {
	return min(max(auditShare*cost, minAuditInterval), maxAuditInterval)
}

// fileSyncer keeps the stored sections equal to the running ones, between reloads.
//
// Anyone may reload HAProxy from the file at any time. So a change is urgent, and is stored at once, if a reload without it
// would send requests to the wrong server or to none. Other changes wait for the pause that follows each write.
type fileSyncer struct {
	tools
	config func() plan.Config

	// urgentAt is when to store an urgent change, and staleAt is when to store any other change. Both are zero while the file
	// is up to date.
	urgentAt, staleAt time.Time
	// Changes that are not urgent wait until restUntil. After a failed write, all changes wait until retryAt.
	restUntil, retryAt time.Time
	saving             bool
	auditAt            time.Time
	retry              *backoff.ExponentialBackOff
	// stored holds the backends of the last save, sorted by name. It is nil while the file's content is uncertain.
	stored []*plan.Backend
}

func newFileSyncer(t tools, config func() plan.Config) *fileSyncer {
	return &fileSyncer{tools: t, config: config, retry: newBackOff(time.Second, 5*time.Second)}
}

func (f *fileSyncer) idle() bool { return !f.saving }

func (f *fileSyncer) isStale() bool { return !f.urgentAt.IsZero() || !f.staleAt.IsZero() }

func (f *fileSyncer) settled() bool { return !f.saving && !f.isStale() }

// audited reports whether the first save has ended, successfully or not. A save compares the stored lines with the wanted ones.
func (f *fileSyncer) audited() bool { return !f.auditAt.IsZero() }

// markStale notes that the file is behind.
func (f *fileSyncer) markStale(now time.Time) { f.staleAt = earliest(f.staleAt, now.Add(holdOff)) }

// hurry ends the pause after the last write, and makes all unstored changes urgent.
func (f *fileSyncer) hurry(now time.Time) {
	if f.restUntil = (time.Time{}); f.isStale() {
		f.urgentAt = now
	}
}

// rewritten notes that a reload may have changed the file.
func (f *fileSyncer) rewritten(now time.Time) {
	f.stored = nil
	f.markStale(now)
}

// slotsChanged schedules a write after a backend's slots have changed in the worker. isShared is plan.Surroundings.SharedFile.
func (f *fileSyncer) slotsChanged(before []plan.Slot, after *plan.Backend, isShared bool, now time.Time) {
	// Judge urgency against the slots in the file, if they are known. The loss of an instance that was never stored, as after
	// someone else's reload, is not urgent.
	byName := func(b *plan.Backend, name string) int { return cmp.Compare(b.Name, name) }
	if i, found := slices.BinarySearchFunc(f.stored, after.Name, byName); found {
		before = f.stored[i].Slots
	}
	switch {
	case isUrgent(before, after.Slots):
		f.urgentAt = earliest(f.urgentAt, now.Add(holdOff))
	case isShared && f.audited():
		f.staleAt = earliest(f.staleAt, now.Add(sharedFilePatience))
	default:
		f.markStale(now)
	}
}

// isUrgent reports whether a reload from the earlier slots would bring back a server that is to get no request, or leave the
// backend without any.
func isUrgent(before, after []plan.Slot) bool {
	serves := func(slot plan.Slot) bool { return slot.State == plan.Serving && slot.Weight > 0 }
	for i, was := range before {
		if serves(was) && (i >= len(after) || !serves(after[i]) || after[i].Address != was.Address) {
			return true
		}
	}
	return !slices.ContainsFunc(before, serves) && slices.ContainsFunc(after, serves)
}

func (f *fileSyncer) dueAt() time.Time {
	var unhurried time.Time
	switch {
	case !f.isStale():
		unhurried = latest(f.auditAt, f.restUntil)
	case !f.staleAt.IsZero():
		unhurried = latest(f.staleAt, f.restUntil)
	}
	return latest(earliest(f.urgentAt, unhurried), f.retryAt)
}

func (f *fileSyncer) run(now time.Time) (wake time.Time) {
	switch due := f.dueAt(); {
	case f.saving:
		return time.Time{}
	case due.After(now):
		return due
	}
	config := f.config()
	f.saving, f.urgentAt, f.staleAt, f.stored = true, time.Time{}, time.Time{}, nil
	f.mailbox.spawnWrite(writeGrace, func(ctx context.Context) func() {
		err := f.target.Save(ctx, sorted(config))
		return func() { f.saved(config, err, time.Since(now)) }
	})
	return time.Time{}
}

func (f *fileSyncer) saved(config plan.Config, err error, cost time.Duration) {
	now := time.Now()
	f.saving, f.auditAt = false, now.Add(auditInterval(cost))
	if err != nil {
		f.urgentAt, f.retryAt = now, now.Add(f.retry.NextBackOff())
		f.journal.raise(topicSave, problem.SaveFailed, "the backends could not be stored, so a reload would undo recent changes until they are repaired: "+err.Error())
		return
	}
	f.stored = config.Backends
	f.restUntil = now.Add(min(max(minSaveRest, saveRestFactor*cost), maxSaveRest))
	f.retry.Reset()
	f.journal.resolve(topicSave)
}

func (f *fileSyncer) flush(ctx context.Context) error {
	if !f.isStale() {
		return nil
	}
	return f.target.Save(ctx, sorted(f.config()))
}
