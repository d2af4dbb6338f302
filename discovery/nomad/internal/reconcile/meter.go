package reconcile

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/status"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// Reading the counters takes a 400th of the time, within these bounds. With few backends it is never put off for long.
const minMeterInterval, maxMeterInterval = 2 * time.Second, 30 * time.Second

// meter reads HAProxy's counters.
type meter struct {
	tools
	traffic status.Traffic
	next    time.Time
	reading bool
	// cost is how long the last reading took.
	cost time.Duration
	// reloads counts the starts and ends of reloads, so it is odd during one.
	reloads uint64
}

// lastReadingLimit bounds how long a reload waits for the counters that it will reset.
const lastReadingLimit = 300 * time.Millisecond

// aroundReload gives a last reading of the worker that a reload replaces. then takes it, in the loop, once the reload has ended.
func (m *meter) aroundReload(worker plan.Worker) (read func(context.Context), then func()) {
	_, able := m.target.target.(plan.Meter)
	isWorthIt := able && worker != "" && m.cost < lastReadingLimit
	take := func() {}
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
		m.reloads++
		take()
	}
}

func (m *meter) run(now time.Time, worker plan.Worker) (wake time.Time) {
	if _, able := m.target.target.(plan.Meter); !able || m.reading || worker == "" || m.reloads%2 == 1 {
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
			// The observer tells of an HAProxy that does not answer. A reload has taken a later reading than this one.
			if err == nil && reloads == m.reloads {
				m.traffic.Add(worker, counters, done)
			}
		}
	})
	return time.Time{}
}
