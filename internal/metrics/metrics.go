// Package metrics exports the provider's status in Prometheus's format.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const prefix = "haproxy_nomad_"

// StatusSource is the part of the provider that is read on each scrape.
type StatusSource interface {
	Sources() []models.Nomad
	Status(ctx context.Context, id string) (models.NomadStatus, error)
}

// Metrics has its own Prometheus registry, so that its series cannot clash with those of a host that embeds the provider.
type Metrics struct {
	registry    *prometheus.Registry
	propagation prometheus.Histogram
}

// New returns the metrics of source, of the Go runtime and of the process.
func New(source StatusSource) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		propagation: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "propagation_seconds",
			Help: "Time from learning of a change in Nomad until HAProxy has it.",
			// From a runtime command, 0.5 ms, to a slow reload, 33 s.
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 17),
		}),
	}
	m.registry.MustRegister(
		m.propagation,
		newCollector(source),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return m
}

// Handler serves the metrics. It does no authentication.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		// One bad series must not hide the rest.
		ErrorHandling: promhttp.ContinueOnError,
		Registry:      m.registry,
	})
}

// ObservePropagation records how long one change took to reach HAProxy.
func (m *Metrics) ObservePropagation(d time.Duration) {
	m.propagation.Observe(d.Seconds())
}
