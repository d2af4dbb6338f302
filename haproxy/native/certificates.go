package native

import (
	"context"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/crtlist"
)

// Certificates gives the SHA-1 fingerprint of each certificate that a worker has from a folder, by file name.
func (t *Target) Certificates(ctx context.Context, worker plan.Worker, folder string) (map[string]string, error) {
	return t.socket.Certificates(ctx, worker, folder)
}

// SetCertificate adds, renews or, with an empty pem, removes a certificate of a folder that the worker has
// loaded. It writes no file.
func (t *Target) SetCertificate(ctx context.Context, worker plan.Worker, path, pem string, isNew bool) error {
	if err := convention.CheckPath(path); err != nil {
		return err
	}
	return t.socket.SetCertificate(ctx, worker, path, pem, isNew)
}

// CertificateList gives a worker's copy of a crt-list. It is for this module's own use.
func (t *Target) CertificateList(worker plan.Worker, path string) crtlist.Running {
	return runtime.CertificateList{Socket: t.socket, Worker: worker, Path: path}
}
