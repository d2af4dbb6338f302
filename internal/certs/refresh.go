package certs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// refresh has HAProxy serve the best of the operator's files and of the ordered certificates.
func (m *Manager) refresh(ctx context.Context) error {
	now := time.Now()
	files := m.scan(now)

	m.mu.Lock()
	if m.options.ACME.Email != "" {
		files = m.inherit(files, now)
	}
	m.fromFiles = map[string]bool{}
	for _, file := range files {
		for _, host := range file.names {
			m.fromFiles[host] = m.fromFiles[host] || file.isValid(now)
		}
	}
	candidates, clientCAs := append(files, m.issuedCandidates(now)...), m.clientCAs
	m.mu.Unlock()

	arranged, err := m.served.sync(ctx, candidates, clientCAs, now)
	serving := arranged.chosen
	if m.options.Mirror != nil {
		err = errors.Join(err, m.mirror(ctx, arranged))
		serving = arranged.asFolder()
		m.Report("the Data Plane API's storage", overruled(arranged.chosen, serving))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.serving = serving
	return err
}

// inherit moves the certificates from Traefik's store into issued, as if we had ordered them, and returns the other files. The
// caller holds the lock.
func (m *Manager) inherit(files []candidate, now time.Time) []candidate {
	return slices.DeleteFunc(files, func(file candidate) bool {
		for _, host := range file.names {
			if file.inherited && file.isValid(now) && file.isNewerThan(m.issued[host]) {
				m.issued[host], m.hasUnshared = file.certificate, true
			}
		}
		return file.inherited
	})
}

// issuedCandidates returns the ordered certificates that may be served. It leaves out those that have expired, and those that
// are no longer renewed because a file or a wildcard has taken their place. The caller holds the lock.
func (m *Manager) issuedCandidates(now time.Time) (candidates []candidate) {
	for _, host := range slices.Sorted(maps.Keys(m.issued)) {
		c, wildcard := m.issued[host], route.WildcardOf(host)
		givesWay := host != wildcard && m.isDue(host, now) && !m.isDue(wildcard, now)
		if !m.isCoveredByFile(host) && !givesWay && !c.expired(now) {
			candidates = append(candidates, candidate{c, servedName(rankIssued, host), []string{host}})
		}
	}
	return candidates
}

func (m *Manager) isCoveredByFile(host string) bool {
	return m.fromFiles[host] || m.fromFiles[route.WildcardOf(host)]
}

// CoveredHosts lists the hosts and wildcards that have a valid certificate in the operator's folder, and for which ACME
// therefore orders nothing. It returns nil without ACME.
func (m *Manager) CoveredHosts() (hosts []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for host, isValid := range m.fromFiles {
		if isValid && m.options.ACME.Email != "" {
			hosts = append(hosts, host)
		}
	}
	slices.Sort(hosts)
	return hosts
}

func (m *Manager) mirror(ctx context.Context, arranged arrangement) error {
	texts := make(map[string]string, len(arranged.certificates))
	for name, c := range arranged.certificates {
		texts[name] = c.pem
	}
	return m.options.Mirror(ctx, texts)
}

// overruled returns an error that names the first host for which HAProxy serves another certificate than the one we chose. It
// ignores a difference between two ordered certificates.
func overruled(chosen, serving map[string][]candidate) error {
	for _, host := range slices.Sorted(maps.Keys(serving)) {
		want, got := chosen[host][0], serving[host][0]
		if want.fingerprint != got.fingerprint && (want.origin != "" || got.origin != "") {
			return fmt.Errorf("HAProxy chooses by itself there, and gives %s %s in place of %s: remove one of them", host, got.source(), want.source())
		}
	}
	return nil
}
