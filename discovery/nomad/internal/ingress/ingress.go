// Package ingress checks the operator's settings for listeners, domains and trust before the loop gets them.
package ingress

import (
	"cmp"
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
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Settings mirrors nomad.Ingress. See that type for the meaning of each field.
type Settings struct {
	HTTPBind, HTTPSBind  string
	CertDir, CertList    string
	CoveredHosts         []string
	BackendCAFile        string
	TCP                  []TCPPort
	Domains              map[string]string
	Edge                 models.Edge
	TrustedProxies       []string
	HTTPSRedirect        bool
	UnverifiedTransports []string
	ACMEThumbprint       string
	APIBinds             []string
}

// TCPPort has the fields of nomad.TCPPort.
type TCPPort struct{ Bind, Source, Namespace, Service string }

// Entrypoints returns all entrypoints: first "http" and "https", if HTTPBind and HTTPSBind are set, and then Edge.Entrypoints.
func (s Settings) Entrypoints() (all []models.Entrypoint) {
	plain := models.Entrypoint{Name: "http", Bind: strings.Split(s.HTTPBind, ","), TrustedProxies: s.TrustedProxies}
	if s.HTTPSRedirect {
		plain.RedirectTo = "https"
	}
	for _, e := range []models.Entrypoint{plain, {Name: "https", Bind: strings.Split(s.HTTPSBind, ","), TLS: true, TrustedProxies: s.TrustedProxies}} {
		if len(e.Bind) > 1 || e.Bind[0] != "" {
			all = append(all, e)
		}
	}
	all = append(all, s.Edge.Entrypoints...)
	for i := range all {
		all[i].Bind = normalBinds(all[i].Bind)
	}
	return all
}

// Check returns the settings in the form that the loop takes, and every fault in them.
func (s Settings) Check() (reconcile.Ingress, error) {
	var errs []error
	var taken []string
	own := map[netip.AddrPort]string{}
	for _, bind := range s.APIBinds {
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
		Own: own, Thumbprint: s.ACMEThumbprint, UnverifiedTransports: slices.Clone(s.UnverifiedTransports),
		CertList: path(s.CertList), CoveredHosts: slices.Sorted(slices.Values(s.CoveredHosts)),
		CertDir: path(s.CertDir), CAFile: path(s.BackendCAFile), Domains: map[string]string{},
	}
	all := s.Edge
	all.Entrypoints = s.Entrypoints()
	var err error
	checked.Edge, err = edge.Check(all)
	errs = append(errs, err)
	// An entrypoint in mode tcp may share its port with an HTTPS entrypoint. sharedPorts records those ports, so that a second
	// tcp entrypoint on the same port is refused.
	sharedPorts := map[string]bool{}
	for i, e := range checked.Edge.Entrypoints {
		what := "entrypoint " + e.Name
		if i < len(all.Entrypoints)-len(s.Edge.Entrypoints) {
			what = "the " + strings.ToUpper(e.Name) + " bind"
			if s.TrustedProxies == nil {
				checked.PassesHeaders = append(checked.PassesHeaders, e.Name)
			}
		}
		if e.TCP && edge.PortPartner(checked.Edge.Entrypoints, e) != nil && len(e.Bind) > 0 && !sharedPorts[slices.Min(e.Bind)] {
			sharedPorts[slices.Min(e.Bind)] = true
			if err := edge.CheckPortSharer(e); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", what, err))
			}
		} else {
			for _, address := range e.Bind {
				bind(what, cmp.Or(address, "?"))
			}
		}
		if e.TLS && s.CertDir == "" {
			errs = append(errs, errors.New(what+" needs a folder of certificates"))
		}
		if strings.HasPrefix(e.Name, "relay") || strings.HasPrefix(e.Name, "backend-") {
			errs = append(errs, errors.New(what+": that name is kept for our own sections"))
		}
	}
	if !convention.IsSafeWord(s.ACMEThumbprint) {
		errs = append(errs, errors.New("the ACME thumbprint is not base64url"))
	}
	for _, port := range s.TCP {
		service := client.ServiceID{Namespace: port.Namespace, Name: port.Service}
		checked.TCP = append(checked.TCP, reconcile.TCPPort{Bind: bind("the TCP port of "+service.String(), cmp.Or(port.Bind, "?")), Source: port.Source, Service: service})
	}
	for _, service := range s.Edge.Services {
		if err := service.Validate(); err != nil {
			errs = append(errs, fmt.Errorf("the service %.80q %w", service.Namespace+"/"+service.Name, err))
		}
	}
	for host, namespace := range s.Domains {
		if strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(":;#", r) }) {
			errs = append(errs, fmt.Errorf("%q is not a domain", host))
		}
		name, path, _ := strings.Cut(host, "/")
		checked.Domains[strings.ToLower(name)+strings.TrimSuffix("/"+path, "/")] = namespace
	}
	return checked, errors.Join(errs...)
}

// normalBinds returns the binds in one canonical spelling, so that equal addresses compare equal. An invalid bind is left as it
// is.
func normalBinds(binds []string) []string {
	normal := make([]string, len(binds))
	for i, bind := range binds {
		parsed, _ := parseBind(bind)
		normal[i] = cmp.Or(parsed, bind)
	}
	return normal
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
	// The error can be ignored, since these addresses are used only for a warning.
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
