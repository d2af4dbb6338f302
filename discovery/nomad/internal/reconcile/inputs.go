package reconcile

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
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

// Routes returns the routes as they were last worked out for the Target. The caller must not change them.
func (l *Loop) Routes(ctx context.Context) ([]plan.Route, error) {
	return ask(ctx, l.mailbox, func() []plan.Route { return l.routes.routes })
}

// Backends returns the backends that have been created. The caller must not change them.
func (l *Loop) Backends(ctx context.Context) ([]*plan.Backend, error) {
	return ask(ctx, l.mailbox, l.registry.backends)
}

// AnswersChallenges reports whether HAProxy's frontends have the ACME thumbprint of the ingress.
func (l *Loop) AnswersChallenges(ctx context.Context) (bool, error) {
	return ask(ctx, l.mailbox, func() bool {
		isLoaded := l.observer.worker() != "" && !l.reloader.outdated
		return isLoaded && l.registry.site.AnswersChallenges(l.reloader.frontends(), l.registry.ingress.Thumbprint)
	})
}

// Known returns the services and namespaces that a source's catalog must ask Nomad about by name, since they already have
// backends.
func (l *Loop) Known(ctx context.Context, policy *desired.Policy) (catalog.Known, error) {
	return ask(ctx, l.mailbox, func() catalog.Known { return l.registry.known(policy) })
}

// Sink returns the receiver to which a source's catalog publishes. Once SetSources has dropped or replaced the policy, the
// receiver ignores every call.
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
