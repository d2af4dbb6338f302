package edge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// maxRateLimits is how many counters HAProxy tracks for one request.
const maxRateLimits = 3

// Site is checked definitions on one Target. The zero value has none, on a Target without entrypoints.
type Site struct {
	models.Edge
	// Lacks is plan.Surroundings.Lacks.
	Lacks map[string]string
}

func isDefault(e models.Entrypoint) bool { return e.Default == nil || *e.Default }

func admits(e models.Entrypoint, namespace string) bool {
	return len(e.Namespaces) == 0 || slices.ContainsFunc(e.Namespaces, func(pattern string) bool {
		matched, _ := path.Match(pattern, namespace)
		return matched
	})
}

// Find returns the entrypoint of a name, or nil.
func (s Site) Find(name string) *models.Entrypoint {
	if at := slices.IndexFunc(s.Entrypoints, func(e models.Entrypoint) bool { return e.Name == name }); at >= 0 {
		return &s.Entrypoints[at]
	}
	return nil
}

// Pick gives the entrypoints that a namespace's route is on: the named ones, or else the default ones.
func (s Site) Pick(names []string, namespace string, tcp bool) (picked []models.Entrypoint) {
	for _, e := range s.Entrypoints {
		if e.TCP == tcp && admits(e, namespace) && (slices.Contains(names, e.Name) || len(names) == 0 && isDefault(e)) {
			picked = append(picked, e)
		}
	}
	return picked
}

// CheckEntrypoint says why a namespace can't have a route on an entrypoint.
func (s Site) CheckEntrypoint(name, namespace string) error {
	switch e := s.Find(name); {
	case e == nil:
		var names []string
		for _, other := range s.Entrypoints {
			names = append(names, other.Name)
		}
		return fmt.Errorf("there is no entrypoint %q%s", name, offer(names))
	case !admits(*e, namespace):
		return fmt.Errorf("entrypoint %s is not open to namespace %s", name, namespace)
	}
	return nil
}

func offer(names []string) string {
	if len(names) == 0 {
		return ": the operator has defined none"
	}
	return fmt.Sprintf("; the operator has defined %.200s", strings.Join(names, ", "))
}

// Enforceable says why the Target can't enforce a policy.
func (s Site) Enforceable(p models.Policy) error {
	used := map[string]bool{BasicAuth: p.BasicAuth != nil, ForwardAuth: p.ForwardAuth != nil, RateLimit: p.RateLimit != nil, Compress: p.Compress}
	for _, kind := range []string{BasicAuth, ForwardAuth, RateLimit, Compress} {
		if used[kind] && s.Lacks[kind] != "" {
			return errors.New(s.Lacks[kind])
		}
	}
	return nil
}

// Policy returns a policy that can be used.
func (s Site) Policy(name string) (models.Policy, error) {
	p, defined := s.Policies[name]
	if !defined {
		return p, fmt.Errorf("there is no policy %q%s", name, offer(slices.Sorted(maps.Keys(s.Policies))))
	}
	if err := s.Enforceable(p); err != nil {
		return p, fmt.Errorf("policy %s: %w", name, err)
	}
	return p, nil
}

// KeepsOut reports whether a policy may turn a client away for who it is.
func KeepsOut(p models.Policy) bool {
	return len(p.Allow)+len(p.HAProxy) > 0 || p.BasicAuth != nil || p.ForwardAuth != nil
}

// AnyKeepsOut is KeepsOut for policies by name. An unknown one may be meant to.
func (s Site) AnyKeepsOut(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		p, defined := s.Policies[name]
		return !defined || KeepsOut(p)
	})
}

// Steps lists the policies that frontends enforce. Allow-lists are in the routes map instead.
func (s Site) Steps() (steps []Step) {
	for _, name := range slices.Sorted(maps.Keys(s.Policies)) {
		if p, err := s.Policy(name); err == nil {
			p.Allow = nil
			steps = append(steps, Step{Name: name, Policy: p})
		}
	}
	return steps
}

// notByHand is the refusal of a restricted route to the operator's own frontends, which would not enforce it.
const notByHand = "it is restricted, and only an entrypoint enforces that"

// StoredRefusal stands for a reason that the routes map has not kept.
const StoredRefusal = "it had no route when the map was stored"

