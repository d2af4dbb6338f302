package certs

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Which of the operator's files and of the ordered certificates are served.

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.-]`)

// A served name starts with one of these, which puts the operator's own files first.
const rankFile, rankIssued = "1", "2"

// servedName keeps the order of the operator's files.
func servedName(rank, name string) string {
	plain := unsafeInName.ReplaceAllString(filepath.Base(name), "_")
	return rank + "-" + plain[:min(len(plain), 100)] + "-" + convention.Digest(name)[:8] + ".pem"
}

// scan reads the operator's folder, and returns the served names in HAProxy's order.
func (m *Manager) scan(now time.Time) (names []string) {
	m.mu.Lock()
	folder := m.options.Folder
	m.mu.Unlock()
	var found [][]string
	var err error
	if folder != "" {
		found, err = find(folder)
	}
	if m.report("--cert-dir", err); err != nil {
		// A folder that can't be read says nothing about what is in it.
		for name, c := range m.served.stored {
			if m.files[name] == nil && strings.HasPrefix(name, rankFile) {
				m.files[name] = &watched{good: c}
			}
		}
		return slices.Sorted(maps.Keys(m.files))
	}
	// The folder may be the very storage that a Mirror writes to.
	found = slices.DeleteFunc(found, func(paths []string) bool {
		return strings.HasPrefix(filepath.Base(paths[0]), convention.MirroredPrefix)
	})
	files := map[string]*watched{}
	for _, paths := range found {
		name := servedName(rankFile, paths[0])
		w := m.files[name]
		if w == nil {
			w = &watched{good: m.served.stored[name]}
		}
		w.refresh(paths, now)
		w.path, files[name], names = paths[0], w, append(names, name)
		m.report(w.path, errors.Join(w.fault, m.served.refused[name].cause))
	}
	for name, w := range m.files {
		isAbove := func(paths []string) bool { return strings.HasPrefix(w.path, paths[0]+"/") }
		if files[name] == nil && slices.ContainsFunc(found, isAbove) {
			// It lies in a folder that can't be read now.
			files[name], names = w, append(names, name)
		} else if files[name] == nil {
			m.report(w.path, nil)
		}
	}
	m.files = files
	return names
}

func (m *Manager) refresh(ctx context.Context) error {
	now := time.Now()
	names := m.scan(now)
	m.mu.Lock()
	issued := maps.Clone(m.issued)
	m.mu.Unlock()
	wanted, fromFiles := map[string]*certificate{}, map[string]bool{}
	for _, w := range m.files {
		if w.good != nil && w.good.invalidity(now) == "" {
			for _, host := range w.good.hosts() {
				fromFiles[host] = true
			}
		}
	}
	hasValid := func(name string) bool { return fromFiles[name] || issued[name] != nil && !issued[name].expired(now) }
	replaced := func(host string) bool { return hasValid(host) || hasValid(route.WildcardOf(host)) }
	for _, name := range names {
		// HAProxy takes the first certificate with a name, whatever its dates.
		c := m.files[name].good
		if c == nil || c.invalidity(now) != "" && slices.ContainsFunc(c.hosts(), replaced) {
			continue
		}
		if wanted[name] = c; wanted[defaultName] == nil {
			wanted[defaultName] = c
		}
	}
	for host, c := range issued {
		if !fromFiles[host] && !fromFiles[route.WildcardOf(host)] && !c.expired(now) {
			wanted[servedName(rankIssued, host)] = c
		}
	}
	if before := m.served.stored[defaultName]; wanted[defaultName] == nil && before != nil && before.leaf.Subject.CommonName == standInHost {
		wanted[defaultName] = before
	} else if wanted[defaultName] == nil {
		var err error
		if wanted[defaultName], err = standIn(); err != nil {
			return err
		}
	}
	err := m.served.sync(ctx, wanted)
	err = errors.Join(err, m.mirror(ctx))
	var serving []*certificate
	for _, name := range slices.Sorted(maps.Keys(m.served.stored)) {
		c := m.served.stored[name]
		if same := wanted[name]; same != nil && same.pem == c.pem {
			c = same
		}
		if name != defaultName && m.served.hasLoaded(name) {
			serving = append(serving, c)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fromFiles, m.serving = fromFiles, serving
	return err
}

func (m *Manager) mirror(ctx context.Context) error {
	if m.options.Mirror == nil {
		return nil
	}
	texts := make(map[string]string, len(m.served.stored))
	for name, c := range m.served.stored {
		texts[name] = c.pem
	}
	return m.options.Mirror(ctx, texts)
}
