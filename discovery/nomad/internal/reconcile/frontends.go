package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// wantedFrontends returns the frontends that should exist, sorted by name. nameOf returns the name that an entry's backend has
// or is about to get, or "".
func (r *registry) wantedFrontends(stored []plan.Frontend, nameOf func(*entry) string) []plan.Frontend {
	var frontends []plan.Frontend
	if r.surroundings.RoutesMap == "" {
		// Until the map's path is known, what is stored stays.
		frontends = slices.DeleteFunc(slices.Clone(stored), func(f plan.Frontend) bool { return f.Backend != "" })
	} else {
		listening := edge.Listening{PassesHeaders: r.ingress.PassesHeaders, Thumbprint: r.ingress.Thumbprint, CertDir: r.ingress.CertDir, CertList: r.ingress.CertList}
		listening.Conditions = r.conditionsInUse()
		frontends = r.site.Frontends(listening, r.surroundings)
	}
	for _, port := range r.ingress.TCP {
		if backend := r.backendOf(port, nameOf); backend != "" {
			frontend := plan.Frontend{Name: r.frontendName(port), Bind: port.Bind, Backend: backend, Defaults: r.surroundings.FrontendDefaults}
			frontends = append(frontends, edge.UndoingInherited(frontend, r.surroundings))
		}
	}
	return sortedFrontends(frontends)
}

// challenges returns what is needed to route ACME challenges. It returns the zero value if there is no ACME account, or if the
// Target does not run our lists of policies, since such a Target knows only the operator's entrypoints.
func (r *registry) challenges() edge.Challenges {
	if r.ingress.Thumbprint == "" || !r.site.RunsLists() {
		return edge.Challenges{}
	}
	return edge.Challenges{Entrypoints: r.site.Entrypoints, CoveredHosts: r.ingress.CoveredHosts}
}

// frontendName names a TCP port's frontend. If an entrypoint has that name, ".port" is added: no entrypoint's name has a
// dot.
func (r *registry) frontendName(port TCPPort) string {
	name := "tcp-" + strings.NewReplacer("[", "", "]", "", "*", "").Replace(strings.TrimPrefix(port.Bind, ":"))
	if r.site.Find(name) != nil {
		name += ".port"
	}
	return edge.FrontendPrefix + name
}

// backendOf returns the name of the main backend of a port's service, or "" if there is none. If several sources have the
// service, outranks chooses between them.
func (r *registry) backendOf(port TCPPort, nameOf func(*entry) string) string {
	var best *service
	for key, s := range r.services {
		if port.leadsTo(key) && s.main() != nil && nameOf(s.main()) != "" && (best == nil || r.outranks(s, best)) {
			best = s
		}
	}
	if best == nil {
		return ""
	}
	return nameOf(best.main())
}

// outranks reports whether a is preferred to b. A service whose source still exists comes first, and then the order is by the
// source's name.
func (r *registry) outranks(a, b *service) bool {
	if aGone, bGone := r.sourceOf(a.key) == nil, r.sourceOf(b.key) == nil; aGone != bGone {
		return bGone
	}
	return cmp.Or(cmp.Compare(a.key.sourceName, b.key.sourceName), cmp.Compare(a.key.sourceID, b.key.sourceID)) < 0
}

func sortedFrontends(frontends []plan.Frontend) []plan.Frontend {
	slices.SortFunc(frontends, func(a, b plan.Frontend) int { return cmp.Compare(a.Name, b.Name) })
	return frontends
}

// overlap returns an error message if a frontend's address overlaps one that the operator's configuration binds, or else "".
// The two listeners would otherwise share the incoming connections.
func overlap(frontend plan.Frontend, listeners []plan.Listener) string {
	l, _ := edge.ListenerOf(frontend)
	for _, bind := range append(l.MoreBinds, frontend.Bind) {
		ours, _ := haproxycfg.ParseBind(bind)
		for _, listener := range listeners {
			theirs, _ := haproxycfg.ParseBind(listener.Address)
			theirs.V6Only = listener.V6Only
			if ours.Overlaps(theirs) {
				return fmt.Sprintf("its address %s overlaps %s, which `%s` in your HAProxy configuration binds: choose another address, or route in that frontend",
					bind, listener.Address, listener.Section)
			}
		}
	}
	return ""
}
