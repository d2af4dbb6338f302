package edge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// This file is the one place where a route's access is worked out.
//
// A route's own policies run in its backend, so that other routes' requests don't evaluate their rules.
// An entrypoint's policies are the same for all of its routes, so they normally run in its frontend.
//
// The exception is a route that has both. The operator's policies run interleaved by kind, whether the
// route or the entrypoint names them: the entrypoint's login must not come before the route's CORS.
// For such a route, the backend runs the entrypoint's policies as well, and the frontend runs none.

// Expansion is the result of Expand for one backend's rules.
type Expansion struct {
	// Entries have no Backend yet.
	Entries []route.Entry
	// Lists are the lists of policies that the backend must run for these entries, sorted by version.
	Lists []*policy.List
	// Homeless are the rules that no entrypoint takes.
	Homeless []route.Rule
}

// List returns the element of Lists that has this version, or nil.
func (x Expansion) List(version string) *policy.List {
	if at := slices.IndexFunc(x.Lists, func(l *policy.List) bool { return l.Version() == version }); at >= 0 {
		return x.Lists[at]
	}
	return nil
}

// OpenLists returns the versions of those of Lists that keep no client out.
func (x Expansion) OpenLists() (versions []string) {
	for _, list := range x.Lists {
		if !list.Any(func(t policy.Traits) bool { return t.Effect == policy.KeepsOut }) {
			versions = append(versions, list.Version())
		}
	}
	return versions
}

// Expand turns a service's rules into entries. A rule gets one entry for each entrypoint that it is on, and may get one for
// the operator's own frontends.
func (s Site) Expand(all []route.Rule, namespace, service string) (x Expansion) {
	// A router gives a rule for each of its hosts and entrypoints, and all of them share its middlewares.
	chains := map[chainKey]chain{}
	var sets []condition.Set
	for _, rule := range all {
		before := len(x.Entries)
		if !rule.When.IsZero() && !slices.Contains(sets, rule.When) {
			sets = append(sets, rule.When)
		}
		if reason := s.checkConditions(slices.Index(sets, rule.When)); reason != nil {
			rule.Closed = reason
			if !rule.Ranked {
				x.Homeless = append(x.Homeless, rule)
				continue
			}
			// A Traefik router may be meant to restrict its requests. So the closed rule loses its conditions, and covers
			// every request that the router might match.
			rule.When = condition.Set{}
		}
		s.expandRule(&x, chains, rule, namespace, service)
		if len(x.Entries) == before {
			x.Homeless = append(x.Homeless, rule)
		}
	}
	slices.SortFunc(x.Lists, func(a, b *policy.List) int { return cmp.Compare(a.Version(), b.Version()) })
	return x
}

// checkConditions returns why a rule's conditions can't be used, or nil. position is the index of the rule's set among its
// backend's different sets of conditions, or -1 if the rule has none.
func (s Site) checkConditions(position int) *route.Reason {
	const most = 16
	switch {
	case position >= most:
		return &route.Reason{Code: problem.TooLarge, Text: fmt.Sprintf("its routes have more than %d different sets of conditions", most)}
	case position >= 0 && !slices.Contains(s.enforces, policy.ConditionsKey):
		return &route.Reason{Code: problem.NeedsEntrypoint, Text: "it has conditions, which do not work with this Target"}
	}
	return nil
}

