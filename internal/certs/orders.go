package certs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Host is a name that a namespace owns and routes on a TLS entrypoint.
type Host struct {
	Name, Namespace, Service string
	// Private means that the CA is unlikely to reach it over HTTP, so that is tried only without a DNS hook.
	Private bool
}

// IsWildcard reports whether the name starts with "*".
func (h Host) IsWildcard() bool { return strings.HasPrefix(h.Name, "*") }

// ordersAtOnce is for each lane.
const ordersAtOnce = 8

// lane keeps a namespace's orders from waiting for another's, a quick one for a DNS hook, and a renewal for new hosts.
type lane struct {
	namespace      string
	byDNS, renewal bool
}

func (m *Manager) laneOf(host Host) lane {
	return lane{host.Namespace, m.options.ACME.DNSHook != "" && (host.Private || host.IsWildcard()), m.issued[host.Name] != nil}
}

// obstacle says why a host can't be ordered.
func (m *Manager) obstacle(host Host) string {
	switch acme := m.options.ACME; {
	case acme.Email == "":
		return "put one into --cert-dir, or set --acme-email"
	case acme.Directory == LetsEncrypt && !acme.Client.IsPublicName(host.Name):
		return "it is no public name, so Let's Encrypt issues none"
	case host.IsWildcard() && acme.DNSHook == "":
		return "a wildcard needs --acme-dns-hook"
	}
	return ""
}

// due lists the hosts that need an order, now or once their back-off ends. The caller holds the lock.
func (m *Manager) due(hosts []Host, now time.Time) (due []Host) {
	// A wildcard that is being renewed covers its hosts until that has failed for long.
	covers := map[string]bool{}
	for _, host := range hosts {
		if c := m.issued[host.Name]; host.IsWildcard() && c != nil && now.Before(c.lastPart(10)) {
			covers[host.Name] = true
		}
	}
	for _, host := range hosts {
		wildcard := route.WildcardOf(host.Name)
		covered := m.fromFiles[host.Name] || m.fromFiles[wildcard] || host.Name != wildcard && (covers[wildcard] || !isDue(m.issued[wildcard], now))
		if !covered && isDue(m.issued[host.Name], now) && m.obstacle(host) == "" {
			due = append(due, host)
		}
	}
	return due
}

func (m *Manager) startOrders(ctx context.Context, ca Authority, orders *sync.WaitGroup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, busy := time.Now(), map[lane]int{}
	for _, host := range m.ordering {
		busy[m.laneOf(host)]++
	}
	for _, host := range m.due(m.hosts, now) {
		if _, running := m.ordering[host.Name]; running || busy[m.laneOf(host)] >= ordersAtOnce || now.Before(m.records[host.Name].Until) {
			continue
		}
		m.ordering[host.Name] = host
		busy[m.laneOf(host)]++
		orders.Go(func() {
			obtainFromCA := func(ctx context.Context, host Host) (string, error) { return obtain(ctx, ca, host) }
			err := order{host: host, store: m.shared, limitsDomains: m.options.ACME.Directory == LetsEncrypt, obtain: obtainFromCA, keep: m.keep}.run(ctx)
			m.mu.Lock()
			defer m.mu.Unlock()
			if r := m.records[host.Name]; err != nil && ctx.Err() == nil {
				message := "the ACME store: " + err.Error()
				if r.LastError != message {
					m.options.Log.WithField("host", host.Name).Warn(message)
				}
				r.Holder, r.Until, r.LastError = "", time.Now().Add(5*time.Second), message
				m.records[host.Name] = r
			}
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

// share offers the shared store the certificates that this replica got before it had one.
func (m *Manager) share(ctx context.Context) error {
	if m.shared == store(m.local) {
		return nil
	}
	// A damaged file has been reported.
	records, _ := m.local.all(ctx)
	for key, own := range records {
		if c, _ := parse([]byte(own.PEM)); own.Host == "" || isDue(c, time.Now()) {
			continue
		}
		_, err := m.shared.update(ctx, key, func(r *record) bool {
			if r.PEM != "" || r.Holder != "" {
				return false
			}
			*r = record{Host: own.Host, PEM: own.PEM}
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// openAccount takes the shared account, or else offers this replica's own, or a new one.
func (m *Manager) openAccount(ctx context.Context) (ca Authority, thumbprint string, err error) {
	_, fresh, keyErr := newKey()
	own, err := m.local.update(ctx, accountKey, unchanged)
	if err = errors.Join(keyErr, err); err != nil {
		return nil, "", err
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
	if err == nil {
		thumbprint, err = m.options.ACME.Client.Thumbprint(shared.PEM)
	}
	if err != nil {
		return nil, "", err
	}
	ca, err = m.options.ACME.Client.Open(m.options.ACME, m.local.folder, shared.PEM)
	return ca, thumbprint, err
}
