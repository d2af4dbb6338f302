package reconcile

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

// lending holds the middlewares that one namespace's services define in Traefik's tags, and who uses them.
type lending struct {
	defined   map[*service]traefik.Middlewares
	borrowers map[*service]bool
	// merged is nil until it is asked for.
	merged traefik.Middlewares
}

func (s *source) lendingOf(namespace string) *lending {
	if s.lendings == nil {
		s.lendings = map[string]*lending{}
	}
	if s.lendings[namespace] == nil {
		s.lendings[namespace] = &lending{defined: map[*service]traefik.Middlewares{}, borrowers: map[*service]bool{}}
	}
	return s.lendings[namespace]
}

// define takes a service's middlewares, and returns the services that must be interpreted again.
func (l *lending) define(s *service, middlewares traefik.Middlewares) (affected map[*service]bool) {
	if reflect.DeepEqual(l.defined[s], middlewares) {
		return nil
	}
	if l.defined[s] = middlewares; middlewares == nil {
		delete(l.defined, s)
	}
	affected = l.borrowers
	l.borrowers, l.merged = map[*service]bool{}, nil
	return affected
}

func (l *lending) all() traefik.Middlewares {
	if l.merged == nil {
		l.merged = traefik.Middlewares{}
		for _, middlewares := range l.defined {
			l.merged.Add(middlewares)
		}
	}
	return l.merged
}

// sourceSwept takes up the services that waited for the middlewares of others.
func (r *registry) sourceSwept(from *source) {
	if from.swept {
		return
	}
	from.swept = true
	for _, l := range from.lendings {
		for s := range l.borrowers {
			r.reinterpret(s, time.Time{})
		}
	}
}

func awaitsLookup(s *catalog.Service) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Hosts)), func(a catalog.Answer) bool { return a.Failure == catalog.LookupPending })
}
