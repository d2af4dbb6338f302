package daemon

import (
	"context"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/crtlist"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
)

// PreviewCertificates reads the certificates as the daemon would, but writes the copies to a temporary folder, which cleanUp
// removes. The manager is nil if the daemon would manage no certificates.
func (s *Setup) PreviewCertificates(ctx context.Context, log logrus.FieldLogger) (manager *certs.Manager, cleanUp func(), err error) {
	settings := s.settings()
	if !settings.UsesTLS() {
		return nil, func() {}, nil
	}
	if s.DataplaneURL != "" && !s.previewStorage(ctx, &settings) {
		return nil, func() {}, nil
	}
	dir, err := os.MkdirTemp("", "haproxy-nomad")
	if err != nil {
		return nil, func() {}, err
	}
	settings.CertCopies = filepath.Join(dir, "certs")
	if manager, err = settings.OpenCertificates(ctx, certs.Options{Log: log}); manager != nil {
		s.thumbprint, s.coveredHosts = manager.Thumbprint(), manager.CoveredHosts()
		if s.DataplaneURL == "" && !exists(crtlist.PathOf(s.servedCerts)) {
			s.servedCerts = settings.CertCopies
		}
	}
	return manager, func() { _ = os.RemoveAll(dir) }, err
}

// previewStorage reports whether the daemon would upload certificates to the Data Plane API. It ignores errors, since other
// checks report an API that does not answer.
func (s *Setup) previewStorage(ctx context.Context, settings *operator.Settings) (uploads bool) {
	target, release, err := s.OpenTarget(true)
	if err != nil {
		return false
	}
	defer release()
	storage, _ := target.(operator.CertificateStorage)
	uploads, _ = settings.UseStorage(ctx, storage)
	s.servedCerts = settings.ServedCerts
	return uploads
}
