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

// Traffic follows HAProxy's counters. The zero value is ready for use.
type Traffic struct {
	// histories are by backend or frontend. One has a history only if it had a request in the last five minutes, or is busy or failing.
	histories map[string]*History
	// last are the counters of worker at readAt.
	worker plan.Worker
	last   map[string]plan.Counters
	readAt time.Time
}

// History is one backend's recent traffic.
type History struct {
	// newest numbers the period that the counts end with.
	newest int64
	// A count has a fraction, since a reading is shared out among the periods that it covers.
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

// Add takes a reading of a worker's counters.
func (t *Traffic) Add(worker plan.Worker, counters map[string]plan.Counters, now time.Time) {
	switch {
	case t.worker == "":
		// What was counted before our start may be of any age.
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

// Of gives a snapshot of a backend's history, or nil.
func (t *Traffic) Of(backend string) *History {
	if t.histories[backend] == nil {
		return nil
	}
	snapshot := *t.histories[backend]
	snapshot.readAt, snapshot.active = t.readAt, t.Active(backend)
	return &snapshot
}

// Active gives the number of requests that a backend had at the last reading.
func (t *Traffic) Active(backend string) int64 { return t.last[backend].Active }

// ResetFailures forgets a backend's run of failed requests. It is called when the backend's instances or settings change.
func (t *Traffic) ResetFailures(backend string) {
	if h := t.histories[backend]; h != nil {
		h.streak = plan.Counters{}
	}
}

// difference gives what has been counted between two readings. The operator may have cleared the counters.
func difference(before, after plan.Counters) plan.Counters {
	if after.Requests < before.Requests {
		before = plan.Counters{}
	}
	return plan.Counters{
		Requests: after.Requests - before.Requests, Served: after.Served - before.Served, Refused: after.Refused - before.Refused,
		Failed: after.Failed - before.Failed, Unconnected: after.Unconnected - before.Unconnected, Unanswered: after.Unanswered - before.Unanswered,
	}
}

// advance shifts the counts until they end with a period.
func (h *History) advance(to int64) {
	for ; h.newest < to; h.newest = max(h.newest+1, to-periods) {
		for _, series := range []*counts{&h.requests, &h.errors, &h.refusals} {
			copy(series[:], series[1:])
			series[periods-1] = 0
		}
	}
}

// sharesOf gives the part of the time between two readings that lies in each period.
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
		// An instance answers again, whatever it says.
		h.streak = plan.Counters{Refused: h.streak.Refused}
	}
	h.streak.Refused += added.Refused
	h.streak.Failed += added.Failed
	h.streak.Unconnected += added.Unconnected
	h.streak.Unanswered += added.Unanswered
}

// Fails reports whether the last requests have all failed. h may be nil, here and below.
func (h *History) Fails() bool {
	const enough = 3
	return h != nil && h.streak.Failed >= enough
}

// givesOnlyClientErrors reports whether a backend has answered nothing but 4xx, as one does that expects TLS or another
// path.
func (h *History) givesOnlyClientErrors() bool {
	const enough = 5
	return h != nil && !h.hasServed && h.streak.Refused >= enough
}

// Describe gives the figures, or nil.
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

// rounded keeps the sum.
func (c counts) rounded() []int64 {
	whole, carried := make([]int64, periods), 0.0
	for i, count := range c {
		whole[i] = int64(math.Round(count + carried))
		carried += count - float64(whole[i])
	}
	return whole
}
