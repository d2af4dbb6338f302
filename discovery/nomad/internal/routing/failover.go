package routing

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Standing is how fit a backend is to have a route that the same namespace asks for in another source.
type Standing int

// The standings, worst first.
const (
	// Failing has no instance that serves.
	Failing Standing = iota
	// Backup serves, and all of its instances are backups.
	Backup
	Serving
)

// failOver decides between a claim and the backend that has its route, if they are one namespace's in two sources. The fitter one
// gets the route, and the other stands by. It returns false if that does not apply, or if both mean to serve.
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
