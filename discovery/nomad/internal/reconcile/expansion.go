package reconcile

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// The registry keeps each entry's routes expanded against the operator's present entrypoints and policies.

// rebuildSite builds the site anew, and expands every entry's routes against it. It is called when the operator's definitions,
// the Target's abilities or an auth service's backend or address have changed.
func (r *registry) rebuildSite() {
	r.site = edge.NewSite(r.ingress.Edge, r.surroundings, r.auth.locate)
	for e := range r.entries() {
		r.expand(e)
		r.listener.entryChanged(e)
	}
	r.listener.frontendsChanged()
	r.listener.routesChanged()
}

func (r *registry) expand(e *entry) {
	before, entriesBefore := e.routes.neededLists(), e.routes.wanted.Entries
	e.routes.setWanted(r.site.Expand(e.wanted().Routes, e.service.key.Namespace, e.service.key.Name))
	if !slices.Equal(before, e.routes.neededLists()) {
		r.listener.shapeChanged(e)
	}
	if hasNewConditions(entriesBefore, e.routes.wanted.Entries) {
		r.listener.frontendsChanged()
	}
	r.hashes.note(e)
	r.conditions.note(e)
}

// takeRules is called when an entry's rules have changed, and expands them. If they restrict access, new instances wait until
// HAProxy enforces them.
func (r *registry) takeRules(e *entry) {
	e.routes.setRules(e.wanted().Routes)
	e.notePublished(e.routes.published)
	r.expand(e)
	delete(r.patterned, e)
	if slices.ContainsFunc(e.wanted().Routes, func(rule route.Rule) bool { return rule.HostPattern != "" || hasConditions(rule) }) {
		r.patterned[e] = true
	}
}

// settlePolicies updates the decisions that depend on several services: which backend each forward_auth asks, which sets of
// conditions fit in their budget, and which backends' logins fit in the hash budget.
func (r *registry) settlePolicies() {
	if r.auth.stale && r.findAuthBackends() {
		r.rebuildSite()
	}
	if r.conditions.needsSharing() {
		before := r.conditions.admitted
		for _, e := range r.conditions.share() {
			r.listener.entryChanged(e)
			r.listener.routesChanged()
		}
		for set := range r.conditions.admitted {
			if !before[set] {
				r.listener.frontendsChanged()
			}
		}
	}
	if !r.hashes.stale {
		return
	}
	for _, e := range r.hashes.share() {
		r.listener.entryChanged(e)
		r.listener.routesChanged()
	}
}

// hasPatterns reports whether a namespace has a route with a host pattern or with conditions. Such a route may affect the
// namespace's other hosts.
func (r *registry) hasPatterns(namespace string) bool {
	for e := range r.patterned {
		if e.service.key.Namespace == namespace {
			return true
		}
	}
	return false
}

func (r *registry) routingRules() routing.Rules {
	return routing.Rules{Domains: r.ingress.Domains, Entrypoints: r.site.Entrypoints, KeepsClosedRoutes: r.site.HasEntrypoints(), KeepsOut: r.site.AnyKeepsOut}
}
