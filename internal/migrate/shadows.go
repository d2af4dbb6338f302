package migrate

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

// This file finds the conflicts between services that would each work on their own.

// claim is a set of requests that one of Traefik's routers matches, on one entrypoint.
type claim struct {
	traefik.Placement
	router router
	// owner is nil for a router that no service's tags define.
	owner *service
}

// claims indexes claims by host. Few routers of a cluster share a host, so each claim is compared with only a few others.
type claims struct {
	ofHost map[string][]claim
	// broad holds the claims with a wildcard, a pattern or no host.
	broad, all []claim
}

func isBroad(host string) bool { return host == "" || host[0] == '*' }

func (c *claims) add(one claim) {
	c.all = append(c.all, one)
	if isBroad(one.Host) {
		c.broad = append(c.broad, one)
	} else {
		c.ofHost[one.Host] = append(c.ofHost[one.Host], one)
	}
}

func (c *claims) near(one claim) []claim {
	if isBroad(one.Host) {
		return c.all
	}
	return slices.Concat(c.ofHost[one.Host], c.broad)
}

// findShadows finds the requests that a service would get here, and that Traefik gives to another router first. That happens
// where the other router is not carried over, or is in another namespace.
func (m *migration) findShadows(others []router) {
	index := claims{ofHost: map[string][]claim{}}
	add := func(r router, owner *service) {
		// Traefik's own pages guard no service.
		if r.Service == "noop@internal" || !strings.HasSuffix(r.Service, "@internal") {
			for _, placement := range m.placementsOf(r) {
				index.add(claim{placement, r, owner})
			}
		}
	}
	for _, r := range others {
		add(r, nil)
	}
	for _, s := range m.services {
		for _, r := range s.theirs {
			add(r, s)
		}
	}
	// Withholding a service drops its routers too, which may expose further services. So we repeat until no more are withheld.
	for withheld := -1; withheld != m.countWithheld(); {
		withheld = m.countWithheld()
		m.withholdNamesakes()
		for _, own := range index.all {
			if own.owner != nil && own.owner.isServed() && own.owner.isRouted(own.router) {
				for _, other := range index.near(own) {
					m.weigh(own, other)
				}
			}
		}
	}
}

func (m *migration) countWithheld() (count int) {
	for _, s := range m.services {
		if s.isWithheld {
			count++
		}
	}
	return count
}

// withholdNamesakes withholds both services if a name is registered in Nomad and in Consul, and one of the two is withheld. The
// source's filters match by name, and can't tell them apart. It relies on m.services being sorted.
func (m *migration) withholdNamesakes() {
	for i := 1; i < len(m.services); i++ {
		if a, b := m.services[i-1], m.services[i]; a.ServiceID == b.ServiceID && a.isWithheld != b.isWithheld {
			a.withhold("its name is registered in both Nomad and Consul, and one of the two must be left out")
			b.withhold("its name is registered in both Nomad and Consul, and one of the two must be left out")
		}
	}
}

func (m *migration) weigh(own, other claim) {
	s := own.owner
	isCarried := other.owner != nil && other.owner.isServed()
	switch {
	case other.owner == s:
		return
	case isCarried && other.owner.Namespace == s.Namespace:
		m.weighRefused(own, other)
		return
	case isCarried && own.Host != "" && own.Host == other.Host:
		s.lacks("namespace %s uses %s too: assign the host and its paths under domains", other.owner.Namespace, own.Host)
	}
	if own.Entrypoint != other.Entrypoint || other.router.priority() < own.router.priority() || !own.Overlaps(other.Match) {
		return
	}
	if isCarried && !isBroad(other.Host) && isBroad(own.Host) {
		// Here too, a host's own routes come before those of a wildcard or of any host, so nothing changes.
		return
	}
	report := s.lacks
	hasOtherMiddlewares := len(other.router.Middlewares) > 0 && !slices.Equal(other.router.Middlewares, own.router.Middlewares)
	hasOtherTLSOptions := other.router.TLSOptions != "" && other.router.TLSOptions != own.router.TLSOptions &&
		m.mayAskForCertificate(strings.TrimSuffix(other.router.TLSOptions, "@file"))
	if hasOtherMiddlewares || hasOtherTLSOptions || other.router.Service == "noop@internal" {
		report = s.withhold
	}
	if !isCarried {
		report("Traefik gives requests for %s to the router %s first, which is not carried over", other.Match, other.router)
		return
	}
	report("Traefik gives requests for %s to the router %s of namespace %s first, while here priority counts only within a namespace", other.Match, other.router, other.owner.Namespace)
	other.owner.lacks("the router %s does not get requests for %s, since priority counts only within a namespace", other.router.Name, own.Match)
}

// weighRefused handles two claims of one namespace. If the other router has a rule that we refuse, and ranks at least as high,
// it reports that own's service may get other requests here than it does in Traefik.
func (m *migration) weighRefused(own, other claim) {
	_, isSupported := traefik.Matches(other.router.Rule, other.router.TCP)
	isOutranked := own.Entrypoint == other.Entrypoint && other.router.priority() >= own.router.priority() && own.Overlaps(other.Match)
	if !isSupported && isOutranked {
		own.owner.lacks("the router %s of %s is refused, which changes who gets requests for %s", other.router.Name, other.owner, own.Match)
	}
}

// findSharedNames reports the services whose tags use the same name for a Traefik service. Traefik balances over their
// instances together, while we keep them apart.
func (m *migration) findSharedNames() {
	users := map[routerName][]client.ServiceID{}
	for _, s := range m.services {
		for _, key := range s.traefikServices() {
			users[key] = appendNew(users[key], s.ServiceID)
		}
	}
	for _, s := range m.services {
		for _, key := range s.traefikServices() {
			for _, other := range users[key] {
				if other != s.ServiceID && other.Namespace != "" {
					s.lacks("Traefik joins its instances with those of %s, as its service %s, while here they stay apart", other, key.name)
				}
			}
		}
	}
}

func (s *service) traefikServices() (keys []routerName) {
	for _, r := range s.theirs {
		if name, _, _ := strings.Cut(r.Service, "@"); r.fault == "" && s.static == nil && !strings.HasSuffix(r.Service, "@internal") && s.isRouted(r) {
			keys = appendNew(keys, routerName{name, r.provider, r.TCP})
		}
	}
	return keys
}
