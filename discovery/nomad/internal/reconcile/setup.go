package reconcile

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/status"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// setup returns a snapshot of what is wrong in the operator's settings: names of things that don't exist, and settings that
// hinder the daemon.
func (r *registry) setup(frontends []plan.Frontend) status.Setup {
	setup := status.Setup{
		ClientRoom: r.surroundings.ClientRoom, CheckedSlots: r.ledger.total.Checks,
		UnknownBackends: r.unknownBackends(), UnsupportedPolicies: map[string]error{},
	}
	for key, s := range r.services {
		if !s.retireAt.IsZero() && r.allRead() && r.hiddenFromSources(s) {
			setup.HiddenOrphans = append(setup.HiddenOrphans, status.Orphan{Source: key.sourceName, Namespace: key.Namespace})
		}
		if s.main() != nil && r.sourceOf(key) == nil && r.surroundings.Referenced[s.main().name()] {
			setup.UsedOrphans = append(setup.UsedOrphans, status.Orphan{Source: key.sourceName, Backend: s.main().name()})
		}
	}
	for _, from := range r.sources {
		setup.InheritedWarnings = append(setup.InheritedWarnings, r.surroundings.Inherited[r.defaultsOf(from)].Warnings...)
		setup.UnmatchableFilters = append(setup.UnmatchableFilters, from.Policy.UnmatchablePatterns()...)
	}
	onEntrypoint := map[string]bool{}
	for _, e := range r.site.Entrypoints {
		if r.surveyed && !r.site.HasEntrypoints() && !slices.Contains(r.ingress.PassesHeaders, e.Name) {
			setup.UnwrittenEntrypoints = append(setup.UnwrittenEntrypoints, status.Unwritten{Entrypoint: e.Name, Err: errors.New("this Target has no entrypoints")})
		} else if r.surveyed && e.TCP && edge.PortPartner(r.site.Entrypoints, e) != nil {
			if err := edge.CheckPortSharing(r.surroundings); err != nil {
				setup.UnwrittenEntrypoints = append(setup.UnwrittenEntrypoints, status.Unwritten{Entrypoint: e.Name, Err: err})
			}
		}
		for _, name := range e.Policies {
			onEntrypoint[name] = true
		}
	}
	for p := range r.site.Policies() {
		if err := r.site.Enforceable(p); err != nil {
			setup.UnsupportedPolicies[p.Name] = err
		}
		if lines, _ := policy.Find[policy.Lines](p); !onEntrypoint[p.Name] && lines.Captures() {
			setup.IgnoredCaptures = append(setup.IgnoredCaptures, p.Name)
		}
		auth, _ := policy.Find[policy.ForwardAuth](p)
		if err := r.auth.unresolved[auth.HostName()]; err != nil {
			setup.UnresolvedHosts = append(setup.UnresolvedHosts, status.AuthHost{Policy: p.Name, LastAddress: auth.IP, Err: err})
		}
		if sources := r.auth.sources[authServiceOf(auth.ForwardAuth)]; auth.Service != "" && auth.Backend == "" && (r.allRead() || len(sources) > 1) {
			setup.UnresolvedAuth = append(setup.UnresolvedAuth, status.AuthService{Policy: p.Name, ForwardAuth: auth.ForwardAuth, Sources: sources})
		}
	}
	for _, port := range r.ingress.TCP {
		if !slices.ContainsFunc(frontends, func(f plan.Frontend) bool { return f.Bind == port.Bind }) && !r.hasServiceFor(port) {
			setup.ClosedPorts = append(setup.ClosedPorts, status.Port{Bind: port.Bind, Service: port.Service.String()})
		}
	}
	return setup
}

// unknownBackends returns the backend names that the operator's lines use, but that no service or section has. It returns nil
// until every source has been read.
func (r *registry) unknownBackends() []string {
	if len(r.surroundings.Referenced) == 0 || !r.allRead() {
		return nil
	}
	names := maps.Clone(r.surroundings.Referenced)
	for e := range r.entries() {
		delete(names, e.name())
	}
	// A name that ends in a hyphen is only a prefix, which HAProxy completes for each request.
	maps.DeleteFunc(names, func(name string, _ bool) bool { return r.surroundings.Proxies[name] || strings.HasSuffix(name, "-") })
	return slices.Collect(maps.Keys(names))
}

func (r *registry) hasServiceFor(port TCPPort) bool {
	for id, from := range r.sources {
		key := serviceKey{id, from.Policy.SourceName, port.Service}
		if s := r.services[key]; port.leadsTo(key) && s != nil && s.main() != nil {
			return true
		}
	}
	return false
}

// takeReconfigured reports true once for each change of the settings, when the sources have had their first sweep.
func (r *registry) takeReconfigured() bool {
	if !r.reconfigured || !r.allSwept() {
		return false
	}
	r.reconfigured = false
	return true
}
