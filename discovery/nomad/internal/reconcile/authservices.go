package reconcile

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// authService is the service that a forward_auth policy names. source is empty if the policy names no source.
type authService struct{ source, service string }

func authServiceOf(auth models.ForwardAuth) authService {
	return authService{auth.Source, auth.Service}
}

// authServices finds the backends that the operator's forward_auth policies ask.
//
// Whoever answers there decides who gets in. So a policy that names no source gets no backend
// while several sources have its service, or while a source that may have it has not been read.
type authServices struct {
	// named holds the policies' services, by "namespace/name".
	named map[string][]authService
	// stale means that the services or the sources have changed since findAuthBackends last ran.
	stale bool

	// backends holds the backend that was chosen for each service. sources holds the names of all sources that have the service.
	backends map[authService]string
	sources  map[authService][]string
	// entries holds the entry of each chosen backend, by the backend's name.
	entries map[string]*entry
	// wereAsked holds the auth backends that the stored lists of policies name. After a restart, those stay in use even before
	// every source has been read.
	wereAsked map[string]bool

	// hosts holds the names in the policies' URLs, sorted. addresses holds the address in use for each, and unresolved the
	// error of its last look-up.
	hosts      []string
	addresses  map[string]netip.Addr
	unresolved map[string]error
}

func (a *authServices) setPolicies(policies map[string]models.Policy) {
	a.named, a.hosts, a.stale = map[string][]authService{}, nil, true
	for _, p := range policies {
		if p.ForwardAuth == nil {
			continue
		}
		auth := policy.ForwardAuth{ForwardAuth: *p.ForwardAuth}
		if auth.Service != "" {
			a.named[auth.Service] = append(a.named[auth.Service], authServiceOf(auth.ForwardAuth))
		} else if auth.HostName() != "" {
			a.hosts = append(a.hosts, auth.HostName())
		}
	}
	slices.Sort(a.hosts)
	a.hosts = slices.Compact(a.hosts)
}

func (a *authServices) hostNames() []string { return a.hosts }

// adopt records the auth backends and addresses that the stored lists of policies use, so that they stay in use after a
// restart.
func (a *authServices) adopt(stored []plan.List) {
	a.wereAsked, a.addresses = map[string]bool{}, map[string]netip.Addr{}
	seen := map[plan.List]bool{}
	for _, list := range stored {
		if seen[list] {
			continue
		}
		seen[list] = true
		for _, p := range policy.Loaded([]plan.List{list}, list.Version).All() {
			if auth, has := policy.Find[policy.ForwardAuth](p); has {
				a.wereAsked[auth.Backend] = true
				if address, err := netip.ParseAddr(auth.IP); err == nil && p.Operator && !list.Retired {
					a.addresses[auth.HostName()] = address
				}
			}
		}
	}
}

// namesOf returns the auth services, as the policies name them, that match a service.
func (a *authServices) namesOf(key serviceKey) []authService {
	if len(a.named) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.named[key.String()]), func(name authService) bool { return name.source != "" && name.source != key.sourceName })
}

func (a *authServices) mayAsk(key serviceKey) bool { return len(a.namesOf(key)) > 0 }

// locate sets the backend or the address of a policy's auth service, if it is known.
func (a *authServices) locate(auth *policy.ForwardAuth) {
	if auth.Service != "" {
		auth.Backend = a.backends[authServiceOf(auth.ForwardAuth)]
	} else if address, isKnown := a.addresses[auth.HostName()]; isKnown {
		auth.IP = address.String()
	}
}

func (a *authServices) serves(backend string) bool {
	return a.entries[backend] != nil && a.entries[backend].pool.Serves()
}

// findAuthBackends chooses the backend for each auth service, and reports whether any choice has changed.
func (r *registry) findAuthBackends() (changed bool) {
	a := &r.auth
	candidates := map[authService][]*service{}
	for key, s := range r.services {
		for _, name := range a.namesOf(key) {
			if s.main() != nil && !slices.Contains(candidates[name], s) {
				candidates[name] = append(candidates[name], s)
			}
		}
	}
	backends, entries, sources := map[authService]string{}, map[string]*entry{}, map[authService][]string{}
	for name, services := range candidates {
		// The backend of a source that was renamed serves only until its successor has the service.
		isOrphan := func(s *service) bool { return r.sourceOf(s.key) == nil }
		if live := slices.DeleteFunc(slices.Clone(services), isOrphan); len(live) > 0 {
			services = live
		}
		for _, s := range services {
			sources[name] = append(sources[name], s.key.sourceName)
		}
		slices.Sort(sources[name])
		if len(services) > 1 {
			continue
		}
		e := services[0].main()
		backend := r.reserveName(e)
		if isOnlyOne := name.source != "" || len(r.sources) <= 1 || r.allRead(); isOnlyOne || a.wereAsked[backend] || a.backends[name] == backend {
			backends[name], entries[backend] = backend, e
		}
	}
	changed = !maps.Equal(a.backends, backends)
	a.backends, a.entries, a.sources, a.stale = backends, entries, sources, false
	return changed
}
