package metrics

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// statusTimeout is half of Prometheus's default scrape timeout. If the provider hangs, the scrape then still succeeds, and
// shows that the status is unavailable.
const statusTimeout = 5 * time.Second

// collector derives its series from the status on each scrape, so that a source's or a server's series disappear along with it.
type collector struct {
	source StatusSource
	all    []*prometheus.Desc

	statusAvailable, syncAge, nomadErrors, problems, rejected   metric
	slotsUsed, slotsFree, serversUp, serverInfo                 metric
	requestRate, errorRate, latency, serviceErrors, stale       metric
	certificateStart, certificateExpiry, certificateFailing     metric
	refusalRate, entrypointRefusals, serviceRate, serviceActive metric
	waiting, maintenance                                        metric
	reachable, haproxyErrors, reloads                           metric
}

func newCollector(source StatusSource) *collector {
	c := &collector{source: source}
	c.statusAvailable = c.gauge("status_available", "Whether the source's status could be read for this scrape.", "source")
	c.syncAge = c.gauge("sync_age_seconds", "Time since an enabled source was last known to be current; +Inf before its first sync.", "source")
	c.nomadErrors = c.counter("nomad_errors_total", "Failed requests to Nomad.", "source")
	c.problems = c.gauge("problems", "Things that are wrong now.", "source", "severity")
	c.rejected = c.gauge("rejected_services", "Services that are left out, wholly or in part, though nobody asked for that.", "source")
	c.slotsUsed = c.gauge("slots_used", "Slots of a backend that hold an instance.", "source", "proxy")
	c.slotsFree = c.gauge("slots_free", "Slots of a backend that can be filled without a reload.", "source", "proxy")
	c.serversUp = c.gauge("servers_up", "Servers of a backend that are up.", "source", "proxy")
	// The label is nomad_job because Prometheus sets "job" itself, and would rename ours.
	c.serverInfo = c.gauge("server_info", "The Nomad instance in a slot. Always 1.",
		"source", "proxy", "server", "namespace", "service", "nomad_job", "group", "allocation", "node")
	c.requestRate = c.gauge("requests_per_second", "Recent requests to a backend that has had some in the last minutes.", "source", "proxy")
	c.errorRate = c.gauge("errors_per_second", "Those of them that got 5xx, or no connection.", "source", "proxy")
	c.refusalRate = c.gauge("refusals_per_second", "Those of them that got 4xx, from a policy or an instance.", "source", "proxy")
	c.entrypointRefusals = c.gauge("entrypoint_refusals_per_second", "Recent 4xx replies of an entrypoint, also those that no backend saw.", "entrypoint")
	c.serviceRate = c.gauge("service_requests_per_second", "Recent requests to all backends of a service; 0 while it is idle.", "source", "namespace", "service")
	c.serviceActive = c.gauge("service_active_requests", "Requests that are under way or waiting; 0 while it is idle.", "source", "namespace", "service")
	c.latency = c.gauge("latency_seconds", "Mean time until a reply begins, over its last 1024 requests.", "source", "proxy")
	c.serviceErrors = c.gauge("service_errors", "Errors in the status of a service that has some.", "source", "namespace", "service")
	c.waiting = c.gauge("waiting_requests", "Requests that wait for an instance of a service with the tag hold.", "source", "namespace", "service")
	c.maintenance = c.gauge("maintenance", "1 for a backend that answers 503 on purpose.", "source", "proxy")
	c.stale = c.gauge("stale", "Whether the source's services may no longer be as shown.", "source")
	c.reachable = c.gauge("haproxy_reachable", "Whether HAProxy answers.")
	c.haproxyErrors = c.counter("haproxy_errors_total", "Failed commands, writes and reloads.")
	c.reloads = c.counter("reloads_total", "Confirmed reloads, by their first reason.", "reason")
	c.certificateStart = c.gauge("certificate_start_timestamp_seconds", "When a host's certificate became valid.", "host", "issuer")
	c.certificateExpiry = c.gauge("certificate_expiry_timestamp_seconds", "When a host's certificate expires.", "host", "issuer")
	c.certificateFailing = c.gauge("certificate_order_failing", "Whether the last order for a host failed.", "host")
	return c
}

func (c *collector) gauge(name, help string, labels ...string) metric {
	return metric{c.describe(name, help, labels), prometheus.GaugeValue}
}

func (c *collector) counter(name, help string, labels ...string) metric {
	return metric{c.describe(name, help, labels), prometheus.CounterValue}
}

