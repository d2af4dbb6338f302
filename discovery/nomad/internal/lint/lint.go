// Package lint finds the problems of a job before it runs. It makes up an instance for each service block, and lets the
// daemon's own code interpret those instances. It does no I/O.
package lint

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/consuljobs"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

type linter struct {
	source  models.Nomad
	policy  *desired.Policy
	ingress reconcile.Ingress
	// knowsOperator is true if ingress is the operator's real configuration, and false if permissiveIngress has made it up.
	knowsOperator bool
	site          edge.Site
	shared        traefik.Middlewares
	problems      []models.Problem
}

// Job returns the problems of a job, which is given in JSON. If ingress is nil, every entrypoint and policy that the job names
// is assumed to exist.
func Job(data []byte, source models.Nomad, ingress *reconcile.Ingress) ([]models.Problem, error) {
	j, err := parseJob(data)
	if err != nil {
		return nil, err
	}
	// The made-up instances have a placeholder address and no datacenter, so these two filters would leave them all out.
	source.AllowedNetworks, source.Datacenters = nil, nil
	l := &linter{source: source.WithDefaults(), knowsOperator: ingress != nil}
	if l.policy, err = desired.NewPolicy(source); err != nil {
		return nil, err
	}
	blocks := j.blocks()
	if l.knowsOperator {
		l.ingress = *ingress
	} else {
		l.ingress = permissiveIngress(j.Namespace, blocks, options.NewParser(l.source.TagPrefix))
	}
	everything := append(policy.PortableKeys(), policy.ClientCertificate{}.Traits().Key)
	l.site = edge.NewSite(l.ingress.Edge, plan.Surroundings{Lacks: map[string]string{}, Enforces: everything}, nil)
	byName := map[string][]*block{}
	for _, b := range blocks {
		byName[b.Name] = append(byName[b.Name], b)
	}
	for _, withCanaries := range []bool{false, true} {
		l.judge(j, byName, withCanaries)
	}
	return l.problems, nil
}

func (l *linter) add(id client.ServiceID, p models.Problem) {
	p = problem.OfService(p, id.Namespace, id.Name)
	// Nothing runs yet, so there are no last good settings.
	p.Message = strings.TrimSuffix(p.Message, "; the last good settings and routes, if any, stay")
	if !slices.ContainsFunc(l.problems, func(known models.Problem) bool { return known.Service == p.Service && known.Message == p.Message }) {
		l.problems = append(l.problems, p)
	}
}

func (l *linter) warn(id client.ServiceID, code problem.Code, format string, args ...any) {
	l.add(id, problem.Warning(code, problem.About(problem.Backend, ""), fmt.Sprintf(format, args...)))
}

// judge interprets the job's services and records their problems. With withCanaries, it interprets them as they are during a
// deploy that has canaries.
func (l *linter) judge(j job, byName map[string][]*block, withCanaries bool) {
	var services []*catalog.Service
	var defined []traefik.Definitions
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		service := serviceOf(j, byName[name], withCanaries)
		services, defined = append(services, service), append(defined, l.policy.Middlewares(service)...)
	}
	l.shared = traefik.Share(defined)
	var claims []routing.Claim
	for _, service := range services {
		if service.Skipped = !l.policy.Wants(service.ID); !service.Skipped {
			l.assumeBorrowed(service)
		}
		outcome := l.policy.Interpret(service, desired.Site{
			Mode: plan.ModeHTTP, Edge: l.site, AllowsHostless: l.ingress.Domains[plan.AnyHost] == j.Namespace, CAFile: l.ingress.CAFile,
			UnverifiedTransports: l.ingress.UnverifiedTransports, Middlewares: func() traefik.Middlewares { return l.shared },
			HasTCPPort: slices.ContainsFunc(l.ingress.TCP, func(port reconcile.TCPPort) bool { return port.Service == service.ID }),
		}, nil)
		l.report(service, outcome)
		for i, w := range outcome.Backends {
			expansion := l.site.Expand(w.Routes, j.Namespace, service.ID.Name)
			for _, rule := range expansion.Homeless {
				if l.add(service.ID, problem.NoRoute(problem.NoEntrypoint, rule.String(), "no entrypoint takes "+rule.String())); rule.Closed != nil {
					l.add(service.ID, problem.NoRoute(rule.Closed.Code, rule.String(), rule.Closed.Text))
				}
			}
			claims = append(claims, routing.Claim{
				Backend: fmt.Sprint(service.ID.Name, "#", i+1), Namespace: j.Namespace, Service: service.ID.Name,
				Entries: expansion.Entries, OpenLists: expansion.OpenLists(),
			})
			if !withCanaries && len(w.Routes) > 0 {
				l.warnOfDeploys(service.ID, w, byName[service.ID.Name])
			}
		}
	}
	rules := routing.Rules{Domains: l.ingress.Domains, Entrypoints: l.site.Entrypoints, KeepsClosedRoutes: true, KeepsOut: l.site.AnyKeepsOut}
	refusals := routing.Settle(claims, nil, rules).Refusals
	for _, claim := range claims {
		for _, refusal := range refusals[claim.Backend] {
			// Without the operator's config file, it is not known whether they have an entrypoint or only frontends of their
			// own.
			if refusal.Code != problem.NeedsEntrypoint || l.knowsOperator {
				l.add(client.ServiceID{Namespace: j.Namespace, Name: claim.Service}, problem.NoRoute(refusal.Code, refusal.Route, refusal.Text))
			}
		}
	}
}

