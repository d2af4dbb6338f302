package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Scope is the context in which an instance's tags are resolved: whose they are, and what the operator has set.
type Scope struct {
	Namespace, Service, Job string
	Site                    edge.Site
	AllowsHostless          bool
	// UnverifiedTransports names the serversTransports that accept any certificate.
	UnverifiedTransports []string
	// Own holds the instance's haproxy.* tags, which override its traefik.* tags. Parse parses haproxy.* tags.
	Own    options.Raw
	Parse  func(options.Raw) options.Parsed
	Locate Locate
	// Borrow gives the middlewares of the namespace's other services.
	Borrow func() Middlewares
}

// Resolved is the result of resolving an instance's tags.
type Resolved struct {
	Services []*Service
	// Refusals say which routers get no route, and why.
	Refusals, Warnings []string
	// routers is for Outlines.
	routers []*router
}

type resolver struct {
	Scope
	Resolved
	config   *Config
	own      Middlewares
	services map[element]*Service
}

type router struct {
	element
	// isImplied means that the tags don't define the router, and Traefik would create it for the service.
	isImplied   bool
	rule        rule
	priority    int
	entrypoints []models.Entrypoint
	// namesNone means that the router names no entrypoint, and so uses the default ones.
	namesNone bool
	tls       bool
	// tlsOptions names the operator's policy for client certificates, or is empty.
	tlsOptions  string
	middlewares []string
	chain       chain
	service     *Service
	// blocks means that its service is noop@internal.
	blocks bool
	fault  error
	// guardsNothing means that the router has no fault outside its rule, and restricts nobody: its middlewares at most change
	// the reply.
	guardsNothing bool
}

// Resolve works out the services and their routes.
func (c *Config) Resolve(scope Scope) Resolved {
	r := resolver{Scope: scope, config: c, own: c.Middlewares(scope.Locate), services: map[element]*Service{}}
	for _, at := range c.services.sorted() {
		r.services[at] = r.readService(at, c.services[at])
		r.Services = append(r.Services, r.services[at])
	}
	if c.hasUDP {
		r.Refusals = append(r.Refusals, "UDP routers are not supported: publish that port without the proxy")
	}
	definitions := c.routerDefinitions(scope.Service)
	var routers []*router
	for _, at := range definitions.sorted() {
		routers = append(routers, r.readRouter(at, newFields(definitions[at]))...)
	}
	for _, router := range routers {
		r.addTerms(router, routers)
	}
	r.routers = routers
	return r.Resolved
}

// routerDefinitions returns the routers that the tags define. If they define none for HTTP, Traefik creates one, unless the
// tags are only about TCP or UDP. That router is added under impliedName.
func (c *Config) routerDefinitions(impliedName string) elements {
	definitions := maps.Clone(c.routers)
	has := func(all elements, tcp bool) bool {
		return slices.ContainsFunc(all.sorted(), func(e element) bool { return e.tcp == tcp })
	}
	onlyOthers := (c.hasUDP || has(c.routers, true) || has(c.services, true)) && !has(c.services, false) && !has(c.middlewares, false)
	if !has(c.routers, false) && !onlyOthers {
		definitions[element{name: impliedName}] = nil
	}
	return definitions
}

// readRouter reads one router's tags. If they have no rule, it returns a router for each entrypoint that has a default host.
func (r *resolver) readRouter(at element, f *fields) (routers []*router) {
	text := f.take("rule")
	one := router{element: at, isImplied: r.config.routers[at] == nil, middlewares: f.list("middlewares"), priority: f.number("priority", math.MinInt, math.MaxInt)}
	f.text("rulesyntax")
	f.under("observability.")
	terminates := readTLS(&one, f)
	r.pickEntrypoints(&one, f, terminates)
	one.blocks = !at.tcp && strings.EqualFold(f.values["service"], "noop@internal")
	if one.blocks {
		f.text("service")
	}
	one.service = r.serviceOf(&one, f)
	one.fault = cmp.Or(r.config.fault, f.err(), one.service.fault)
	add := func(router router, text string) {
		router.rule = parseRule(text, at.tcp)
		// plan.Route has room for no more than this range.
		router.priority = min(max(cmp.Or(router.priority, len(text)), 1-plan.BasePriority), plan.BasePriority)
		chainFault := r.unfold(&router.chain, router.middlewares, at.tcp, router.hosts())
		chainFault = cmp.Or(chainFault, r.addTLSOptions(&router.chain, router.tlsOptions))
		router.guardsNothing = router.fault == nil && chainFault == nil && !router.blocks && router.chain.effect() == policy.ChangesReply && !r.Parse(r.Own).Restricts()
		if err := router.rule.unsupported; err != nil {
			router.fault = cmp.Or(router.fault, fmt.Errorf("its rule: %w", err))
		}
		router.fault = cmp.Or(router.fault, chainFault)
		if router.blocks {
			router.chain.middlewares = append(router.chain.middlewares, policy.Policy{Name: "noop@internal", Kinds: policy.Kinds{policy.Block{}}})
		}
		if router.chain.ejects && router.service.Tags[options.Eject] == nil {
			router.service.Tags[options.Eject] = []string{failuresToEject}
		}
		routers = append(routers, &router)
	}
	if text != "" || at.tcp {
		add(one, text)
		return routers
	}
	for _, e := range one.entrypoints {
		if hosts := edge.DefaultHosts(e, r.Namespace, r.Service); len(hosts) > 0 {
			each := one
			each.entrypoints = []models.Entrypoint{e}
			add(each, "Host(`"+strings.Join(hosts, "`) || Host(`")+"`)")
		}
	}
	if len(routers) == 0 {
		one.service.keepsOut = one.service.keepsOut || len(one.middlewares) > 0 || !one.namesNone
		r.refuse(&one, cmp.Or(one.fault, errors.New("it has no rule, and its entrypoints have no default_host")))
	}
	return routers
}

