package certs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// Due lists those of the hosts that would be ordered.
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
		problems = append(problems, models.Problem{Severity: models.SeverityWarning, Message: fmt.Sprintf("certificates: %s: %s", subject, m.faults[subject])})
	}
	now, byHost, statuses := time.Now(), map[string]*certificate{}, map[string]models.CertificateStatus{}
	routed := map[string]bool{}
	for _, host := range m.hosts {
		routed[host.Name], routed[wildcardOf(host.Name)] = true, true
	}
	for _, c := range m.serving {
		for _, host := range c.hosts() {
			// An ordered one that no route needs is left to expire, which must raise no alert.
			if byHost[host] == nil && (routed[host] || m.issued[host] != c) {
				byHost[host] = c
				statuses[host] = models.CertificateStatus{Host: host, File: c.origin, Issuer: c.leaf.Issuer.CommonName, NotAfter: c.leaf.NotAfter}
			}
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
		problem := models.Problem{Severity: models.SeverityError, Namespace: host.Namespace, Service: host.Service}
		switch c := cmp.Or(byHost[host.Name], byHost[wildcardOf(host.Name)]); {
		case c == nil:
			problem.Message = fmt.Sprintf("%s has no certificate: %s", host.Name, cmp.Or(m.obstacle(host), status.LastError, "it is being ordered"))
			// Without ACME the host may be meant for plain HTTP alone.
			if status.LastError == "" && (status.Ordering || m.options.ACME.Email == "") {
				problem.Severity = models.SeverityWarning
			}
		case c.invalidity(now) != "":
			problem.Message = fmt.Sprintf("the certificate of %s %s", host.Name, c.invalidity(now))
		case status.LastError != "" || now.After(c.lastPart(10)):
			problem.Severity = models.SeverityWarning
			problem.Message = fmt.Sprintf("the certificate of %s expires on %s: %s", host.Name, c.leaf.NotAfter.Format(time.DateOnly), cmp.Or(status.LastError, "renew it"))
		default:
			continue
		}
		problems = append(problems, problem)
	}
	return slices.SortedFunc(maps.Values(statuses), func(a, b models.CertificateStatus) int { return cmp.Compare(a.Host, b.Host) }), problems
}
