// Package nomad keeps HAProxy's backends equal to the services registered in
// Nomad. A Provider has any number of sources, one watch for each, and one
// Target that they all write to.
package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/probe"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const defaultSweepInterval = 2 * time.Minute

// Target is an HAProxy to keep up to date. The packages haproxy/native and haproxy/dataplane implement it.
type Target = plan.Target

// Store persists the sources that Create and Replace make. configuration.Store implements it.
type Store interface {
	Load() ([]models.Nomad, error)
	// Save returns once the sources would survive a crash.
	Save(sources []models.Nomad) error
}

// Options configure a Provider. Only Target is required.
type Options struct {
	Target Target
	// Store may be nil if the host keeps the sources itself.
	Store Store
	// Logger defaults to logrus's standard logger.
	Logger logrus.FieldLogger
	// ReloadDelay is the least time between two reloads.
	ReloadDelay time.Duration
	// SweepInterval is the longest time between two sweeps. It defaults to two minutes.
	SweepInterval time.Duration
	// SpareSlots bounds the free slots of all backends together, and SpareSlotsPerNamespace the free slots within one
	// namespace. Once a bound is reached, a new backend starts with fewer slots. They default to 5000 and 3000.
	SpareSlots, SpareSlotsPerNamespace int
	// StartsHAProxy means that HAProxy is not running yet: the caller will start it once Provider.Stored returns nil.
	StartsHAProxy bool
	// OnPropagation is called for each change, with the time from when Nomad reported it until HAProxy applied it. It must not
	// block.
	OnPropagation func(time.Duration)
	// OnInstances is called with a backend's instances before HAProxy gets them. In each ServerStatus, only the address, the
	// job and the allocation are set. It must not block.
	OnInstances func(models.ServiceStatus)
}

// Provider is safe for concurrent use. Sources may be added before or during Run.
type Provider struct {
	options Options
	log     logrus.FieldLogger
	loop    *reconcile.Loop

	mu      sync.Mutex
	sources []*source
	static  staticSource
	// resolved is shared by all sources, and has a lock of its own.
	resolved catalog.Resolved
	// ctx is set while the provider runs.
	ctx     context.Context
	started bool
	watches sync.WaitGroup
}

// New returns a provider with the store's sources. It does nothing until Run.
func New(options Options) (*Provider, error) {
	if options.Target == nil {
		return nil, errors.New("nomad: Options.Target is required")
	}
	if options.Logger == nil {
		options.Logger = logrus.StandardLogger()
	}
	options.SweepInterval = cmp.Or(options.SweepInterval, defaultSweepInterval)
	p := &Provider{options: options, log: options.Logger.WithField("ServiceDiscovery", "Nomad")}
	p.loop = reconcile.New(reconcile.Options{
		Target: options.Target, Probe: probe.Run, MaxProbes: probe.Limit(), Log: p.log, ReloadDelay: options.ReloadDelay, Propagated: options.OnPropagation,
		OnInstances: options.OnInstances,
		AskNomad:    p.askNomad, Resolve: resolve, StartsHAProxy: options.StartsHAProxy,
		Spare: reconcile.SpareBudget{Overall: options.SpareSlots, PerNamespace: options.SpareSlotsPerNamespace},
	})
	if options.Store == nil {
		return p, nil
	}
	stored, err := options.Store.Load()
	if err != nil {
		return nil, err
	}
	for _, model := range stored {
		// Don't read the source's files here. A token file that is missing for now must not keep the other sources from
		// starting.
		s, err := newSource(model, "")
		if err != nil {
			return nil, fmt.Errorf("stored source %s: %w", model.ID, err)
		}
		p.sources = append(p.sources, s)
	}
	return p, nil
}

// Run watches the sources and updates HAProxy until ctx ends. Before it returns, it stores the changes that are still pending.
// Failures of Nomad or HAProxy are retried for ever. Run returns early only if the Target's stored state can't be read.
// A Provider can run only once.
func (p *Provider) Run(ctx context.Context) error {
	stop, err := p.start(ctx)
	if err != nil {
		return err
	}
	defer stop()
	return p.loop.Run(ctx)
}

func (p *Provider) start(ctx context.Context) (stop func(), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.started {
		return nil, errors.New("nomad: a Provider runs only once")
	}
	ctx, cancel := context.WithCancel(ctx)
	p.ctx, p.started = ctx, true
	p.activate(p.sources)
	return func() {
		cancel()
		p.mu.Lock()
		p.ctx = nil
		p.mu.Unlock()
		p.watches.Wait()
	}, nil
}

