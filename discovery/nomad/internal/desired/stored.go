package desired

import (
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// StoredRules rebuilds a backend's rules from its entries in the stored routes map. With these rules, the operator's changes
// apply to the backend's routes even while its service can't be read.
func StoredRules(backend *plan.Backend, entries []route.Entry) (all []route.Rule) {
	lists := map[string]*policy.List{}
	for _, e := range entries {
		rule := route.Rule{Key: e.Key, Action: e.Action, Access: route.Access{Policies: e.Policies, Allow: e.Allow, Closed: e.Closed}}
		version := e.Lists.Backend
		if _, known := lists[version]; !known {
			lists[version] = policy.Loaded(backend.Lists, version)
		}
		switch list := lists[version]; {
		case list != nil:
			rule.Middlewares = list.Middlewares
		case version != "" && e.Ranked:
			// Only a Traefik router has middlewares. The list of any other route can be rebuilt from the names of its policies.
			rule.Closed = &route.Reason{Code: problem.ClosedInMap, Text: "its middlewares are not stored"}
		}
		isFormat2 := e.Lists.Frontend == policy.ByName || e.Lists == route.Lists{}
		if isFormat2 && e.Ranked && e.Compress && !policy.Compresses(rule.Middlewares) {
			// Format 2 of the stored routes records a router's compression as a flag, and not as a middleware.
			rule.Access = rule.Tighten(route.Access{Middlewares: []policy.Policy{{Name: "compress", Kinds: policy.Kinds{policy.Compress(true)}}}})
		}
		all = append(all, rule)
	}
	return all
}
