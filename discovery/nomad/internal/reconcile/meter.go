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
}

func (m *meter) run(now time.Time, worker plan.Worker) (wake time.Time) {
	if _, able := m.target.target.(plan.Meter); !able || m.reading || worker == "" {
		return time.Time{}
	}
	if m.next.After(now) {
		return m.next
	}
	m.reading = true
	m.mailbox.spawn(func(ctx context.Context) func() {
		counters, err := m.target.Counters(ctx, worker)
		return func() {
			done := time.Now()
			pause := min(max(observeShare*done.Sub(now), minMeterInterval), m.target.scaled(minMeterInterval, nil), maxMeterInterval)
			m.reading, m.next = false, done.Add(pause)
			// The observer tells of an HAProxy that does not answer.
			if err == nil {
				m.traffic.Add(worker, counters, done)
			}
		}
	})
	return time.Time{}
}
