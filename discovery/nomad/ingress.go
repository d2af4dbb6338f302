package nomad

import (
	"context"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/ingress"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Ingress is what the operator, and no job, decides. A bind is ":port" or "ip:port".
type Ingress struct {
	// HTTPBind and HTTPSBind, if set, get a frontend that routes by tags. Each may list several binds, with commas.
	HTTPBind  string
	HTTPSBind string
	// CertDir holds the certificates for HTTPSBind.
	CertDir string
	// CertList, if set, is a crt-list that the Targets of this module load in place of CertDir.
	CertList string
	// BackendCAFile verifies the servers of services tagged ssl=verify.
	BackendCAFile string
	TCP           []TCPPort
	// Domains assigns a host, or with "*." all hosts under one, to a namespace.
	// A host with a path assigns that path, and "*" allows routes without a host.
	Domains map[string]string
	// Edge holds further entrypoints, and the policies.
	Edge models.Edge
	// TrustedProxies, unless nil, are the only ones whose forwarded headers HTTPBind and HTTPSBind believe.
	TrustedProxies []string
	// HTTPSRedirect sends the requests of HTTPBind to HTTPSBind.
	HTTPSRedirect bool
	// UnverifiedTransports names, in lower case, the serversTransports of Traefik's tags that take any certificate.
	UnverifiedTransports []string
	// ACMEThumbprint, if set, has the entrypoints answer the HTTP challenges of that ACME account.
	ACMEThumbprint string
	// CoveredHosts are hosts and wildcards that the account orders nothing for. Their challenges go to their routes,
	// as do those of each host that is on no TLS entrypoint.
	CoveredHosts []string
	// APIBinds are where the caller itself listens, so that a service at such an address gets a warning.
	APIBinds []string
}

// TCPPort sends all connections on a bind to a service.
type TCPPort struct {
	Bind string
	// Source is a source's name. It may be empty if only one source has the service.
	Source    string
	Namespace string
	Service   string
}

// SetIngress replaces the ingress settings, before or during Run.
func (p *Provider) SetIngress(i Ingress) error {
	checked, err := i.settings().Check()
	if err == nil {
		p.loop.SetIngress(checked)
		p.setStatic(i.Edge.Services)
	}
	return err
}

// Release ends the claims to a host, or to "host/path", of the backends that have no instance.
func (p *Provider) Release(ctx context.Context, route string) error {
	host, path, hasPath := strings.Cut(route, "/")
	return p.loop.Release(ctx, strings.TrimSuffix(strings.ToLower(host), "."), strings.TrimSuffix("/"+path, "/"), !hasPath)
}

// Routes returns the routes as they are settled. The list must not be changed.
func (p *Provider) Routes(ctx context.Context) ([]plan.Route, error) { return p.loop.Routes(ctx) }

// Backends returns those that HAProxy has, in no order. They must not be changed.
func (p *Provider) Backends(ctx context.Context) ([]*plan.Backend, error) {
	return p.loop.Backends(ctx)
}

// AnswersChallenges reports whether HAProxy has Ingress.ACMEThumbprint, so that certificates can be ordered.
func (p *Provider) AnswersChallenges(ctx context.Context) (bool, error) {
	return p.loop.AnswersChallenges(ctx)
}

// Entrypoints lists those of Edge, after those of HTTPBind and HTTPSBind.
func (i Ingress) Entrypoints() (all []models.Entrypoint) { return i.settings().Entrypoints() }

// Validate reports what SetIngress would refuse.
func (i Ingress) Validate() error {
	_, err := i.settings().Check()
	return err
}

func (i Ingress) settings() ingress.Settings {
	settings := ingress.Settings{
		HTTPBind: i.HTTPBind, HTTPSBind: i.HTTPSBind, CertDir: i.CertDir, BackendCAFile: i.BackendCAFile,
		Domains: i.Domains, Edge: i.Edge, TrustedProxies: i.TrustedProxies, HTTPSRedirect: i.HTTPSRedirect,
		UnverifiedTransports: i.UnverifiedTransports, ACMEThumbprint: i.ACMEThumbprint, APIBinds: i.APIBinds,
		CertList: i.CertList, CoveredHosts: i.CoveredHosts,
	}
	for _, port := range i.TCP {
		settings.TCP = append(settings.TCP, ingress.TCPPort(port))
	}
	return settings
}
