// Package catalog keeps a complete snapshot of one source's registrations.
// Events only say where to look: an instance comes or goes on nothing but a
// successful read of its own service.
package catalog

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/consuljobs"
)

// Together with the watch loop and the allocation refresher, these workers use no more than the client's ten connections.
const (
	hintWorkers  = 3
	sweepWorkers = 4
)

// Nomad is the part of the Nomad client that a catalog uses. Config.OpenStream supplies the event stream.
type Nomad interface {
	Services(ctx context.Context, namespace string, blocking client.Blocking) ([]client.ServiceID, uint64, error)
	Service(ctx context.Context, service client.ServiceID, blocking client.Blocking) ([]client.Registration, uint64, error)
	Allocations(ctx context.Context, namespace string) ([]client.Allocation, error)
	Allocation(ctx context.Context, namespace, id string) (client.Allocation, bool, error)
	AllocationJob(ctx context.Context, namespace, id string) (client.Job, uint64, error)
}

// Stream is an open event stream.
type Stream interface {
	Next() ([]client.Event, error)
	Close()
}

// Sink receives what a catalog learns. Its methods must not block.
type Sink interface {
	// Changed is called with a service's new state, and the time at which the catalog first heard of the change.
	Changed(service *Service, noticed time.Time)
	// Swept is called after each attempt to read every service.
	Swept()
	// Read is called as soon as every service has been read, and again whenever denied changes. denied lists the namespaces in
	// Known.Namespaces that the token may not read.
	Read(denied []string)
}

// Known lists the services and namespaces that already have backends. The catalog asks Nomad for each of them by name, because
// Nomad's list of services silently leaves out what the token may not read.
type Known struct {
	// Services have a backend already.
	Services []client.ServiceID
	// Namespaces have backends that belonged to a source that is gone. This source may take those backends over.
	Namespaces []string
}

// Config is what a catalog needs.
type Config struct {
	Nomad      Nomad
	OpenStream func(ctx context.Context, namespace string) (Stream, error)
	// Namespaces, if set, lets the catalog open one stream for each namespace when Nomad refuses the stream for all namespaces.
	Namespaces func(ctx context.Context) ([]string, error)
	// Placements, if set, lets the catalog report jobs that Nomad can't place. HasProxyTags must then be set too.
	Placements Placements
	// JobRuns, if set, lets the catalog drop the instances of a down node once their job is stopped.
	JobRuns func(ctx context.Context, namespace, id string) (bool, error)
	Lookup  func(ctx context.Context, host string) ([]netip.Addr, error)
	// Resolved may be nil.
	Resolved *Resolved
	Log      logrus.FieldLogger

	// Consul, if set, is read too. AsksForRoutes must then be set, and DatacenterOf if an instance's datacenter matters.
	Consul        Consul
	AsksForRoutes func(tags []string) bool
	DatacenterOf  func(ctx context.Context, nodeID string) (string, error)
	// HasProxyTags, if set, reports whether a service block asks to be served. If Consul is nil, the catalog warns of each such
	// service that registers in Consul.
	HasProxyTags func(consuljobs.Declaration) bool

	Namespace     string
	RetryTimeout  time.Duration
	SweepInterval time.Duration
	// Wants says which services to read.
	Wants func(client.ServiceID) bool
	// HostsIn, if set, returns the host names in a registration's tags that must be resolved.
	HostsIn func(tags []string) []string
}

// Catalog watches one source.
type Catalog struct {
	unplaced unplaced
	config   Config
	sink     Sink
	health   health

	hints     *queue[client.ServiceID]
	refreshes *queue[*allocation]
	lookups   *queue[string]
	// failedRead wakes the watch loop, which retries.
	failedRead chan struct{}
	censusDue  chan *listing
	// counted is closed after the first census.
	counted signalOnce
	// consul is nil without Config.Consul.
	consul *consulWatch

	// mu guards the rest, and is never held across a request.
	mu sync.Mutex
	// clock orders requests by their start, so that a slow reply can't undo a later one.
	clock    uint64
	services map[client.ServiceID]*service
	// unread holds the services whose last read failed.
	unread       map[client.ServiceID]bool
	withStranded map[client.ServiceID]bool
	// awaited holds the stored services that some job should have registered in Consul.
	awaited map[client.ServiceID]bool
	jobs    map[jobID]*job
	hosts   map[string]*host
	// seenIndex is the highest index of Nomad's table of registrations that an event or a sweep has covered.
	seenIndex uint64
}

// New returns a catalog that does nothing until Run.
func New(config Config) *Catalog {
	c := &Catalog{
		config: config, health: newHealth(config.Log),
		hints: newQueue[client.ServiceID](), refreshes: newQueue[*allocation](), lookups: newQueue[string](),
		failedRead: make(chan struct{}, 1), censusDue: make(chan *listing, 1), counted: newSignalOnce(),
		services: map[client.ServiceID]*service{}, unread: map[client.ServiceID]bool{},
		withStranded: map[client.ServiceID]bool{}, jobs: map[jobID]*job{}, hosts: map[string]*host{}, awaited: map[client.ServiceID]bool{},
	}
	if config.Consul != nil {
		c.consul = newConsulWatch(c)
	}
	return c
}

// Run watches until ctx ends.
func (c *Catalog) Run(ctx context.Context, known Known, sink Sink) {
	c.sink = sink
	c.mu.Lock()
	for _, id := range known.Services {
		if c.config.Wants(id) {
			c.services[id], c.unread[id] = &service{inherited: true, awaitsConsul: c.consul != nil}, true
		} else {
			sink.Changed(&Service{ID: id}, time.Time{})
		}
	}
	c.mu.Unlock()

	var workers sync.WaitGroup
	for range hintWorkers {
		workers.Go(func() {
			c.hints.drain(ctx, func(id client.ServiceID, h hint) { c.followHint(ctx, id, h) })
		})
	}
	workers.Go(func() {
		c.refreshes.drain(ctx, func(a *allocation, _ hint) { c.resolve(ctx, a, nil) })
	})
	for range lookupWorkers {
		workers.Go(func() { c.lookups.drain(ctx, func(name string, _ hint) { c.lookUp(ctx, name) }) })
	}
	workers.Go(func() { c.refreshHosts(ctx) })
	workers.Go(func() { c.reviewStranded(ctx) })
	workers.Go(func() { c.reviewStrandedJobs(ctx) })
	if c.consul != nil {
		workers.Go(func() { c.consul.run(ctx) })
	}
	if c.consul != nil || c.config.HasProxyTags != nil {
		workers.Go(func() { c.keepCensus(ctx) })
	}
	c.watch(ctx, known.Namespaces)
	workers.Wait()
}

// tick advances the clock and returns its new value. The caller holds mu.
func (c *Catalog) tick() uint64 {
	c.clock++
	return c.clock
}
