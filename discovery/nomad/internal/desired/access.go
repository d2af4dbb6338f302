package desired

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// access is who may reach a backend. A route leads to any of its members, so it has the restrictions of all.
type access struct {
	policies, allow string
	// entrypoints is nil for the default ones.
	entrypoints []string
	// closed says why there must be no route.
	closed error
}

// add tightens a by what one set of tags asks for. Where two name no entrypoint in common, the earlier counts.
func (a *access) add(asked options.Access, closed error) {
	a.policies, a.allow = edge.List(edge.Words(a.policies), asked.Policies), edge.Intersect(a.allow, edge.List(asked.Allow))
	a.closed = cmp.Or(a.closed, closed)
	shared := slices.DeleteFunc(slices.Clone(a.entrypoints), func(name string) bool { return !slices.Contains(asked.Entrypoints, name) })
	if a.entrypoints == nil {
		a.entrypoints = asked.Entrypoints
	} else if len(shared) > 0 {
		a.entrypoints = shared
	}
}

func (in *interpretation) accessOf(candidates []*candidate) (a access) {
	for _, c := range candidates {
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
