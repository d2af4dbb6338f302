package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
	"github.com/haproxynomad/haproxy-nomad/models"
)

var ofAnotherHost = regexp.MustCompile(`^(no route|the certificate of |\S+ has no certificate)`)

// reach is how much of a path a route matches, or -1.
func reach(route plan.Route, path string) int {
	rest, under := strings.CutPrefix(path, route.Path)
	switch {
	case route.TCP:
		return -len(route.Path)
	case under && route.Match == plan.MatchPrefix:
		return len(route.Path)
	case under && rest == "", under && route.Match == plan.MatchSegments && rest[0] == '/':
		return len(route.Path) + 1
	}
	return -1
}

// lookUp does as HAProxy does: the host, then its wildcard, then any host, each by the longest path.
func (w *way) lookUp(entrypoint, path string) (best *plan.Route) {
	for _, host := range []string{w.host, wildcardOf(w.host), plan.AnyHost} {
		for i, route := range w.Routes {
			if route.Entrypoint == entrypoint && route.Host == host && !route.Held && reach(route, path) >= 0 && (best == nil || reach(route, path) > reach(*best, path)) {
				best = &w.Routes[i]
			}
		}
		if best != nil {
			return best
		}
	}
	return nil
}

func (w *way) route(e models.Entrypoint) {
	route := w.lookUp(e.Name, w.path)
	switch {
	case route == nil || route.Backend == "":
		w.fail("route", "none is for %s%s, so the reply is 404", w.host, w.path)
		w.whyNoRoute(e)
		return
	case route.Refusal != "":
		w.fail("route", "%s%s is closed, so the reply is 404: %s", route.Host, route.Path, route.Refusal)
		return
	case !e.TCP && parentSegment.MatchString(w.path):
		w.fail("route", `the path has "..", so the reply is 400`)
		return
	case !e.TCP && w.isDisguised(e.Name, route):
		w.fail("route", "a server may read the path as %s, which has another route, so the reply is 400", plainPath(w.path))
		return
	}
	w.tell("route", "%s%s, to %s", route.Host, route.Path, route.Backend)
	if route.Redirect != "" {
		w.tell("redirect", "to the same path on %s", route.Redirect)
		return
	}
	if route.Allow != "" {
		w.tell("allow", "only clients in %s; others get 403", route.Allow)
	}
	for _, name := range edge.Words(route.Policies) {
		w.tell("policy", "%s: %s", name, describe(edge.Step{Policy: w.Policies[name]}))
	}
	if route.Strip {
		w.tell("path", "%s is stripped", route.Path)
	}
	for _, backend := range w.Backends {
		if backend.Name == route.Backend && route.Chain != "" {
			for _, step := range edge.Decode[edge.Chains](options.Carried(backend.Settings.Options).Get(options.Chains))[route.Chain] {
				w.tell("middleware", "%s: %s", step.Name, describe(step))
			}
		}
	}
	w.instances(route.Backend)
}

// describe names what a step does, and none of its secrets.
func describe(s edge.Step) string {
	var parts []string
	for _, part := range []struct {
		name string
		used bool
	}{
		{"allow-list", len(s.Allow) > 0}, {"rate limit", s.RateLimit != nil}, {"CORS", s.CORS != nil}, {"basic auth", s.BasicAuth != nil},
		{"forward auth", s.ForwardAuth != nil}, {"body limit", s.MaxBody > 0}, {"headers", len(s.RequestHeaders)+len(s.ResponseHeaders)+len(s.HSTS) > 0},
		{"the operator's lines", len(s.HAProxy) > 0}, {"compression", s.Compress}, {"strips " + strings.Join(s.StripPrefixes, " or "), len(s.StripPrefixes) > 0},
		{"adds " + s.AddPrefix, s.AddPrefix != ""}, {"redirect", s.Redirect != nil}, {"answers 418", s.Ends},
	} {
		if part.used {
			parts = append(parts, part.name)
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing")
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
		if !serves {
			w.fail("instance", "none takes traffic, so the reply is 503")
		}
		for _, p := range status.Problems {
			if p.Namespace != service.Namespace || p.Service != service.Service {
				continue
			}
			// Routes and certificates have had their own steps, so such a problem is that of another host.
			if p.Severity == models.SeverityError && !ofAnotherHost.MatchString(p.Message) {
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
	for _, route := range w.Routes {
		switch hosts = append(hosts, route.Host); {
		case route.Held || route.Backend == "" || route.Refusal != "" || route.Host != w.host:
		case route.Entrypoint == e.Name:
			hints = append(hints, fmt.Sprintf("the host has the route %s%s", route.Host, route.Path))
		case route.Entrypoint != "" && reach(route, w.path) >= 0:
			hints = append(hints, "it has a route on entrypoint "+route.Entrypoint)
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
