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
	// interpreted is false while its backends are as they were stored.
	interpreted bool
	// refusesNewSlots means that HAProxy would not make one of its servers at run time.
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

// main is the entry that has the service's plain name, or nil.
func (s *service) main() *entry { return s.entry(desired.Variant{}) }

// wantedList finds a list that one of the service's backends needs, or gives nil. A backend that holds on to a route for
// another has that one's entries.
func (s *service) wantedList(version string) *policy.List {
	for _, e := range s.entries {
		if list := e.routes.wanted.List(version); list != nil {
			return list
		}
	}
	return nil
}

// wishes gives what each of the service's backends was last asked to be.
func (s *service) wishes() []*desired.Wanted {
	wishes := make([]*desired.Wanted, len(s.entries))
	for i, e := range s.entries {
		wishes[i] = e.wanted()
	}
	return wishes
}

// entry is one backend, existing or wanted.
type entry struct {
	service *service
	variant desired.Variant
	pool    *slots.Pool

	// noticed is when the change now under way was first heard of.
	noticed    time.Time
	emptySince time.Time
	routes     entryRoutes
	// served is what pool.Serves said after the last step.
	served bool
	// servesInWorker is the same, once the step's changes have been made.
	servesInWorker bool
	// lastStanding is what standing said then.
	lastStanding routing.Standing
	// movesRoutes means that the last instance has gone, and another backend of the service is to take over its routes.
	movesRoutes bool
	// toldName and toldWanted are what Options.OnInstances was last told.
	toldName   string
	toldWanted *desired.Wanted
	// reservedName is what a backend that does not exist yet will be called, if a policy names it already.
	reservedName string
	// pinned keeps the entry in the registry while a reload is planned with it.
	pinned  bool
	removed bool
}

func (e *entry) owner() plan.Owner {
	key := e.service.key
	return plan.Owner{SourceID: key.sourceID, SourceName: key.sourceName, Namespace: key.Namespace, Service: key.Name, Canary: e.variant.Canary, Variant: e.variant.Name}
}

// notePublished takes the generation of the rules that HAProxy is known to enforce, or 0 if that is
// not known. It reports whether the pool was waiting for that.
func (e *entry) notePublished(generation uint64) (wasWaiting bool) {
	wasWaiting = e.routes.barsNewcomers() || e.movesRoutes
	e.routes.published = generation
	e.movesRoutes = e.movesRoutes && generation != e.routes.generation
	e.pool.Bar(e.routes.barsNewcomers())
	e.pool.KeepLeaver(e.movesRoutes)
	return wasWaiting
}

// needs says why the backend can't do without a reload, or "".
func (e *entry) needs() slots.Reason {
	reason := e.pool.Needs()
	if reason == "" && e.routes.needsReload(e.pool.Backend()) {
		return slots.ChangedPolicies
	}
	return reason
}

// standing says how fit the backend is to have a route that another source asks for too.
func (e *entry) standing() routing.Standing {
	switch members := e.wanted().Members; {
	case !e.pool.Serves():
		return routing.Failing
	case !slices.ContainsFunc(members, func(m desired.Member) bool { return !m.Link.Backup }):
		return routing.Backup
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

// name gives the backend's name, or the likely name of one that does not exist yet.
func (e *entry) name() string {
	if backend := e.pool.Backend(); backend != nil {
		return backend.Name
	}
	if e.reservedName != "" {
		return e.reservedName
	}
	return desired.BackendName(e.owner(), func(string) bool { return false })
}
