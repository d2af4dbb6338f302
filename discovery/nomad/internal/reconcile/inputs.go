package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// The methods here may be called from any goroutine, before or during Run.

// SetSources replaces the list of sources. A source with the same Policy as
// before goes on undisturbed.
func (l *Loop) SetSources(sources []Source) {
	l.mailbox.post(func() { l.registry.setSources(sources, time.Now()) })
}

// SetIngress replaces the ingress settings.
func (l *Loop) SetIngress(ingress Ingress) {
	l.mailbox.post(func() {
		l.reloader.retryFrontendsNow()
		l.registry.setIngress(ingress)
	})
}

// Release ends the claims to a host, or to one path of it, of the backends that have no instance.
func (l *Loop) Release(ctx context.Context, host, path string, wholeHost bool) error {
	refusal, err := ask(ctx, l.mailbox, func() error { return l.routes.release(host, path, wholeHost, time.Now()) })
	return cmp.Or(err, refusal)
}

// Routes returns the settled routes, which the caller must not change.
func (l *Loop) Routes(ctx context.Context) ([]plan.Route, error) {
	return ask(ctx, l.mailbox, func() []plan.Route { return l.routes.routes })
}

// Backends returns those that exist, which the caller must not change.
func (l *Loop) Backends(ctx context.Context) ([]*plan.Backend, error) {
	return ask(ctx, l.mailbox, l.registry.backends)
}

// AnswersChallenges reports whether HAProxy's frontends have the ACME thumbprint of the ingress.
func (l *Loop) AnswersChallenges(ctx context.Context) (bool, error) {
	return ask(ctx, l.mailbox, func() bool {
		return l.observer.worker() != "" && !l.reloader.outdated && slices.ContainsFunc(l.reloader.frontends(), func(f plan.Frontend) bool {
			listener := edge.Decode[edge.Listener](options.Carried(f.Options).Get(options.Listener))
			return listener.Entrypoint != "" && (listener.TCP || listener.Thumbprint == l.registry.ingress.Thumbprint)
		})
	})
}

// Known tells what a source's catalog must ask Nomad about by name.
func (l *Loop) Known(ctx context.Context, policy *desired.Policy) (catalog.Known, error) {
	return ask(ctx, l.mailbox, func() catalog.Known { return l.registry.known(policy) })
}

// Sink returns where the catalog of a source publishes. It falls silent once
// SetSources drops the policy.
func (l *Loop) Sink(policy *desired.Policy) catalog.Sink { return sink{l, policy} }

type sink struct {
	loop   *Loop
	policy *desired.Policy
}

func (s sink) post(work func(*registry, *source)) {
	s.loop.mailbox.post(func() {
		r := s.loop.registry
		if current := r.sources[s.policy.SourceID]; current != nil && current.Policy == s.policy {
			work(r, current)
		}
	})
}

func (s sink) Changed(latest *catalog.Service, noticed time.Time) {
	s.post(func(r *registry, from *source) { r.serviceChanged(from, latest, noticed, time.Now()) })
}

func (s sink) Swept() {
	s.post((*registry).sourceSwept)
}

func (s sink) Read(denied []string) {
	s.post(func(r *registry, from *source) { r.sourceRead(from, denied, time.Now()) })
}
