package status

import (
	"maps"
	"math"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// A History covers five minutes, in 30 periods of 10 seconds.
const period, periods = 10 * time.Second, 30

// Traffic turns readings of HAProxy's counters into a History for each backend and frontend. The zero value is ready for use.
type Traffic struct {
	// histories are by the name of a backend or frontend. A section has a history only if it had a request in the last five
	// minutes, has active requests, or is failing.
	histories map[string]*History
	// last holds the previous reading, which was taken from worker at readAt.
	worker plan.Worker
	last   map[string]plan.Counters
	readAt time.Time
}

// History is one backend's recent traffic.
type History struct {
	// newest is the number (see periodOf) of the last period in the counts.
	newest int64
	// The counts are fractional, since each reading is divided among the periods that it covers.
	requests, errors, refusals counts
	latency                    time.Duration
	// streak holds what has been counted since a request was last served.
	streak    plan.Counters
	hasServed bool
	// readAt and active are set in a snapshot.
	readAt time.Time
	active int64
}

type counts [periods]float64

func periodOf(t time.Time) int64 { return t.UnixNano() / int64(period) }

// Add records a reading of a worker's counters.
func (t *Traffic) Add(worker plan.Worker, counters map[string]plan.Counters, now time.Time) {
	switch {
	case t.worker == "":
		// The first reading is only a baseline, since its requests may be of any age.
		t.last, t.histories = counters, map[string]*History{}
	case worker != t.worker:
		t.last = nil
	}
	for _, h := range t.histories {
		h.advance(periodOf(now))
	}
	shares := sharesOf(t.readAt, now)
	for name, c := range counters {
		added := difference(t.last[name], c)
		if added == (plan.Counters{}) && c.Active == 0 {
			continue
		}
		if t.histories[name] == nil {
			t.histories[name] = &History{newest: periodOf(now)}
		}
		t.histories[name].add(added, shares)
		t.histories[name].latency = c.Latency
	}
	maps.DeleteFunc(t.histories, func(name string, h *History) bool {
		return h.requests == counts{} && !h.Fails() && counters[name].Active == 0
	})
	t.worker, t.last, t.readAt = worker, counters, now
}

// Of returns a snapshot of a backend's history, or nil if it has none.
func (t *Traffic) Of(backend string) *History {
	if t.histories[backend] == nil {
		return nil
	}
	snapshot := *t.histories[backend]
	snapshot.readAt, snapshot.active = t.readAt, t.Active(backend)
	return &snapshot
}

// Active returns the number of requests that were in progress in a backend at the last reading.
func (t *Traffic) Active(backend string) int64 { return t.last[backend].Active }

// ResetFailures forgets a backend's run of failed requests. It is called when the backend's instances or settings change.
func (t *Traffic) ResetFailures(backend string) {
	if h := t.histories[backend]; h != nil {
		h.streak = plan.Counters{}
	}
}

// difference returns what has been counted between two readings. If the counters fell, the operator has cleared them, and it
// counts from zero.
func difference(before, after plan.Counters) plan.Counters {
	if after.Requests < before.Requests {
		before = plan.Counters{}
	}
	return plan.Counters{
		Requests: after.Requests - before.Requests, Served: after.Served - before.Served, Refused: after.Refused - before.Refused,
		Failed: after.Failed - before.Failed, Unconnected: after.Unconnected - before.Unconnected, Unanswered: after.Unanswered - before.Unanswered,
	}
}

// advance shifts the counts so that they end with the given period. The oldest periods are dropped.
func (h *History) advance(to int64) {
	for ; h.newest < to; h.newest = max(h.newest+1, to-periods) {
		for _, series := range []*counts{&h.requests, &h.errors, &h.refusals} {
			copy(series[:], series[1:])
			series[periods-1] = 0
		}
	}
}

// sharesOf returns, for each period, the fraction of the time between two readings that lies in that period.
func sharesOf(from, to time.Time) (shares counts) {
	elapsed := min(max(to.Sub(from), 1), periods*period)
	left, room := elapsed, time.Duration(to.UnixNano()%int64(period))
	for i := periods - 1; i >= 0; i-- {
		part := min(left, room)
		shares[i], left, room = float64(part)/float64(elapsed), left-part, period
	}
	return shares
}

// add spreads new counts evenly over the time since the last reading.
func (h *History) add(added plan.Counters, shares counts) {
	for i, share := range shares {
		h.requests[i] += share * float64(added.Requests)
		h.errors[i] += share * float64(added.Failed)
		h.refusals[i] += share * float64(added.Refused)
	}
	if added.Served > 0 {
		h.streak, h.hasServed = plan.Counters{}, true
		return
	}
	if added.Refused > 0 && added.Failed == 0 {
		// Even a 4xx shows that an instance answers again, so the run of failures ends.
		h.streak = plan.Counters{Refused: h.streak.Refused}
	}
	h.streak.Refused += added.Refused
	h.streak.Failed += added.Failed
	h.streak.Unconnected += added.Unconnected
	h.streak.Unanswered += added.Unanswered
}

// Fails reports whether the last requests, three at least, have all failed. h may be nil, here and in the methods below.
func (h *History) Fails() bool {
	const enough = 3
	return h != nil && h.streak.Failed >= enough
}

// givesOnlyClientErrors reports whether a backend has served no request and keeps answering 4xx. That is typical of a service
// that expects TLS or another path.
func (h *History) givesOnlyClientErrors() bool {
	const enough = 5
	return h != nil && !h.hasServed && h.streak.Refused >= enough
}

// Describe returns the rates and counts for the status, or nil if h is nil.
func (h *History) Describe() *models.Traffic {
	if h == nil {
		return nil
	}
	// The rates are over the last whole period, and what has passed of the present one.
	seconds := (period + time.Duration(h.readAt.UnixNano()%int64(period))).Seconds()
	rate := func(series counts) float64 {
		return math.Round(100*(series[periods-2]+series[periods-1])/seconds) / 100
	}
	return &models.Traffic{
		RequestsPerSecond: rate(h.requests), ErrorsPerSecond: rate(h.errors), RefusalsPerSecond: rate(h.refusals),
		Active: h.active, LatencyMs: h.latency.Milliseconds(),
		Requests: h.requests.rounded(), Errors: h.errors.rounded(), Refusals: h.refusals.rounded(),
	}
}

// rounded returns the counts as whole numbers. It carries each rounding error into the next period, so that the sum stays the
// same.
func (c counts) rounded() []int64 {
	whole, carried := make([]int64, periods), 0.0
	for i, count := range c {
		whole[i] = int64(math.Round(count + carried))
		carried += count - float64(whole[i])
	}
	return whole
}
