package simulation

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// What must hold at every moment, whatever fails: nobody reaches an instance past its restriction.

// officeVersions all keep strangers out: some by the routes map, and some by rules in a backend.
func officeVersions() []models.Policy {
	login := func(name string) *models.BasicAuth {
		return &models.BasicAuth{Users: []string{name + ":$6$salt$0123456789"}}
	}
	near := []string{"192.0.2.0/24"}
	return []models.Policy{{Allow: near}, {BasicAuth: login("ann")}, {BasicAuth: login("bob")}, {Allow: near, BasicAuth: login("ann"), Compress: true}}
}

// router gives Traefik's tags for a service's host. A middleware named "mine" has the given setting.
func router(id client.ServiceID, middlewares, own string) []string {
	name := id.Name + "-" + id.Namespace
	tags := []string{"traefik.enable=true", "traefik.http.routers." + name + ".rule=Host(`" + hostOf(id) + "`)"}
	if middlewares != "" {
		tags = append(tags, "traefik.http.routers."+name+".middlewares="+strings.ReplaceAll(middlewares, "mine", name))
	}
	if own != "" {
		tags = append(tags, "traefik.http.middlewares."+name+"."+own)
	}
	return tags
}

// restrictedTags are the ways in which a service limits who may reach it, or tries to.
func restrictedTags(id client.ServiceID) [][]string {
	domain := "haproxy.domain=" + hostOf(id)
	return [][]string{
		{domain, "haproxy.policies=office"}, {domain, "haproxy.policies=office,mark"}, {domain, "haproxy.allow=198.51.100.0/24", "haproxy.balance=first"},
		{domain, "haproxy.policies=unknown"}, {domain, "haproxy.polices=office"},
		router(id, "mine,office@file", "headers.customrequestheaders.X-Own=1"), router(id, "mine", "basicauth.users=ann:$6$salt$0123456789"),
		router(id, "mine", "ipallowlist.sourcerange=198.51.100.0/24"), router(id, "unknown", ""),
	}
}

// openTags are the ways in which a service gets a route for everyone.
func openTags(id client.ServiceID) [][]string {
	domain := "haproxy.domain=" + hostOf(id)
	return [][]string{
		{domain}, {domain, "haproxy.policies=mark"}, router(id, "", ""),
		router(id, "mine", "headers.customresponseheaders.X-mark=1"), router(id, "mine", "headers.customresponseheaders.X-mark=2"),
	}
}

// isLeftOut reports whether a service has only a router, which leads nowhere without an entrypoint.
func (s *simulation) isLeftOut(id client.ServiceID) bool {
	return s.isTagged(id, "traefik") && (!s.haproxy.enforces || s.bind == "")
}

// excuseLeftOut lets the daemon remove the instances of such services.
func (s *simulation) excuseLeftOut() {
	for id, registrations := range s.services() {
		// The daemon may not have heard yet that the service has other tags.
		if s.hadRouter[id] = s.hadRouter[id] || s.isTagged(id, "traefik"); s.hadRouter[id] && (!s.haproxy.enforces || s.bind == "") {
			for _, r := range registrations {
				s.registered[addressOf(r)] = false
			}
		}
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

func isServed(r plan.Route) bool { return r.Backend != "" && !r.Held && r.Refusal == "" }

// policiesOf gives what a request for a route runs in a config. isLoaded is false if a section lacks its list, and so answers 503.
func policiesOf(config plan.Config, r plan.Route) (policies []policy.Policy, isLoaded bool) {
	isLoaded = true
	add := func(lists []plan.List, version string) {
		list := policy.Loaded(lists, version)
		policies, isLoaded = append(policies, list.All()...), isLoaded && (list != nil || version == "")
	}
	versions := route.ParseLists(r)
	if backend := backendNamed(config, r.Backend); backend != nil {
		add(backend.Lists, versions.Backend)
	}
	for _, f := range config.Frontends {
		if listener, _ := edge.ListenerOf(f); listener.Entrypoint == r.Entrypoint {
			add(edge.ListsOf(f), versions.Frontend)
		}
	}
	return policies, isLoaded
}

// isOpen reports whether a stranger gets through a route.
func isOpen(config plan.Config, r plan.Route) bool {
	if !isServed(r) || r.Allow != "" {
		return false
	}
	policies, isLoaded := policiesOf(config, r)
	return isLoaded && !slices.ContainsFunc(policies, func(p policy.Policy) bool { return p.Effect() == policy.KeepsOut })
}

// checkAccess looks at the worker, and at the files, which anyone may load at any time.
func (p *proxy) checkAccess() {
	for _, r := range p.routes {
		for _, s := range p.servers[r.Backend] {
			if isOpen(p.loaded, r) && !s.Maintenance && slices.Contains(p.guarded[r.Backend], s.Address) {
				p.violated("%s is restricted, and HAProxy reaches it by %+v", s.Address, r)
			}
		}
	}
	for _, r := range p.storedRoutes {
		if backend := backendNamed(p.file, r.Backend); backend != nil && isOpen(p.file, r) {
			for _, slot := range backend.Slots {
				if slot.State == plan.Serving && slices.Contains(p.guarded[r.Backend], slot.Address) {
					p.violated("%s is restricted, and the files lead to it by %+v", slot.Address, r)
				}
			}
		}
	}
}
