package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// statusChunk is how many services are described at once, so that a scrape
// does not keep the loop from a change.
const statusChunk = 100

// Ready returns nil once HAProxy has had every source's services, and while it can be reached.
func (l *Loop) Ready() error { return l.journal.ready() }

// Stored returns nil once the files have had every source's services.
func (l *Loop) Stored() (err error) {
	l.journal.update(func() {
		if !l.journal.stored {
			err = errors.New("the first sync is not complete")
		}
	})
	return err
}

// Describe adds what the loop knows of a source to its status.
func (l *Loop) Describe(ctx context.Context, status *models.NomadStatus) error {
	running := l.journal.describe(status)
	for _, message := range l.target.slowCalls(time.Now()) {
		status.Problems = append(status.Problems, models.Problem{Severity: models.SeverityWarning, Message: message})
	}
	if !running {
		return nil
	}
	sourceID := status.ID
	all, err := ask(ctx, l.mailbox, func() overview { return l.overview(sourceID) })
	if err != nil {
		return err
	}
	status.Problems = append(status.Problems, all.problems...)
	slices.SortFunc(all.services, func(a, b keyedService) int {
		return cmp.Or(cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
	})
	all.sortRoutes()
	for chunk := range slices.Chunk(all.services, statusChunk) {
		part, err := ask(ctx, l.mailbox, func() (part models.NomadStatus) {
			for _, s := range chunk {
				l.describeService(s.service, &part, &all)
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

// overview is what may be read outside the loop, and the services to ask it about.
type overview struct {
	routes   []plan.Route
	problems []models.Problem
	services []keyedService
	// brokenAuth is by policy. routesOf and policiesOf are by backend.
	brokenAuth           map[string]string
	routesOf, policiesOf map[string][]string
}

func (o *overview) sortRoutes() {
	o.routesOf, o.policiesOf = map[string][]string{}, map[string][]string{}
	for _, route := range o.routes {
		if route.Held || route.Refusal != "" || route.TCP && route.Path != "" {
			continue
		}
		if !slices.Contains(o.routesOf[route.Backend], route.Host+route.Path) {
			o.routesOf[route.Backend] = append(o.routesOf[route.Backend], route.Host+route.Path)
		}
		if route.Policies != "" && len(o.brokenAuth) > 0 {
			o.policiesOf[route.Backend] = edge.Words(edge.List(o.policiesOf[route.Backend], edge.Words(route.Policies)))
		}
	}
}

type keyedService struct {
	key     serviceKey
	service *service
}

func (l *Loop) overview(sourceID string) overview {
	all := overview{routes: l.routes.routes, problems: l.registry.danglingReferences(l.reloader.frontends()), brokenAuth: l.brokenAuth()}
	for key, s := range l.registry.services {
		if key.sourceID == sourceID {
			all.services = append(all.services, keyedService{key, s})
		}
	}
	return all
}

func (l *Loop) describeService(s *service, status *models.NomadStatus, all *overview) {
	status.LeftOut = append(status.LeftOut, s.leftOut...)
	problems := slices.Clone(s.problems)
	report := func(severity models.Severity, prefix, message string) {
		problem := models.Problem{Severity: severity, Namespace: s.key.Namespace, Service: s.key.Name, Message: prefix + message}
		if message != "" && !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	for _, e := range s.entries {
		described := models.ServiceStatus{
			Namespace: s.key.Namespace, Service: s.key.Name, Canary: e.variant.Canary, Backend: e.name(),
			Check: e.wanted().Settings.Check.String(), Routes: []string{}, Servers: e.pool.Servers(s.key.Namespace),
		}
		refusal := l.reloader.refusals[e].reason
		if backend := e.pool.Backend(); backend != nil {
			described.Slots, described.Check, described.Traffic = len(backend.Slots), backend.Settings.Check.String(), l.meter.traffic(backend.Name)
			described.Routes = append(described.Routes, all.routesOf[backend.Name]...)
			for _, message := range l.diagnose(e, described, all.policiesOf[backend.Name], all.brokenAuth) {
				report(models.SeverityError, "", message)
			}
			report(models.SeverityWarning, "", l.suspicion(backend))
		} else if refusal != "" {
			status.LeftOut = append(status.LeftOut, models.LeftOut{Namespace: s.key.Namespace, Service: s.key.Name, Reason: refusal})
		}
		for _, reason := range l.routes.refusals[described.Backend] {
			report(models.SeverityError, "no route: ", reason)
		}
		report(models.SeverityError, "the backend is not changed: ", refusal)
		report(models.SeverityError, "HAProxy refused a runtime change: ", l.applier.refusals[e])
		status.Services = append(status.Services, described)
	}
	status.Problems = append(status.Problems, problems...)
}