func (router *router) hosts() (hosts []string) {
	for _, t := range router.rule.terms {
		if !slices.Contains(hosts, t.host) {
			hosts = append(hosts, t.host)
		}
	}
	return hosts
}

// readTLS reads a router's tls keys into router, and reports whether the proxy terminates the client's TLS.
func readTLS(router *router, f *fields) (terminates bool) {
	for key := range f.values {
		router.tls = router.tls || strings.HasPrefix(key, "tls.")
	}
	if _, isGiven := f.values["tls"]; isGiven {
		if router.tls = f.flag("tls"); !router.tls {
			// Traefik then ignores a resolver, options and all else under it.
			f.under("tls.")
		}
	}
	// These keys are ignored, since every routed host of a TLS entrypoint gets a certificate anyway.
	f.text("tls.certresolver")
	f.under("tls.domains")
	if router.tcp {
		f.only("tls.options", "default", "default@file")
	} else if name := strings.ToLower(f.text("tls.options")); strings.TrimSuffix(name, "@file") != "default" {
		router.tlsOptions = name
	}
	passes := router.tcp && f.flag("tls.passthrough")
	return router.tls && !passes
}

func (r *resolver) pickEntrypoints(router *router, f *fields, terminates bool) {
	names := f.list("entrypoints")
	if own := r.Parse(r.Own).Entrypoints; own != nil {
		names = own
	}
	var missing error
	for i := range names {
		names[i] = strings.ToLower(names[i])
		missing = cmp.Or(missing, r.Site.CheckEntrypoint(names[i], r.Namespace))
	}
	router.namesNone = len(names) == 0
	router.entrypoints = slices.DeleteFunc(r.Site.Pick(names, r.Namespace, router.tcp), func(e models.Entrypoint) bool {
		// On a port that is shared with HTTPS, the TCP entrypoint gets only TLS connections, so a router without tls can't use
		// it.
		if e.TCP && !router.tls && edge.PortPartner(r.Site.Entrypoints, e) != nil {
			return true
		}
		return terminates && !e.TLS || !terminates && (router.tcp && e.TLS || e.OnlyTLSRouters)
	})
	switch {
	case len(router.entrypoints) > 0 && missing != nil:
		r.Warnings = append(r.Warnings, fmt.Sprintf("Traefik's router %s is not on all of its entrypoints: %v", router.element, missing))
	case len(router.entrypoints) > 0:
	case missing != nil:
		f.fail("%w", missing)
	case router.tcp && router.tls && !terminates:
		f.fail("it needs an entrypoint in mode tcp without tls, which may have the same bind as an HTTPS one")
	case router.tcp:
		f.fail("it needs an entrypoint of its own in mode tcp, with tls: %t", terminates)
	case terminates:
		f.fail("it needs an HTTP entrypoint with tls")
	default:
		f.fail("it needs an HTTP entrypoint that takes routers without tls")
	}
}

// serviceOf returns the service that a router leads to. If the router names no usable service, it records a fault in f and
// still returns a service, since even a refused route needs a backend.
func (r *resolver) serviceOf(router *router, f *fields) *Service {
	at := router.element
	implied := element{at.tcp, strings.ToLower(r.Service)}
	own := slices.DeleteFunc(r.config.services.sorted(), func(e element) bool { return e.tcp != at.tcp })
	if len(own) == 0 {
		own = []element{implied}
		if r.services[implied] == nil {
			s := r.readService(implied, nil)
			s.isCanary = r.config.canary
			if s.isCanary {
				s.Name += " (canary)"
			}
			r.services[implied] = s
			r.Services = append(r.Services, s)
		}
	}
	name := strings.ToLower(f.text("service"))
	if plain, provider, _ := strings.Cut(name, "@"); r.isOfTags(provider) {
		name = plain
	}
	switch named := (element{at.tcp, name}); {
	case slices.Contains(own, named):
		return r.services[named]
	case strings.HasSuffix(name, "@internal"):
		f.fail("its service %.64q is part of Traefik: remove the router along with Traefik", name)
	case name != "":
		f.fail("its service %.64q is not in this Nomad service's tags: put the router on the service that it leads to", name)
	case len(own) > 1 && !router.blocks:
		f.fail("it must name one of the %d services", len(own))
	}
	return r.services[own[0]]
}

