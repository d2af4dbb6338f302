package routing

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Standing ranks a backend by its health. It decides between backends of the same namespace in different sources that claim one
// route.
type Standing int

// The standings, worst first.
const (
	// Failing means that no instance serves.
	Failing Standing = iota
	// Backup means that some instance serves, but all instances are backups.
	Backup
	// Remote means that the backend serves, but only from outside the preferred datacenter.
	Remote
	Serving
)

// failOver decides between a claim and the backend that already has its route, if both have instances and belong to the same
// namespace in different sources. The backend with the better Standing gets the route, and the other stands by without a
// refusal. It returns false, so that the caller refuses the claim, if failover does not apply or if both backends are Serving.
func (s *settlement) failOver(claim *Claim, e route.Entry) (isSettled bool) {
	holder := s.claimOf[s.takenBy[e.Key]]
	if holder.Source == claim.Source || holder.Namespace != claim.Namespace || holder.Idle || claim.Idle {
		return false
	}
	s.rivals[holder.Backend], s.rivals[claim.Backend] = true, true
	if claim.Standing > holder.Standing && e.Closed == nil {
		at := slices.IndexFunc(s.entries, func(taken route.Entry) bool { return taken.Key == e.Key })
		e.Backend, s.takenBy[e.Key] = claim.Backend, claim.Backend
		s.entries[at] = e
	}
	return claim.Standing != Serving || holder.Standing != Serving
}
