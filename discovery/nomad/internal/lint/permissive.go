package lint

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// permissiveIngress makes up an operator's configuration that defines and grants everything that the job asks for.
func permissiveIngress(namespace string, blocks []*block, parser *options.Parser) reconcile.Ingress {
	ingress := reconcile.Ingress{Domains: map[string]string{plan.AnyHost: namespace}, CAFile: "/ca.pem"}
	ingress.Edge.Policies = map[string]models.Policy{}
	addEntrypoints := func(names []string, tcp, tls bool) {
		for _, name := range names {
			if !slices.ContainsFunc(ingress.Edge.Entrypoints, func(e models.Entrypoint) bool { return e.Name == name }) {
				ingress.Edge.Entrypoints = append(ingress.Edge.Entrypoints, models.Entrypoint{Name: name, TCP: tcp, TLS: tls || !tcp, Default: new(false)})
			}
		}
	}
	addPolicies := func(names ...string) {
		for _, name := range names {
			// The placeholder policy is an allow-list, because that kind is valid on TCP routes too.
			ingress.Edge.Policies[name] = models.Policy{Allow: []string{"192.0.2.0/24"}}
		}
	}
	for _, b := range blocks {
		for _, tags := range [][]string{b.Tags, b.CanaryTags} {
			own := parser.Parse(options.Overlay(parser.CollectMeta(b.Meta), parser.Collect(tags)), "")
			addEntrypoints(own.Entrypoints, len(own.SNI) > 0, false)
			addPolicies(own.Policies...)
			config := traefik.Read(tags)
			if config == nil {
				continue
			}
			for _, r := range config.Routers() {
				addEntrypoints(r.Entrypoints, r.TCP, r.TLS)
			}
			for _, tag := range tags {
				key, value, _ := strings.Cut(strings.ToLower(tag), "=")
				for reference := range strings.SplitSeq(value, ",") {
					if name, isInFile := strings.CutSuffix(strings.TrimSpace(reference), "@file"); isInFile && strings.HasSuffix(key, ".middlewares") {
						addPolicies(name)
					} else if strings.HasSuffix(key, ".serverstransport") {
						ingress.UnverifiedTransports = append(ingress.UnverifiedTransports, name)
					}
				}
			}
			// A policy for Traefik's tls.options needs a real CA and can't be made up, so those tags are dropped.
			b.Tags = slices.DeleteFunc(b.Tags, func(tag string) bool { return strings.Contains(strings.ToLower(tag), ".tls.options=") })
		}
	}
	// The dots keep these names apart from any that a job can give.
	ingress.Edge.Entrypoints = append(ingress.Edge.Entrypoints,
		models.Entrypoint{Name: "any.https", TLS: true}, models.Entrypoint{Name: "any.tcp", TCP: true}, models.Entrypoint{Name: "any.tls", TCP: true, TLS: true})
	for i := range ingress.Edge.Entrypoints {
		if e := &ingress.Edge.Entrypoints[i]; !e.TCP && slices.ContainsFunc(blocks, func(b *block) bool { return traefik.Read(b.Tags) != nil }) {
			e.DefaultHost = "{service}.invalid"
		}
	}
	return ingress
}
