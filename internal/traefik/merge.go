package traefik

import (
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// Routing is the routes that lead to one of Traefik's services, and the chains that they name.
type Routing struct {
	Routes []plan.Route
	// Chains is encoded, or empty.
	Chains string
	// KeepsOut means that some route is not for every client, or is refused.
	KeepsOut bool
}

type place struct {
	entrypoint, host, hostPattern, path string
	match                               plan.Match
	priority                            int
}

// maxRoutes bounds the routes to one service, on all entrypoints together.
const maxRoutes = 2 * options.MaxRoutes

// Merge joins the routers of a Nomad service's instances, given in order of precedence. The result is by Service.Name.
func Merge(services []*Service) map[string]Routing {
	holder, chosen, order := map[place]string{}, map[place]route{}, map[string][]place{}
	for _, dark := range []bool{false, true} {
		for _, s := range services {
			for _, r := range s.routes {
				switch at := (place{r.Entrypoint, r.Host, r.HostPattern, r.Path, r.Match, r.Priority}); {
				case s.dark != dark:
				case holder[at] == "":
					holder[at], chosen[at], order[s.Name] = s.Name, r, append(order[s.Name], at)
				case holder[at] == s.Name:
					chosen[at] = stricter(chosen[at], r)
				}
			}
		}
	}
	keepsOut := map[string]bool{}
	for _, s := range services {
		keepsOut[s.Name] = keepsOut[s.Name] || s.keepsOut
	}
	merged := map[string]Routing{}
	for name, places := range order {
		routing := Routing{KeepsOut: keepsOut[name]}
		chains := edge.Chains{}
		for _, at := range places[:min(len(places), maxRoutes)] {
			r := chosen[at]
			routing.KeepsOut = routing.KeepsOut || r.Refusal != "" || r.chain.keepsOut
			if routing.Routes = append(routing.Routes, r.Route); r.Chain != "" {
				chains[r.Chain] = r.chain.steps
			}
		}
		if len(chains) > 0 {
			routing.Chains = edge.Encode(chains)
		}
		if len(places) > maxRoutes || len(routing.Chains) > edge.MaxEncoded/2 {
			routing.Chains = ""
			for i := range routing.Routes {
				routing.Routes[i].Chain, routing.Routes[i].Refusal = "", fmt.Sprintf("its routers make more than %d routes, or their middlewares are too large", maxRoutes)
			}
		}
		merged[name] = routing
	}
	return merged
}

// stricter picks between two routes for the same requests: the one that has all guards of the other.
func stricter(first, second route) route {
	includes := func(a, b route) bool {
		own := a.chain.guards()
		return !slices.ContainsFunc(b.chain.guards(), func(guard string) bool { return !slices.Contains(own, guard) })
	}
	if second.tls && !first.tls {
		first, second = second, first
	}
	switch {
	case first.Refusal != "" || first.Route == second.Route:
		return first
	case second.Refusal != "":
		return second
	case includes(first, second):
		return first
	case includes(second, first):
		return second
	}
	first.Chain, first.Refusal = "", fmt.Sprintf("its routers or instances ask for different logins or allow-lists on %s%s", first.Host, first.Path)
	return first
}
