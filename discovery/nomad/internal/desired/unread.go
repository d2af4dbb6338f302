package desired

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// routesWhileUnread returns the routes of a backend that keeps members whose tags can't be read yet. next comes from the other
// members alone, and may lack the restrictions of those that are kept. So the previous routes stay, and take on the
// restrictions of next. A new route waits. If it has restrictions it is closed meanwhile, since a shorter route would take its
// requests. The function changes previous.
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

// standsFor reports whether an old rule is for the requests of a new one. A rule that was rebuilt from the routes map is on one
// entrypoint, and its path may have gained a slash.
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
