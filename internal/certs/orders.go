package certs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

// Host is a name that a namespace owns and routes on a TLS entrypoint.
type Host struct {
	Name, Namespace, Service string
	// Private means that the CA is unlikely to reach it over HTTP, so that is tried only without a DNS hook.
	Private bool
}

func (h Host) isWildcard() bool { return strings.HasPrefix(h.Name, "*") }

// ordersAtOnce is for each namespace, so that none waits for another.
const ordersAtOnce = 8

// obstacle says why a host can't be ordered.
func (m *Manager) obstacle(host Host) string {
	switch acme := m.options.ACME; {
	case acme.Email == "":
		return "put one into --cert-dir, or set --acme-email"
	case acme.Directory == LetsEncrypt && (!certmagic.SubjectQualifiesForPublicCert(host.Name) || !strings.Contains(host.Name, ".")):
		return "it is no public name, so Let's Encrypt issues none"
	case host.isWildcard() && acme.DNSHook == "":
		return "a wildcard needs --acme-dns-hook"
	}
	return ""
}

// due lists the hosts that need an order, now or once their back-off ends. The caller holds the lock.
func (m *Manager) due(hosts []Host, now time.Time) (due []Host) {
	for _, host := range hosts {
		wildcard := wildcardOf(host.Name)
		covered := m.fromFiles[host.Name] || m.fromFiles[wildcard] || host.Name != wildcard && !isDue(m.issued[wildcard], now)
		if !covered && isDue(m.issued[host.Name], now) && m.obstacle(host) == "" {
			due = append(due, host)
		}
	}
	return due
}

func (m *Manager) startOrders(ctx context.Context, ca *authority, orders *sync.WaitGroup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, busy := time.Now(), map[string]int{}
	for _, host := range m.ordering {
		busy[host.Namespace]++
	}
	for _, host := range m.due(m.hosts, now) {
		if _, running := m.ordering[host.Name]; running || busy[host.Namespace] >= ordersAtOnce || now.Before(m.records[host.Name].Until) {
			continue
		}
		m.ordering[host.Name] = host
		busy[host.Namespace]++
		orders.Go(func() {
			err := order{host: host, store: m.shared, limitsDomains: m.options.ACME.Directory == LetsEncrypt, obtain: ca.obtain, keep: m.keep}.run(ctx)
			if m.report("the ACME store", err); err != nil {
				sleep(ctx, 5*time.Second)
			}
			m.mu.Lock()
			defer m.mu.Unlock()
			delete(m.ordering, host.Name)
		})
	}
}

// keep takes in a host's record, and copies a new certificate to disk.
func (m *Manager) keep(key string, r record) {
	if r.Host == "" || key != hostKey(r.Host) {
		return
	}
	c, _ := parse([]byte(r.PEM))
	m.mu.Lock()
	before := m.issued[r.Host]
	isNew := c != nil && (before == nil || c.leaf.NotAfter.After(before.leaf.NotAfter))
	failedAgain := r.LastError != "" && r.Failures > m.records[r.Host].Failures
	if m.records[r.Host] = r; isNew {
		m.issued[r.Host] = c
	}
	started := m.started
	m.mu.Unlock()
	if !started {
		return
	}
	if failedAgain {
		m.options.Log.WithField("host", r.Host).Warn("ordering a certificate failed: " + r.LastError)
	}
	if isNew {
		m.options.Log.WithField("host", r.Host).Info("has a new certificate, valid until " + c.leaf.NotAfter.Format(time.RFC3339))
		_, err := m.local.update(context.Background(), key, func(own *record) bool { own.Host, own.PEM = r.Host, r.PEM; return true })
		m.report("the local ACME store", err)
		m.nudge()
	}
}

// openAccount takes the shared account, or else offers this replica's own, or a new one.
func (m *Manager) openAccount(ctx context.Context) (*authority, error) {
	_, fresh, keyErr := newKey()
	own, err := m.local.update(ctx, accountKey, unchanged)
	if err = errors.Join(keyErr, err); err != nil {
		return nil, err
	}
	if own.PEM != "" {
		fresh = own.PEM
	}
	shared, err := m.shared.update(ctx, accountKey, func(r *record) bool {
		if r.PEM != "" {
			return false
		}
		r.PEM = fresh
		return true
	})
	if errors.Is(err, client.ErrDenied) {
		err = fmt.Errorf("%w: the token needs the policy in deploy/policy-acme.hcl", err)
	}
	if err == nil {
		_, err = m.local.update(ctx, accountKey, func(r *record) bool { r.PEM = shared.PEM; return own.PEM != shared.PEM })
	}
	if err != nil {
		return nil, err
	}
	return newAuthority(m.options.ACME, m.local.folder, shared.PEM)
}
