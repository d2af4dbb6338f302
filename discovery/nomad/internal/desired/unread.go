package desired

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// routesWhileUnread returns a backend's routes for the time in which Consul has not been read, and the backend keeps its
// stored Consul instances.
//
// next holds the routes that the other instances ask for. Those routes may lack restrictions that the Consul instances need,
// so they can't replace the previous routes. Each previous route stays, and gains the restrictions of its counterpart in next.
//
// A route that is only in next is left out until Consul has been read. If that route has restrictions, it is added as a closed
// route, since a shorter, open route would otherwise take its requests.
//
// The function modifies the elements of previous.
func routesWhileUnread(next, previous []route.Rule) []route.Rule {
	var waiting []route.Rule
	for _, rule := range next {
		guards, isKnown := guardsOf(rule.Access), false
		for i, old := range previous {
			if standsFor(old, rule) {
				previous[i].Access, isKnown = old.Tighten(withoutMiddlewaresOf(guards, old.Access)), true
			}
		}
		if !isKnown && !guards.IsOpen() {
			rule.Access = route.Access{Closed: &route.Reason{Code: problem.RouteGuarded, Text: "it is new, and waits until Consul has been read"}}
			waiting = append(waiting, rule)
		}
	}
	return append(previous, waiting...)
}

// standsFor reports whether a previous rule and a new rule match the same requests. The comparison is lenient, because a rule
// that was rebuilt from the routes map names an entrypoint, and may have a slash added to its path.
func standsFor(old, rule route.Rule) bool {
	return (rule.Entrypoint == "" || rule.Entrypoint == old.Entrypoint) && old.Host == rule.Host && old.When == rule.When &&
		strings.TrimSuffix(old.Path, "/") == strings.TrimSuffix(rule.Path, "/")
}

// guardsOf returns an access without the middlewares that keep nobody out. It keeps those that name an operator's policy.
func guardsOf(a route.Access) route.Access {
	a.Middlewares = slices.DeleteFunc(slices.Clone(a.Middlewares), func(m policy.Policy) bool { return !m.Operator && m.Effect() != policy.KeepsOut })
	return a
}

func withoutMiddlewaresOf(a, other route.Access) route.Access {
	a.Middlewares = slices.DeleteFunc(slices.Clone(a.Middlewares), func(m policy.Policy) bool {
		return slices.ContainsFunc(other.Middlewares, func(own policy.Policy) bool {
			return own.Name == m.Name && own.Operator == m.Operator && (m.Operator || own.Version() == m.Version())
		})
	})
	return a
}
