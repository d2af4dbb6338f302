package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

const (
	httpFrontend      = "nomad-http"
	httpsFrontend     = "nomad-https"
	tcpFrontendPrefix = "nomad-tcp-"
)

// Ingress is the operator's word on listeners, domains and trust. Its values are safe in a config line.
type Ingress struct {
	HTTPBind  string
	HTTPSBind string
	CertDir   string
	CAFile    string
	TCP       []TCPPort
	// Domains assigns hosts to namespaces.
	Domains map[string]string
}

// TCPPort sends a port's connections to a service.
type TCPPort struct {
	Bind string
	// Source is a source's name. Empty takes the first source by name that has the service.
	Source  string
	Service client.ServiceID
}

func (p TCPPort) leadsTo(key serviceKey) bool {
	return p.Service == key.ServiceID && (p.Source == "" || p.Source == key.sourceName)
}

func (i Ingress) mapsTCP(key serviceKey) bool {
	return slices.ContainsFunc(i.TCP, func(port TCPPort) bool { return port.leadsTo(key) })
}

// wantedFrontends lists the frontends that there should be. nameOf gives the
// name that an entry's backend has or is about to get, or "".
func (r *registry) wantedFrontends(stored []plan.Frontend, nameOf func(*entry) string) []plan.Frontend {
	var frontends []plan.Frontend
	if r.surroundings.RoutesMap == "" {
		// Until the map's path is known, what is stored stays.
		frontends = slices.DeleteFunc(slices.Clone(stored), func(f plan.Frontend) bool { return f.Backend != "" })
	} else {
		frontends = r.httpFrontends()
	}
	for _, port := range r.ingress.TCP {
		var best *service
		for key, s := range r.services {
			if port.leadsTo(key) && s.main() != nil && nameOf(s.main()) != "" && (best == nil || r.outranks(s, best)) {
				best = s
			}
		}
		if best != nil {
			name := tcpFrontendPrefix + strings.NewReplacer("[", "", "]", "", "*", "").Replace(strings.TrimPrefix(port.Bind, ":"))
			frontend := plan.Frontend{Name: name, Bind: port.Bind, Backend: nameOf(best.main()), Defaults: r.surroundings.FrontendDefaults}
			frontends = append(frontends, r.undoingInherited(frontend))
		}
	}
	return sortedFrontends(frontends)
}

func (r *registry) httpFrontends() (frontends []plan.Frontend) {
	s := r.surroundings
	for _, frontend := range []plan.Frontend{
		{Name: httpFrontend, Bind: r.ingress.HTTPBind}, {Name: httpsFrontend, Bind: r.ingress.HTTPSBind, CertDir: r.ingress.CertDir},
	} {
		if frontend.Bind != "" {
			frontend.RoutesMap, frontend.Defaults, frontend.Options = s.RoutesMap, s.FrontendDefaults, s.Relay.Options
			frontends = append(frontends, frontend)
		}
	}
	if s.Relay.Name != "" && (len(frontends) > 0 || s.RelaysByHand) {
		frontends = append(frontends, r.undoingInherited(s.Relay))
	}
	return frontends
}

func (r *registry) undoingInherited(f plan.Frontend) plan.Frontend {
	f.Options = string(options.Carried(f.Options).With(options.Undo, r.surroundings.Inherited[f.Defaults].Undo))
	return f
}

// outranks prefers a service whose source exists, then the first source by name.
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

// overlap names a listener of the operator's that would share a frontend's connections, or gives "".
func (r *registry) overlap(frontend plan.Frontend) string {
	ours, _ := haproxycfg.ParseBind(frontend.Bind)
	for _, listener := range r.surroundings.Listeners {
		theirs, _ := haproxycfg.ParseBind(listener.Address)
		theirs.V6Only = listener.V6Only
		if ours.Overlaps(theirs) {
			return fmt.Sprintf("its address %s overlaps %s, which `%s` in your HAProxy configuration binds: choose another address, or route in that frontend",
				frontend.Bind, listener.Address, listener.Section)
		}
	}
	return ""
}
