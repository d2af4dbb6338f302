package runtime

import (
	"context"
	"path/filepath"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// HAProxy treats a folder of certificates that a listener loads as a crt-list, with one line without options for each file.

// Certificates gives the fingerprint of each certificate that a worker has from a folder, by file name.
func (s *Socket) Certificates(ctx context.Context, worker plan.Worker, folder string) (map[string]string, error) {
	list := CertificateList{s, worker, folder}
	entries, err := list.Entries(ctx)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		paths = append(paths, entry.Certificate)
	}
	byPath, err := list.Fingerprints(ctx, paths)
	byName := map[string]string{}
	for path, fingerprint := range byPath {
		byName[filepath.Base(path)] = fingerprint
	}
	return byName, err
}

// SetCertificate adds, renews or, with an empty pem, removes a certificate of a folder that the worker has loaded.
func (s *Socket) SetCertificate(ctx context.Context, worker plan.Worker, path, pem string, isNew bool) error {
	list := CertificateList{s, worker, filepath.Dir(path)}
	if pem == "" {
		if err := list.expect(ctx, "del ssl crt-list "+list.Path+" "+path, "deleted"); err != nil {
			return err
		}
		return list.expect(ctx, "del ssl cert "+path, "deleted")
	}
	if err := list.SetCertificate(ctx, path, pem); err != nil || !isNew {
		return err
	}
	return list.expect(ctx, "add ssl crt-list "+list.Path+" "+path, "success")
}
