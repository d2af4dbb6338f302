package writer

import (
	"cmp"
	"context"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// statusChunk is how many services are described at once, so that a scrape
// does not keep the loop from a change.
const statusChunk = 100

// Describe adds what the writer knows of a source to its status.
func (w *Writer) Describe(ctx context.Context, status *models.NomadStatus) error {
	sourceID := status.ID
	if running := w.journal.describe(sourceID, status); !running {
		return nil
	}
	type keyed struct {
		key serviceKey
		*service
	}
	var routes []plan.Route
	var looseEnds []models.Problem
	services, err := ask(ctx, w, func() (services []keyed) {
		routes, looseEnds = w.router.routes, w.looseEnds()
		for key, s := range w.services {
			if key.sourceID == sourceID {
				services = append(services, keyed{key, s})
			}
		}
		return services
	})
	if err != nil {
		return err
	}
	status.Problems = append(status.Problems, looseEnds...)
	slices.SortFunc(services, func(a, b keyed) int {
		return cmp.Or(cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
	})
	routesOf := map[string][]string{}
	for _, route := range routes {
		if !route.Held {
			routesOf[route.Backend] = append(routesOf[route.Backend], route.Host+route.Path)
		}
	}
	for chunk := range slices.Chunk(services, statusChunk) {
		part, err := ask(ctx, w, func() (part models.NomadStatus) {
			for _, s := range chunk {
				s.describe(&part, routesOf)
			}
			return part
		})
		if err != nil {
			return err
		}
		status.Services = append(status.Services, part.Services...)
		status.Problems = append(status.Problems, part.Problems...)
		status.LeftOut = append(status.LeftOut, part.LeftOut...)
	}
	return nil
}

func (s *service) describe(status *models.NomadStatus, routesOf map[string][]string) {
	status.LeftOut = append(status.LeftOut, s.leftOut...)
	status.Problems = append(status.Problems, s.problems...)
	problem := func(message string) {
		status.Problems = append(status.Problems,
			models.Problem{Severity: models.SeverityError, Namespace: s.key.Namespace, Service: s.key.Name, Message: message})
	}
	for e := range s.entries() {
		described := models.ServiceStatus{
			Namespace: s.key.Namespace, Service: s.key.Name, Canary: e.canary, Backend: e.name(),
			Check: e.wanted().Settings.Check.String(), Routes: []string{}, Servers: e.pool.Servers(s.key.Namespace),
		}
		if backend := e.pool.Backend(); backend != nil {
			described.Slots, described.Check = len(backend.Slots), backend.Settings.Check.String()
			described.Routes = append(described.Routes, routesOf[backend.Name]...)
			up := slices.ContainsFunc(backend.Slots, func(slot plan.Slot) bool { return slot.State == plan.Serving })
			if e.pool.Absent() {
				problem("the running HAProxy lacks its backend")
			} else if !up && len(e.wanted().Members) > 0 {
				problem("none of its instances takes traffic")
			}
		} else if e.refusal.reason != "" {
			status.LeftOut = append(status.LeftOut, models.LeftOut{Namespace: s.key.Namespace, Service: s.key.Name, Reason: e.refusal.reason})
		}
		status.Services = append(status.Services, described)
		if e.refusal.reason != "" {
			problem("the backend is not changed: " + e.refusal.reason)
		}
		if e.runtimeRefusal != "" {
			problem("HAProxy refused a runtime change: " + e.runtimeRefusal)
		}
		for _, reason := range e.routeRefusals {
			problem("no route: " + reason)
		}
	}
}
