package dataplane

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-openapi/strfmt"
	"github.com/haproxytech/client-native/v5/misc"
	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const certificatesKind = "ssl_certificates"

func (f *fake) serveStorage() {
	for _, kind := range []string{"maps", "general", certificatesKind} {
		s := fakeStorage{f, kind, filepath.Join(f.storage, kind)}
		testbed.Must(f.t, os.Mkdir(s.dir, 0o700))
		f.handle("GET", s.list, "storage/"+kind)
		f.handle("POST", s.create, "storage/"+kind)
		f.handle("GET", s.get, "storage/"+kind+"/{name}")
		f.handle("PUT", s.replace, "storage/"+kind+"/{name}")
		f.handle("DELETE", func(_ http.ResponseWriter, r *http.Request) error { return asNotFound(os.Remove(s.path(r))) }, "storage/"+kind+"/{name}")
	}
	if f.dialect == v3 {
		f.handle("POST", func(_ http.ResponseWriter, r *http.Request) error {
			entry, err := decode[listedFile](r)
			if err == nil {
				err = f.expectReply("Success", "add ssl crt-list "+parameter(r, "name")+" "+entry.File)
			}
			return err
		}, "runtime/ssl_crt_lists/entries")
	}
}

// fakeStorage is one folder of the API's.
type fakeStorage struct {
	*fake
	kind, dir string
}

func (s fakeStorage) path(r *http.Request) string { return filepath.Join(s.dir, r.PathValue("name")) }

func (s fakeStorage) list(w http.ResponseWriter, _ *http.Request) error {
	files, err := filepath.Glob(filepath.Join(s.dir, "*"))
	list := []map[string]string{}
	for _, file := range files {
		list = append(list, map[string]string{"file": file})
	}
	return errors.Join(err, answer(w, http.StatusOK, list))
}

func (s fakeStorage) get(w http.ResponseWriter, r *http.Request) error {
	text, err := os.ReadFile(s.path(r))
	if err != nil {
		return asNotFound(err)
	}
	if s.kind != certificatesKind {
		_, err = w.Write(text)
		return err
	}
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, models.SslCertificate{Size: new(int64(len(text))), NotAfter: new(strfmt.DateTime(pair.Leaf.NotAfter))})
}

func readUpload(r *http.Request) (name string, text []byte, err error) {
	upload, header, err := r.FormFile("file_upload")
	if err != nil {
		return "", nil, failure{http.StatusBadRequest, err.Error()}
	}
	defer upload.Close()
	text, err = io.ReadAll(upload)
	return misc.SanitizeFilename(header.Filename), text, err
}

func (s fakeStorage) create(w http.ResponseWriter, r *http.Request) error {
	name, text, err := readUpload(r)
	if err != nil {
		return err
	}
	path := filepath.Join(s.dir, name)
	if _, err := os.Stat(path); err == nil {
		return failure{http.StatusConflict, "file " + path + " already exists"}
	}
	if err := atomicfile.Write(path, text, 0o600); err != nil {
		return err
	}
	status := http.StatusCreated
	if s.kind == certificatesKind {
		status = s.loadCertificate(path, text, true)
	}
	return answer(w, status, map[string]string{"file": path})
}

func (s fakeStorage) replace(w http.ResponseWriter, r *http.Request) error {
	var text []byte
	var err error
	if s.kind == "general" && s.dialect == v3 {
		_, text, err = readUpload(r)
	} else {
		text, err = readBody(r, "text/plain")
	}
	if err == nil {
		err = atomicfile.Write(s.path(r), text, 0o600)
	}
	switch {
	case err != nil, parameter(r, "skip_reload") == "true":
	case s.kind == certificatesKind:
		w.WriteHeader(s.loadCertificate(s.path(r), text, false))
	default:
		s.t.Errorf("PUT %s reloads", r.URL)
	}
	return err
}

// loadCertificate gives the status of the reply. Version 3 tries the worker first. Otherwise the API queues a reload, which the fake makes at once.
func (f *fake) loadCertificate(path string, text []byte, isNew bool) int {
	var err error
	if f.dialect == v3 && isNew {
		err = f.expectReply("New empty certificate", "new ssl cert "+path)
	}
	if f.dialect == v3 && err == nil {
		payload := strings.ReplaceAll(strings.TrimSpace(string(text)), "\n\n", "\n")
		err = cmp.Or(f.expectReply("Transaction", "set ssl cert "+path+" <<\n"+payload+"\n"), f.expectReply("Success", "commit ssl cert "+path))
	}
	if f.dialect == v3 && err == nil {
		return http.StatusOK
	}
	// As in a queued reload, the caller does not learn how it went.
	_ = f.reload()
	return http.StatusAccepted
}

func (f *fake) expectReply(want, command string) error {
	reply, err := (&testbed.HAProxy{MasterSocket: f.haproxy.StatsSocket()}).Master(command)
	if err == nil && !strings.Contains(reply, want) {
		err = errors.New(reply)
	}
	return err
}
