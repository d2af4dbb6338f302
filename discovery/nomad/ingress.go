package nomad

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// Ingress is what the operator, and no job, decides. A bind is ":port" or "ip:port".
type Ingress struct {
	// HTTPBind and HTTPSBind, if set, get a frontend that routes by tags.
	HTTPBind  string
	HTTPSBind string
	// CertDir holds the certificates for HTTPSBind.
	CertDir string
	// BackendCAFile verifies the servers of services tagged ssl=verify.
	BackendCAFile string
	TCP           []TCPPort
	// Domains assigns a host, or with "*." all hosts under one, to a namespace.
	Domains map[string]string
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

// Validate reports what SetIngress would refuse.
func (ingress Ingress) Validate() error {
	_, err := ingress.check()
	return err
}

func (ingress Ingress) check() (reconcile.Ingress, error) {
	var errs []error
	var taken []string
	bind := func(what, address string) string {
		normal, err := parseBind(address)
		if at := slices.IndexFunc(taken, func(other string) bool { return overlap(normal, other) }); at >= 0 {
			err = fmt.Errorf("%s is used twice: it overlaps %s", normal, taken[at])
		}
		taken = append(taken, normal)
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
		HTTPBind: bind("the HTTP bind", ingress.HTTPBind), HTTPSBind: bind("the HTTPS bind", ingress.HTTPSBind),
		CertDir: path(ingress.CertDir), CAFile: path(ingress.BackendCAFile), Domains: map[string]string{},
	}
	if ingress.HTTPSBind != "" && ingress.CertDir == "" {
		errs = append(errs, errors.New("the HTTPS bind needs a folder of certificates"))
	}
	for _, port := range ingress.TCP {
		service := client.ServiceID{Namespace: port.Namespace, Name: port.Service}
		checked.TCP = append(checked.TCP, reconcile.TCPPort{Bind: bind("the TCP port of "+service.String(), cmp.Or(port.Bind, "?")), Source: port.Source, Service: service})
	}
	for host, namespace := range ingress.Domains {
		if strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(":/;#", r) }) {
			errs = append(errs, fmt.Errorf("%q is not a domain", host))
		}
		checked.Domains[strings.ToLower(host)] = namespace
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

func overlap(a, b string) bool {
	first, firstOK := haproxycfg.ParseBind(a)
	second, secondOK := haproxycfg.ParseBind(b)
	return firstOK && secondOK && first.Overlaps(second)
}
