package reconcile

import (
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

type serviceKey struct {
	sourceID, sourceName string
	client.ServiceID
}

func keyOf(owner plan.Owner) serviceKey {
	return serviceKey{owner.SourceID, owner.SourceName, client.ServiceID{Namespace: owner.Namespace, Name: owner.Service}}
}

// service is one Nomad service, with its backends.
type service struct {
	key serviceKey
	// latest is nil until the service has been read.
	latest   *catalog.Service
	entries  []*entry
	leftOut  []models.LeftOut
	problems []models.Problem
	// retireAt is set while the service's source is gone and its backends still serve.
	retireAt time.Time
	// interpreted is false until the service's data from Nomad has first been applied. Until then, its backends are as they
	// were stored.
	interpreted bool
	// refusesNewSlots means that HAProxy has refused to make one of the service's servers at run time.
	refusesNewSlots bool
}

func (s *service) entry(variant desired.Variant) *entry {
	for _, e := range s.entries {
		if e.variant == variant {
			return e
		}
	}
	return nil
}

func (s *service) isLoaded(variant desired.Variant) bool {
	e := s.entry(variant)
	return e != nil && e.pool.Backend() != nil
}

// main returns the entry of the service's main backend, which is neither a canary's nor another variant, or nil.
func (s *service) main() *entry { return s.entry(desired.Variant{}) }

// wantedList returns the list with this version that any of the service's backends needs, or nil. It searches them all, since a
// backend that keeps a route for another backend (see heldOver) uses that other backend's route entries.
func (s *service) wantedList(version string) *policy.List {
	for _, e := range s.entries {
		if list := e.routes.wanted.List(version); list != nil {
			return list
		}
	}
	return nil
}

// wishes returns the wanted state of each of the service's backends.
func (s *service) wishes() []*desired.Wanted {
	wishes := make([]*desired.Wanted, len(s.entries))
	for i, e := range s.entries {
		wishes[i] = e.wanted()
	}
	return wishes
}

// entry is the loop's state for one backend, existing or wanted. It is unrelated to route.Entry, which is an entry of the
// routes map.
type entry struct {
	service *service
	variant desired.Variant
	pool    *slots.Pool

	// noticed is when the daemon first learned of the change that is being applied.
	noticed    time.Time
	emptySince time.Time
	routes     entryRoutes
	// served is what pool.Serves said after the last step.
	served bool
	// servesInWorker is what pool.Serves said when the entry last had no changes on their way to the worker.
	servesInWorker bool
	// awaitsWorker means that the backend is about to serve again, by a change that has not reached the worker yet.
	awaitsWorker bool
	// isUnconfirmed means that changes to the backend have failed, and the worker has not been read since.
	isUnconfirmed bool
	// lastStanding is what the method standing returned after the last step.
	lastStanding routing.Standing
	// movesRoutes means that the last instance has gone, and the backend's requests are about to go elsewhere: to another
	// version's backend, or from a route with conditions to the next route. The pool keeps that instance until the map has
	// changed.
	movesRoutes bool
	// toldName and toldWanted are the name and the wanted state that Options.OnInstances was last called for.
	toldName   string
	toldWanted *desired.Wanted
	// reservedName is what a backend that does not exist yet will be called, if a policy names it already.
	reservedName string
	// pinned keeps the entry in the registry while the reloader or the creator works on it.
	pinned  bool
	removed bool
}

func (e *entry) owner() plan.Owner {
	key := e.service.key
	return plan.Owner{SourceID: key.sourceID, SourceName: key.sourceName, Namespace: key.Namespace, Service: key.Name, Canary: e.variant.Canary, Variant: e.variant.Name}
}

// notePublished records the generation of the rules that HAProxy is known to enforce, or 0 if that is not known. It reports
// whether the pool was holding back new instances, or keeping a leaving one, before this call.
func (e *entry) notePublished(generation uint64) (wasWaiting bool) {
	wasWaiting = e.routes.barsNewcomers() || e.movesRoutes
	e.routes.published = generation
	e.movesRoutes = e.movesRoutes && generation != e.routes.generation
	e.pool.Bar(e.routes.barsNewcomers())
	e.pool.KeepLeaver(e.movesRoutes)
	return wasWaiting
}

// needs returns why the backend needs a reload, or "" if it needs none.
func (e *entry) needs() slots.Reason {
	reason := e.pool.Needs()
	if reason == "" && e.routes.needsReload(e.pool.Backend()) {
		return slots.ChangedPolicies
	}
	return reason
}

// standing ranks the backend by its health, for a route that another source's backend claims too.
func (e *entry) standing() routing.Standing {
	switch members := e.wanted().Members; {
	case !e.pool.Serves() || e.awaitsWorker:
		return routing.Failing
	case !slices.ContainsFunc(members, func(m desired.Member) bool { return !m.Link.Backup || m.IsRemote }):
		return routing.Backup
	case !slices.ContainsFunc(members, func(m desired.Member) bool { return !m.Link.Backup }):
		return routing.Remote
	}
	return routing.Serving
}

// hasOtherVersion reports whether another backend of the service has instances of another version of a job.
func (e *entry) hasOtherVersion() bool {
	return slices.ContainsFunc(e.service.entries, func(other *entry) bool {
		return other != e && len(other.wanted().Members) > 0 && other.wanted().Revision != e.wanted().Revision
	})
}

func (e *entry) wanted() *desired.Wanted { return e.pool.Wanted() }

// name returns the backend's name, or the likely name of a backend that does not exist yet.
func (e *entry) name() string {
	if backend := e.pool.Backend(); backend != nil {
		return backend.Name
	}
	if e.reservedName != "" {
		return e.reservedName
	}
	return desired.BackendName(e.owner(), func(string) bool { return false })
}
