package nomad

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/go-openapi/strfmt"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/probe"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// source is a source's settings and its running watch. The settings never change: an update replaces the whole source.
type source struct {
	model  models.Nomad
	policy *desired.Policy
	// file is the config file that the source comes from, if any.
	file string

	// stop is set once the watch has started.
	stop    context.CancelFunc
	catalog atomic.Pointer[catalog.Catalog]
	client  atomic.Pointer[client.Client]
	asker   probe.Asker
}

func newSource(model models.Nomad, file string) (*source, error) {
	if err := model.Validate(strfmt.Default); err != nil {
		return nil, fmt.Errorf("%w: %w", models.ErrInvalid, err)
	}
	policy, err := desired.NewPolicy(model)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", models.ErrInvalid, err)
	}
	return &source{model: model.WithDefaults(), policy: policy, file: file}, nil
}

// newUsableSource is like newSource, but for an enabled source it also checks that the token and TLS files can be read.
func newUsableSource(model models.Nomad, file string) (*source, error) {
	s, err := newSource(model, file)
	if err != nil || !*s.model.Enabled {
		return s, err
	}
	if err := sourceclient.CheckFiles(s.model); err != nil {
		return nil, fmt.Errorf("%w: %w", models.ErrInvalid, err)
	}
	return s, nil
}

const unverified = "Nomad's certificate is not verified, since NOMAD_SKIP_VERIFY is set"

func (s *source) label() string { return cmp.Or(s.model.Name, s.model.ID) }

func (s *source) status() catalog.Status {
	switch watching := s.catalog.Load(); {
	case !*s.model.Enabled:
		return catalog.Status{Mode: models.WatchDisabled}
	case watching == nil:
		return catalog.Status{Mode: models.WatchConnecting}
	default:
		status := watching.Status()
		if s.model.SkipVerify {
			status.Problems = append(status.Problems, problem.Warning(problem.NomadUnverified, problem.About(problem.Source, ""), unverified))
		}
		if s.model.Consul != nil && s.model.Consul.SkipVerify {
			message := "Consul's certificate is not verified, since CONSUL_HTTP_SSL_VERIFY is false"
			status.Problems = append(status.Problems, problem.Warning(problem.ConsulUnverified, problem.About(problem.Source, ""), message))
		}
		return status
	}
}

// activate replaces the provider's sources. It stops the watches of the sources that are gone and, if the provider is running,
// starts a watch for each new source that is enabled. The caller holds mu.
func (p *Provider) activate(sources []*source) {
	kept := map[*source]bool{}
	var specs []reconcile.Source
	for _, s := range sources {
		kept[s] = true
		specs = append(specs, reconcile.Source{Policy: s.policy, Enabled: *s.model.Enabled})
	}
	for _, s := range p.sources {
		if !kept[s] && s.stop != nil {
			s.stop()
		}
	}
	p.sources = sources
	if p.ctx == nil {
		return
	}
	if p.static.policy != nil {
		specs = append(specs, reconcile.Source{Policy: p.static.policy, Enabled: true})
	}
	p.loop.SetSources(specs)
	p.startStatic()
	for _, s := range sources {
		if *s.model.Enabled && s.stop == nil {
			var ctx context.Context
			ctx, s.stop = context.WithCancel(p.ctx)
			p.watches.Go(func() { p.watch(ctx, s) })
		}
	}
}

func (p *Provider) watch(ctx context.Context, s *source) {
	log := p.log.WithField("ID", s.model.ID)
	nomad, err := sourceclient.New(s.model)
	if err != nil {
		log.WithError(err).Error("the source cannot be watched")
		return
	}
	defer nomad.Close()
	s.client.Store(nomad)
	if s.model.SkipVerify {
		log.Warn(unverified)
	}
	p.watches.Go(func() {
		nomad.KeepWatch(ctx, func(address string) {
			log.Warn("the last Nomad agent does not answer or has no leader; now using " + address)
		})
	})
	known, err := p.loop.Known(ctx, s.policy)
	if err != nil {
		return
	}
	config := catalog.Config{
		Nomad: nomad, Log: log, Namespace: s.model.Namespace, Wants: s.policy.Wants, HostsIn: s.policy.HostsIn,
		RetryTimeout: time.Duration(*s.model.RetryTimeout) * time.Second, SweepInterval: p.options.SweepInterval,
		OpenStream: func(ctx context.Context, namespace string) (catalog.Stream, error) {
			return nomad.Stream(ctx, namespace)
		},
		Namespaces: nomad.Namespaces, JobRuns: nomad.JobRuns, Placements: nomad, Lookup: resolve, Resolved: &p.resolved,
		AsksForRoutes: s.policy.AsksForRoutes, HasProxyTags: s.policy.HasProxyTags,
	}
	if len(s.model.Datacenters) > 0 || s.model.PreferDatacenter != "" {
		config.DatacenterOf = nomad.Datacenter
	}
	if s.model.Consul != nil {
		agent, err := sourceclient.NewConsul(s.model)
		if err != nil {
			log.WithError(err).Error("the source cannot be watched")
			return
		}
		defer agent.Close()
		config.Consul = agent
	}
	watching := catalog.New(config)
	s.catalog.Store(watching)
	watching.Run(ctx, known, p.loop.Sink(s.policy))
}

// askNomad asks the Nomad cluster of a source whether an instance passes the checks of its job.
func (p *Provider) askNomad(ctx context.Context, sourceID string, about slots.Probe) error {
	p.mu.Lock()
	s, _, err := p.find(sourceID)
	p.mu.Unlock()
	if err != nil || s.client.Load() == nil || !*s.model.Enabled {
		return fmt.Errorf("%w: its source is not watched", slots.ErrNoVerdict)
	}
	return s.asker.Ask(ctx, s.client.Load(), about.Instance)
}

func resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}
