package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Ingress is what the operator, and no job, decides. A bind is ":port" or "ip:port".
type Ingress struct {
	// HTTPBind and HTTPSBind, if set, get a frontend that routes by tags. Each may list several binds, with commas.
	HTTPBind  string
	HTTPSBind string
	// CertDir holds the certificates for HTTPSBind.
	CertDir string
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
func (p *Provider) SetIngress(ingress Ingress) error {
	checked, err := ingress.check()
	if err == nil {
		p.loop.SetIngress(checked)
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
func (ingress Ingress) Entrypoints() (all []models.Entrypoint) {
	plain := models.Entrypoint{Name: "http", Bind: strings.Split(ingress.HTTPBind, ","), TrustedProxies: ingress.TrustedProxies}
	if ingress.HTTPSRedirect {
		plain.RedirectTo = "https"
	}
	for _, e := range []models.Entrypoint{plain, {Name: "https", Bind: strings.Split(ingress.HTTPSBind, ","), TLS: true, TrustedProxies: ingress.TrustedProxies}} {
		if len(e.Bind) > 1 || e.Bind[0] != "" {
			all = append(all, e)
		}
	}
	return append(all, ingress.Edge.Entrypoints...)
}

// Validate reports what SetIngress would refuse.
func (ingress Ingress) Validate() error {
	_, err := ingress.check()
	return err
}

func (ingress Ingress) check() (reconcile.Ingress, error) {
	var errs []error
	var taken []string
	own := map[netip.AddrPort]string{}
	for _, bind := range ingress.APIBinds {
		for _, address := range addressesOf(bind) {
			own[address] = "the daemon's own API"
		}
	}
	bind := func(what, address string) string {
		normal, err := parseBind(address)
		if at := slices.IndexFunc(taken, func(other string) bool { return overlap(normal, other) }); at >= 0 {
			err = fmt.Errorf("%s is used twice: it overlaps %s", normal, taken[at])
		}
		taken = append(taken, normal)
		for _, address := range addressesOf(normal) {
			own[address] = what
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", what, err))
		}
		return normal
	}
	path := func(path string) string {
		if path != "" {
			absolute, err := filepath.Abs(path)
			path, errs = absolute, append(errs, cmp.Or(err, convention.CheckPath(absolute)))
		}
		return path
	}
	checked := reconcile.Ingress{
		Own: own, Thumbprint: ingress.ACMEThumbprint, UnverifiedTransports: slices.Clone(ingress.UnverifiedTransports),
		CertDir: path(ingress.CertDir), CAFile: path(ingress.BackendCAFile), Domains: map[string]string{},
	}
	all := ingress.Edge
	all.Entrypoints = ingress.Entrypoints()
	var err error
	checked.Edge, err = edge.Check(all)
	errs = append(errs, err)
	for i, e := range checked.Edge.Entrypoints {
		what := "entrypoint " + e.Name
		if i < len(all.Entrypoints)-len(ingress.Edge.Entrypoints) {
			what = "the " + strings.ToUpper(e.Name) + " bind"
			if ingress.TrustedProxies == nil {
				checked.PassesHeaders = append(checked.PassesHeaders, e.Name)
			}
		}
		binds := make([]string, len(e.Bind))
		for j, address := range e.Bind {
			binds[j] = bind(what, cmp.Or(address, "?"))
		}
		checked.Edge.Entrypoints[i].Bind = binds
		if e.TLS && ingress.CertDir == "" {
			errs = append(errs, errors.New(what+" needs a folder of certificates"))
		}
		if strings.HasPrefix(e.Name, "relay") || strings.HasPrefix(e.Name, "backend-") {
			errs = append(errs, errors.New(what+": that name is kept for our own sections"))
		}
	}
	if !convention.IsSafeWord(ingress.ACMEThumbprint) {
		errs = append(errs, errors.New("the ACME thumbprint is not base64url"))
	}
	for _, port := range ingress.TCP {
		service := client.ServiceID{Namespace: port.Namespace, Name: port.Service}
		checked.TCP = append(checked.TCP, reconcile.TCPPort{Bind: bind("the TCP port of "+service.String(), cmp.Or(port.Bind, "?")), Source: port.Source, Service: service})
	}
	for host, namespace := range ingress.Domains {
		if strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(":;#", r) }) {
			errs = append(errs, fmt.Errorf("%q is not a domain", host))
		}
		name, path, _ := strings.Cut(host, "/")
		checked.Domains[strings.ToLower(name)+strings.TrimSuffix("/"+path, "/")] = namespace
	}
	return checked, errors.Join(errs...)
}

func parseBind(bind string) (string, error) {
	if bind == "" {
		return "", nil
	}
	if address, err := netip.ParseAddrPort(bind); err == nil && address.Port() != 0 && address.Addr().Zone() == "" {
		return address.String(), nil
	}
	if port, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimPrefix(bind, "*"), ":"), 10, 16); err == nil && port != 0 {
		return fmt.Sprintf(":%d", port), nil
	}
	return "", fmt.Errorf("%q must be :port or ip:port", bind)
}

// addressesOf lists the addresses of this machine that a bind listens on.
func addressesOf(address string) (all []netip.AddrPort) {
	bind, ok := haproxycfg.ParseBind(address)
	if !ok || !bind.IP.IsValid() {
		return nil
	}
	if !bind.IP.IsUnspecified() {
		return []netip.AddrPort{netip.AddrPortFrom(bind.IP, bind.FirstPort)}
	}
	// Without them, only a warning is lost.
	local, _ := net.InterfaceAddrs()
	for _, network := range local {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil {
			all = append(all, netip.AddrPortFrom(prefix.Addr(), bind.FirstPort))
		}
	}
	return all
}

func overlap(a, b string) bool {
	first, firstOK := haproxycfg.ParseBind(a)
	second, secondOK := haproxycfg.ParseBind(b)
	return firstOK && secondOK && first.Overlaps(second)
}
