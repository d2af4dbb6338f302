package status

import (
	"slices"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

func TestSteadyTrafficIsLevelHoweverSeldomItIsRead(t *testing.T) {
	for _, interval := range []int64{2, 7, 13, 29} {
		var traffic Traffic
		for second := int64(0); second < 400; second += interval {
			traffic.Add("1", map[string]plan.Counters{"b": {Requests: 5 * second, Served: 4 * second, Refused: second}}, time.Unix(1000+second, 0))
		}
		got := traffic.Of("b").Describe()
		whole := got.Requests[:len(got.Requests)-1]
		if slices.Min(whole) != 50 || slices.Max(whole) != 50 || got.RequestsPerSecond != 5 || got.RefusalsPerSecond != 1 {
			t.Errorf("read every %d s: %+v", interval, got)
		}
	}
}
