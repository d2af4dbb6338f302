package simulation

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// What must hold of the lists of policies: a change of one never has HAProxy answer 503 in between.

// servedRoutes gives the routes that the worker can run.
func (p *proxy) servedRoutes() (served []plan.Route) {
	for _, r := range p.routes {
		if isServed(r) && p.canRun(r) && p.listensOn(r.Entrypoint) {
			served = append(served, r)
		}
	}
	return served
}

func (p *proxy) canRun(r plan.Route) bool {
	if r.Chain == "" {
		return true
	}
	_, isLoaded := policiesOf(p.loaded, r)
	return isLoaded
}

func (p *proxy) listensOn(entrypoint string) bool {
	return slices.ContainsFunc(p.loaded.Frontends, func(f plan.Frontend) bool { return f.Name == edge.FrontendPrefix+entrypoint })
}

// checkStillServed is for after each of the daemon's calls. A route may have been closed or removed, but must not lack its list.
func (p *proxy) checkStillServed(before []plan.Route) {
	for _, r := range p.routes {
		wasServed := slices.ContainsFunc(before, func(old plan.Route) bool {
			return old.Entrypoint == r.Entrypoint && old.Host == r.Host && old.Path == r.Path && old.Backend == r.Backend
		})
		if wasServed && isServed(r) && !p.canRun(r) {
			p.violated("a route that was served names a list that HAProxy lacks: %+v", r)
		}
	}
}

// checkLists demands that every route runs the operator's policies as they are now, unless its reload is refused.
func (s *simulation) checkLists() {
	if s.bind == refusedBind || s.bind == operatorsBind {
		return
	}
	for _, r := range s.haproxy.routes {
		if !isServed(r) || s.hasUnusableTags(r.Backend) {
			continue
		}
		policies, isLoaded := policiesOf(s.haproxy.loaded, r)
		if !isLoaded {
			s.violated("HAProxy lacks a list of %+v", r)
		}
		for _, running := range policies {
			defined, _ := policy.FromConfig(running.Name, s.ingress.Edge.Policies[running.Name])
			if running.Operator && policy.Without[policy.Allow](running).Version() != policy.Without[policy.Allow](defined).Version() {
				s.violated("%+v runs %+v, and the operator has %+v", r, running, defined)
			}
		}
	}
}

func (s *simulation) hasUnusableTags(backend string) bool {
	for id := range s.tags {
		if backendOf(id) == backend {
			return s.isTagged(id, refusedCookie) || s.isTagged(id, "bad")
		}
	}
	return false
}
