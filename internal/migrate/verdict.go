package migrate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// service is a service of the cluster, with what the migration finds out about it.
type service struct {
	Service
	provider *provider
	// taken are the instances that Traefik serves. leftOut is why it ignores some other instance, if it does.
	taken   []instance
	leftOut string
	// isMoreExposed means that the daemon would serve an instance that Traefik ignores.
	isMoreExposed bool
	// isTraefik marks Traefik's own service.
	isTraefik bool
	// static is set for a service that the new config defines, in order to carry over a router.
	static *models.StaticService
	theirs []router
	ours   []traefik.Outline

	// missing lists how the service will behave differently than under Traefik. conditions lists what must hold, or be done,
	// for it to work.
	missing, conditions []string
	// isWithheld means that the source's filters keep it out.
	isWithheld bool
}

func (s *service) lacks(format string, args ...any) {
	s.missing = appendNew(s.missing, fmt.Sprintf(format, args...))
}

// withhold keeps a service out of the new config, and records why. It is for a service that would otherwise get requests which
// Traefik does not send to it.
func (s *service) withhold(format string, args ...any) {
	s.isWithheld = true
	s.lacks(format, args...)
}

// canBeServed is false for a service that the daemon can't serve with any config: it belongs to no job, or uses Consul Connect.
func (s *service) canBeServed() bool { return s.Namespace != "" && !s.UsesConnect }

func (s *service) isServed() bool {
	return len(s.taken) > 0 && s.canBeServed() && !s.isWithheld
}

// judge works out each service's routes as the daemon will, and compares them with Traefik's.
func (m *migration) judge(others []router) {
	defined := map[string][]traefik.Definitions{}
	for _, s := range m.services {
		s.isWithheld = s.isMoreExposed || s.isTraefik
		for _, taken := range s.taken {
			if s.isServed() && s.static == nil {
				defined[s.Namespace] = append(defined[s.Namespace], traefik.Definitions{Job: s.Job, Middlewares: taken.config.Middlewares(anywhere)})
			}
		}
	}
	for _, s := range m.services {
		switch {
		case len(s.taken) == 0 || s.isTraefik:
		case s.Namespace == "":
			s.lacks("no running job that can be read registers it, and the daemon serves only Nomad's jobs from Consul")
		case s.UsesConnect:
			s.lacks("it uses Consul Connect, which is not supported")
		default:
			shared := traefik.Share(defined[s.Namespace])
			if s.static != nil {
				shared = nil
			}
			m.resolve(s, shared)
			m.compare(s)
			m.findConditions(s)
		}
	}
	m.findSharedNames()
	m.findShadows(others)
	m.findLostMiddlewares()
}

// resolve reads a service's tags as the daemon does.
func (m *migration) resolve(s *service, shared traefik.Middlewares) {
	if s.isMoreExposed {
		s.withhold("Traefik leaves out one of its instances, which would be served here: %s", s.leftOut)
	}
	parser := options.NewParser("haproxy")
	var all []*traefik.Service
	for _, taken := range s.taken {
		config, own := cmp.Or(traefik.Read(taken.tags), taken.config), parser.Collect(taken.tags)
		if own.AsksForRoutes() {
			s.lacks("its haproxy.* tags name routes, which it gets in place of Traefik's routers")
			if middlewares, _ := config.Restrictions(); len(middlewares) > 0 {
				s.withhold("its haproxy.* routes lack the middlewares %s", strings.Join(middlewares, ", "))
			}
			continue
		}
		resolved := config.Resolve(traefik.Scope{
			Namespace: s.Namespace, Service: s.Name, Job: s.Job, Site: m.site, AllowsHostless: m.hostless == "" || m.hostless == s.Namespace,
			UnverifiedTransports: m.unverifiedTransports(),
			Own:                  own, Parse: func(raw options.Raw) options.Parsed { return parser.Parse(raw, "") },
			Locate: anywhere, Borrow: func() traefik.Middlewares { return shared },
		})
		for _, reason := range resolved.Refusals {
			s.lacks("%s", reason)
		}
		all, s.ours = append(all, resolved.Services...), append(s.ours, resolved.Outlines()...)
	}
	for _, routing := range traefik.Merge(all) {
		for _, rule := range slices.Concat(routing.Routes, routing.Compressed) {
			switch {
			case rule.Closed != nil && rule.HostPattern != "":
				m.block("A router of %s names no host, and gets no route. Until that is mended, it closes what it may be meant to guard on the other services of its namespace.", s)
				s.lacks("%s", rule.Closed.Text)
			case rule.Closed != nil:
				s.lacks("%s", rule.Closed.Text)
			case rule.Host == plan.AnyHost:
				m.hostless = s.Namespace
			}
		}
	}
}

