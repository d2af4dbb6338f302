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
	// missingCertificates stands for the folder of an empty storage, which the API does not tell.
	missingCertificates = "/SSL_CERTS_DIR"
)

// certificateMemory holds the PEM text of each of our files in the storage, by name, as far as it is known.
type certificateMemory struct {
	sync.Mutex
	stored   map[string]string
	listedAt time.Time
}

// CertificateFolder gives the folder of the API's certificate storage. known is false if that is empty, and the folder then only a placeholder.
func (t *Target) CertificateFolder(ctx context.Context) (folder string, known bool, err error) {
	files, err := fetch[[]listedFile](ctx, t.api, request{path: certificateStorage, long: true})
	if err != nil || len(files) == 0 {
		return missingCertificates, false, err
	}
	folder = path.Dir(files[0].File)
	return folder, true, convention.CheckPath(folder)
}

// StoreCertificates makes our files in the API's certificate storage these, given as PEM by file name, and has HAProxy load them.
// It touches no other file there.
func (t *Target) StoreCertificates(ctx context.Context, certificates map[string]string) error {
	t.certificates.Lock()
	defer t.certificates.Unlock()
	wanted := make(map[string]string, len(certificates))
	for name, text := range certificates {
		// The API would make the same change to the name.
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
		// A call that has failed may have had its effect.
		t.certificates.listedAt = time.Time{}
	}
	return errors.Join(faults...)
}

// listCertificates brings the memory in line with the storage, now and then.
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

// sameIfStored returns a text if a stored file appears to have it, or else "". The API gives no certificate back, only some facts of it.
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

// replaceCertificate leaves the rest to the API. From 3.2 on that changes the running worker, and before it queues a reload.
func (t *Target) replaceCertificate(ctx context.Context, name, text string) error {
	_, err := t.api.do(ctx, request{method: http.MethodPut, path: join(certificateStorage, name), long: true}.withText(text))
	return err
}

// createCertificate stores a new file. Before 3.2 the API then queues a reload. Later versions put the certificate into the
// running worker, but not into the list from which its listeners choose.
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
