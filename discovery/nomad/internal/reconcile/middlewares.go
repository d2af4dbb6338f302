package reconcile

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

// sharedMiddlewares holds the middlewares that one namespace's services define in Traefik's tags. Its borrowers are the
// services that use another service's middleware.
type sharedMiddlewares struct {
	defined   map[*service][]traefik.Definitions
	borrowers map[*service]bool
	// merged caches the result of the method all, and is nil until that is called.
	merged traefik.Middlewares
}

func (s *source) middlewaresOf(namespace string) *sharedMiddlewares {
	if s.middlewares == nil {
		s.middlewares = map[string]*sharedMiddlewares{}
	}
	if s.middlewares[namespace] == nil {
		s.middlewares[namespace] = &sharedMiddlewares{defined: map[*service][]traefik.Definitions{}, borrowers: map[*service]bool{}}
	}
	return s.middlewares[namespace]
}

// define records the middlewares that a service defines, and returns the services that must be interpreted again.
func (m *sharedMiddlewares) define(s *service, definitions []traefik.Definitions) (affected map[*service]bool) {
	if reflect.DeepEqual(m.defined[s], definitions) {
		return nil
	}
	if definitions == nil {
		delete(m.defined, s)
	} else {
		m.defined[s] = definitions
	}
	// A new instance may change the Revision of its service's definitions and nothing else. So the merged results are compared.
	before := m.merged
	m.merged = nil
	if before != nil && reflect.DeepEqual(before, m.all()) {
		return nil
	}
	affected, m.borrowers = m.borrowers, map[*service]bool{}
	return affected
}

func (m *sharedMiddlewares) all() traefik.Middlewares {
	if m.merged == nil {
		m.merged = traefik.Share(slices.Concat(slices.Collect(maps.Values(m.defined))...))
	}
	return m.merged
}

func (m *sharedMiddlewares) setBorrower(s *service, borrows bool) {
	if borrows {
		m.borrowers[s] = true
	} else {
		delete(m.borrowers, s)
	}
}

// sourceSwept ends a source's first sweep. Services that use other services' middlewares have waited for that, and are
// interpreted now.
func (r *registry) sourceSwept(from *source) {
	if from.swept {
		return
	}
	from.swept = true
	for _, m := range from.middlewares {
		for s := range m.borrowers {
			r.reinterpret(s, time.Time{})
		}
	}
}

func awaitsLookup(s *catalog.Service) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Hosts)), func(a catalog.Answer) bool { return a.Failure == catalog.LookupPending })
}
