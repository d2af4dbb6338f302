package desired

import (
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// access says who may reach a backend, and on which entrypoints. A route can lead to any member of the backend, so it must have
// the restrictions of all members.
type access struct {
	route.Access
	// entrypoints is nil if the backend is on the default entrypoints.
	entrypoints []string
}

// add tightens the access by the restrictions in one set of tags. If those tags have a mistake, the access is closed.
func (a *access) add(asked options.Access, mistake error) {
	more := route.Access{Policies: asked.Policies, Closed: route.ClosedBy(problem.BadRestriction, mistake)}
	if len(asked.Allow) > 0 {
		more.Allow = route.NewAllowList(asked.Allow)
	}
	a.Access = a.Tighten(more)

	switch shared := inBoth(a.entrypoints, asked.Entrypoints); {
	case a.entrypoints == nil:
		a.entrypoints = asked.Entrypoints
	case len(shared) > 0:
		a.entrypoints = shared
	case asked.Entrypoints != nil:
		a.closeIf(fmt.Errorf("its tags ask for the entrypoints %s, and its job for %s", strings.Join(a.entrypoints, ","), strings.Join(asked.Entrypoints, ",")))
	}
}

func inBoth(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(name string) bool { return !slices.Contains(b, name) })
}

func (a *access) closeIf(mistake error) {
	a.Access = a.Tighten(route.Access{Closed: route.ClosedBy(problem.BadRestriction, mistake)})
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
		a.closeIf(in.site.Edge.CheckEntrypoint(name, in.service.ID.Namespace))
	}
	for _, name := range a.Policies {
		_, err := in.site.Edge.Policy(name)
		a.closeIf(err)
	}
	return a
}

// restrict returns the rules with a's restrictions added to their own. If a names entrypoints, a rule that is on none of them
// is moved to each of them.
func (a access) restrict(all []route.Rule) (restricted []route.Rule) {
	for _, rule := range all {
		rule.Access = a.Tighten(rule.Access)
		if a.entrypoints == nil || slices.Contains(a.entrypoints, rule.Entrypoint) {
			restricted = append(restricted, rule)
			continue
		}
		if rule.Ranked && rule.Entrypoint != "" {
			// The rule comes from a Traefik router, which names its own entrypoints, so it is not moved to others.
			continue
		}
		if a.Closed != nil && rule.Entrypoint == "" {
			// A mistyped name may have meant any entrypoint, so the default ones get a closed route too.
			restricted = append(restricted, rule)
		}
		for _, name := range a.entrypoints {
			rule.Entrypoint = name
			if !slices.ContainsFunc(restricted, rule.Equal) {
				restricted = append(restricted, rule)
			}
		}
	}
	return restricted
}

// admissible returns the candidates that may be in a backend. It leaves out two kinds. The first would be reached, by a route
// or a TCP port, without the restrictions that it asks for. The second has restrictions that would take a route away from the
// other instances of its job.
func (in *interpretation) admissible(candidates []*candidate) []*candidate {
	// leader holds the role and the entrypoints of an origin's first candidate. Each further candidate that is admitted may
	// narrow the entrypoints.
	type leader struct {
		role        role
		entrypoints []string
	}
	if !in.site.HasTCPPort && !slices.ContainsFunc(candidates, func(c *candidate) bool { return c.role == canary || c.tags.Entrypoints != nil }) {
		return candidates
	}
	leaders := map[origin]*leader{}
	return slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool {
		own, first := in.accessOf([]*candidate{c}), leaders[c.origin]
		reason := ""
		switch {
		case in.site.HasTCPPort && in.keepsOut(c, own):
			reason = "it is restricted, and the port that the operator gives it under tcp: lets everyone in: use an entrypoint with mode tcp"
		case first == nil:
			leaders[c.origin] = &leader{c.role, own.entrypoints}
		case c.role == canary && first.role == stable && own.Closed != nil:
			reason = "it is a canary, and would close its service's routes: " + own.Closed.Text
		case c.role == canary && first.role == stable && own.entrypoints != nil && !in.isOnAll(own.entrypoints, first.entrypoints):
			reason = "it is a canary on fewer entrypoints than its service, so it would share no route: give it a domain of its own"
		case own.entrypoints == nil:
		case first.entrypoints == nil:
			first.entrypoints = own.entrypoints
		case len(inBoth(first.entrypoints, own.entrypoints)) == 0:
			reason = "a newer version of its job has moved to other entrypoints"
		default:
			first.entrypoints = inBoth(first.entrypoints, own.entrypoints)
		}
		if reason != "" {
			in.leaveOut(c.instance, c.instance.AllocID, reason, false)
		}
		return reason != ""
	})
}

// keepsOut reports whether a candidate is restricted to some clients. own is the candidate's own access.
func (in *interpretation) keepsOut(c *candidate, own access) bool {
	policies := slices.Concat(own.Policies, in.site.Edge.NamespacePolicies[in.service.ID.Namespace])
	return own.Allow != nil || own.Closed != nil || own.entrypoints != nil || in.site.Edge.AnyKeepsOut(policies) || c.routed != nil && c.routed.KeepsOut
}

// isOnAll reports whether names includes every entrypoint in others, apart from those that only redirect. If others is
// empty, it stands for the default entrypoints.
func (in *interpretation) isOnAll(names, others []string) bool {
	return !slices.ContainsFunc(in.site.Edge.Pick(others, in.service.ID.Namespace, false), func(e models.Entrypoint) bool {
		return e.RedirectTo == "" && !slices.Contains(names, e.Name)
	})
}

// warnOfDeadEnds reports each of a backend's entrypoints that redirects to an entrypoint on which the backend has no routes.
func (in *interpretation) warnOfDeadEnds(a access) {
	for _, name := range a.entrypoints {
		if e := in.site.Edge.Find(name); e != nil && e.RedirectTo != "" && !slices.Contains(a.entrypoints, e.RedirectTo) {
			in.noRoute(problem.NoEntrypoint, fmt.Sprintf("entrypoint %s redirects every request to %s, which %s.entrypoints does not name", name, e.RedirectTo, in.policy.tags.Prefix()))
		}
	}
}

// closedForBadValues returns closed rules for the routes of each candidate that asks for a restriction and has a bad value in
// its tags. Without these rules, its requests might reach the same server unrestricted, by a shorter path or a wildcard.
func (in *interpretation) closedForBadValues(candidates []*candidate, w *Wanted) (closed []route.Rule) {
	for _, c := range candidates {
		if c.badValue == nil || in.accessOf([]*candidate{c}).IsOpen() {
			continue
		}
		for _, rule := range c.routes() {
			isSame := func(other route.Rule) bool { return other.Host == rule.Host && other.Path == rule.Path }
			if !slices.ContainsFunc(w.Routes, isSame) && !slices.ContainsFunc(closed, isSame) && len(closed) < options.MaxRoutes {
				rule.Closed = route.ClosedBy(problem.BadTag, c.badValue)
				closed = append(closed, rule)
			}
		}
	}
	return closed
}

// defaultRoutes returns a route for the default host of each entrypoint. It is for a service whose tags name no host.
func (in *interpretation) defaultRoutes(entrypoints []string) (all []route.Rule) {
	id := in.service.ID
	for _, e := range in.site.Edge.Pick(entrypoints, id.Namespace, false) {
		if e.OnlyTLSRouters && len(entrypoints) == 0 {
			// In Traefik such a service has a router without tls.
			continue
		}
		for _, host := range edge.DefaultHosts(e, id.Namespace, id.Name) {
			all = append(all, route.Rule{Key: route.Key{Entrypoint: e.Name, Host: host}})
		}
	}
	return all
}
