package writer

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

const (
	// holdOff gathers the changes that one write in Nomad brings.
	holdOff = 20 * time.Millisecond
	// After a write the disk rests for minSaveRest, or saveRestFactor times as long as the write took.
	minSaveRest    = 100 * time.Millisecond
	saveRestFactor = 19
	maxSaveRest    = 10 * time.Second
	// probeWait bounds how long a reload waits for first probes, so that it loads healthy slots enabled.
	probeWait = 2 * time.Second
	// frontendWait bounds how long frontends wait at the start, with no news of the first sweep, to share its reload.
	frontendWait = 3 * time.Second
)

// store schedules the Target's Check, Save and Reload, one at a time.
type store struct {
	busy bool
	// reloading holds back runtime changes, which a reload in progress would lose.
	reloading bool

	unsaved   bool
	saveAt    time.Time
	saveRetry *backoff.ExponentialBackOff

	// needy holds since when each entry has needed a reload.
	needy            map[*entry]time.Time
	frontends        []plan.Frontend
	frontendsStale   bool
	frontendsAt      time.Time
	frontendRefusals map[string]refusal
	reloadAt         time.Time
	checkRetry       *backoff.ExponentialBackOff
	// reloadRetry is slower: a reload that fails may cost traffic.
	reloadRetry *backoff.ExponentialBackOff
}

func newStore() store {
	return store{
		needy: map[*entry]time.Time{}, frontendsStale: true, frontendRefusals: map[string]refusal{},
		saveRetry:   newBackOff(time.Second, 5*time.Second),
		checkRetry:  newBackOff(time.Second, 5*time.Second),
		reloadRetry: newBackOff(2*time.Second, 30*time.Second),
	}
}

// refusal is why a structural change was not made, and when it is tried again.
type refusal struct {
	reason  string
	pause   time.Duration
	retryAt time.Time
}

func (r refusal) next(reason string, now time.Time) refusal {
	pause := min(max(2*r.pause, 5*time.Second), time.Minute)
	return refusal{reason, pause, now.Add(pause)}
}

// touch notes that the file is behind.
func (s *store) touch(now time.Time) {
	if !s.unsaved && s.saveAt.Before(now.Add(holdOff)) {
		s.saveAt = now.Add(holdOff)
	}
	s.unsaved = true
}

func (s *store) noteNeed(e *entry, now time.Time) {
	if e.pool.Needs() == "" {
		delete(s.needy, e)
		e.refusal = refusal{}
	} else if s.needy[e].IsZero() {
		s.needy[e] = now
	}
}

// mayReshape reports whether an entry may take part in a reload now.
func (w *Writer) mayReshape(e *entry, now time.Time) bool {
	from := w.sourceOf(e.service.key)
	heard := from != nil && from.swept && from.Enabled
	return (heard || e.pool.Needs() == planner.NotLoaded) && w.due(e.refusal.retryAt, now)
}

func (w *Writer) allSwept() bool {
	for _, s := range w.sources {
		if s.Enabled && !s.swept {
			return false
		}
	}
	return true
}

// reloadDue reports whether there is a reason to reload and nothing to wait for.
func (w *Writer) reloadDue(now time.Time) bool {
	s := &w.store
	anySwept := len(s.needy) == 0
	for _, from := range w.sources {
		anySwept = anySwept || from.swept
	}
	// The shortcut keeps a first sweep of many services from taking quadratic time.
	if !w.due(s.reloadAt, now) || !anySwept && !w.due(s.frontendsAt, now) {
		return false
	}
	due := w.monitor.outdated || s.frontendsStale && (w.allSwept() || w.due(s.frontendsAt, now))
	for _, r := range s.frontendRefusals {
		due = w.due(r.retryAt, now) || due
	}
	var oldest time.Time
	deciding := false
	for e, since := range s.needy {
		if w.mayReshape(e, now) {
			deciding = deciding || e.pool.Deciding()
			if oldest.IsZero() || since.Before(oldest) {
				oldest = since
			}
		}
	}
	switch {
	case oldest.IsZero():
		return due
	case deciding:
		return w.due(oldest.Add(probeWait), now)
	}
	return w.due(oldest.Add(holdOff), now)
}

func (w *Writer) startStoring(now time.Time) {
	s := &w.store
	switch {
	case s.busy:
	case w.reloadDue(now):
		w.startReload()
	case s.unsaved && w.due(s.saveAt, now):
		w.startSave(now)
	}
}

func (w *Writer) startSave(began time.Time) {
	s, config := &w.store, w.config(nil)
	s.busy, s.unsaved = true, false
	w.spawnWrite(func(ctx context.Context) func() {
		err := w.target.Save(ctx, sorted(config))
		rest := min(max(minSaveRest, saveRestFactor*time.Since(began)), maxSaveRest)
		return func() {
			if s.busy, s.saveAt = false, time.Now().Add(rest); err == nil {
				s.saveRetry.Reset()
				w.resolve(topicSave)
				return
			}
			s.unsaved, s.saveAt = true, time.Now().Add(s.saveRetry.NextBackOff())
			w.raise(topicSave, "the backends could not be stored, so a reload would undo recent changes until they are repaired: "+err.Error())
		}
	})
}
