package traefik

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// maxRoutes bounds the routes to one service, on all entrypoints together.
const maxRoutes = 2 * options.MaxRoutes

// maxChainsSize bounds the total size, in bytes, of the distinct lists of middlewares on one service's routers.
const maxChainsSize = 64 << 10

// Routing is the routes that lead to one of Traefik's services.
type Routing struct {
	Routes []route.Rule
	// Compressed holds the routes that compress their replies, if the service also has routes that don't. They then need a
	// backend of their own.
	Compressed []route.Rule
	// KeepsOut means that some route is not for every client, or is refused.
	KeepsOut bool
}

// match identifies the requests that one term of a router matches.
type match struct {
	route.Key
	hostPattern string
}

// routerOfJob identifies a router across all versions of its job.
type routerOfJob struct {
	job string
	element
}

// routerTerm is one alternative of a router's rule, on one entrypoint.
type routerTerm struct {
	match
	router   routerOfJob
	tcp, tls bool
	chain    *chain
	closed   *route.Reason
}

func (t routerTerm) isGuarded() bool { return t.closed == nil && t.chain.effect() == policy.KeepsOut }

// Merge combines the routers of a Nomad service's instances, which are given in order of precedence. The result is keyed by
// Service.Name.
func Merge(services []*Service) map[string]Routing {
	type choice struct {
		routerTerm
		from *Service
	}
	chosen, order := map[match]*choice{}, map[string][]*choice{}
	versions := routerVersions(services)
	// Canaries come second, so that a canary gets only the routes that no other instance has asked for.
	for _, canaries := range []bool{false, true} {
		for _, s := range services {
			for _, term := range s.terms {
				term = guardedForOtherVersions(term, s, versions[term.router])
				switch known := chosen[term.match]; {
				case s.isCanary != canaries:
				case known == nil:
					chosen[term.match] = &choice{term, s}
					order[s.Name] = append(order[s.Name], chosen[term.match])
				case known.from.Name == s.Name:
					known.routerTerm = stricter(known.routerTerm, term, known.from != s)
				case known.router.job == term.router.job && known.from.isCanary == s.isCanary && known.closed == nil && !known.isGuarded() && term.isGuarded():
					// Two routers of one job tie, and lead to different services. The stricter one wins.
					order[known.from.Name] = slices.DeleteFunc(order[known.from.Name], func(c *choice) bool { return c == known })
					*known = choice{term, s}
					order[s.Name] = append(order[s.Name], known)
				}
			}
		}
	}
	merged := map[string]Routing{}
	for name, choices := range order {
		terms := make([]routerTerm, len(choices))
		for i, c := range choices {
			terms[i] = c.routerTerm
		}
		routing := routingOf(terms)
		routing.KeepsOut = routing.KeepsOut || slices.ContainsFunc(services, func(s *Service) bool { return s.Name == name && s.keepsOut })
		merged[name] = routing
	}
	return merged
}

// routerVersion is a router as one set of tags defines it.
type routerVersion struct {
	service *Service
	// term is any one of its terms, since all have the same chain.
	term routerTerm
}

func routerVersions(services []*Service) map[routerOfJob][]routerVersion {
	versions := map[routerOfJob][]routerVersion{}
	for _, s := range services {
		for _, term := range s.terms {
			known := versions[term.router]
			if len(known) == 0 || known[len(known)-1].service != s {
				versions[term.router] = append(known, routerVersion{s, term})
			}
		}
	}
	return versions
}

// guardedForOtherVersions returns a term with the guards added that its router has in other versions of the job. A rollout may
// add a login and change the rule or the priority at the same time. The old rule leads to the new instances too, so it needs
// the login as well.
func guardedForOtherVersions(term routerTerm, own *Service, versions []routerVersion) routerTerm {
	for _, other := range versions {
		if other.service == own || other.service.Name != own.Name || other.term.closed != nil && !other.service.keepsOut {
			continue
		}
		tightened := stricter(term, other.term, true)
		term.closed = tightened.closed
		if missing := term.chain.lacking(tightened.chain); len(missing.all()) > 0 {
			term.chain = term.chain.withGuards(missing)
		}
	}
	return term
}

func routingOf(terms []routerTerm) (r Routing) {
	var tooLarge *route.Reason
	if len(terms) > maxRoutes || chainsSize(terms) > maxChainsSize {
		tooLarge = &route.Reason{Code: problem.TooLarge, Text: fmt.Sprintf("its routers make more than %d routes, or their middlewares are too large", maxRoutes)}
	}
	servesUncompressed := false
	for _, term := range terms[:min(len(terms), maxRoutes)] {
		rule := route.Rule{Key: term.Key, Action: route.Action{TCP: term.tcp}, HostPattern: term.hostPattern}
		rule.Closed = cmp.Or(tooLarge, term.closed)
		if rule.Closed == nil {
			rule.Access = term.chain.access(term.tcp)
		}
		r.KeepsOut = r.KeepsOut || rule.Closed != nil || term.chain.effect() == policy.KeepsOut
		if rule.Closed == nil && policy.Compresses(term.chain.all()) {
			r.Compressed = append(r.Compressed, rule)
		} else {
			r.Routes = append(r.Routes, rule)
			servesUncompressed = servesUncompressed || rule.Closed == nil
		}
	}
	if !servesUncompressed {
		r.Routes, r.Compressed = append(r.Routes, r.Compressed...), nil
	}
	return r
}

// chainsSize returns the total size of the terms' distinct lists of middlewares. It leaves out the operator's policies, which
// have limits of their own.
func chainsSize(terms []routerTerm) (size int) {
	seen, versions := map[*chain]bool{}, map[string]bool{}
	for _, term := range terms {
		if seen[term.chain] {
			continue
		}
		seen[term.chain] = true
		own := slices.DeleteFunc(slices.Clone(term.chain.middlewares), func(m policy.Policy) bool { return m.Operator })
		if list := policy.NewList(nil, own); list != nil && !versions[list.Version()] {
			versions[list.Version()] = true
			size += len(list.Stored().Definition)
		}
	}
	return size
}

// stricter merges two terms that match the same requests. The result has the guards of both, or is closed. ofTwoInstances
// means that the terms come from different instances, and not from two routers in one set of tags.
func stricter(first, second routerTerm, ofTwoInstances bool) routerTerm {
	if second.tls && !first.tls {
		first, second = second, first
	}
	missing := first.chain.lacking(second.chain)
	switch {
	case first.closed != nil:
		return first
	case second.closed != nil:
		return second
	case len(missing.all()) == 0:
		return first
	}
	switch lackedBySecond := second.chain.lacking(first.chain); {
	case len(lackedBySecond.all()) == 0:
		return second
	case ofTwoInstances && len(first.chain.middlewares)+len(missing.middlewares) <= 2*maxChain:
		// A rollout is changing a guard, and a request may reach an instance of either version.
		first.chain = first.chain.withGuards(missing)
	default:
		first.closed = &route.Reason{Code: problem.RouterRefused, Text: fmt.Sprintf("its routers or instances ask for different logins or allow-lists on %s", first.Key)}
	}
	return first
}
