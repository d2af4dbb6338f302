package reconcile

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

const (
	// holdOff gathers the changes that one write in Nomad brings.
	holdOff = 20 * time.Millisecond
	// After a write the disk rests for minSaveRest, or saveRestFactor times as long as the write took.
	minSaveRest    = 100 * time.Millisecond
	saveRestFactor = 19
	maxSaveRest    = 10 * time.Second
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
type fileSyncer struct {
	tools
	config func() plan.Config

	stale   bool
	saving  bool
	saveAt  time.Time
	auditAt time.Time
	retry   *backoff.ExponentialBackOff
}

func newFileSyncer(t tools, config func() plan.Config) *fileSyncer {
	return &fileSyncer{tools: t, config: config, retry: newBackOff(time.Second, 5*time.Second)}
}

func (f *fileSyncer) idle() bool { return !f.saving }

func (f *fileSyncer) settled() bool { return !f.saving && !f.stale }

// audited reports whether the stored lines have been compared once, or could not be.
func (f *fileSyncer) audited() bool { return !f.auditAt.IsZero() }

// markStale notes that the file is behind.
func (f *fileSyncer) markStale(now time.Time) {
	if !f.stale {
		f.saveAt = latest(f.saveAt, now.Add(holdOff))
	}
	f.stale = true
}

func (f *fileSyncer) run(now time.Time) (wake time.Time) {
	due := latest(f.saveAt, f.auditAt)
	if f.stale {
		due = f.saveAt
	}
	switch {
	case f.saving:
		return time.Time{}
	case due.After(now):
		return due
	}
	config := f.config()
	f.saving, f.stale = true, false
	f.mailbox.spawnWrite(writeGrace, func(ctx context.Context) func() {
		err := f.target.Save(ctx, sorted(config))
		return func() { f.saved(err, time.Since(now)) }
	})
	return time.Time{}
}

func (f *fileSyncer) saved(err error, cost time.Duration) {
	now := time.Now()
	f.saving, f.auditAt = false, now.Add(auditInterval(cost))
	if err != nil {
		f.stale, f.saveAt = true, now.Add(f.retry.NextBackOff())
		f.journal.raise(topicSave, problem.SaveFailed, "the backends could not be stored, so a reload would undo recent changes until they are repaired: "+err.Error())
		return
	}
	f.saveAt = now.Add(min(max(minSaveRest, saveRestFactor*cost), maxSaveRest))
	f.retry.Reset()
	f.journal.resolve(topicSave)
}

func (f *fileSyncer) flush(ctx context.Context) error {
	if !f.stale {
		return nil
	}
	return f.target.Save(ctx, sorted(f.config()))
}
