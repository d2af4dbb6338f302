package reconcile

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	frontendPrefix    = "nomad-"
	tcpFrontendPrefix = "nomad-tcp-"
)

// Ingress is the operator's word on listeners, domains and trust. Its values are safe in a config line.
type Ingress struct {
	Edge models.Edge
	// PassesHeaders names the entrypoints that leave a client's forwarded headers alone.
	PassesHeaders []string
	// Thumbprint is that of the ACME account whose challenges the entrypoints answer.
	Thumbprint string
	// Own describes our own listeners, by every address that they have.
	Own     map[netip.AddrPort]string
	CertDir string
	CAFile  string
	// UnverifiedTransports are those of Traefik's tags that take any certificate.
	UnverifiedTransports []string
	TCP                  []TCPPort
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
		frontends = r.entrypointFrontends(nameOf)
	}
	for _, port := range r.ingress.TCP {
		if backend := r.backendOf(port.leadsTo, nameOf); backend != "" {
			name := tcpFrontendPrefix + strings.NewReplacer("[", "", "]", "", "*", "").Replace(strings.TrimPrefix(port.Bind, ":"))
			frontend := plan.Frontend{Name: name, Bind: port.Bind, Backend: backend, Defaults: r.surroundings.FrontendDefaults}
			frontends = append(frontends, r.undoingInherited(frontend))
		}
	}
	return sortedFrontends(frontends)
}

func (r *registry) site() edge.Site {
	return edge.Site{Edge: r.ingress.Edge, Lacks: r.surroundings.Lacks}
}

// rules are for routes on some frontends.
func (r *registry) rules(frontends []plan.Frontend) routing.Rules {
	rules := routing.Rules{Domains: r.ingress.Domains, Site: r.site()}
	wanted := map[string]string{}
	for _, step := range rules.Steps() {
		wanted[step.Name] = edge.Encode([]edge.Step{step})
	}
	for _, f := range frontends {
		for _, loaded := range edge.Decode[edge.Listener](options.Carried(f.Options).Get(options.Listener)).Policies {
			loaded.AuthBackend = ""
			if wanted[loaded.Name] != edge.Encode([]edge.Step{loaded}) && !slices.Contains(rules.Unloaded, loaded.Name) {
				rules.Unloaded = append(rules.Unloaded, loaded.Name)
			}
		}
	}
	return rules
}

func (i Ingress) ownListener(address netip.AddrPort) string { return i.Own[address] }

// needsBackendOf reports whether some frontend names a service's backend.
func (i Ingress) needsBackendOf(key serviceKey) bool {
	for _, p := range i.Edge.Policies {
		if p.ForwardAuth != nil && p.ForwardAuth.Service == key.String() {
			return true
		}
	}
	return i.mapsTCP(key)
}

// backendOf names the main backend of the first source that has a service, or gives "".
func (r *registry) backendOf(leadsTo func(serviceKey) bool, nameOf func(*entry) string) string {
	var best *service
	for key, s := range r.services {
		if leadsTo(key) && s.main() != nil && nameOf(s.main()) != "" && (best == nil || r.outranks(s, best)) {
			best = s
		}
	}
	if best == nil {
		return ""
	}
	return nameOf(best.main())
}

func (r *registry) entrypointFrontends(nameOf func(*entry) string) (frontends []plan.Frontend) {
	s, site := r.surroundings, r.site()
	policies := site.Steps()
	for i, p := range policies {
		if auth := p.ForwardAuth; auth != nil && auth.Service != "" {
			policies[i].AuthBackend = r.backendOf(func(key serviceKey) bool { return key.String() == auth.Service }, nameOf)
		}
	}
	needsRelay := s.RelaysByHand
	for _, e := range site.Entrypoints {
		f := plan.Frontend{Name: frontendPrefix + e.Name, Bind: e.Bind[0], RoutesMap: s.RoutesMap, Defaults: cmp.Or(e.Defaults, s.FrontendDefaults)}
		if e.TLS {
			f.CertDir = r.ingress.CertDir
		}
		l := edge.Listener{
			Entrypoint: e.Name, MoreBinds: e.Bind[1:], TCP: e.TCP, Trusted: e.TrustedProxies, AcceptProxy: e.AcceptProxy, HealthPath: e.HealthPath,
			PassesHeaders: slices.Contains(r.ingress.PassesHeaders, e.Name),
		}
		if target := site.Find(e.RedirectTo); target != nil {
			bind, _ := haproxycfg.ParseBind(target.Bind[0])
			l.RedirectTo, l.RedirectPort = target.Name, bind.FirstPort
		}
		if e.TCP {
			f = r.undoingInherited(f)
		} else {
			f.Options, l.Policies, l.Thumbprint, needsRelay = s.Relay.Options, policies, r.ingress.Thumbprint, true
		}
		if s.Lacks != nil {
			frontends = append(frontends, withListener(f, l))
		} else if l.PassesHeaders && l.RedirectPort == 0 {
			// Such a Target knows only the frontends of the two bind flags.
			frontends = append(frontends, f)
		}
	}
	if s.Relay.Name != "" && needsRelay {
		frontends = append(frontends, withListener(r.undoingInherited(s.Relay), edge.Listener{Policies: policies}))
	}
	return frontends
}

func withListener(f plan.Frontend, l edge.Listener) plan.Frontend {
	f.Options = string(options.Carried(f.Options).With(options.Listener, edge.Encode(l)))
	return f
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
	more := edge.Decode[edge.Listener](options.Carried(frontend.Options).Get(options.Listener)).MoreBinds
	for _, bind := range append(more, frontend.Bind) {
		ours, _ := haproxycfg.ParseBind(bind)
		for _, listener := range r.surroundings.Listeners {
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
