package reconcile

import (
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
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

// main is the entry that has the service's plain name, or nil.
func (s *service) main() *entry { return s.entry(desired.Variant{}) }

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
	// restrictions are those of the wish, and published those that HAProxy is known to have.
	restrictions, published string
	// pinned keeps the entry in the registry while a reload is planned with it.
	pinned  bool
	removed bool
}

func (e *entry) owner() plan.Owner {
	key := e.service.key
	return plan.Owner{SourceID: key.sourceID, SourceName: key.sourceName, Namespace: key.Namespace, Service: key.Name, Canary: e.variant.Canary, Variant: e.variant.Name}
}

// notePublished takes the restrictions that HAProxy is known to have, or "" if that is not
// known. Newcomers are barred while its routes may be too open for them.
func (e *entry) notePublished(restrictions string) {
	e.published = restrictions
	e.pool.Bar(e.restrictions != "" && e.restrictions != e.published)
}

func (e *entry) wanted() *desired.Wanted { return e.pool.Wanted() }

// name gives the backend's name, or the likely name of one that does not exist yet.
func (e *entry) name() string {
	if backend := e.pool.Backend(); backend != nil {
		return backend.Name
	}
	return desired.BackendName(e.owner(), func(string) bool { return false })
}
