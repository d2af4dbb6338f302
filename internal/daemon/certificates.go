package daemon

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// openCertificates returns nil if the daemon has no certificates to keep.
func (s *Setup) openCertificates(ctx context.Context, haproxy certs.HAProxy, log logrus.FieldLogger) (*certs.Manager, error) {
	if s.DataplaneURL != "" || !s.usesTLS() {
		return nil, nil
	}
	acme := certs.ACME{
		Email: s.ACMEEmail, Directory: cmp.Or(s.ACMEDirectory, certs.LetsEncrypt), CAFile: s.ACMECAFile, DNSHook: s.ACMEDNSHook,
		KeyID: s.ACMEKeyID, HMAC: s.ACMEHMAC, Namespace: s.ACMENamespace,
	}
	if s.ACMEStorage == "nomad" {
		_, sources, err := s.Sources()
		if err != nil || len(sources) == 0 {
			return nil, cmp.Or(err, errors.New("--acme-storage nomad uses the first source of the config file, and there is none"))
		}
		if acme.Nomad, err = sourceclient.New(sources[0].WithDefaults()); err != nil {
			return nil, err
		}
	}
	manager, err := certs.Open(ctx, certs.Options{Folder: s.CertDir, Served: s.servedCerts, StateDir: s.StateDir, ACME: acme, HAProxy: haproxy, Log: log})
	if err == nil {
		s.thumbprint = manager.Thumbprint()
	}
	return manager, err
}

// PreviewCertificates reads the certificates as the daemon would, into a temporary folder. The manager is nil without TLS.
func (s *Setup) PreviewCertificates(ctx context.Context, log logrus.FieldLogger) (manager *certs.Manager, cleanUp func(), err error) {
	dir, err := os.MkdirTemp("", "haproxy-nomad")
	if err != nil {
		return nil, func() {}, err
	}
	served := s.servedCerts
	s.servedCerts = filepath.Join(dir, "certs")
	if manager, err = s.openCertificates(ctx, nil, log); manager == nil || exists(served) {
		s.servedCerts = served
	}
	return manager, func() { _ = os.RemoveAll(dir) }, err
}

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
	for _, route := range routes {
		at := slices.IndexFunc(entrypoints, func(e models.Entrypoint) bool { return e.Name == route.Entrypoint && e.TLS })
		owner, known := owners[route.Backend]
		if at < 0 || !known || route.Refusal != "" || route.Host == plan.AnyHost {
			continue
		}
		private := !takesChallenges || !isPublic(entrypoints[at])
		// Routes are sorted by host.
		if last := len(hosts) - 1; last >= 0 && hosts[last].Name == route.Host {
			hosts[last].Private = hosts[last].Private && private
		} else {
			hosts = append(hosts, certs.Host{Name: route.Host, Namespace: owner.Namespace, Service: owner.Service, Private: private})
		}
	}
	return hosts
}
