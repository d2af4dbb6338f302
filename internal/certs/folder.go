package certs

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

const maxFileSize = 1 << 20

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.-]`)

// The file name of a copy starts with one of these ranks, so that the operator's own files sort before ordered certificates.
const rankFile, rankIssued = "1", "2"

// servedName returns the file name for our copy of a certificate. It includes the original's base name, so that the copies sort
// like the operator's files.
func servedName(rank, name string) string {
	plain := unsafeInName.ReplaceAllString(filepath.Base(name), "_")
	return rank + "-" + plain[:min(len(plain), 100)] + "-" + convention.Digest(name)[:8] + ".pem"
}

func isFileCopy(name string) bool { return strings.HasPrefix(name, rankFile) }

// scan reads the operator's folder, and returns its certificates in the order of its files.
func (m *Manager) scan(now time.Time) (all []candidate) {
	m.mu.Lock()
	folder, hasIssued := m.options.Folder, len(m.issued) > 0
	m.mu.Unlock()
	var found []fileSet
	var err error
	if folder != "" {
		found, err = find(folder)
	}
	if errors.Is(err, fs.ErrNotExist) && isTraefikStore(folder) && hasIssued {
		// We have taken over Traefik's certificates, so its store may be deleted.
		err = nil
	}
	if m.Report("--cert-dir", err); err != nil {
		// We can't tell what an unreadable folder holds, so we keep serving the copies that we have.
		return m.served.copies(rankFile)
	}
	// The folder may be the very storage that a Mirror writes to.
	found = slices.DeleteFunc(found, func(paths fileSet) bool {
		return strings.HasPrefix(filepath.Base(paths[0]), convention.MirroredPrefix)
	})
	files := map[string]*watched{}
	for _, paths := range found {
		path := paths[0]
		w := m.files[path]
		if w == nil {
			w = &watched{good: m.served.copies(stemOf(path))}
		}
		w.refresh(paths, now)
		files[path] = w
		all = append(all, w.good...)
		fault := w.fault
		for _, one := range w.good {
			fault = errors.Join(fault, m.served.refused[one.file].cause)
		}
		m.Report(path, fault)
	}
	for _, path := range slices.Sorted(maps.Keys(m.files)) {
		isAbove := func(paths fileSet) bool { return strings.HasPrefix(path, paths[0]+"/") }
		switch {
		case files[path] != nil:
		case slices.ContainsFunc(found, isAbove):
			// The file lies in a folder that can't be read at the moment, so its last good content stays.
			files[path] = m.files[path]
			all = append(all, files[path].good...)
		default:
			m.Report(path, nil)
		}
	}
	m.files = files
	return all
}

// stemOf returns the prefix that the names of all copies from one file share. Traefik's store yields many copies.
func stemOf(path string) string { return strings.TrimSuffix(servedName(rankFile, path), ".pem") }

// watched is one of the operator's file sets.
type watched struct {
	stamp string
	// good is the last content that could be served. fault is what is wrong with the files at present.
	good  []candidate
	fault error
}

// refresh reads the files if they have changed.
func (w *watched) refresh(paths fileSet, now time.Time) {
	stamp, fault := stampOf(paths)
	if stamp == w.stamp {
		return
	}
	w.stamp, w.fault = stamp, fault
	switch {
	case fault != nil:
	case isTraefikStore(paths[0]):
		w.readStore(paths[0])
	default:
		w.readCertificate(paths, now)
	}
	if _, isUnread := errors.AsType[*fs.PathError](w.fault); isUnread {
		// The stamp does not show a new owner, or the end of an I/O error. So a file that could not be read is tried at each scan.
		w.stamp = ""
	}
}

// stampOf returns a text that changes whenever one of the files does. fault is set if a file is missing or too large.
func stampOf(paths fileSet) (stamp string, fault error) {
	limit := int64(maxFileSize)
	if isTraefikStore(paths[0]) {
		limit = maxTraefikStoreSize
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err == nil && info.Size() > limit {
			err = fmt.Errorf("it is larger than %d MiB", limit>>20)
		}
		if err != nil {
			stamp, fault = stamp+err.Error(), err
			continue
		}
		stamp += fmt.Sprint(info.ModTime().UnixNano(), info.Size(), info.Mode())
	}
	return stamp, fault
}

func (w *watched) readStore(path string) {
	var found []*certificate
	if found, w.fault = readTraefikStore(path); found == nil {
		return
	}
	w.good = nil
	for _, c := range found {
		w.good = append(w.good, candidate{c, stemOf(path) + "-" + convention.Digest(c.pem)[:8] + ".pem", c.hosts()})
	}
}

func (w *watched) readCertificate(paths fileSet, now time.Time) {
	next, err := read(paths...)
	switch w.fault = err; {
	case err != nil:
	case !next.isValid(now) && len(w.good) > 0 && w.good[0].isValid(now):
		if w.fault = errors.New("it " + next.invalidity(now)); !next.expired(now) {
			// The certificate is not valid yet. Clearing the stamp has it read again at each scan until it is.
			w.stamp = ""
		}
	default:
		next.origin = paths[0]
		w.good = []candidate{{next, servedName(rankFile, paths[0]), next.hosts()}}
	}
}

func read(paths ...string) (*certificate, error) {
	var data []byte
	for _, path := range paths {
		if strings.Contains(string(data), "PRIVATE KEY-----") {
			break
		}
		more, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		data = slices.Concat(data, more, []byte("\n"))
	}
	return parse(data)
}