// compare checks that each router has the same hosts, entrypoints and restrictions on both sides.
func (m *migration) compare(s *service) {
	for _, outline := range s.ours {
		var theirs []traefik.Placement
		fault, isKnown := "", false
		for _, r := range s.theirs {
			if r.tagged.Name == outline.Name && r.TCP == outline.TCP {
				theirs, fault, isKnown = append(theirs, m.placementsOf(r)...), cmp.Or(fault, r.fault), true
			}
		}
		if !isKnown && outline.Name == "" && len(s.theirs) > 0 && s.hasCanary() {
			continue
		}
		for _, placement := range outline.Placements {
			switch name := cmp.Or(outline.Name, s.Name); {
			case slices.Contains(theirs, placement) || m.site.Find(placement.Entrypoint).RedirectTo != "" && fault == "":
			case fault != "":
				s.withhold("Traefik does not serve the router %s: %s", name, fault)
			default:
				s.withhold("the router %s would get %s on entrypoint %s, which it does not in Traefik", name, placement.Match, placement.Entrypoint)
			}
		}
	}
	for _, r := range s.theirs {
		if s.isRouted(r) {
			m.compareRouter(s, r)
		}
	}
}

func (s *service) hasCanary() bool {
	return slices.ContainsFunc(s.taken, func(taken instance) bool { return taken.config.IsCanary() })
}

// isRouted reports whether we serve a router. The reason for a refused router has been recorded already.
func (s *service) isRouted(r router) bool {
	return slices.ContainsFunc(s.ours, func(outline traefik.Outline) bool {
		return outline.Name == r.tagged.Name && outline.TCP == r.TCP && !outline.Refused
	})
}

func (m *migration) compareRouter(s *service, r router) {
	for _, placement := range m.placementsOf(r) {
		// Any of our routers may have the placement, since we keep only one of two routers with the same rule.
		if !slices.ContainsFunc(s.ours, func(outline traefik.Outline) bool { return slices.Contains(outline.Placements, placement) }) {
			s.lacks("the router %s gets %s on entrypoint %s in Traefik, and not here", r.Name, placement.Match, placement.Entrypoint)
		}
	}
	// Traefik serves several protocols on one port, and our entrypoint serves one. We report the loss only on an entrypoint
	// that the router names, and not on one that it gets by default.
	for _, name := range r.tagged.Entrypoints {
		e := m.counterpart(r, name)
		if m.has("entrypoints."+name) && (e == nil || e.RedirectTo == "" && !m.fits(r, *e) && !isUsual(*e)) && slices.Contains(m.entrypointsOf(r), name) {
			s.lacks("the router %s is not on entrypoint %s here, which serves only one of HTTP, HTTPS and TCP", r.Name, name)
		}
	}
	if r.fault != "" {
		return
	}
	for _, name := range m.entrypointsOf(r) {
		if e := m.site.Find(name); e != nil && m.fits(r, *e) {
			m.compareTLSOptions(s, r, *e)
			m.compareHeaderOrder(s, r, *e)
		}
	}
	if !slices.Equal(withoutProviders(r.Middlewares), withoutProviders(r.tagged.Middlewares)) {
		s.withhold("the router %s has the middlewares [%s] in Traefik, and [%s] here", r.Name, strings.Join(r.Middlewares, ", "), strings.Join(r.tagged.Middlewares, ", "))
	}
}

