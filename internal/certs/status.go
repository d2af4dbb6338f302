package certs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Due returns those of the hosts for which a certificate would be ordered.
func (m *Manager) Due(hosts []Host) []Host {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.due(hosts, time.Now())
}

// Status describes each host that has a certificate or needs one, and what is wrong.
func (m *Manager) Status() (all []models.CertificateStatus, problems []models.Problem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, subject := range slices.Sorted(maps.Keys(m.faults)) {
		problems = append(problems, problem.Warning(problem.CertificateFault, problem.About(problem.Certificate, subject), fmt.Sprintf("certificates: %s: %s", subject, m.faults[subject])))
	}
	now, statuses := time.Now(), map[string]models.CertificateStatus{}
	routed := map[string]bool{}
	for _, host := range m.hosts {
		routed[host.Name], routed[route.WildcardOf(host.Name)] = true, true
	}
	for host, served := range m.serving {
		// An ordered certificate that no route needs is left to expire. It is not listed, so that its expiry raises no alert.
		if c := served[0]; routed[host] || m.issued[host] != c.certificate {
			statuses[host] = models.CertificateStatus{Host: host, File: c.origin, Issuer: c.leaf.Issuer.CommonName, NotBefore: c.leaf.NotBefore, NotAfter: c.leaf.NotAfter}
		}
	}
	for _, host := range m.due(m.hosts, now) {
		status, r := statuses[host.Name], m.records[host.Name]
		status.Host, status.Ordering, status.LastError = host.Name, true, r.LastError
		if status.LastError == "" && m.faults[accountFault] != "" {
			status.LastError = accountFault + ": " + m.faults[accountFault]
		}
		if r.Holder == "" && r.Until.After(now) {
			status.NextTry = r.Until
		}
		statuses[host.Name] = status
	}
	for _, host := range m.hosts {
		status := statuses[host.Name]
		if wildcard := statuses[route.WildcardOf(host.Name)]; status.Host == "" {
			status = wildcard
		}
		if p, has := m.problemOf(host, m.firstToEnd(host.Name), status, now); has {
			problems = append(problems, problem.OfService(p, host.Namespace, host.Service))
		}
	}
	return slices.SortedFunc(maps.Values(statuses), func(a, b models.CertificateStatus) int { return cmp.Compare(a.Host, b.Host) }), problems
}

// firstToEnd returns the certificate that expires first among those that a host is served with, or nil if it has none.
func (m *Manager) firstToEnd(host string) *certificate {
	for _, name := range []string{host, route.WildcardOf(host)} {
		if served := m.serving[name]; len(served) > 0 {
			return slices.MinFunc(served, func(a, b candidate) int { return a.leaf.NotAfter.Compare(b.leaf.NotAfter) }).certificate
		}
	}
	return nil
}

// problemOf returns the problem with a routed host's certificate, if there is one. c is the certificate that the host is served
// with, or nil.
func (m *Manager) problemOf(host Host, c *certificate, status models.CertificateStatus, now time.Time) (p models.Problem, has bool) {
	subject := problem.About(problem.Certificate, host.Name)
	switch {
	case c == nil:
		message := fmt.Sprintf("%s has no certificate: %s", host.Name, cmp.Or(m.obstacle(host), status.LastError, "it is being ordered"))
		// Without ACME the host may be meant for plain HTTP alone.
		if status.LastError == "" && (status.Ordering || m.options.ACME.Email == "") {
			return problem.Warning(problem.CertificateMissing, subject, message), true
		}
		return problem.Error(problem.CertificateMissing, subject, message), true
	case c.invalidity(now) != "":
		return problem.Error(problem.CertificateInvalid, subject, fmt.Sprintf("the certificate of %s %s", host.Name, c.invalidity(now))), true
	case status.LastError != "" || now.After(c.lastPart(10)):
		message := fmt.Sprintf("the certificate of %s expires on %s: %s", host.Name, c.leaf.NotAfter.Format(time.DateOnly), cmp.Or(status.LastError, "renew it"))
		return problem.Warning(problem.CertificateExpiring, subject, message), true
	}
	return p, false
}
