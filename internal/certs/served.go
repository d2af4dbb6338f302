package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// HAProxy changes the certificates of a running worker. native.Target is one.
type HAProxy interface {
	Worker(ctx context.Context) (plan.Worker, error)
	// Certificates gives the SHA-1 fingerprint of each that the worker has from a folder, by file name. It is empty if no listener uses the folder.
	Certificates(ctx context.Context, worker plan.Worker, folder string) (map[string]string, error)
	// SetCertificate adds, renews or, with an empty pem, removes one.
	SetCertificate(ctx context.Context, worker plan.Worker, path, pem string, isNew bool) error
}

// defaultName sorts first, which makes it the certificate for a name that no other has.
const defaultName = "0-default.pem"

// ourName matches the files that we write. Any other is left as it is.
var ourName = regexp.MustCompile(`^(0-default|[12]-.*-[0-9a-f]{8})\.pem$`)

// served is the folder that HAProxy loads. It holds only whole, checked files, so that no reload can fail on one.
type served struct {
	folder  string
	haproxy HAProxy
	stored  map[string]*certificate
	// loaded has the fingerprints of worker.
	worker plan.Worker
	loaded map[string]string
	// refused keeps HAProxy from being asked again about the same content.
	refused map[string]refusal
}

type refusal struct {
	pem   string
	cause error
}

func openServed(folder string, haproxy HAProxy) (*served, error) {
	s := &served{folder: folder, haproxy: haproxy, stored: map[string]*certificate{}, refused: map[string]refusal{}}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if !ourName.MatchString(entry.Name()) {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		if c, readErr := read(path); readErr == nil {
			s.stored[entry.Name()] = c
		} else {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return s, err
}

// sync makes the folder, and the worker if one runs, hold just these.
func (s *served) sync(ctx context.Context, wanted map[string]*certificate) error {
	err := s.readWorker(ctx)
	if errors.Is(err, plan.ErrUnavailable) {
		err = nil
	}
	maps.DeleteFunc(s.refused, func(name string, r refusal) bool { return wanted[name] == nil || wanted[name].pem != r.pem })
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		c, before := wanted[name], s.stored[name]
		changed := before == nil || before.pem != c.pem
		if s.refused[name].cause != nil {
			continue
		}
		// The worker is asked first: what it refuses would also fail its next reload.
		if len(s.loaded) > 0 && (changed || s.loaded[name] != c.fingerprint) {
			if refused := s.set(ctx, name, c); errors.Is(refused, convention.ErrNeedsReload) {
				err = errors.Join(err, fmt.Errorf("%s: %w", cmp.Or(c.origin, name), refused))
			} else if refused != nil {
				s.refused[name] = refusal{c.pem, refused}
				continue
			}
		}
		if changed {
			err = errors.Join(err, s.write(name, c))
		}
	}
	for name := range s.stored {
		if wanted[name] == nil {
			delete(s.stored, name)
			for _, ending := range append(companions(), "") {
				err = errors.Join(err, os.RemoveAll(filepath.Join(s.folder, name+ending)))
			}
		}
	}
	for name := range s.loaded {
		if wanted[name] == nil && ourName.MatchString(name) {
			err = errors.Join(err, s.set(ctx, name, &certificate{}))
		}
	}
	return err
}

// hasLoaded is false if the worker is known to lack a file.
func (s *served) hasLoaded(name string) bool { return len(s.loaded) == 0 || s.loaded[name] != "" }

func (s *served) readWorker(ctx context.Context) error {
	if s.haproxy == nil {
		return nil
	}
	worker, err := s.haproxy.Worker(ctx)
	if err == nil && worker != s.worker {
		s.loaded, err = s.haproxy.Certificates(ctx, worker, s.folder)
	}
	if s.worker = worker; err != nil {
		s.worker, s.loaded = "", nil
	}
	return err
}

// set returns HAProxy's refusal. A worker that has gone is read anew next time.
func (s *served) set(ctx context.Context, name string, c *certificate) error {
	if s.loaded == nil {
		return nil
	}
	err := s.haproxy.SetCertificate(ctx, s.worker, filepath.Join(s.folder, name), c.pem, s.loaded[name] == "")
	switch {
	case errors.Is(err, plan.ErrUnavailable):
		s.worker, s.loaded = "", nil
		return nil
	case c.pem == "":
		delete(s.loaded, name)
	case err == nil:
		s.loaded[name] = c.fingerprint
	}
	return err
}

func (s *served) write(name string, c *certificate) error {
	files := map[string][]byte{name: []byte(c.pem)}
	for _, ending := range companions() {
		if err := os.RemoveAll(filepath.Join(s.folder, name+ending)); err != nil {
			return err
		}
		if data, err := os.ReadFile(c.origin + ending); err == nil && c.origin != "" {
			files[name+ending] = data
		}
	}
	// HAProxy would try to load a temporary file in the folder.
	staged := s.folder + ".next"
	for file, data := range files {
		if err := atomicfile.Write(staged, data, 0o600); err != nil {
			return err
		}
		if err := os.Rename(staged, filepath.Join(s.folder, file)); err != nil {
			return fmt.Errorf("storing a certificate: %w", err)
		}
	}
	s.stored[name] = c
	return nil
}
