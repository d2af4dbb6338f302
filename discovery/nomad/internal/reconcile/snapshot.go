package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/status"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// The loop only copies its state into snapshots. Package status turns them into problems, beside the loop.

// snapshotChunk is how many services are copied at once, so that a request for the status does not delay the loop's changes.
const snapshotChunk = 100

// Ready returns nil if HAProxy can be reached, and has at some time caught up with every source.
func (l *Loop) Ready() error { return l.journal.ready() }

// Stored returns nil from the time when the files first held every source's services.
func (l *Loop) Stored() error { return l.journal.firstSyncStored() }

// overview is the first copy that Describe takes from the loop: the state that belongs to no single service, and the list of
// services to take snapshots of.
type overview struct {
	table       route.Table
	setup       status.Setup
	services    []keyedService
	entrypoints []models.EntrypointStatus
}

// keyedService is a service with a copy of its key. The copy allows sorting beside the loop, while the loop may change the
// service's own key.
type keyedService struct {
	key     serviceKey
	service *service
}

// Describe adds what the loop knows of a source to that source's status. It also includes the services of the sources whose ids
// are in alsoOf.
func (l *Loop) Describe(ctx context.Context, described *models.NomadStatus, alsoOf ...string) error {
	running := l.journal.describe(described)
	for _, message := range l.target.slowCalls(time.Now()) {
		described.Problems = append(described.Problems, problem.Warning(problem.HAProxySlow, problem.About(problem.HAProxy, ""), message))
	}
	if silence := l.target.silence(time.Now()); silence > 0 && described.HAProxy.Reachable {
		described.Stale = fmt.Sprintf("HAProxy's worker has not answered for %s", silence.Round(time.Second))
	}
	if !running {
		return nil
	}
	sourceIDs := append(slices.Clone(alsoOf), described.ID)
	all, err := ask(ctx, l.mailbox, func() overview {
		return overview{l.routes.table, l.registry.setup(l.reloader.frontends()), l.registry.servicesOf(sourceIDs), l.entrypoints()}
	})
	if err != nil {
		return err
	}
	described.Entrypoints = all.entrypoints
	described.Problems = append(described.Problems, all.setup.Problems()...)
	slices.SortFunc(all.services, func(a, b keyedService) int {
		return cmp.Or(cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
	})
	routes := status.RoutesOf(all.table)
	for chunk := range slices.Chunk(all.services, snapshotChunk) {
		snapshots, err := ask(ctx, l.mailbox, func() (snapshots []status.Service) {
			for _, s := range chunk {
				snapshots = append(snapshots, l.snapshot(s.service))
			}
			return snapshots
		})
		if err != nil {
			return err
		}
		for _, snapshot := range snapshots {
			snapshot.Describe(routes, described)
		}
	}
	return nil
}

func (l *Loop) entrypoints() (all []models.EntrypointStatus) {
	for _, e := range l.registry.site.Entrypoints {
		frontend, name := l.frontendOf(e)
		listener, _ := edge.ListenerOf(frontend)
		isBound := func(bind string) bool { return bind == frontend.Bind || slices.Contains(listener.MoreBinds, bind) }
		all = append(all, models.EntrypointStatus{
			Name: e.Name, Bind: e.Bind, TLS: e.TLS,
			Unbound: slices.DeleteFunc(slices.Clone(e.Bind), isBound), Traffic: l.meter.traffic.Of(name).Describe(),
		})
	}
	return all
}

// frontendOf returns the stored frontend that has an entrypoint's binds, and the name of the section that counts its traffic.
func (l *Loop) frontendOf(e models.Entrypoint) (stored plan.Frontend, section string) {
	https := edge.PortPartner(l.registry.site.Entrypoints, e)
	if !e.TCP || https == nil {
		stored, _ = l.reloader.storedFrontend(edge.FrontendPrefix + e.Name)
		return stored, edge.FrontendPrefix + e.Name
	}
	stored, _ = l.reloader.storedFrontend(edge.FrontendPrefix + https.Name)
	if listener, _ := edge.ListenerOf(stored); listener.Shared == nil {
		return plan.Frontend{}, ""
	}
	return stored, stored.Name + convention.SharedPortSuffix
}

func (l *Loop) snapshot(s *service) status.Service {
	snapshot := status.Service{Namespace: s.key.Namespace, Name: s.key.Name, LeftOut: s.leftOut, Problems: s.problems}
	for _, e := range s.entries {
		name := e.name()
		snapshot.Backends = append(snapshot.Backends, status.Backend{
			Name: name, Wanted: e.wanted(), Loaded: e.pool.Backend(), Servers: e.pool.Servers(s.key.Namespace, time.Now()), Failure: e.pool.Failure(), Traffic: l.meter.traffic.Of(name),
			Absent: e.pool.Absent(), AllFail: e.pool.AllFail(), VerdictWithheld: e.pool.VerdictWithheld(), LacksDescriptor: e.pool.Cramped(),
			AwaitsDescriptors: l.reloader.awaitsDescriptors(e), HasTCPPort: l.registry.ingress.mapsTCP(s.key),
			RouteRefusals: l.routes.refusals[name], ReloadRefusal: l.reloader.refusals[e].reason, RuntimeRefusal: l.applier.refusals[e],
			Logins: l.logins(e), Active: l.meter.traffic.Active(name),
		})
	}
	return snapshot
}

// logins returns the forward auths that an entry's routes run, each with the state of its auth service.
func (l *Loop) logins(e *entry) (logins []status.Login) {
	for _, p := range e.routes.policies(l.registry.site) {
		auth, has := policy.Find[policy.ForwardAuth](p)
		if has {
			serves := auth.URL != "" || l.registry.auth.serves(auth.Backend)
			logins = append(logins, status.Login{Policy: p, Auth: auth, Answers: serves && !l.meter.traffic.Of(auth.Asks()).Fails()})
		}
	}
	return logins
}

// logSetupProblems logs the problems in the operator's settings. It does so once after each change of the settings, when every
// source has had its first sweep.
func (l *Loop) logSetupProblems() {
	if !l.registry.takeReconfigured() {
		return
	}
	for _, p := range l.registry.setup(l.reloader.frontends()).Problems() {
		l.journal.logProblem(p)
	}
}

func (l *Loop) tellInstances(e *entry) {
	if l.onInstances == nil || e.toldWanted == e.wanted() && e.toldName == e.name() {
		return
	}
	e.toldName, e.toldWanted = e.name(), e.wanted()
	told := models.ServiceStatus{Namespace: e.service.key.Namespace, Service: e.service.key.Name, Backend: e.toldName}
	for _, m := range e.toldWanted.Members {
		if m.Instance != nil {
			told.Servers = append(told.Servers, models.ServerStatus{Address: m.Address.String(), Job: m.Instance.JobID, Allocation: m.Instance.AllocID})
		}
	}
	l.onInstances(told)
}
