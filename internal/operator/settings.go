// Package operator runs a provider with what its operator has set: entrypoints, policies and certificates. The daemon and a
// host that embeds the provider share it.
package operator

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/crtlist"
	"github.com/haproxynomad/haproxy-nomad/models"
)

var base64URL = regexp.MustCompile(`^[A-Za-z0-9_-]*$`)

// Settings are what the operator has configured, together with the values that follow from that.
type Settings struct {
	Routing
	ACME
	// File is the config file, or the zero value without one.
	File configuration.File
	// Sources gives the sources that are not made over REST, and says where they come from.
	Sources  func() (origin string, sources []models.Nomad, err error)
	StateDir string
	// Client is nil in a program without ACME.
	Client certs.Client
	// CertCopies is the folder for our checked copies of the certificates. ServedCerts is the folder that HAProxy loads. They
	// are the same unless HAProxy is behind a Data Plane API.
	CertCopies, ServedCerts string
	// ServesFolder means that HAProxy loads every file in ServedCerts instead of our crt-list, as it does behind a Data Plane
	// API.
	ServesFolder bool
	// Thumbprint is the thumbprint of the ACME account's key.
	Thumbprint string
	// CoveredHosts are the hosts and wildcards for which ACME orders nothing. See nomad.Ingress.CoveredHosts.
	CoveredHosts []string
	// APIBinds are the addresses on which the program itself listens. See nomad.Ingress.APIBinds.
	APIBinds []string
}

// Check refuses settings that don't go together.
func (s Settings) Check() error {
	own, _ := filepath.Abs(s.CertDir)
	_, resolversErr := s.resolvers()
	switch {
	case resolversErr != nil:
		return resolversErr
	case !slices.Contains([]Choice{"", "cloudflare", "route53", "rfc2136"}, s.ACMEDNS):
		return errors.New("--acme-dns must be cloudflare, route53 or rfc2136: for another provider, use --acme-dns-hook")
	case s.ACMEDNS != "" && s.ACMEDNSHook != "":
		return errors.New("--acme-dns and --acme-dns-hook can't both be set")
	case s.ACMEEmail == "" && (s.ACMEDNS != "" || s.ACMEProfile != ""):
		return errors.New("--acme-dns and --acme-profile need --acme-email")
	case s.UsesTLS() && s.CertDir == "" && s.ACMEEmail == "":
		return errors.New("--https-bind needs --cert-dir or --acme-email, as does an entrypoint with tls")
	case s.ACMEEmail != "" && (!s.UsesTLS() || !strings.Contains(s.ACMEEmail, "@")):
		return errors.New("--acme-email needs an email address, and --https-bind or an entrypoint with tls")
	case s.ACMEDirectory != "" && !strings.HasPrefix(s.ACMEDirectory, "https://"):
		return errors.New("--acme-directory must be an https URL")
	case (s.ACMEKeyID == "") != (s.ACMEHMAC == ""):
		return errors.New("--acme-eab-key-id and --acme-eab-hmac go together")
	case !base64URL.MatchString(s.ACMEHMAC):
		return errors.New("--acme-eab-hmac must be in base64url without padding, as the CA gives it")
	case s.HTTPSRedirect && (s.HTTPBind == "" || s.HTTPSBind == ""):
		return errors.New("--https-redirect needs --http-bind and --https-bind")
	case s.ACMEEmail != "" && s.Client == nil:
		return errors.New("acme_email is set, and this program was built without ACME: see the package embedded/acme")
	case s.UsesTLS() && s.CertDir != "" && strings.HasPrefix(own+"/", s.CertCopies+"/"):
		return fmt.Errorf("--cert-dir can't be in %s, where the daemon keeps its copies: choose another folder", s.CertCopies)
	}
	return nil
}

// UsesTLS reports whether some entrypoint needs certificates.
func (s Settings) UsesTLS() bool {
	return s.HTTPSBind != "" || slices.ContainsFunc(s.File.Edge.Entrypoints, func(e models.Entrypoint) bool { return e.TLS })
}

// Ingress returns what the operator has set about listeners and hosts.
func (s Settings) Ingress() nomad.Ingress {
	ingress := nomad.Ingress{
		HTTPBind: string(s.HTTPBind), HTTPSBind: string(s.HTTPSBind), CertDir: s.ServedCerts, ACMEThumbprint: s.Thumbprint, BackendCAFile: s.BackendCAFile,
		Domains: map[string]string{}, Edge: s.File.Edge, HTTPSRedirect: s.HTTPSRedirect, APIBinds: s.APIBinds, CoveredHosts: s.CoveredHosts,
	}
	if s.ServedCerts != "" && !s.ServesFolder {
		ingress.CertList = crtlist.PathOf(s.ServedCerts)
	}
	ingress.UnverifiedTransports = strings.FieldsFunc(strings.ToLower(string(s.UnverifiedTransports)), func(r rune) bool { return r == ',' || r == ' ' })
	if networks := strings.Split(string(s.TrustedProxies), ","); s.TrustedProxies != "" {
		ingress.TrustedProxies = slices.DeleteFunc(networks, func(word string) bool { return strings.EqualFold(word, "none") })
	}
	for _, port := range s.File.TCP {
		ingress.TCP = append(ingress.TCP, nomad.TCPPort(port))
	}
	for _, domain := range s.File.Domains {
		ingress.Domains[domain.Host] = domain.Namespace
	}
	return ingress
}

// Apply gives a provider the sources and the ingress. An error changes nothing.
func (s Settings) Apply(provider *nomad.Provider) error {
	origin, sources, err := s.Sources()
	if err != nil {
		return err
	}
	ingress := s.Ingress()
	if err := ingress.Validate(); err != nil {
		return err
	}
	if err := provider.SetFileSources(origin, sources); err != nil {
		return err
	}
	return provider.SetIngress(ingress)
}