// IsNews reports whether the refusal of one of a route's entries is worth telling.
func IsNews(entry plan.Route, all []plan.Route) bool {
	return entry.Refusal != "" && entry.Refusal != StoredRefusal && (entry.Entrypoint != "" || len(all) == 1)
}

// Expand gives the entries of a route that a namespace asks for: one for the operator's
// own frontends, and one for each entrypoint, with all restrictions that apply there.
func (s Site) Expand(route plan.Route, namespace string) (entries []plan.Route) {
	// A space has only the one spelling. Other escapes have several, which would reach a shorter route.
	if strings.Contains(strings.ReplaceAll(route.Path, "%20", ""), "%") && (route.Allow != "" || s.AnyKeepsOut(Words(route.Policies))) {
		route.Refusal = cmp.Or(route.Refusal, "a path with a %-escape other than %20 can't be restricted: restrict a shorter path, or the host")
	}
	route.Policies = List(Words(route.Policies), s.NamespacePolicies[namespace])
	restricted := route.Policies != "" || route.Allow != ""
	if route.Entrypoint == "" && route.Host != plan.AnyHost && !route.TCP && route.Redirect == "" {
		byHand := plan.Route{Host: route.Host, Path: route.Path, Strip: route.Strip, Refusal: route.Refusal}
		if restricted {
			byHand.Refusal = cmp.Or(route.Refusal, notByHand)
		}
		if s.Lacks != nil {
			byHand.Namespace, byHand.Service = route.Namespace, route.Service
		}
		if entries = append(entries, byHand); route.Refusal == StoredRefusal {
			// This is the stored entry for own frontends alone. Each entrypoint has its own beside it.
			return entries
		}
	}
	route.Namespace, route.Service = "", ""
	for _, e := range s.Pick(Words(route.Entrypoint), namespace, route.TCP) {
		if s.Lacks != nil {
			entry := route
			entry.Entrypoint, entry.Policies = e.Name, List(Words(route.Policies), e.Policies)
			entries = append(entries, s.restrict(entry))
		}
	}
	return entries
}

// restrict takes the allow-lists out of a route's policies, and refuses the route if a policy can't be had.
func (s Site) restrict(route plan.Route) plan.Route {
	limits := 0
	for _, name := range Words(route.Policies) {
		p, err := s.Policy(name)
		route.Allow, route.Compress = Intersect(route.Allow, List(p.Allow)), route.Compress || p.Compress
		if p.RateLimit != nil {
			limits++
		}
		switch p.Allow = nil; {
		case err != nil:
			route.Refusal = cmp.Or(route.Refusal, err.Error())
		case route.TCP && !reflect.ValueOf(p).IsZero():
			route.Refusal = cmp.Or(route.Refusal, fmt.Sprintf("policy %s needs HTTP: a TCP route can have only allow", name))
		case limits > maxRateLimits:
			route.Refusal = cmp.Or(route.Refusal, fmt.Sprintf("it has more than %d rate limits", maxRateLimits))
		}
	}
	return route
}

func defaultHost(template, namespace, service string) string {
	return strings.ToLower(strings.NewReplacer("{service}", service, "{namespace}", namespace).Replace(template))
}

// DefaultHost is a service's host on an entrypoint when it names none, or "".
func DefaultHost(e models.Entrypoint, namespace, service string) string {
	host, _ := options.ParseDomain(defaultHost(e.DefaultHost, namespace, service))
	return host
}

// DefaultOwners returns how to tell, in lower case, the namespace that a default host is kept for.
func (s Site) DefaultOwners() func(host string) string {
	var patterns []*regexp.Regexp
	for _, e := range s.Entrypoints {
		// Where the namespace shares a label, the host can't be taken apart again.
		if template := strings.ToLower(e.DefaultHost); slices.Contains(strings.Split(template, "."), "{namespace}") {
			pattern := strings.NewReplacer(`\{service\}`, `.+`, `\{namespace\}`, `([^.*]+)`).Replace(regexp.QuoteMeta(template))
			patterns = append(patterns, regexp.MustCompile("^"+pattern+"$"))
		}
	}
	return func(host string) string {
		for _, pattern := range patterns {
			if parts := pattern.FindStringSubmatch(host); parts != nil {
				return parts[1]
			}
		}
		return ""
	}
}
