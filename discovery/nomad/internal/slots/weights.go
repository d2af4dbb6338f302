package slots

import (
	"math"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// weigh gives each member its weight in HAProxy. The canaries that serve get
// their percentage together, as closely as weights from 1 to 256 allow, and
// within each side the members keep their proportions.
func weigh(members []desired.Member, percent int, serves func(member int) bool) []int {
	weights := make([]int, len(members))
	var canarySum, stableSum float64
	for i := range members {
		m := &members[i]
		weights[i] = m.Weight
		switch {
		case !serves(i) || m.Link.Backup:
		case m.Canary:
			canarySum += float64(m.Weight)
		default:
			stableSum += float64(m.Weight)
		}
	}
	if stableSum == 0 {
		// With nothing else to serve, the canaries take it all.
		return weights
	}
	if canarySum == 0 {
		// HAProxy may let a canary in before we hear of it, so it waits with a fitting weight.
		if canarySum = waitingCanaries(members); canarySum == 0 {
			return weights
		}
		percent = min(percent, 99)
		sharing := serves
		serves = func(member int) bool { return members[member].Canary || sharing(member) }
	}

	share := float64(percent) / 100
	exact, heaviest := make([]float64, len(members)), 0.0
	for i, m := range members {
		if exact[i] = float64(m.Weight) * (1 - share) / stableSum; m.Canary {
			exact[i] = float64(m.Weight) * share / canarySum
		}
		heaviest = max(heaviest, exact[i])
	}
	trial, leastError := make([]int, len(members)), math.Inf(1)
	// Lower tops are tried for the sake of rounding; below half, proportions suffer.
	for top := options.MaxWeight; top >= options.MaxWeight/2; top-- {
		var canaries, all float64
		for i := range members {
			trial[i] = int(math.Round(exact[i] / heaviest * float64(top)))
			if exact[i] > 0 {
				trial[i] = max(trial[i], 1)
			}
			if m := &members[i]; serves(i) && !m.Link.Backup {
				all += float64(trial[i])
				if m.Canary {
					canaries += float64(trial[i])
				}
			}
		}
		if miss := math.Abs(canaries/all - share); miss < leastError-1e-9 {
			leastError = miss
			copy(weights, trial)
		}
	}
	return weights
}

func waitingCanaries(members []desired.Member) float64 {
	sum := 0.0
	for _, m := range members {
		if m.Canary && !m.Link.Backup {
			sum += float64(m.Weight)
		}
	}
	return sum
}