// Preview is what Run would store.
type Preview struct {
	Config plan.Config
	Routes []plan.Route
	// ReloadReason is empty if no reload would be needed.
	ReloadReason string
	// Problems are the services' problems that the status would show after Run, in no particular order.
	Problems []models.Problem
}

// Preview is a dry run, to be called instead of Run. It reads each source once and probes new instances, but changes nothing.
// It fails if a source cannot be read.
func (p *Provider) Preview(ctx context.Context) (Preview, error) {
	ctx, fail := context.WithCancelCause(ctx)
	stop, err := p.start(ctx)
	if err != nil {
		fail(nil)
		return Preview{}, err
	}
	defer stop()
	p.watches.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			if err := p.sourceFailure(); err != nil {
				fail(err)
			}
		}
	})
	defer fail(nil)
	preview, err := p.loop.Preview(ctx)
	return Preview(preview), cmp.Or(p.sourceFailure(), err)
}

func (p *Provider) sourceFailure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.sources {
		for _, fault := range s.status().Problems {
			if fault.Severity == models.SeverityError && fault.Service == "" {
				return fmt.Errorf("source %s: %s", s.label(), fault.Message)
			}
		}
	}
	return nil
}

// Ready returns nil once every enabled source has been read and HAProxy has the services. It returns an error again while
// HAProxy can't be reached. A later outage of Nomad does not affect it, since the backends keep serving.
func (p *Provider) Ready() error { return p.loop.Ready() }

// Stored returns nil once the Target has stored the services from the first read of every enabled source. HAProxy need not be
// running.
func (p *Provider) Stored() error { return p.loop.Stored() }

// Status describes one source and its services. The services outside Nomad have no source, and are listed with the first one.
func (p *Provider) Status(ctx context.Context, id string) (models.NomadStatus, error) {
	p.mu.Lock()
	s, position, err := p.find(id)
	p.mu.Unlock()
	if err != nil {
		return models.NomadStatus{}, err
	}
	watch := s.status()
	status := models.NomadStatus{
		ID: s.model.ID, Name: s.model.Name, WatchMode: watch.Mode, LastSync: watch.LastSync,
		LastError: watch.LastError, LastErrorAt: watch.LastErrorAt, Errors: watch.Errors,
		Problems: append([]models.Problem{}, watch.Problems...),
		Services: []models.ServiceStatus{}, LeftOut: []models.LeftOut{}, Events: []models.Event{},
	}
	var alsoOf []string
	if position == 0 {
		alsoOf = append(alsoOf, desired.StaticSourceID)
	}
	err = p.loop.Describe(ctx, &status, alsoOf...)
	status.LeftOut = append(status.LeftOut, watch.LeftOut...)
	if watching := s.catalog.Load(); watching != nil && watch.Mode != models.WatchDisabled && !watch.LastSync.IsZero() {
		status.Problems = append(status.Problems, watching.Unplaced(ctx)...)
	}
	markStale(&status, watch.Problems)
	return status, err
}

// markStale sets status.Stale to the reasons why the status may be out of date. ofWatch holds the problems of the source's
// watch. If HAProxy does not answer, markStale also clears the traffic and the health of the servers, so that old values are
// not taken for current ones.
func markStale(status *models.NomadStatus, ofWatch []models.Problem) {
	var reasons []string
	isAboutConsul := func(p models.Problem) bool { return problem.Code(p.Code).IsAboutConsul() }
	switch {
	case status.WatchMode == models.WatchDisabled:
		reasons = append(reasons, "the source is disabled")
	case slices.ContainsFunc(ofWatch, func(p models.Problem) bool {
		return p.Severity == models.SeverityError && p.Namespace == "" && !isAboutConsul(p)
	}):
		reasons = append(reasons, "Nomad can't be read")
	case status.LastSync.IsZero():
		reasons = append(reasons, "Nomad has not been read yet")
	}
	if slices.ContainsFunc(ofWatch, isAboutConsul) {
		reasons = append(reasons, "Consul can't be read")
	}
	// The loop has set Stale if the worker does not answer.
	if !status.HAProxy.Reachable || status.Stale != "" {
		reasons = append(reasons, cmp.Or(status.Stale, "HAProxy can't be reached"))
		for i, service := range status.Services {
			status.Services[i].Traffic = nil
			for j := range service.Servers {
				service.Servers[j].Health = models.HealthUnknown
			}
		}
	}
	status.Stale = strings.Join(reasons, ", and ")
}