func (c *collector) describe(name, help string, labels []string) *prometheus.Desc {
	desc := prometheus.NewDesc(prefix+name, help, labels, nil)
	c.all = append(c.all, desc)
	return desc
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		ch <- desc
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()

	var haproxy *models.HAProxyStatus
	var certificates []models.CertificateStatus
	var entrypoints []models.EntrypointStatus
	for _, source := range c.source.Sources() {
		status, err := c.source.Status(ctx, source.ID)
		if errors.Is(err, models.ErrNotFound) {
			continue // deleted since it was listed
		}
		label := cmp.Or(source.Name, source.ID)
		ch <- c.statusAvailable.sample(boolValue(err == nil), label)
		if err == nil {
			c.collectSource(ch, label, status)
			haproxy, certificates, entrypoints = &status.HAProxy, status.Certificates, status.Entrypoints
		}
	}
	for _, e := range entrypoints {
		ch <- c.entrypointRefusals.sample(cmp.Or(e.Traffic, &models.Traffic{}).RefusalsPerSecond, e.Name)
	}
	for _, certificate := range certificates {
		if !certificate.NotAfter.IsZero() {
			ch <- c.certificateStart.sample(float64(certificate.NotBefore.Unix()), certificate.Host, certificate.Issuer)
			ch <- c.certificateExpiry.sample(float64(certificate.NotAfter.Unix()), certificate.Host, certificate.Issuer)
		}
		ch <- c.certificateFailing.sample(boolValue(certificate.LastError != ""), certificate.Host)
	}
	// All sources describe the same HAProxy.
	if haproxy != nil {
		ch <- c.reachable.sample(boolValue(haproxy.Reachable))
		ch <- c.haproxyErrors.sample(float64(haproxy.Errors))
		if len(haproxy.Reloads) == 0 {
			// An absent series would hide the first reload from rate().
			ch <- c.reloads.sample(0, "none")
		}
		for reason, count := range haproxy.Reloads {
			ch <- c.reloads.sample(float64(count), reason)
		}
	}
}

func (c *collector) collectSource(ch chan<- prometheus.Metric, source string, status models.NomadStatus) {
	if status.WatchMode != models.WatchDisabled {
		ch <- c.syncAge.sample(age(status.LastSync), source)
	}
	ch <- c.nomadErrors.sample(float64(status.Errors), source)
	ch <- c.rejected.sample(float64(countRejected(status.LeftOut)), source)

	problems := map[models.Severity]float64{models.SeverityError: 0, models.SeverityWarning: 0}
	failing := map[[2]string]float64{}
	for _, problem := range status.Problems {
		if problems[problem.Severity]++; problem.Severity == models.SeverityError && problem.Service != "" {
			failing[[2]string{problem.Namespace, problem.Service}]++
		}
	}
	for service, count := range failing {
		ch <- c.serviceErrors.sample(count, source, service[0], service[1])
	}
	ch <- c.stale.sample(boolValue(status.Stale != ""), source)
	for severity, count := range problems {
		ch <- c.problems.sample(count, source, string(severity))
	}
	for _, service := range status.Services {
		c.collectService(ch, source, service)
	}
	// An autoscaler would take 0 for idleness, so these are absent while the figures are not known.
	// A status has no traffic at all while the worker does not answer.
	hasTraffic := slices.ContainsFunc(status.Services, func(s models.ServiceStatus) bool { return s.Traffic != nil })
	if status.HAProxy.Reachable && (status.Stale == "" || hasTraffic) {
		c.collectDemand(ch, source, status.Services)
	}
}

// collectDemand sums up the backends of each service.
func (c *collector) collectDemand(ch chan<- prometheus.Metric, source string, services []models.ServiceStatus) {
	rates, active, waiting := map[[2]string]float64{}, map[[2]string]float64{}, map[[2]string]float64{}
	for _, service := range services {
		key, traffic := [2]string{service.Namespace, service.Service}, cmp.Or(service.Traffic, &models.Traffic{})
		rates[key] += traffic.RequestsPerSecond
		active[key] += float64(traffic.Active)
		if service.Waiting != nil {
			waiting[key] += float64(*service.Waiting)
		}
	}
	for service, rate := range rates {
		ch <- c.serviceRate.sample(rate, source, service[0], service[1])
		ch <- c.serviceActive.sample(active[service], source, service[0], service[1])
	}
	for service, count := range waiting {
		ch <- c.waiting.sample(count, source, service[0], service[1])
	}
}

func (c *collector) collectService(ch chan<- prometheus.Metric, source string, service models.ServiceStatus) {
	var used, up int
	for _, server := range service.Servers {
		if server.Name == "" {
			continue // waits for a slot
		}
		used++
		if server.Health == models.HealthUp {
			up++
		}
		ch <- c.serverInfo.sample(1, source, service.Backend, server.Name,
			service.Namespace, service.Service, server.Job, server.Group, server.Allocation, server.Node)
	}
	if t := service.Traffic; t != nil {
		ch <- c.requestRate.sample(t.RequestsPerSecond, source, service.Backend)
		ch <- c.errorRate.sample(t.ErrorsPerSecond, source, service.Backend)
		ch <- c.refusalRate.sample(t.RefusalsPerSecond, source, service.Backend)
		ch <- c.latency.sample(float64(t.LatencyMs)/1000, source, service.Backend)
	}
	if service.Maintenance {
		ch <- c.maintenance.sample(1, source, service.Backend)
	}
	ch <- c.slotsUsed.sample(float64(used), source, service.Backend)
	ch <- c.slotsFree.sample(float64(max(service.Slots-used, 0)), source, service.Backend)
	ch <- c.serversUp.sample(float64(up), source, service.Backend)
}

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func (m metric) sample(value float64, labels ...string) prometheus.Metric {
	// The constructor panics on a label that is not UTF-8.
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\uFFFD")
	}
	return prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
}

// age returns the seconds since t. It is infinite for the zero time, so that one threshold catches both a source that has
// stalled and a source that never started.
func age(t time.Time) float64 {
	if t.IsZero() {
		return math.Inf(1)
	}
	return time.Since(t).Seconds()
}

func countRejected(leftOut []models.LeftOut) int {
	services := map[[2]string]bool{}
	for _, entry := range leftOut {
		if !entry.Filtered {
			services[[2]string{entry.Namespace, entry.Service}] = true
		}
	}
	return len(services)
}

func boolValue(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
