package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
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
	routesOf := map[string][]string{}
	for _, route := range all.routes {
		if !route.Held && route.Refusal == "" && !slices.Contains(routesOf[route.Backend], route.Host+route.Path) && (!route.TCP || route.Path == "") {
			routesOf[route.Backend] = append(routesOf[route.Backend], route.Host+route.Path)
		}
	}
	for chunk := range slices.Chunk(all.services, statusChunk) {
		part, err := ask(ctx, l.mailbox, func() (part models.NomadStatus) {
			for _, s := range chunk {
				l.describeService(s.service, &part, routesOf)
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
}

type keyedService struct {
	key     serviceKey
	service *service
}

func (l *Loop) overview(sourceID string) overview {
	all := overview{routes: l.routes.routes, problems: l.registry.danglingReferences(l.reloader.frontends())}
	for key, s := range l.registry.services {
		if key.sourceID == sourceID {
			all.services = append(all.services, keyedService{key, s})
		}
	}
	return all
}

func (l *Loop) describeService(s *service, status *models.NomadStatus, routesOf map[string][]string) {
	status.LeftOut = append(status.LeftOut, s.leftOut...)
	status.Problems = append(status.Problems, s.problems...)
	problem := func(message string) {
		status.Problems = append(status.Problems,
			models.Problem{Severity: models.SeverityError, Namespace: s.key.Namespace, Service: s.key.Name, Message: message})
	}
	for _, e := range s.entries {
		described := models.ServiceStatus{
			Namespace: s.key.Namespace, Service: s.key.Name, Canary: e.variant.Canary, Backend: e.name(),
			Check: e.wanted().Settings.Check.String(), Routes: []string{}, Servers: e.pool.Servers(s.key.Namespace),
		}
		refusal := l.reloader.refusals[e].reason
		if backend := e.pool.Backend(); backend != nil {
			described.Slots, described.Check = len(backend.Slots), backend.Settings.Check.String()
			described.Routes = append(described.Routes, routesOf[backend.Name]...)
			up := slices.ContainsFunc(backend.Slots, func(slot plan.Slot) bool { return slot.State == plan.Serving })
			if e.pool.Absent() {
				problem("the running HAProxy lacks its backend")
			} else if !up && len(e.wanted().Members) > 0 {
				problem("none of its instances takes traffic")
			}
			if slices.ContainsFunc(e.wanted().Members, func(m desired.Member) bool { return m.Stranded() && m.Instance.NodeDown }) {
				problem(fmt.Sprintf("Nomad calls the node of its instances down. With nothing else to serve, they are kept while they pass their check, for %s at most", catalog.StrandedLimit))
			}
			if e.pool.VerdictWithheld() {
				problem("HAProxy can't make all of its checks, and the token may not read Nomad's verdict, so an instance that fails one may serve: give it read-job")
			}
			if e.pool.Cramped() {
				problem("an instance has no slot, as its check would take HAProxy past its file descriptor limit: raise the limit, or lower maxconn")
			}
			for _, reason := range l.routes.refusals[backend.Name] {
				if !slices.ContainsFunc(s.problems, func(p models.Problem) bool { return p.Message == "no route: "+reason }) {
					problem("no route: " + reason)
				}
			}
		} else if refusal != "" {
			status.LeftOut = append(status.LeftOut, models.LeftOut{Namespace: s.key.Namespace, Service: s.key.Name, Reason: refusal})
		}
		status.Services = append(status.Services, described)
		if refusal != "" {
			problem("the backend is not changed: " + refusal)
		}
		if reason := l.applier.refusals[e]; reason != "" {
			problem("HAProxy refused a runtime change: " + reason)
		}
	}
}
