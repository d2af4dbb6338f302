package traefik

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// This file summarises routers in two ways, as Traefik has them and as we serve them, so that a migration can compare the two.

// Router is a router as its tags define it. Names are in lower case.
type Router struct {
	Name string
	TCP  bool
	// Rule is empty if the default rule applies. Priority is 0 if it is not set, and Traefik then uses the rule's length.
	Rule     string
	Priority int
	// Entrypoints is empty if the router uses the default entrypoints.
	Entrypoints, Middlewares []string
	// Service is empty where the tags neither name nor define one.
	Service string
	// TLS means that the proxy ends the client's TLS.
	TLS        bool
	TLSOptions string
	// Passthrough means that the client's TLS goes on to the service.
	Passthrough bool
}

// Routers lists the routers that the tags define. It includes the implied router of a service that defines none, with an empty
// Name.
func (c *Config) Routers() (routers []Router) {
	definitions := c.routerDefinitions("")
	for _, at := range definitions.sorted() {
		f, read := newFields(definitions[at]), router{element: at}
		one := Router{
			Name: at.name, TCP: at.tcp, Rule: f.take("rule"), Priority: f.number("priority", math.MinInt, math.MaxInt),
			Entrypoints: lowered(f.list("entrypoints")), Middlewares: lowered(f.list("middlewares")), Service: strings.ToLower(f.text("service")),
			TLS: readTLS(&read, f),
		}
		one.TLSOptions, one.Passthrough = read.tlsOptions, read.tls && !one.TLS
		if own := c.ServiceNames(at.tcp); len(own) == 1 {
			one.Service = cmp.Or(one.Service, own[0])
		}
		routers = append(routers, one)
	}
	return routers
}

// ServiceNames lists the HTTP or TCP services that the tags define.
func (c *Config) ServiceNames(tcp bool) (names []string) {
	for _, at := range c.services.sorted() {
		if at.tcp == tcp {
			names = append(names, at.name)
		}
	}
	return names
}

// MiddlewareFields gives the keys and values that define a middleware, or nil.
func (c *Config) MiddlewareFields(name string, tcp bool) map[string]string {
	return maps.Clone(c.middlewares[element{tcp, name}])
}

// IsCanary reports whether the tags mark the instance as a canary.
func (c *Config) IsCanary() bool { return c.canary }

func lowered(names []string) []string {
	for i := range names {
		names[i] = strings.ToLower(names[i])
	}
	return names
}

// Match is one alternative of a rule.
type Match struct {
	// Host is empty for any host. HostPattern, if set, is a regular expression that the host must match.
	Host, HostPattern string
	Path              string
	Exact             bool
	When              condition.Set
}

// Matches returns the alternatives of a rule. If the rule is not supported, they may match more requests than the rule does.
func Matches(rule string, tcp bool) (matches []Match, isSupported bool) {
	parsed := parseRule(rule, tcp)
	for _, t := range parsed.terms {
		match := Match{Host: t.host, Path: t.path, Exact: t.exact, When: t.when}
		if parsed.unsupported != nil {
			match.HostPattern = t.hostPattern
		}
		matches = append(matches, match)
	}
	return matches, parsed.unsupported == nil
}

// Overlaps reports whether some request may match both.
func (m Match) Overlaps(other Match) bool {
	_, exists := intersect(term{host: m.Host, path: m.Path, exact: m.Exact}, term{host: other.Host, path: other.Path, exact: other.Exact})
	return exists && m.mayMatchHost(other.Host) && other.mayMatchHost(m.Host)
}

func (m Match) mayMatchHost(host string) bool {
	if m.HostPattern == "" || host == "" || host == route.WildcardOf(host) {
		return true
	}
	matches, err := regexp.MatchString(asExpression(m.HostPattern), host)
	return matches || err != nil
}

// String gives the host and the path.
func (m Match) String() string { return cmp.Or(m.Host, m.HostPattern, "any host") + m.Path }

// Placement is a match on one entrypoint.
type Placement struct {
	Entrypoint string
	Match
}

// Outline is a router as we serve it.
type Outline struct {
	// Name is empty for the router of a service that defines none.
	Name    string
	TCP     bool
	Refused bool
	// Placements is empty for a refused router.
	Placements []Placement
}

// Outlines returns an outline of each router. A router without a rule has one for each of its entrypoints with a default host.
func (r Resolved) Outlines() (outlines []Outline) {
	for _, router := range r.routers {
		outline := Outline{Name: router.name, TCP: router.tcp, Refused: router.fault != nil}
		if router.isImplied {
			outline.Name = ""
		}
		for _, t := range router.service.terms {
			if t.chain != &router.chain {
				continue
			}
			match := Match{Host: t.Host, HostPattern: t.hostPattern, Path: t.Path, Exact: t.Match == plan.MatchExact, When: t.When}
			if match.Host == plan.AnyHost {
				match.Host = ""
			}
			outline.Placements = append(outline.Placements, Placement{t.Entrypoint, match})
		}
		outlines = append(outlines, outline)
	}
	return outlines
}
