package reconcile

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	// Reading the counters takes a 400th of the time, within these bounds. With few backends it is never put off for long.
	minMeterInterval, maxMeterInterval = 2 * time.Second, 30 * time.Second
	// A history is five minutes.
	period, periods = 10 * time.Second, 30
)

// meter follows HAProxy's counters.
type meter struct {
	tools
	// histories are by backend, and hold only those with a request in their time.
	histories map[string]*history
	// last are worker's counters at readAt.
	worker  plan.Worker
	last    map[string]plan.Counters
	readAt  time.Time
	next    time.Time
	reading bool
}

// history is one backend's recent traffic.
type history struct {
	// newest numbers the period that the counts end with.
	newest           int64
	requests, errors [periods]int64
	latency          time.Duration
	// streak holds what has been counted since a request was last served.
	streak    plan.Counters
	hasServed bool
}

func newMeter(t tools) *meter { return &meter{tools: t, histories: map[string]*history{}} }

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
			m.reading, m.next = false, done.Add(min(max(observeShare*done.Sub(now), minMeterInterval), m.target.scaled(minMeterInterval, nil), maxMeterInterval))
			// The observer tells of an HAProxy that does not answer.
			if err == nil {
				m.take(worker, counters, done)
			}
		}
	})
	return time.Time{}
}

func periodOf(t time.Time) int64 { return t.UnixNano() / int64(period) }

func (m *meter) take(worker plan.Worker, counters map[string]plan.Counters, now time.Time) {
	switch {
	case m.worker == "":
		// What was counted before our start may be of any age.
		m.last = counters
	case worker != m.worker:
		m.last = nil
	}
	for _, h := range m.histories {
		h.advance(periodOf(now))
	}
	for name, c := range counters {
		if news := since(m.last[name], c); news != (plan.Counters{}) {
			if m.histories[name] == nil {
				m.histories[name] = &history{newest: periodOf(now)}
			}
			m.histories[name].add(news, int(min(max(now.Sub(m.readAt)/period, 1), periods)))
			m.histories[name].latency = c.Latency
		}
	}
	maps.DeleteFunc(m.histories, func(_ string, h *history) bool { return h.requests == [periods]int64{} && !h.fails() })
	m.worker, m.last, m.readAt = worker, counters, now
}

// since gives what has been counted between two readings. The operator may have cleared the counters.
func since(before, after plan.Counters) plan.Counters {
	if after.Requests < before.Requests {
		before = plan.Counters{}
	}
	return plan.Counters{
		Requests: after.Requests - before.Requests, Served: after.Served - before.Served, Refused: after.Refused - before.Refused,
		Failed: after.Failed - before.Failed, Unconnected: after.Unconnected - before.Unconnected, Unanswered: after.Unanswered - before.Unanswered,
	}
}

func (h *history) advance(to int64) {
	for ; h.newest < to; h.newest = max(h.newest+1, to-periods) {
		for _, counts := range []*[periods]int64{&h.requests, &h.errors} {
			copy(counts[:], counts[1:])
			counts[periods-1] = 0
		}
	}
}

// add spreads news over the periods since the last reading.
func (h *history) add(news plan.Counters, spread int) {
	for i := range spread {
		h.requests[periods-1-i] += (news.Requests + int64(i)) / int64(spread)
		h.errors[periods-1-i] += (news.Failed + int64(i)) / int64(spread)
	}
	if news.Served > 0 {
		h.streak, h.hasServed = plan.Counters{}, true
		return
	}
	if news.Refused > 0 && news.Failed == 0 {
		// An instance answers again, whatever it says.
		h.streak = plan.Counters{Refused: h.streak.Refused}
	}
	h.streak.Refused += news.Refused
	h.streak.Failed += news.Failed
	h.streak.Unconnected += news.Unconnected
	h.streak.Unanswered += news.Unanswered
}

// fails reports whether the last requests have all failed. h may be nil.
func (h *history) fails() bool {
	const enough = 3
	return h != nil && h.streak.Failed >= enough
}

// forgive forgets a backend's failures, since it has other instances or settings now.
func (m *meter) forgive(backend string) {
	if h := m.histories[backend]; h != nil {
		h.streak = plan.Counters{}
	}
}

func (m *meter) traffic(backend string) *models.Traffic {
	h := m.histories[backend]
	if h == nil {
		return nil
	}
	seconds := (period + time.Duration(m.readAt.UnixNano()%int64(period))).Seconds()
	rate := func(counts [periods]int64) float64 {
		return math.Round(100*float64(counts[periods-2]+counts[periods-1])/seconds) / 100
	}
	return &models.Traffic{
		RequestsPerSecond: rate(h.requests), ErrorsPerSecond: rate(h.errors), LatencyMs: h.latency.Milliseconds(),
		Requests: slices.Clone(h.requests[:]), Errors: slices.Clone(h.errors[:]),
	}
}