func (l *linter) report(service *catalog.Service, outcome desired.Outcome) {
	id := service.ID
	for _, p := range outcome.Problems {
		if problem.Code(p.Code) == problem.UnknownTag {
			// The running daemon only warns of an unknown tag. Here it is an error, since the job can still be fixed before it
			// runs.
			p.Severity = models.SeverityError
		}
		l.add(id, p)
	}
	for _, out := range outcome.LeftOut {
		if !out.Filtered {
			l.add(id, problem.Error(problem.BadTag, problem.About(problem.Backend, ""), "an instance would be left out: "+out.Reason))
		} else if service.Skipped {
			l.warn(id, problem.NotChecked, "it is not checked, since the source leaves it out: %s", out.Reason)
		}
	}
}

// assumeBorrowed handles the Traefik middlewares that the job uses but does not define. It assumes that another job of the
// namespace defines them, and warns that this was not checked.
func (l *linter) assumeBorrowed(service *catalog.Service) {
	for _, instance := range service.Instances {
		references, _ := traefik.Read(instance.Tags).Restrictions()
		for _, reference := range references {
			name, provider, _ := strings.Cut(strings.ToLower(reference), "@")
			_, isDefined := l.shared[name]
			_, isDefinedForTCP := l.shared[name+" (TCP)"]
			if provider != "file" && !isDefined && !isDefinedForTCP && l.source.TraefikTags && !slices.Contains(l.site.TraefikMiddlewares, name) {
				l.shared[name] = traefik.Middleware{}
				l.warn(service.ID, problem.NotChecked, "it does not define the middleware %.64s, so another job of its namespace must", name)
			}
		}
	}
}

// warnOfDeploys warns of the ways in which a backend with routes would lose requests during a deploy. It also reports the
// backend's unchecked tags, and a service in Consul that the source would not read.
func (l *linter) warnOfDeploys(id client.ServiceID, w *desired.Wanted, blocks []*block) {
	holds := options.Carried(w.Settings.Options).Has(options.Hold)
	for _, b := range blocks {
		if !slices.ContainsFunc(w.Members, func(m desired.Member) bool { return m.Instance.Spec.PortLabel == b.PortLabel }) {
			continue
		}
		if b.delay == 0 {
			l.warn(id, problem.LosesRequests, "it has no shutdown_delay, so a deploy cuts off the requests that are under way: give each of its tasks a few seconds")
		}
		if len(b.Checks) == 0 && w.Settings.Check.Kind != plan.CheckHTTP {
			l.warn(id, problem.LosesRequests, "it has no check, so a new instance gets requests as soon as its port is open")
		}
		if len(blocks) == 1 && !b.hasSuccessorFirst() && !holds {
			l.warn(id, problem.LosesRequests, "Nomad stops its only instance before it starts the next, so each deploy gives 503: add a canary, a second instance or the tag hold")
		}
		if l.knowsOperator && b.InConsul() && l.source.Consul == nil {
			l.add(id, problem.Error(problem.ConsulNotRead, problem.About(problem.Backend, ""), "it registers in Consul, which the source does not read: "+consuljobs.Fix))
		}
		switch {
		case b.Connect != nil:
			l.add(id, problem.Error(problem.BadTag, problem.About(problem.Backend, ""), "it would be left out, since it uses Consul Connect"))
		case b.PortLabel == "":
			l.add(id, problem.Error(problem.NoUsableAddress, problem.About(problem.Backend, ""), "it would be left out: give the service a port"))
		}
		for _, key := range b.unchecked {
			l.warn(id, problem.NotChecked, "the tag %.80s is not checked, since only Nomad knows its value", key)
		}
	}
}

// serviceOf makes up a service with one instance for each block. With withCanaries, a block that has canary tags gets a canary
// too.
func serviceOf(j job, blocks []*block, withCanaries bool) *catalog.Service {
	service := &catalog.Service{ID: client.ServiceID{Namespace: j.Namespace, Name: blocks[0].Name}, Hosts: map[string]catalog.Answer{}}
	// This address is reserved for documentation, and nothing is sent to it.
	standIn := netip.MustParseAddr("192.0.2.1")
	var specs []*catalog.Spec
	add := func(b *block, spec *catalog.Spec, tags []string, isCanary bool) {
		allocation := &client.Allocation{ID: fmt.Sprint("allocation", len(service.Instances)), TaskGroup: b.group.Name}
		allocation.DeploymentStatus.Canary = isCanary
		service.Instances = append(service.Instances, catalog.Instance{IP: standIn, Allocation: allocation, Spec: spec, Registration: &client.Registration{
			ID: allocation.ID + "-" + b.owner + "-" + b.PortLabel, AllocID: allocation.ID, JobID: j.ID, Tags: tags, Address: standIn.String(), Port: 1024 + len(service.Instances),
		}})
		service.Instances[len(service.Instances)-1].Consul.IsRegistered = b.InConsul()
		for _, host := range traefik.AuthHosts(tags) {
			service.Hosts[host] = catalog.Answer{IP: standIn}
		}
	}
	for _, b := range blocks {
		spec := &catalog.Spec{ServiceBlock: b.ServiceBlock}
		specs = append(specs, spec)
		if add(b, spec, b.Tags, false); withCanaries && len(b.CanaryTags) > 0 {
			add(b, spec, b.CanaryTags, true)
		}
	}
	for _, spec := range specs {
		spec.Namesakes = specs
	}
	return service
}
