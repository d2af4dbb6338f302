package slots

import (
	"math"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// weigh returns each member's weight in HAProxy. Together, the canaries that serve get the given percentage of the traffic, as
// closely as weights from 1 to 256 allow. The canaries keep their proportions among themselves, and so do the other members.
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
		// No canary serves yet, but HAProxy's check may let one in before the daemon notices. So set the weights as if all
		// canaries served.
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
	// top is the weight of the heaviest member. A lower top may round closer to the share, but below half of the maximum the
	// proportions get too coarse.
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