// compareTLSOptions checks who must show a certificate. In Traefik, a router with tls of its own ignores its entrypoint's TLS
// options, and has the default ones unless it names others. Here the entrypoint's apply to every route.
func (m *migration) compareTLSOptions(s *service, r router, e models.Entrypoint) {
	plain := func(options string) string {
		return cmp.Or(strings.TrimSuffix(strings.ToLower(options), "@file"), "default")
	}
	own, ofEntrypoint := plain(r.tagged.TLSOptions), plain(m.text("entrypoints."+e.Name+".http.tls.options"))
	switch {
	case !r.tagged.TLS || own == ofEntrypoint:
	case own == "default" && m.mayAskForCertificate(own):
		s.withhold("the router %s has the default TLS options, which ask for a certificate, and entrypoint %s has others: give the service a client_certificate policy", r.Name, e.Name)
	case m.tlsPolicies[ofEntrypoint] != "":
		s.lacks("the router %s has TLS options of its own, while here entrypoint %s asks its clients for a certificate too", r.Name, e.Name)
	}
}

// compareHeaderOrder finds a header that an entrypoint's middleware sets or removes, and that a later login is to set. Both
// become policies, which run by kind, so here the login comes first.
func (m *migration) compareHeaderOrder(s *service, r router, e models.Entrypoint) {
	inOrder := slices.Concat(e.Policies, withoutProviders(r.Middlewares[:min(1, len(r.Middlewares))]))
	for i, earlier := range e.Policies {
		for _, later := range inOrder[i+1:] {
			login := m.edge.Policies[later].ForwardAuth
			for header := range m.edge.Policies[earlier].RequestHeaders {
				if login != nil && slices.ContainsFunc(login.CopyHeaders, func(copied string) bool { return strings.EqualFold(copied, header) }) {
					s.lacks("here the policy %s runs after %s, and undoes its header %s: take that header out of %[1]s, since a login replaces the client's own", earlier, later, header)
				}
			}
		}
	}
}

func withoutProviders(references []string) (names []string) {
	for _, reference := range references {
		name, _, _ := strings.Cut(reference, "@")
		names = append(names, name)
	}
	return names
}

// findConditions lists what a service depends on that is guessed, or not carried over whole.
func (m *migration) findConditions(s *service) {
	for _, r := range s.theirs {
		uses := withoutProviders(r.Middlewares)
		for _, name := range m.entrypointsOf(r) {
			if e := m.counterpart(r, name); e != nil && (m.fits(r, *e) || e.RedirectTo != "") {
				uses = append(uses, e.Policies...)
				s.conditions = appendNew(s.conditions, m.entrypointDoubts[name]...)
			}
		}
		for _, name := range uses {
			s.conditions = appendNew(s.conditions, m.policyDoubts[name]...)
		}
	}
	s.conditions = appendNew(s.conditions, m.doubts...)
	if s.InConsul && m.cluster.ConsulFailure != nil {
		s.conditions = append(s.conditions, "Consul could not be read, so its tags are those of its job")
	}
	if s.static == nil && slices.Contains(m.traefikJobs, jobName{s.Namespace, s.Job}) {
		s.conditions = append(s.conditions, "it is part of Traefik's job, and goes when that is stopped")
	}
}

// findLostMiddlewares reports the services whose routers use a middleware that only a withheld service defines.
func (m *migration) findLostMiddlewares() {
	for _, s := range m.services {
		for _, r := range s.theirs {
			for _, reference := range r.Middlewares {
				name, provider, _ := strings.Cut(reference, "@")
				if provider == "file" || s.static != nil || !s.isServed() || !s.isRouted(r) || slices.Contains(m.edge.TraefikMiddlewares, name) {
					continue
				}
				defines := func(other *service) bool {
					return other.Namespace == s.Namespace && other.isServed() &&
						slices.ContainsFunc(other.taken, func(taken instance) bool { return taken.config.MiddlewareFields(name, r.TCP) != nil })
				}
				if !defines(s) && !slices.ContainsFunc(m.services, defines) {
					s.lacks("the router %s gets no route, since the service that defines the middleware %s is left out", r.Name, name)
				}
			}
		}
	}
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
