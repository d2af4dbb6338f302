package dataplane

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

const (
	certificateStorage = "storage/ssl_certificates"
	// missingCertificates is a placeholder for the storage's folder. The API reveals that folder only in the paths of its
	// files, so it is unknown while the storage is empty.
	missingCertificates = "/SSL_CERTS_DIR"
)

// certificateMemory holds the PEM text of each of our files in the storage, by name, as far as it is known.
type certificateMemory struct {
	sync.Mutex
	stored   map[string]string
	listedAt time.Time
}

// CertificateFolder returns the folder of the API's certificate storage. If the storage is empty, known is false and
// folder is only a placeholder.
func (t *Target) CertificateFolder(ctx context.Context) (folder string, known bool, err error) {
	files, err := fetch[[]listedFile](ctx, t.api, request{path: certificateStorage, long: true})
	if err != nil || len(files) == 0 {
		return missingCertificates, false, err
	}
	folder = path.Dir(files[0].File)
	return folder, true, convention.CheckPath(folder)
}

// StoreCertificates adds, replaces and deletes our files in the API's certificate storage so that they match certificates, and
// has HAProxy load them. certificates holds PEM texts by file name. No other file in the storage is touched.
func (t *Target) StoreCertificates(ctx context.Context, certificates map[string]string) error {
	t.certificates.Lock()
	defer t.certificates.Unlock()
	wanted := make(map[string]string, len(certificates))
	for name, text := range certificates {
		// The API replaces the dots in a file's name by "_", so do the same here to get the name that it will list.
		wanted[convention.MirroredPrefix+strings.ReplaceAll(strings.TrimSuffix(name, ".pem"), ".", "_")+".pem"] = text
	}
	if err := t.listCertificates(ctx, wanted); err != nil {
		return err
	}
	var faults []error
	stored := t.certificates.stored
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		text, exists := stored[name]
		if exists && text == wanted[name] {
			continue
		}
		store := t.createCertificate
		if exists {
			store = t.replaceCertificate
		}
		if err := store(ctx, name, wanted[name]); err != nil {
			faults = append(faults, err)
			continue
		}
		stored[name] = wanted[name]
	}
	for name := range stored {
		if _, isWanted := wanted[name]; isWanted {
			continue
		}
		remove := request{method: http.MethodDelete, path: join(certificateStorage, name)}
		if _, err := t.api.do(ctx, remove.with(string(skipReload), "true")); ignoreNotFound(err) != nil {
			faults = append(faults, err)
			continue
		}
		delete(stored, name)
		t.workers.storedWithoutReload(time.Now())
	}
	if len(faults) > 0 {
		// A call that failed may still have taken effect, so list the storage again next time.
		t.certificates.listedAt = time.Time{}
	}
	return errors.Join(faults...)
}

// listCertificates refreshes t.certificates from the storage, at most once in each supportCheckInterval.
func (t *Target) listCertificates(ctx context.Context, wanted map[string]string) error {
	memory := &t.certificates
	if time.Since(memory.listedAt) < supportCheckInterval {
		return nil
	}
	files, err := fetch[[]listedFile](ctx, t.api, request{path: certificateStorage, long: true})
	if err != nil {
		return err
	}
	stored := map[string]string{}
	for _, f := range files {
		name := path.Base(f.File)
		if !strings.HasPrefix(name, convention.MirroredPrefix) {
			continue
		}
		text, isKnown := memory.stored[name]
		if !isKnown && wanted[name] != "" {
			if text, err = t.sameIfStored(ctx, name, wanted[name]); err != nil {
				return err
			}
		}
		stored[name] = text
	}
	memory.stored, memory.listedAt = stored, time.Now()
	return nil
}

// sameIfStored returns text if the stored file appears to hold it, and otherwise "". The API does not return a certificate's
// content, so only the size and the expiry date are compared.
func (t *Target) sameIfStored(ctx context.Context, name, text string) (string, error) {
	facts, err := fetch[struct {
		Size     int
		NotAfter time.Time `json:"not_after"`
	}](ctx, t.api, request{path: join(certificateStorage, name)})
	pair, parseErr := tls.X509KeyPair([]byte(text), []byte(text))
	if err != nil || parseErr != nil || facts.Size != len(text) || !facts.NotAfter.Equal(pair.Leaf.NotAfter) {
		return "", ignoreNotFound(err)
	}
	return text, nil
}

// replaceCertificate replaces a stored file, and the API then makes HAProxy load it. From 3.2 on, the API updates the running
// worker. Earlier versions queue a reload.
func (t *Target) replaceCertificate(ctx context.Context, name, text string) error {
	_, err := t.api.do(ctx, request{method: http.MethodPut, path: join(certificateStorage, name), long: true}.withText(text))
	return err
}

// createCertificate stores a new file. Before 3.2, the API then queues a reload. Later versions put the certificate into the
// running worker, but not into the crt-list from which its listeners choose, so this function adds it there.
func (t *Target) createCertificate(ctx context.Context, name, text string) error {
	d, err := t.api.dialect(ctx)
	if err != nil {
		return err
	}
	created, err := fetch[listedFile](ctx, t.api, upload(http.MethodPost, certificateStorage, name, text))
	if err != nil || d == v2 {
		return err
	}
	add := request{method: http.MethodPost, path: "runtime/ssl_crt_lists/entries"}.with("name", path.Dir(created.File))
	if _, err := t.api.do(ctx, withJSON(add, map[string]string{"file": created.File})); err != nil {
		t.workers.storedWithoutReload(time.Now())
	}
	return nil
}
