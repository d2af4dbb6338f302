package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func (w *way) lookUp(entrypoint, path string) *route.Entry {
	return w.Routes.Lookup(route.Request{Entrypoint: entrypoint, Host: w.host, Path: path})
}

// follow tells the way from an entrypoint to the instances.
func (w *way) follow(e models.Entrypoint) {
	found := w.choose(e.Name)
	switch {
	case found == nil || found.Backend == "":
		w.fail("route", "none is for %s%s, so the reply is 404", w.host, w.path)
		w.whyNoRoute(e)
		return
	case found.Closed != nil:
		w.fail("route", "%s is closed, so the reply is 404: %s", found.Key, found.Closed.Text)
		return
	case !e.TCP && parentSegment.MatchString(w.path):
		w.fail("route", `the path has "..", so the reply is 400`)
		return
	}
	if reading, isRefused := w.refusedReading(e.Name, w.lookUp(e.Name, w.path)); isRefused && !e.TCP {
		w.fail("route", "a server may read the path as %s, which has another route, so the reply is 400", reading)
		return
	}
	w.tell("route", "%s, to %s", found.Key, found.Backend)
	if found.Redirect != "" {
		w.tell("redirect", "to the same path on %s", found.Redirect)
		return
	}
	if found.IsLoginPath() {
		w.tell("login", "this is one of a forward_auth's login_paths, so it goes to the auth service without that login")
	}
	w.restrictions(found)
	if answers := w.steering(found.Backend); !answers {
		w.instances(found.Backend)
	}
}

func (w *way) restrictions(found *route.Entry) {
	if found.Allow != nil {
		w.tell("allow", "only clients in %s; others get 403", found.Allow)
	}
	for _, name := range found.Policies {
		// The daemon has checked it before.
		p, _ := policy.FromConfig(name, w.Policies[name])
		w.tell("policy", "%s: %s", name, p.Summary())
	}
	if found.Strip {
		w.tell("path", "%s is stripped", found.Path)
	}
	at := slices.IndexFunc(w.Backends, func(b *plan.Backend) bool { return b.Name == found.Backend })
	if at < 0 {
		return
	}
	if list := policy.Loaded(w.Backends[at].Lists, found.Lists.Backend); list != nil {
		for _, m := range list.Middlewares {
			name := m.Name
			if m.Operator {
				name += "@file"
			}
			w.tell("middleware", "%s: %s", name, m.Summary())
		}
	}
}

func (w *way) instances(backend string) {
	const most = 20
	for _, status := range w.Statuses {
		at := slices.IndexFunc(status.Services, func(s models.ServiceStatus) bool { return s.Backend == backend })
		if at < 0 {
			continue
		}
		service := status.Services[at]
		w.tell("service", "%s/%s", service.Namespace, service.Service)
		for _, s := range service.Servers[:min(len(service.Servers), most)] {
			w.tell("instance", "%s", strings.TrimSuffix(fmt.Sprintf("%s is %s, with weight %d, of job %s, allocation %.8s: %s", s.Address, s.Health, s.Weight, s.Job, s.Allocation, s.Detail), ": "))
		}
		if more := len(service.Servers) - most; more > 0 {
			w.tell("instance", "and %d more", more)
		}
		serves := slices.ContainsFunc(service.Servers, func(s models.ServerStatus) bool { return s.Health == models.HealthUp && s.Weight > 0 })
		if !serves && service.Waiting != nil {
			w.fail("instance", "none takes traffic, so the request waits for one, and gets 503 if none comes")
		} else if !serves {
			w.fail("instance", "none takes traffic, so the reply is 503")
		}
		for _, p := range status.Problems {
			if p.Namespace != service.Namespace || p.Service != service.Service {
				continue
			}
			// Routes and certificates have had their own steps, so such a problem is that of another host.
			ofAnotherHost := p.Subject.Kind == problem.Route || p.Subject.Kind == problem.Certificate
			if p.Severity == models.SeverityError && !ofAnotherHost {
				w.fail("problem", "%s", p.Message)
			} else {
				w.tell("problem", "%s", p.Message)
			}
		}
	}
}

func (w *way) whyNoRoute(e models.Entrypoint) {
	const most = 10
	var hints, hosts []string
	for _, other := range w.Routes {
		hosts = append(hosts, other.Host)
		switch {
		case !other.Serves() || other.Host != w.host:
		case other.Entrypoint == e.Name:
			hints = append(hints, "the host has the route "+other.String())
		case other.Entrypoint != "" && other.Matches(w.path):
			hints = append(hints, "it has a route on entrypoint "+other.Entrypoint)
		}
	}
	label, _, _ := strings.Cut(w.host, ".")
	for _, status := range w.Statuses {
		for _, p := range status.Problems {
			if p.Service != "" && (strings.Contains(p.Message, w.host) || p.Service == label) {
				hints = append(hints, fmt.Sprintf("%s/%s: %s", p.Namespace, p.Service, p.Message))
			}
		}
		for _, out := range status.LeftOut {
			if strings.Contains(out.Hosts, w.host) || out.Service == label {
				hints = append(hints, fmt.Sprintf("%s/%s is left out: %s", out.Namespace, out.Service, out.Reason))
			}
		}
	}
	if nearest := suggest.Nearest(w.host, slices.Compact(hosts)); len(hints) == 0 && nearest != "" && nearest != w.host {
		hints = append(hints, "did you mean "+nearest+"?")
	}
	for _, hint := range slices.Compact(hints[:min(len(hints), most)]) {
		w.tell("hint", "%s", hint)
	}
}