func (s Site) expandRule(x *Expansion, chains map[chainKey]chain, rule route.Rule, namespace, service string) {
	rule.Closed = cmp.Or(rule.Closed, s.checkSpelling(rule))
	rule.Access = rule.Tighten(route.Access{Policies: s.NamespacePolicies[namespace]})

	if rule.Entrypoint == "" && rule.Host != plan.AnyHost && !rule.TCP && rule.Redirect == "" && rule.When.IsZero() {
		x.Entries = append(x.Entries, s.forOwnFrontends(rule, namespace, service))
		if rule.Closed != nil && rule.Closed.Code == problem.ClosedInMap {
			// This rule was rebuilt from the stored entry for the operator's own frontends.
			// Each entrypoint has a stored entry too, which gives a rule of its own.
			return
		}
	}
	if !s.HasEntrypoints() {
		return
	}
	var named []string
	if rule.Entrypoint != "" {
		named = []string{rule.Entrypoint}
	}
	for _, e := range s.Pick(named, namespace, rule.TCP) {
		entry, list := s.onEntrypoint(chains, rule, e)
		x.Entries = append(x.Entries, entry)
		if list != nil && x.List(list.Version()) == nil {
			x.Lists = append(x.Lists, list)
		}
	}
}

// checkSpelling returns a reason to close a restricted route whose path has a %-escape, and otherwise nil. A client could
// spell such a path in another way, and so match a shorter route that lacks the restriction.
func (s Site) checkSpelling(rule route.Rule) *route.Reason {
	// "%20" is safe: a request can't spell a space in any other way.
	hasEscape := strings.Contains(strings.ReplaceAll(rule.Path, "%20", ""), "%")
	if !hasEscape || rule.Allow == nil && !s.AnyKeepsOut(rule.Policies) {
		return nil
	}
	return &route.Reason{Code: problem.BadRestriction, Text: "a path with a %-escape other than %20 can't be restricted: restrict a shorter path, or the host"}
}

// forOwnFrontends gives a rule's entry for the operator's own frontends. They
// enforce no restrictions, so the entry of a restricted route is closed.
func (s Site) forOwnFrontends(rule route.Rule, namespace, service string) route.Entry {
	entry := route.Entry{Key: route.Key{Host: rule.Host, Path: rule.Path}, Action: route.Action{Strip: rule.Strip}, Closed: rule.Closed}
	if rule.Closed == nil && !rule.IsOpen() {
		entry.Closed = &route.Reason{Code: problem.NeedsEntrypoint, Text: "it is restricted, and only an entrypoint enforces that"}
	}
	if s.HasEntrypoints() {
		entry.Namespace, entry.Service = namespace, service
	}
	return entry
}

// onEntrypoint gives a rule's entry, and the list that its backend must run for it, or nil.
func (s Site) onEntrypoint(chains map[chainKey]chain, rule route.Rule, e models.Entrypoint) (route.Entry, *policy.List) {
	c := s.combine(rule.Policies, e)
	entry := route.Entry{
		Key: rule.Key, Action: rule.Action, HostPattern: rule.HostPattern,
		Policies: c.names, Allow: rule.Allow.Intersect(c.allow), Compress: c.compresses, Closed: cmp.Or(rule.Closed, c.closed),
	}
	entry.Entrypoint = e.Name
	inBackend := c.inBackend
	if len(rule.Middlewares) > 0 && entry.Closed == nil {
		key := chainKey{c, &rule.Middlewares[0], len(rule.Middlewares)}
		if _, known := chains[key]; !known {
			chains[key] = s.withMiddlewares(c, rule.Middlewares)
		}
		inBackend, entry.Closed = chains[key].list, chains[key].closed
		entry.Compress = entry.Compress || policy.Compresses(inBackend.All())
	}
	if entry.Closed != nil {
		inBackend = nil
	} else {
		entry.Lists = route.Lists{Frontend: c.inFrontend.Version(), Backend: inBackend.Version()}
	}
	if !s.RunsLists() {
		entry.Lists.Frontend = policy.ByName
	}
	return entry, inBackend
}

// chain is the list that a backend runs for a route with middlewares, or why the route is closed.
type chain struct {
	list   *policy.List
	closed *route.Reason
}

// chainKey is the key for caching a chain. The rules of one router share
// one slice of middlewares, so the slice's address and length identify it.
type chainKey struct {
	policies *combination
	first    *policy.Policy
	count    int
}

