package nomad

import (
	"context"
	"reflect"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// staticSource feeds the loop with the services outside Nomad, which the operator lists. The loop treats it like any other
// source, but it is not in Provider.sources, so the API does not show it.
type staticSource struct {
	services []models.StaticService
	policy   *desired.Policy
	// stop is set once the feed has started.
	stop context.CancelFunc
}

// setStatic replaces the services outside Nomad.
func (p *Provider) setStatic(services []models.StaticService) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(services)+len(p.static.services) == 0 || reflect.DeepEqual(services, p.static.services) {
		return
	}
	if p.static.stop != nil {
		p.static.stop()
	}
	// An empty list needs a feed too, which withdraws the services that were listed before.
	p.static = staticSource{services: slices.Clone(services), policy: desired.NewStaticPolicy(services)}
	p.activate(p.sources)
}

// startStatic starts the feed of the services outside Nomad, unless none is configured or it is running already. The caller
// holds mu, and has already passed the static source to the loop's SetSources.
func (p *Provider) startStatic() {
	if p.static.policy == nil || p.static.stop != nil {
		return
	}
	var ctx context.Context
	ctx, p.static.stop = context.WithCancel(p.ctx)
	policy := p.static.policy
	feed := catalog.Static{Services: p.static.services, Lookup: resolve, Resolved: &p.resolved, HostsIn: policy.HostsIn}
	p.watches.Go(func() {
		if known, err := p.loop.Known(ctx, policy); err == nil {
			feed.Run(ctx, known, p.loop.Sink(policy))
		}
	})
}