// isOfTags reports whether a provider, the part of a name after "@", refers to the tags of this namespace. Traefik's providers
// for Nomad and for Consul both count, so that a job can move from one to the other and keep its references.
func (r *resolver) isOfTags(provider string) bool {
	return slices.Contains([]string{"", "nomad", "nomad-" + strings.ToLower(r.Namespace), "consulcatalog"}, provider)
}

func (r *resolver) refuse(router *router, reason error) string {
	refusal := fmt.Sprintf("Traefik's router %s: %v", router.element, reason)
	if !slices.Contains(r.Refusals, refusal) {
		r.Refusals = append(r.Refusals, refusal)
	}
	return refusal
}

// addTerms adds a router's routes to its service. The routes of a refused router answer 404, so that its requests reach no
// other router.
func (r *resolver) addTerms(router *router, all []*router) {
	terms := router.rule.terms
	if !r.AllowsHostless && slices.Contains(router.hosts(), "") {
		router.fault = cmp.Or(router.fault, fmt.Errorf(`a route without a host needs the operator's grant: "*": %s under domains`, r.Namespace))
	}
	base := routerTerm{router: routerOfJob{r.Job, router.element}, tcp: router.tcp, tls: router.tls, chain: &router.chain}
	base.Ranked, base.Priority = true, router.priority
	if router.fault != nil {
		base.closed = &route.Reason{Code: problem.RouterRefused, Text: r.refuse(router, router.fault)}
		base.chain, terms = &chain{}, r.closedTerms(router)
	}
	// This holds also for a router that makes no route, such as one without an entrypoint.
	router.service.keepsOut = router.service.keepsOut || router.fault != nil && !router.guardsNothing
	for _, e := range router.entrypoints {
		for _, t := range terms {
			base.Entrypoint, base.Host, base.Path, base.Match = e.Name, cmp.Or(t.host, plan.AnyHost), t.path, plan.MatchPrefix
			if base.When = t.when; router.fault != nil {
				base.hostPattern = t.hostPattern
			}
			if t.exact {
				base.Match = plan.MatchExact
			}
			if !e.TLS || !leavesTLSToAnother(router, t, all) {
				router.service.terms = append(router.service.terms, base)
			}
		}
	}
}

// leavesTLSToAnother reports whether a term of a router without tls must stay off the TLS entrypoints.
//
// Jobs often have a pair of routers: a plain one for HTTP, and one with tls for HTTPS. Traefik gives the plain one no TLS
// requests unless the entrypoint has http.tls, which the tags don't show. So the plain router is served over TLS too, except
// where the router with tls matches the same requests or guards the host.
func leavesTLSToAnother(plain *router, t term, all []*router) bool {
	if plain.tls || !plain.namesNone || plain.fault != nil {
		return false
	}
	redirects := plain.chain.redirectsToHTTPS()
	if redirects && plain.blocks {
		// The router only redirects to HTTPS, so over HTTPS it would block every request. A catch-all is not meant to do that. A
		// narrower rule may be meant to keep requests from a third router, so it stays unless a router with tls covers it.
		return t.covers(term{}) || slices.ContainsFunc(all, func(other *router) bool {
			return other.tls && !other.tcp && slices.ContainsFunc(other.rule.terms, func(o term) bool { return o == t || o.covers(t) })
		})
	}
	return !plain.chain.hasGuards() && slices.ContainsFunc(all, func(other *router) bool {
		guards := other.fault != nil || other.chain.hasGuards()
		matches := slices.ContainsFunc(other.rule.terms, func(o term) bool { return o == t || redirects && o.covers(t) })
		return other.tls && !other.tcp && (matches || guards && slices.Contains(other.hosts(), t.host))
	})
}

// closedTerms returns the terms to close for a refused router, so that its requests reach no other router. In the result, a
// hostPattern stands for those of the namespace's hosts that it matches.
func (r *resolver) closedTerms(router *router) (closed []term) {
	// The terms of an unsupported rule may match much more than the rule does. Closing all of that is too costly for a router
	// that restricts nobody.
	if router.rule.unsupported != nil && router.guardsNothing {
		return nil
	}
	for _, t := range router.rule.terms {
		pattern := t.hostPattern
		t.hostPattern = ""
		if t.host != "" || r.AllowsHostless && (router.rule.unsupported == nil || t.path != "") {
			closed = append(closed, t)
		}
		// On other services' hosts the term would lose its conditions, and so close much more than it matches.
		if t.host != "" || router.guardsNothing && !t.when.IsZero() {
			continue
		}
		t.hostPattern, t.when = asExpression(pattern), condition.Set{}
		closed = append(closed, t)
	}
	return closed
}
