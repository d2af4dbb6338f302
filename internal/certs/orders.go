package certs

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Host is a name that a namespace owns and routes on a TLS entrypoint.
type Host struct {
	Name, Namespace, Service string
	// Private means that the CA is unlikely to reach the host over HTTP. HTTP-01 is then tried only if DNS-01 can't be used.
	Private bool
}

// IsWildcard reports whether the name starts with "*".
func (h Host) IsWildcard() bool { return strings.HasPrefix(h.Name, "*") }

// ordersAtOnce is how many orders may run at the same time in one lane.
const ordersAtOnce = 8

// lane is a group of orders with its own limit, ordersAtOnce. So one namespace's orders don't wait for another's, quick HTTP-01
// orders don't wait for slow DNS-01 ones, and renewals don't wait for new hosts.
type lane struct {
	namespace string
	challenge challenge
	isRenewal bool
}

func (m *Manager) laneOf(host Host) lane {
	return lane{host.Namespace, m.options.ACME.challengeFor(host, m.records[host.Name]), m.issued[host.Name] != nil}
}

// obstacle says why no certificate can be ordered for a host, or returns "" if one can.
func (m *Manager) obstacle(host Host) string {
	switch acme := m.options.ACME; {
	case acme.Email == "":
		return "put one into --cert-dir, or set --acme-email"
	case net.ParseIP(host.Name) != nil:
		return "none is ordered for an IP address, so put one into --cert-dir"
	case m.hasPublicCA && !isPublicName(host.Name):
		return "it is no public name, so a public CA issues none"
	case host.IsWildcard() && !acme.HasDNS():
		return "a wildcard needs --acme-dns or --acme-dns-hook"
	}
	return ""
}

// withInheritedWildcards adds the wildcards from Traefik's store that cover some of the hosts. No route names them, but
// renewing one spares an order for each host under it. The caller holds the lock.
func (m *Manager) withInheritedWildcards(hosts []Host) []Host {
	if !m.options.ACME.HasDNS() {
		return hosts
	}
	more := map[string]Host{}
	for _, host := range hosts {
		wildcard := route.WildcardOf(host.Name)
		if c := m.issued[wildcard]; c != nil && c.inherited {
			more[wildcard] = Host{Name: wildcard, Namespace: host.Namespace, Service: host.Service}
		}
	}
	for _, host := range hosts {
		delete(more, host.Name)
	}
	return slices.AppendSeq(slices.Clip(hosts), maps.Values(more))
}

// due lists the hosts that need an order, now or once their back-off ends. The caller holds the lock.
func (m *Manager) due(hosts []Host, now time.Time) (due []Host) {
	hosts = m.withInheritedWildcards(hosts)
	// A wildcard that is due still covers its hosts, until the last tenth of its lifetime. Only if its renewal has failed until
	// then do they get orders of their own.
	covers := map[string]bool{}
	for _, host := range hosts {
		if c := m.issued[host.Name]; host.IsWildcard() && c != nil && now.Before(c.lastPart(10)) && m.obstacle(host) == "" {
			covers[host.Name] = true
		}
	}
	for _, host := range hosts {
		wildcard := route.WildcardOf(host.Name)
		isCovered := m.isCoveredByFile(host.Name) || host.Name != wildcard && (covers[wildcard] || !m.isDue(wildcard, now))
		if !isCovered && m.isDue(host.Name, now) && m.obstacle(host) == "" {
			due = append(due, host)
		}
	}
	return due
}

func (m *Manager) startOrders(ctx context.Context, ca *account, orders *sync.WaitGroup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, busy := time.Now(), map[lane]int{}
	for _, lane := range m.ordering {
		busy[lane]++
	}
	for _, host := range m.due(m.hosts, now) {
		lane := m.laneOf(host)
		if _, isRunning := m.ordering[host.Name]; isRunning || busy[lane] >= ordersAtOnce || now.Before(m.records[host.Name].Until) {
			continue
		}
		m.ordering[host.Name] = lane
		busy[lane]++
		o := order{
			host: host, current: m.issued[host.Name], acme: m.options.ACME, store: m.shared,
			limitsDomains: m.options.ACME.Directory == LetsEncrypt, obtain: ca.obtain, keep: m.keep,
		}
		orders.Go(func() { m.runOrder(ctx, o) })
	}
}

func (m *Manager) runOrder(ctx context.Context, o order) {
	err, host := o.run(ctx), o.host.Name
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.records[host]; err != nil && ctx.Err() == nil {
		message := "the ACME store: " + err.Error()
		if r.LastError != message {
			m.options.Log.WithField("host", host).Warn(message)
		}
		r.Holder, r.Until, r.LastError = "", time.Now().Add(5*time.Second), message
		m.records[host] = r
	}
	delete(m.ordering, host)
}

// keep updates the manager's state from a host's record. If the record has a new certificate, keep also copies that to the
// local store.
func (m *Manager) keep(key string, r record) {
	if r.Host == "" || key != hostKey(r.Host) {
		return
	}
	c := r.certificate()
	m.mu.Lock()
	isNew := c != nil && c.isNewerThan(m.issued[r.Host])
	// A record can arrive late, after its certificate has been replaced. Its Replace flag must then not apply to the newer
	// certificate.
	isOutdated := c != nil && m.issued[r.Host] != nil && m.issued[r.Host].isNewerThan(c)
	r.Replace = r.Replace && !isOutdated
	failedAgain := r.LastError != "" && r.Failures > m.records[r.Host].Failures
	m.records[r.Host] = r
	if isNew {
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
		_, err := m.local.update(context.Background(), key, func(own *record) bool {
			own.Host, own.PEM, own.ObtainedAt, own.Inherited = r.Host, r.PEM, r.ObtainedAt, r.Inherited
			return true
		})
		m.Report("the local ACME store", err)
		m.nudge()
	}
}

// shareRetry is the pause after share has failed.
const shareRetry = 30 * time.Second

// share writes to the shared store the certificates that only this replica has: those from Traefik's store, and those that it
// obtained before the store was shared.
func (m *Manager) share(ctx context.Context) {
	m.mu.Lock()
	var issued map[string]*certificate
	if m.hasUnshared && time.Now().After(m.shareAfter) {
		issued, m.hasUnshared = maps.Clone(m.issued), false
	}
	m.mu.Unlock()
	if issued == nil {
		return
	}
	var fault error
	for host, c := range issued {
		offer := func(r *record) bool {
			now := time.Now()
			if c.expired(now) || !c.isNewerThan(r.certificate()) || r.isHeld(now) {
				return false
			}
			*r = record{Host: host, PEM: c.pem, ObtainedAt: c.obtainedAt, Inherited: c.inherited}
			return true
		}
		// The error is dropped: a damaged file has been reported already.
		_, _ = m.local.update(ctx, hostKey(host), offer)
		r, err := m.shared.update(ctx, hostKey(host), offer)
		if err == nil {
			m.keep(hostKey(host), r)
		} else if m.options.ACME.Nomad != nil {
			fault = fmt.Errorf("other replicas lack our certificates, and may order them again: %w", err)
		}
	}
	m.Report("sharing certificates", fault)
	if fault != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.hasUnshared, m.shareAfter = true, time.Now().Add(shareRetry)
	}
}
