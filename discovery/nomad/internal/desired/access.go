package desired

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// access is who may reach a backend. A route leads to any of its members, so it has the restrictions of all.
type access struct {
	policies, allow string
	// entrypoints is nil for the default ones.
	entrypoints []string
	// closed says why there must be no route.
	closed error
}

// add tightens a by what one set of tags asks for.
func (a *access) add(asked options.Access, closed error) {
	a.policies, a.allow = edge.List(edge.Words(a.policies), asked.Policies), edge.Intersect(a.allow, edge.List(asked.Allow))
	a.closed = cmp.Or(a.closed, closed)
	shared := slices.DeleteFunc(slices.Clone(a.entrypoints), func(name string) bool { return !slices.Contains(asked.Entrypoints, name) })
	switch {
	case a.entrypoints == nil:
		a.entrypoints = asked.Entrypoints
	case len(shared) > 0:
		a.entrypoints = shared
	case asked.Entrypoints != nil:
		a.closed = cmp.Or(a.closed, fmt.Errorf("its tags ask for the entrypoints %s, and its job for %s", edge.List(a.entrypoints), edge.List(asked.Entrypoints)))
	}
}

// restricts reports whether a limits who may connect, or means to.
func (a access) restricts() bool { return a.policies != "" || a.allow != "" || a.closed != nil }

// admissible leaves out the candidates that a route or a port would reach past what they ask for,
// or that would take the route from the others of their job.
func (in *interpretation) admissible(candidates []*candidate) []*candidate {
	type lead struct {
		role        role
		entrypoints []string
	}
	if !in.site.HasTCPPort && !slices.ContainsFunc(candidates, func(c *candidate) bool { return c.role == canary || c.tags.Entrypoints != nil }) {
		return candidates
	}
	leads := map[origin]*lead{}
	return slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool {
		own, first := in.accessOf([]*candidate{c}), leads[c.origin]
		reason := ""
		switch {
		case in.site.HasTCPPort && in.keepsOut(c, own):
			reason = "it is restricted, and the port that the operator gives it under tcp: lets everyone in: use an entrypoint with mode tcp"
		case first == nil:
			leads[c.origin] = &lead{c.role, own.entrypoints}
		case c.role == canary && first.role == stable && own.closed != nil:
			reason = fmt.Sprintf("it is a canary, and would close its service's routes: %v", own.closed)
		case c.role == canary && first.role == stable && own.entrypoints != nil && !in.isOnAll(own.entrypoints, first.entrypoints):
			reason = "it is a canary on fewer entrypoints than its service, so it would share no route: give it a domain of its own"
		case own.entrypoints == nil:
		case first.entrypoints != nil && !slices.ContainsFunc(own.entrypoints, func(name string) bool { return slices.Contains(first.entrypoints, name) }):
			reason = "a newer version of its job has moved to other entrypoints"
		default:
			narrowed := access{entrypoints: first.entrypoints}
			narrowed.add(options.Access{Entrypoints: own.entrypoints}, nil)
			first.entrypoints = narrowed.entrypoints
		}
		if reason != "" {
			in.leaveOut(c.instance, c.instance.AllocID, reason, false)
		}
		return reason != ""
	})
}

// keepsOut reports whether a candidate is meant for some clients only.
func (in *interpretation) keepsOut(c *candidate, own access) bool {
	policies := slices.Concat(edge.Words(own.policies), in.site.Edge.NamespacePolicies[in.service.ID.Namespace])
	return own.allow != "" || own.closed != nil || own.entrypoints != nil || in.site.Edge.AnyKeepsOut(policies) || c.foreign != nil && c.foreign.KeepsOut
}

// isOnAll reports whether some names include each entrypoint that the others stand for.
func (in *interpretation) isOnAll(names, others []string) bool {
	return !slices.ContainsFunc(in.site.Edge.Pick(others, in.service.ID.Namespace, false), func(e models.Entrypoint) bool {
		return e.RedirectTo == "" && !slices.Contains(names, e.Name)
	})
}

