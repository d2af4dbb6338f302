package reconcile

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/status"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// The pause between two readings is observeShare times as long as a reading takes, within these bounds. With few backends the
// upper bound is lower, so that one slow reading does not delay the next for long.
const minMeterInterval, maxMeterInterval = 2 * time.Second, 30 * time.Second

// meter reads HAProxy's counters.
type meter struct {
	tools
	traffic status.Traffic
	next    time.Time
	reading bool
	// cost is how long the last reading took.
	cost time.Duration
	// isReloading keeps a regular reading from starting during a reload.
	isReloading bool
	// reloads counts the reloads that have begun. A regular reading is dropped if one began while it was under way.
	reloads uint64
}

// A reload waits for the counters that it will reset, unless the last reading took slowReading or longer. It gives up after
// lastReadingLimit.
const slowReading, lastReadingLimit = time.Second, 2 * time.Second

// aroundReload returns two functions that save the counts which a reload would reset. The caller runs the function "read"
// beside the loop, just before the reload. After the reload it runs the function "then" in the loop, which adds those counts to
// the traffic.
func (m *meter) aroundReload(worker plan.Worker) (read func(context.Context), then func()) {
	_, able := m.target.target.(plan.Meter)
	isWorthIt := able && worker != "" && m.cost < slowReading
	take := func() {}
	m.isReloading = true
	m.reloads++
	read = func(ctx context.Context) {
		if !isWorthIt {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, lastReadingLimit)
		defer cancel()
		if counters, err := m.target.Counters(ctx, worker); err == nil {
			at := time.Now()
			take = func() { m.traffic.Add(worker, counters, at) }
		}
	}
	return read, func() {
		m.isReloading = false
		take()
	}
}

func (m *meter) run(now time.Time, worker plan.Worker) (wake time.Time) {
	if _, able := m.target.target.(plan.Meter); !able || m.reading || worker == "" || m.isReloading {
		return time.Time{}
	}
	if m.next.After(now) {
		return m.next
	}
	m.reading = true
	reloads := m.reloads
	m.mailbox.spawn(func(ctx context.Context) func() {
		counters, err := m.target.Counters(ctx, worker)
		return func() {
			done := time.Now()
			pause := min(max(observeShare*done.Sub(now), minMeterInterval), m.target.scaled(minMeterInterval, nil), maxMeterInterval)
			m.reading, m.next, m.cost = false, done.Add(pause), done.Sub(now)
			// An error needs no report here, since the observer reports an HAProxy that does not answer.
			if err == nil && reloads == m.reloads {
				m.traffic.Add(worker, counters, done)
			}
		}
	})
	return time.Time{}
}
