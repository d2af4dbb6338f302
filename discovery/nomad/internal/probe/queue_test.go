package probe

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

// startAll starts whatever may start within a time, and finishes nothing.
func startAll(q *Queue[string], from time.Time, within time.Duration) (started []*Ticket[string]) {
	for now := from; !now.IsZero() && now.Sub(from) <= within; {
		ticket, retry := q.Next(now)
		if ticket == nil {
			now = retry
		} else {
			started = append(started, ticket)
		}
	}
	return started
}

func TestProbesThatHangHoldUpNoOtherService(t *testing.T) {
	for name, owner := range map[string]func(i int) (namespace, service string){
		"one service of another namespace":   func(int) (string, string) { return "bad", "one" },
		"many services of another namespace": func(i int) (string, string) { return "bad", fmt.Sprint(i) },
		"one service of the same namespace":  func(int) (string, string) { return "good", "one" },
	} {
		q, now := NewQueue[string](2048), time.Unix(1, 0)
		for i := range 10_000 {
			namespace, service := owner(i)
			q.Push(namespace, service, true, "hangs")
		}
		if hung := startAll(q, now, time.Minute); len(hung) >= 2048 {
			t.Errorf("%s: %d probes run", name, len(hung))
		}
		q.Push("good", "web", true, "healthy")
		if started := startAll(q, now.Add(time.Minute), 0); len(started) != 1 || started[0].Probe != "healthy" {
			t.Errorf("%s: started %v", name, started)
		}
	}
}

func TestEveryProbeRunsOnceAndLeavesNothingBehind(t *testing.T) {
	q, seen := NewQueue[string](16), map[string]int{}
	for i := range 500 {
		q.Push(fmt.Sprint(i%3), fmt.Sprint(i%7), i%2 == 0, fmt.Sprint(i))
	}
	for started := startAll(q, time.Unix(1, 0), 0); len(started) > 0; started = startAll(q, time.Unix(1, 0), 0) {
		if len(started) > 16 {
			t.Fatalf("%d run at once", len(started))
		}
		for _, ticket := range started {
			seen[ticket.Probe]++
			q.Done(ticket)
		}
	}
	if len(seen) != 500 || slices.Max(slices.Collect(maps.Values(seen))) != 1 || len(q.namespaces) != 0 {
		t.Errorf("%d probes ran, and %d namespaces are left", len(seen), len(q.namespaces))
	}
}
