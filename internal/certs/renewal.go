package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// This file decides when a certificate is renewed: by its age, on the CA's advice, or because the operator asks.

// shortLife is the lifetime below which Let's Encrypt asks for a renewal halfway through the lifetime.
const shortLife = 10 * 24 * time.Hour

// advised is the CA's advice on one certificate.
type advised struct {
	Advice
	fingerprint string
}

// renewalTime returns when a certificate is due. It follows the CA's advice if there is any, but leaves at least a sixth of the
// lifetime for retries. Without advice, it leaves a third of the lifetime, or half of a short one.
func renewalTime(c *certificate, advice advised) time.Time {
	if advice.fingerprint != c.fingerprint || advice.Start.IsZero() {
		if c.lifetime() < shortLife {
			return c.lastPart(2)
		}
		return c.lastPart(3)
	}
	// The point in the window is as good as random, and yet the same on each replica and after each restart.
	share := float64(crc32.ChecksumIEEE([]byte(c.fingerprint))) / math.MaxUint32
	picked := advice.Start.Add(time.Duration(share * float64(advice.End.Sub(advice.Start))))
	return slices.MinFunc([]time.Time{picked, c.lastPart(6)}, time.Time.Compare)
}

// isDue reports whether a host's ordered certificate is missing, or should be replaced. The caller holds the lock.
func (m *Manager) isDue(host string, now time.Time) bool {
	c := m.issued[host]
	return c == nil || m.records[host].Replace || now.After(renewalTime(c, m.advice[host]))
}

// followAdvice asks the CA when to renew each certificate in use: at the start, and again at the time that the CA names. That
// is also how we learn of a revocation.
func (m *Manager) followAdvice(ctx context.Context, ca Authority) {
	for ; ctx.Err() == nil; sleep(ctx, scanInterval) {
		for host, c := range m.lackingAdvice(time.Now()) {
			advice, err := ca.Advice(ctx, c.leaf)
			m.takeAdvice(host, c, advice, err)
		}
	}
}

func (m *Manager) lackingAdvice(now time.Time) map[string]*certificate {
	m.mu.Lock()
	defer m.mu.Unlock()
	lacking := map[string]*certificate{}
	for _, host := range m.withInheritedWildcards(m.hosts) {
		c, known := m.issued[host.Name], m.advice[host.Name]
		if c != nil && !c.expired(now) && !m.isCoveredByFile(host.Name) && (known.fingerprint != c.fingerprint || now.After(known.AskAgainAt)) {
			lacking[host.Name] = c
		}
	}
	return lacking
}

func (m *Manager) takeAdvice(host string, c *certificate, advice Advice, err error) {
	// The bounds and the usual interval are those that RFC 9773 suggests.
	const soonest, usual, latest, afterError = time.Minute, 6 * time.Hour, 24 * time.Hour, time.Hour
	m.mu.Lock()
	defer m.mu.Unlock()
	now, wait := time.Now(), usual
	if before := m.advice[host]; err != nil {
		m.options.Log.WithField("host", host).WithError(err).Debug("the CA gave no advice on the renewal")
		wait = afterError
		if before.fingerprint == c.fingerprint {
			advice.Start, advice.End = before.Start, before.End
		}
	}
	if !advice.AskAgainAt.IsZero() {
		wait = min(max(advice.AskAgainAt.Sub(now), soonest), latest)
	}
	advice.AskAgainAt = now.Add(wait)
	m.advice[host] = advised{advice, c.fingerprint}
}

// ErrUnderWay means that an order was begun, and has not ended yet.
var ErrUnderWay = errors.New("the order is under way")

// Renew orders a host's certificate now, regardless of back-off and quotas, and waits for the result. It returns the name that
// was ordered, which may be the host's wildcard. If ctx ends first, the error is ErrUnderWay.
func (m *Manager) Renew(ctx context.Context, host string) (name string, notAfter time.Time, err error) {
	name, before, err := m.renewable(strings.TrimSuffix(strings.ToLower(host), "."))
	if err != nil {
		return "", notAfter, err
	}
	r, err := m.shared.update(ctx, hostKey(name), func(r *record) bool {
		r.Host, r.Replace, r.Prompt = name, true, promptedByOperator
		if !r.isHeld(time.Now()) {
			r.Holder, r.Until = "", time.Time{}
		}
		return true
	})
	if err != nil {
		return name, notAfter, fmt.Errorf("the ACME store: %w", err)
	}
	m.keep(hostKey(name), r)
	for ; ctx.Err() == nil; sleep(ctx, hostsInterval) {
		// An error is retried, since the store may be unreachable for a moment. Prompt stays set until the order has ended.
		if r, err = m.shared.update(ctx, hostKey(name), unchanged); err != nil || r.Prompt != "" {
			continue
		}
		if c := r.certificate(); c != nil && c.isNewerThan(before) {
			return name, c.leaf.NotAfter, nil
		}
		return name, notAfter, errors.New(cmp.Or(r.LastError, "the order has failed"))
	}
	return name, notAfter, ErrUnderWay
}

// renewable returns the name to order for a host, which is the host itself or its wildcard, and that name's current
// certificate, which may be nil. Its error says why the host can't be renewed.
func (m *Manager) renewable(host string) (name string, current *certificate, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	hosts, wildcard := m.withInheritedWildcards(m.hosts), route.WildcardOf(host)
	find := func(name string) int { return slices.IndexFunc(hosts, func(h Host) bool { return h.Name == name }) }
	at := find(host)
	if c := m.issued[wildcard]; find(wildcard) >= 0 && (at < 0 || c != nil && time.Now().Before(c.lastPart(10))) {
		at = find(wildcard)
	}
	switch {
	case m.options.ACME.Email == "":
		return "", nil, errors.New("the daemon orders no certificates: set --acme-email")
	case at < 0:
		return "", nil, fmt.Errorf("no route on a TLS entrypoint has the host %.253q", host)
	case m.isCoveredByFile(host):
		return "", nil, fmt.Errorf("%s has a file in --cert-dir: replace or remove that", host)
	case m.obstacle(hosts[at]) != "":
		return "", nil, fmt.Errorf("%s can't be ordered: %s", hosts[at].Name, m.obstacle(hosts[at]))
	case hosts[at].Name != wildcard && !m.isDue(wildcard, time.Now()):
		return "", nil, fmt.Errorf("%s is served by the certificate of %s, and gets its own when that is due", host, wildcard)
	}
	return hosts[at].Name, m.issued[hosts[at].Name], nil
}
