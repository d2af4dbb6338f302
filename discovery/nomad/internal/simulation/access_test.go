package simulation

import (
	"net/netip"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// What must hold at every moment, whatever fails: nobody reaches an instance past its restriction.

func policies() map[string]models.Policy {
	return map[string]models.Policy{"office": {Allow: []string{"192.0.2.0/24"}}}
}

// restrictedTags are the ways in which a service limits who may reach it, or tries to.
func restrictedTags(id client.ServiceID) [][]string {
	domain := "haproxy.domain=" + hostOf(id)
	return [][]string{
		{domain, "haproxy.policies=office"}, {domain, "haproxy.allow=198.51.100.0/24", "haproxy.balance=first"},
		{domain, "haproxy.policies=unknown"}, {domain, "haproxy.polices=office"},
	}
}

func (s *simulation) isRestricted(id client.ServiceID) bool {
	return slices.ContainsFunc(restrictedTags(id), func(tags []string) bool { return slices.Equal(tags, s.tags[id]) })
}

// noteAccess guards the instances that were born restricted, until their service lifts that.
// One that was open before may be reached until the daemon has heard of the change.
func (s *simulation) noteAccess(id client.ServiceID, newcomers []netip.AddrPort) {
	if s.isRestricted(id) {
		s.guarded[backendOf(id)] = append(s.guarded[backendOf(id)], newcomers...)
	} else {
		delete(s.guarded, backendOf(id))
	}
}

func isOpen(route plan.Route) bool { return !route.Held && route.Refusal == "" && route.Allow == "" }

// checkAccess looks at the worker, and at the files, which anyone may load at any time.
func (p *proxy) checkAccess() {
	for _, route := range p.routes {
		for _, s := range p.servers[route.Backend] {
			if isOpen(route) && !s.Maintenance && slices.Contains(p.guarded[route.Backend], s.Address) {
				p.violated("%s is restricted, and HAProxy reaches it by %+v", s.Address, route)
			}
		}
	}
	for _, route := range p.storedRoutes {
		if backend := backendNamed(p.file, route.Backend); backend != nil && isOpen(route) {
			for _, slot := range backend.Slots {
				if slot.State == plan.Serving && slices.Contains(p.guarded[route.Backend], slot.Address) {
					p.violated("%s is restricted, and the files lead to it by %+v", slot.Address, route)
				}
			}
		}
	}
}
