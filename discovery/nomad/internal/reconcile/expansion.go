package reconcile

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// The registry keeps each entry's routes expanded against the operator's present entrypoints and policies.

// rebuildSite takes up a change of the operator's definitions, of what the Target can do, or of an auth service's backend.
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
}

// takeRules is called when an entry's rules have changed. It expands them, and holds back new instances if the rules
// restrict.
func (r *registry) takeRules(e *entry) {
	e.routes.setRules(e.wanted().Routes)
	e.notePublished(e.routes.published)
	r.expand(e)
	delete(r.patterned, e)
	if slices.ContainsFunc(e.wanted().Routes, func(rule route.Rule) bool { return rule.HostPattern != "" || hasConditions(rule) }) {
		r.patterned[e] = true
	}
}

// settlePolicies works out what depends on several services: the auth backends, and whose logins fit.
func (r *registry) settlePolicies() {
	if r.auth.stale && r.findAuthBackends() {
		r.rebuildSite()
	}
	if !r.hashes.stale {
		return
	}
	for _, e := range r.hashes.share() {
		r.listener.entryChanged(e)
		r.listener.routesChanged()
	}
}

// hasPatterns reports whether a route of a namespace may bear on its other hosts, by a pattern or by conditions.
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
