package nomad

import (
	"context"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/ingress"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Ingress holds the settings that only the operator can make, and no job: listeners, domains, policies and whom to trust.
// A bind is ":port" or "ip:port".
type Ingress struct {
	// HTTPBind and HTTPSBind, if set, get a frontend that routes by tags. Each may list several binds, with commas.
	HTTPBind  string
	HTTPSBind string
	// CertDir holds the certificates for HTTPSBind.
	CertDir string
	// CertList, if set, is the path of an HAProxy crt-list. This module's Targets then load that list in place of CertDir.
	CertList string
	// BackendCAFile verifies the servers of services tagged ssl=verify.
	BackendCAFile string
	TCP           []TCPPort
	// Domains maps a host to the namespace that may route it. A key that starts with "*." covers all hosts under that domain,
	// and a key with a path covers only that path. The key "*" lets the namespace have routes without a host.
	Domains map[string]string
	// Edge holds further entrypoints, and the policies.
	Edge models.Edge
	// TrustedProxies, unless nil, lists the only peers whose forwarded headers are believed on HTTPBind and HTTPSBind.
	TrustedProxies []string
	// HTTPSRedirect redirects the requests that arrive on HTTPBind to HTTPSBind.
	HTTPSRedirect bool
	// UnverifiedTransports names, in lower case, the serversTransports of Traefik's tags that take any certificate.
	UnverifiedTransports []string
	// ACMEThumbprint is the thumbprint of an ACME account's key. If it is set, the entrypoints answer that account's HTTP
	// challenges.
	ACMEThumbprint string
	// CoveredHosts lists the hosts and wildcards for which that account orders no certificate. HAProxy does not answer a
	// challenge for such a host, but routes it like any other request. The same goes for a host that is on no TLS entrypoint.
	CoveredHosts []string
	// APIBinds are the addresses that the calling program listens on. A service that registers such an address gets a warning.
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

// Release frees a route, given as "host" or "host/path", so that another service may take it. It fails if no backend holds the
// route, or if a backend that has instances still asks for it.
func (p *Provider) Release(ctx context.Context, route string) error {
	host, path, hasPath := strings.Cut(route, "/")
	return p.loop.Release(ctx, strings.TrimSuffix(strings.ToLower(host), "."), strings.TrimSuffix("/"+path, "/"), !hasPath)
}

// Routes returns the current routes, after conflicts between services have been settled. The caller must not change the list.
func (p *Provider) Routes(ctx context.Context) ([]plan.Route, error) { return p.loop.Routes(ctx) }

// Backends returns our backends that HAProxy has, in no particular order. The caller must not change them.
func (p *Provider) Backends(ctx context.Context) ([]*plan.Backend, error) {
	return p.loop.Backends(ctx)
}

// AnswersChallenges reports whether the running HAProxy has loaded Ingress.ACMEThumbprint. Only then does it answer HTTP
// challenges, so that certificates can be ordered.
func (p *Provider) AnswersChallenges(ctx context.Context) (bool, error) {
	return p.loop.AnswersChallenges(ctx)
}

// Entrypoints returns all entrypoints: first "http" and "https", if HTTPBind and HTTPSBind are set, and then Edge.Entrypoints.
func (i Ingress) Entrypoints() (all []models.Entrypoint) { return i.settings().Entrypoints() }

// Validate returns the error that SetIngress would return for these settings.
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
