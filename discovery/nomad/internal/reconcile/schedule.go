package reconcile

import (
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

const (
	// probeWait bounds how long a reload waits for new instances' first probes. Those that have passed are loaded as enabled
	// servers.
	probeWait = 500 * time.Millisecond
	// During a first sweep, a reload waits until no service has been published for frontendWait, so that one reload loads both
	// the frontends and the backends.
	frontendWait = 3 * time.Second
	quietTime    = time.Second
	roomInterval = 5 * time.Second
)

// sweeps is what the schedule needs to know of the sources.
type sweeps interface {
	firstSweep() (someSwept, allSwept bool, heardAt time.Time)
	heardFrom(*service) bool
}

// schedule holds the reasons for a reload, and says when one is due.
type schedule struct {
	sources sweeps
	ledger  *ledger

	// awaiting holds the entries that need a reload, each with the time when that need began.
	awaiting map[*entry]time.Time
	// frontendsStale means that the frontends may no longer be the wanted ones.
	frontendsStale bool
	// outdated means that the worker has not loaded what is stored.
	outdated bool
	// checkRoom is plan.Running.CheckRoom.
	checkRoom int

	refusals         map[*entry]refusal
	frontendRefusals map[string]refusal
	notBefore        time.Time
	// busyAt is when a reload last ended, or was put off.
	busyAt time.Time
	// soughtRoomAt is when a proposal was last requested because an instance had no file descriptor for its check.
	soughtRoomAt time.Time
}

func newSchedule(sources sweeps, ledger *ledger) schedule {
	return schedule{
		sources: sources, ledger: ledger, frontendsStale: true,
		awaiting: map[*entry]time.Time{}, refusals: map[*entry]refusal{}, frontendRefusals: map[string]refusal{},
	}
}

// refusal is why a structural change was not made, and when it is tried again.
type refusal struct {
	reason  string
	pause   time.Duration
	retryAt time.Time
	// isTCPPort means that the refused change is to the frontend of a TCP port.
	isTCPPort bool
}

func (r refusal) next(reason string, now time.Time) refusal {
	pause := min(max(2*r.pause, 5*time.Second), time.Minute)
	return refusal{reason: reason, pause: pause, retryAt: now.Add(pause)}
}

func (s *schedule) forget(e *entry) {
	delete(s.awaiting, e)
	delete(s.refusals, e)
}

func (s *schedule) noteNeed(e *entry, now time.Time) {
	if e.pool.Cramped() && now.Sub(s.soughtRoomAt) > roomInterval {
		// Setting frontendsStale causes a proposal, which may find spare slots whose file descriptors can be freed.
		s.soughtRoomAt, s.frontendsStale = now, true
	}
	if e.needs() == "" {
		s.forget(e)
	} else if s.awaiting[e].IsZero() {
		s.awaiting[e] = now
	}
}

func (s *schedule) noteWorker(running plan.Running) {
	s.outdated, s.checkRoom = running.Outdated, running.CheckRoom
}

// workerNeeds returns why the worker needs a reload even if no section changes, or "" if it needs none.
func (s *schedule) workerNeeds() slots.Reason {
	switch {
	case s.outdated:
		return slots.NotLoaded
	case s.checkRoom > 0 && s.ledger.total.Checks >= s.checkRoom:
		return slots.MoreDescriptors
	}
	return ""
}

func (s *schedule) reviewFrontends() { s.frontendsStale = true }

// retryNow drops an entry's refusal, as it now asks for something else.
func (s *schedule) retryNow(e *entry) { delete(s.refusals, e) }

func (s *schedule) retryFrontendsNow() {
	for name, r := range s.frontendRefusals {
		r.pause, r.retryAt = 0, time.Now()
		s.frontendRefusals[name] = r
	}
}

// mayReshape reports whether an entry may take part in a reload now.
func (s *schedule) mayReshape(e *entry, now time.Time) bool {
	return s.mayAskForReload(e) && !s.refusals[e].retryAt.After(now)
}

// mayAskForReload reports whether an entry may cause a reload. Until its source has had its first sweep, a backend stays as
// it is stored, unless HAProxy lacks the backend or its policies.
func (s *schedule) mayAskForReload(e *entry) bool {
	return s.sources.heardFrom(e.service) || e.pool.Needs() == slots.NotLoaded || e.routes.needsReload(e.pool.Backend())
}

// dueAt returns when the next reload is due, or the zero time if there is no reason for one.
func (s *schedule) dueAt(now time.Time) time.Time {
	if s.notBefore.After(now) {
		return s.notBefore
	}
	// Reloads wait for a first sweep while it makes progress, so that a start needs only one.
	sweepEnd := now
	someSwept, allSwept, heardAt := s.sources.firstSweep()
	if !allSwept {
		sweepEnd = heardAt.Add(frontendWait)
	}
	if !someSwept && sweepEnd.After(now) && !s.outdated {
		return sweepEnd
	}
	if backendsDue := s.backendsDueAt(now); !backendsDue.IsZero() {
		return backendsDue
	}
	var due time.Time
	if s.workerNeeds() != "" {
		due = now
	}
	if s.frontendsStale {
		due = earliest(due, sweepEnd)
	}
	for _, refused := range s.frontendRefusals {
		due = earliest(due, refused.retryAt)
	}
	for e, refused := range s.refusals {
		if s.mayAskForReload(e) && !s.awaiting[e].IsZero() {
			due = earliest(due, refused.retryAt)
		}
	}
	return due
}

// quiet reports whether at most one entry needs a reload, and no reload has ended or been put off within quietTime. A reload
// then does not wait for further changes.
func (s *schedule) quiet(now time.Time) bool {
	return len(s.awaiting) <= 1 && now.Sub(s.busyAt) >= quietTime
}

// backendsDueAt returns when to reload for the entries that need it, or the zero time if there are none. It adds a short wait,
// so that changes which come together share one reload, and their first probes can end before it.
func (s *schedule) backendsDueAt(now time.Time) time.Time {
	var oldest time.Time
	wait, quiet := holdOff, s.quiet(now)
	if quiet {
		wait = 0
	}
	for e, since := range s.awaiting {
		if !s.mayReshape(e, now) {
			continue
		}
		oldest = earliest(oldest, since)
		// The reload need not wait for a probe if the instance can be added at run time just afterwards.
		fillsLater := quiet && len(e.service.entries) == 1 && options.GrowsAtRunTime(e.wanted().Settings) && !e.wanted().Pending()
		if wait != probeWait && !fillsLater && e.pool.Deciding() {
			wait = probeWait
		}
	}
	if oldest.IsZero() {
		return oldest
	}
	return oldest.Add(wait)
}
