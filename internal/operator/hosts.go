package operator

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// TakesChallenges reports whether some entrypoint can answer an HTTP-01 challenge.
func TakesChallenges(ingress nomad.Ingress) bool {
	return slices.ContainsFunc(ingress.Entrypoints(), func(e models.Entrypoint) bool { return !e.TLS && !e.TCP })
}

// TLSHosts lists the hosts that routes serve on TLS entrypoints.
func TLSHosts(ingress nomad.Ingress, routes []plan.Route, backends []*plan.Backend) (hosts []certs.Host) {
	owners := make(map[string]*plan.Owner, len(backends))
	for _, backend := range backends {
		owners[backend.Name] = &backend.Owner
	}
	entrypoints := ingress.Entrypoints()
	isPublic := func(e models.Entrypoint) bool { return e.Default == nil || *e.Default }
	takesChallenges := TakesChallenges(ingress)
	for _, r := range routes {
		entrypoint, _, _ := strings.Cut(r.Entrypoint, route.ConditionInfix)
		at := slices.IndexFunc(entrypoints, func(e models.Entrypoint) bool { return e.Name == entrypoint && e.TLS })
		owner, known := owners[r.Backend]
		if at < 0 || !known || r.Refusal != "" || r.Host == plan.AnyHost || route.EntryOf(r).IsLoginPath() {
			continue
		}
		private := !takesChallenges || !isPublic(entrypoints[at])
		// Routes are sorted by host.
		if last := len(hosts) - 1; last >= 0 && hosts[last].Name == r.Host {
			hosts[last].Private = hosts[last].Private && private
		} else {
			hosts = append(hosts, certs.Host{Name: r.Host, Namespace: owner.Namespace, Service: owner.Service, Private: private})
		}
	}
	return hosts
}
