package traefik

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// maxChain bounds the middlewares of one router, with its chains unfolded.
const maxChain = 32

// chain is a router's list of middlewares, with each name looked up and each nested chain unfolded.
type chain struct {
	// policies are those of the operator's policies that run together with the entrypoint's and the namespace's.
	policies []policy.Policy
	// middlewares run after them, in their order.
	middlewares []policy.Policy
	// references counts the names that have been unfolded.
	references int
	// ejects means that the chain has a circuit breaker.
	ejects bool
}

func (c *chain) all() []policy.Policy { return slices.Concat(c.policies, c.middlewares) }

// effect returns the strongest effect among the chain's policies and middlewares.
func (c *chain) effect() policy.Effect {
	strongest := policy.ChangesReply
	for _, p := range c.all() {
		strongest = min(strongest, p.Effect())
	}
	return strongest
}

// redirectsToHTTPS reports whether every plain request is redirected.
func (c *chain) redirectsToHTTPS() bool {
	return slices.ContainsFunc(c.middlewares, func(m policy.Policy) bool {
		redirect, _ := policy.Find[policy.Redirect](m)
		return redirect.Scheme == "https" && redirect.FromHost == ""
	})
}

// access converts the chain to a route's Access. A TCP router has only allow-lists, which the routes map enforces.
func (c *chain) access(tcp bool) (a route.Access) {
	for _, p := range c.policies {
		a = a.Tighten(route.Access{Policies: []string{p.Name}})
	}
	if !tcp {
		a.Middlewares = c.middlewares
		return a
	}
	for _, m := range c.middlewares {
		allow, _ := policy.Find[policy.Allow](m)
		a = a.Tighten(route.Access{Allow: route.NewAllowList(allow)})
	}
	return a
}

// unfold looks up the named middlewares and appends them to a chain, in their order. A nested chain is replaced by its parts.
func (r *resolver) unfold(c *chain, names []string, tcp bool, hosts []string) error {
	for _, reference := range names {
		c.references++
		if c.references > maxChain {
			return fmt.Errorf("it has more than %d middlewares, or a chain that holds itself", maxChain)
		}
		var err error
		switch name, provider, _ := strings.Cut(strings.ToLower(reference), "@"); {
		case provider == "file":
			err = r.addPolicy(c, name, tcp)
		case r.isOfTags(provider):
			err = r.addMiddleware(c, element{tcp, name}, hosts)
		default:
			err = errors.New("only those in this namespace's tags, and the operator's policies as name@file, can be used")
		}
		if err != nil && c.references > maxChain {
			// The error is not wrapped here: for a chain that contains itself, a prefix for each level would bury the cause.
			return err
		}
		if err != nil {
			return fmt.Errorf("middleware %.64s: %w", reference, err)
		}
	}
	return nil
}

// addPolicy adds one of the operator's policies to a chain. A policy that comes first is treated as if haproxy.policies
// named it, so that its allow-list can change without a reload.
func (r *resolver) addPolicy(c *chain, name string, tcp bool) error {
	p, err := r.Site.Policy(name)
	dependsOnOrder := func(m policy.Policy) bool { return len(policy.Without[policy.Compress](m).Kinds) > 0 }
	if comesFirst := len(c.policies) == 0 && !slices.ContainsFunc(c.middlewares, dependsOnOrder); comesFirst || tcp {
		c.policies = append(c.policies, p)
	} else {
		c.middlewares = append(c.middlewares, p)
	}
	return err
}

// addTLSOptions adds the operator's policy that stands for a router's TLS options. That policy must ask for a client
// certificate. A policy that merely has the same name, such as one made from a middleware, would leave the route open.
func (r *resolver) addTLSOptions(c *chain, reference string) error {
	if reference == "" {
		return nil
	}
	name, isInFile := strings.CutSuffix(reference, "@file")
	p, err := r.Site.Policy(name)
	if _, asks := policy.Find[policy.ClientCertificate](p); !isInFile || !asks {
		return fmt.Errorf("tls.options %.64q is not supported: it must be name@file, for a policy of the operator's that has client_certificate", reference)
	}
	c.policies = append(c.policies, p)
	return err
}

func (r *resolver) addMiddleware(c *chain, at element, hosts []string) error {
	m, defined := r.own[at.key()]
	if !defined && slices.Contains(r.Site.TraefikMiddlewares, at.name) {
		return r.addPolicy(c, at.name, at.tcp)
	}
	if !defined {
		m, defined = r.Borrow()[at.key()]
	}
	switch {
	case !defined:
		return errors.New("no running service of the namespace defines it; one of the operator's needs @file")
	case m.Fault != "":
		return errors.New(m.Fault)
	case m.Chain != nil:
		return r.unfold(c, m.Chain, at.tcp, hosts)
	case len(m.Kinds) > 0:
		c.middlewares = append(c.middlewares, m.simplified(hosts)...)
	}
	c.ejects = c.ejects || m.Ejects
	return r.Site.Enforceable(m.Policy)
}

// isGuard reports whether a middleware is a guard: one that may keep a client out, such as a login or an allow-list.
func isGuard(m policy.Policy) bool { return m.Effect() == policy.KeepsOut }

// hasGuards reports whether the chain has a guard. Anything in c.policies counts as a guard, whatever it does.
func (c *chain) hasGuards() bool {
	return len(c.policies) > 0 || slices.ContainsFunc(c.middlewares, isGuard)
}

// asGuard returns a middleware without the options that have no effect on who gets in.
func asGuard(m policy.Policy) policy.Policy {
	if login, has := policy.Find[policy.BasicAuth](m); has && !m.Operator {
		login.UserHeader, login.HidesPassword = "", false
		return m.With(login)
	}
	return m
}

// lacking returns the guards that other has and c does not.
func (c *chain) lacking(other *chain) (missing chain) {
	has := func(guard policy.Policy) bool {
		return slices.ContainsFunc(c.all(), func(own policy.Policy) bool {
			if guard.Operator || own.Operator {
				return guard.Operator == own.Operator && guard.Name == own.Name
			}
			return reflect.DeepEqual(asGuard(own).Kinds, asGuard(guard).Kinds)
		})
	}
	missing.policies = slices.DeleteFunc(slices.Clone(other.policies), has)
	for _, m := range other.middlewares {
		if isGuard(m) && !has(m) {
			missing.middlewares = append(missing.middlewares, asGuard(m))
		}
	}
	return missing
}

// withGuards returns a copy of the chain with the guards of more added. Each is inserted before the middleware with the same
// name, or else before the last guard, so that a CORS preflight or a redirect is still answered first.
func (c *chain) withGuards(more chain) *chain {
	both := &chain{policies: slices.Concat(c.policies, more.policies), middlewares: slices.Clone(c.middlewares)}
	for _, guard := range more.middlewares {
		at := slices.IndexFunc(both.middlewares, func(m policy.Policy) bool { return m.Name == guard.Name })
		for i := len(both.middlewares) - 1; at < 0 && i >= 0; i-- {
			if isGuard(both.middlewares[i]) {
				at = i
			}
		}
		if at < 0 {
			at = len(both.middlewares)
		}
		both.middlewares = slices.Insert(both.middlewares, at, guard)
	}
	return both
}