// withMiddlewares builds the backend's list from a route's policies and its middlewares.
// A middleware that names one of the operator's policies gets that policy's current settings.
func (s Site) withMiddlewares(c *combination, middlewares []policy.Policy) chain {
	middlewares, named := slices.Clone(middlewares), slices.Clone(c.names)
	for i, m := range middlewares {
		var err error
		if m.Operator {
			middlewares[i], err = s.Policy(m.Name)
			if slices.Contains(named, m.Name) {
				// A second rate limit with the same table would count each request twice.
				middlewares[i] = policy.Without[policy.RateLimit](middlewares[i])
			}
			named = append(named, m.Name)
		} else {
			err = s.Enforceable(m)
		}
		if err != nil {
			return chain{closed: route.ClosedBy(problem.BadRestriction, err)}
		}
	}
	if err := policy.CheckTogether(slices.Concat(c.inFrontend.All(), c.inBackend.All(), middlewares)); err != nil {
		return chain{closed: route.ClosedBy(problem.BadRestriction, err)}
	}
	return chain{list: policy.NewList(c.inBackend.All(), middlewares)}
}

// combination is a route's policies merged with those of one entrypoint. At most one of inFrontend and inBackend is set.
type combination struct {
	names                 []string
	allow                 *route.AllowList
	compresses            bool
	inFrontend, inBackend *policy.List
	closed                *route.Reason
}

// EntrypointList gives the list that an entrypoint's frontend runs, or nil.
func (s Site) EntrypointList(name string) *policy.List {
	if e := s.Find(name); e != nil {
		return s.combine(nil, *e).inFrontend
	}
	return nil
}

// BaseEntry returns the entry of a route whose only restrictions come from its entrypoint. The entrypoint must exist.
func (s Site) BaseEntry(entrypoint string) route.Entry {
	entry, _ := s.onEntrypoint(nil, route.Rule{}, *s.Find(entrypoint))
	return entry
}

// combine joins a route's own policies with its entrypoint's. Many routes name the same policies, so results are cached.
func (s Site) combine(own []string, e models.Entrypoint) *combination {
	key := e.Name + " " + strings.Join(own, " ")
	if s.combined[key] != nil {
		return s.combined[key]
	}
	c := &combination{names: route.Access{Policies: own}.Tighten(route.Access{Policies: e.Policies}).Policies}
	s.combined[key] = c

	var all, forBackend []policy.Policy
	hasOwnRules := false
	for _, name := range c.names {
		p, err := s.Policy(name)
		if e.TCP && slices.ContainsFunc(p.Kinds, func(kind policy.Kind) bool { return !kind.Traits().WorksOnTCP }) {
			err = fmt.Errorf("policy %s needs HTTP: a TCP route can have only allow", name)
		}
		c.closed = cmp.Or(c.closed, route.ClosedBy(problem.BadRestriction, err))
		// Move the allow-list from the policy to the routes map, where it can change without a reload.
		if allow, has := policy.Find[policy.Allow](p); has {
			c.allow = c.allow.Intersect(route.NewAllowList(allow))
			p = policy.Without[policy.Allow](p)
		}
		all = append(all, p)
		if slices.Contains(e.Policies, name) {
			// An entrypoint's compression stays in its frontend. In the backend,
			// it would also apply to the requests from other entrypoints.
			p = policy.Without[policy.Compress](p)
		} else {
			hasOwnRules = hasOwnRules || len(p.Kinds) > 0
		}
		forBackend = append(forBackend, p)
	}
	c.compresses = policy.Compresses(all)
	c.closed = cmp.Or(c.closed, route.ClosedBy(problem.BadRestriction, policy.CheckTogether(all)))
	switch {
	case c.closed != nil || !s.RunsLists():
	case hasOwnRules:
		c.inBackend = policy.NewList(forBackend, nil)
	default:
		c.inFrontend = policy.NewList(all, nil)
	}
	return c
}