// warnOfDeadEnds tells of an entrypoint that redirects a backend's requests to one without its routes.
func (in *interpretation) warnOfDeadEnds(a access) {
	for _, name := range a.entrypoints {
		if e := in.site.Edge.Find(name); e != nil && e.RedirectTo != "" && !slices.Contains(a.entrypoints, e.RedirectTo) {
			in.note(models.SeverityError, "no route: entrypoint %s redirects every request to %s, which %s.entrypoints does not name", name, e.RedirectTo, in.policy.tags.Prefix())
		}
	}
}

// shields are closed routes for the candidates that ask for a restriction and have a bad value.
// Without them, a shorter path or a wildcard might lead to the same server.
func (in *interpretation) shields(candidates []*candidate, w *Wanted) (routes []plan.Route) {
	for _, c := range candidates {
		if c.badValue == nil || !in.accessOf([]*candidate{c}).restricts() {
			continue
		}
		for _, route := range c.routes() {
			isSame := func(other plan.Route) bool { return other.Host == route.Host && other.Path == route.Path }
			if !slices.ContainsFunc(w.Routes, isSame) && !slices.ContainsFunc(routes, isSame) && len(routes) < options.MaxRoutes {
				route.Refusal = c.badValue.Error()
				routes = append(routes, route)
			}
		}
	}
	return routes
}

func (in *interpretation) accessOf(candidates []*candidate) (a access) {
	for i, c := range candidates {
		if i > 0 && c.asksAs(candidates[i-1]) {
			continue
		}
		a.add(c.tags.Access, c.closed)
		if c.jobAccess != nil {
			a.add(c.jobAccess.Access, c.jobAccess.Closed)
		}
	}
	for _, name := range a.entrypoints {
		a.closed = cmp.Or(a.closed, in.site.Edge.CheckEntrypoint(name, in.service.ID.Namespace))
	}
	for _, name := range edge.Words(a.policies) {
		_, err := in.site.Edge.Policy(name)
		a.closed = cmp.Or(a.closed, err)
	}
	return a
}

// restrict gives routes with these restrictions on top of their own.
func (a access) restrict(routes []plan.Route) (restricted []plan.Route) {
	for _, route := range routes {
		route.Policies, route.Allow = edge.List(edge.Words(route.Policies), edge.Words(a.policies)), edge.Intersect(route.Allow, a.allow)
		if a.closed != nil {
			route.Refusal = a.closed.Error()
		}
		switch {
		case a.entrypoints == nil || slices.Contains(a.entrypoints, route.Entrypoint):
			restricted = append(restricted, route)
		case route.Entrypoint == "" || route.Priority == 0:
			if a.closed != nil && route.Entrypoint == "" {
				// A mistyped name may have meant any entrypoint.
				restricted = append(restricted, route)
			}
			for _, route.Entrypoint = range a.entrypoints {
				if !slices.Contains(restricted, route) {
					restricted = append(restricted, route)
				}
			}
		}
	}
	return restricted
}

// defaultRoutes gives a service that names no host those of its entrypoints.
func (in *interpretation) defaultRoutes(entrypoints []string) (routes []plan.Route) {
	id := in.service.ID
	for _, e := range in.site.Edge.Pick(entrypoints, id.Namespace, false) {
		if host := edge.DefaultHost(e, id.Namespace, id.Name); host != "" {
			routes = append(routes, plan.Route{Entrypoint: e.Name, Host: host})
		}
	}
	return routes
}

// Restrictions is a fingerprint of the routes, or "" if none is restricted. A newcomer
// must not serve before HAProxy has the routes of this fingerprint.
func (w *Wanted) Restrictions() string {
	plain := func(r plan.Route) bool { return r.Entrypoint+r.Policies+r.Allow+r.Refusal+r.Chain == "" }
	if !slices.ContainsFunc(w.Routes, func(r plan.Route) bool { return !plain(r) }) {
		return ""
	}
	return edge.Digest(fmt.Sprint(w.Routes))
}
