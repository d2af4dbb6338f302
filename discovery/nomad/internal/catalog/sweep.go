package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

// maxFailuresInARow is how many reads must fail in a row before a sweep assumes an outage and ends. A single service that can't
// be read must not end the sweep.
const maxFailuresInARow = 16

// list is Nomad's list of services. Index 0 means that the token may read no namespace.
type list struct {
	services []client.ServiceID
	index    uint64
	at       time.Time
}

func (c *Catalog) list(ctx context.Context, blocking client.Blocking) (list, error) {
	services, index, err := c.config.Nomad.Services(ctx, c.config.Namespace, blocking)
	rights := problemKey{service: listProblem}
	switch {
	case ctx.Err() != nil:
		return list{}, context.Cause(ctx)
	case errors.Is(err, client.ErrDenied):
		c.health.failed(rights, problem.NamespaceDenied, deniedMessage(c.config.Namespace, err)+c.affected())
		c.health.resolved(problemKey{})
	case err != nil:
	case index == 0:
		c.health.failed(rights, problem.NamespaceDenied, deniedMessage(c.config.Namespace, errors.New("Nomad lists no namespace for it"))) //nolint:staticcheck // Nomad is a name.
		c.health.resolved(problemKey{})
	default:
		c.health.resolved(problemKey{}, rights)
	}
	return list{services, index, time.Now()}, err
}

// affected returns a suffix for an error message that names the namespaces with backends, or "" if there are none.
func (c *Catalog) affected() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	namespaces := map[string]bool{}
	for id, s := range c.services {
		if s.hasBackend() {
			namespaces[id.Namespace] = true
		}
	}
	if len(namespaces) == 0 {
		return ""
	}
	return "; namespaces in use: " + strings.Join(slices.Sorted(maps.Keys(namespaces)), ", ")
}

// compare checks Nomad's list against the catalog, and returns three groups of services. doubtful services are missing from the
// list, but have registrations here or still need a read. unknown services are listed, but have never been read, or their last
// read has failed. settled services are listed and have been read.
// It also tells the sink which listed services are skipped.
func (w *watcher) compare(l list) (doubtful, unknown, settled []client.ServiceID) {
	c := w.Catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	listed := make(map[client.ServiceID]bool, len(l.services))
	for _, id := range l.services {
		listed[id] = true
		switch s := c.services[id]; {
		case s != nil && s.readAt != 0 && !c.unread[id]:
			settled = append(settled, id)
		case s != nil || c.config.Wants(id):
			unknown = append(unknown, id)
		case !w.skipped[id]:
			w.skipped[id] = true
			c.sink.Changed(&Service{ID: id, Skipped: true}, time.Time{})
		}
	}
	for id, s := range c.services {
		if !listed[id] && (s.inherited || len(s.native) > 0) {
			doubtful = append(doubtful, id)
		}
	}
	for id := range c.unread {
		if s := c.services[id]; !listed[id] && (s == nil || !s.inherited && len(s.native) == 0) {
			doubtful = append(doubtful, id)
		}
	}
	for id := range w.skipped {
		if !listed[id] {
			delete(w.skipped, id)
			c.sink.Changed(&Service{ID: id}, time.Time{})
		}
	}
	return doubtful, unknown, settled
}

// sweep refreshes every allocation and reads every service. If unchanged is true, the table of registrations has not changed
// since the last sweep, and the settled services are not read again.
func (w *watcher) sweep(ctx context.Context, l list, unchanged bool) error {
	log := w.config.Log
	log.Debug("discovery job reconciliation started")
	defer w.sink.Swept()
	doubtful, services, settled := w.compare(l)
	if !unchanged {
		services = append(services, settled...)
	}
	allocations := w.markStale(func(a *allocation) bool { return !a.collected })
	// Read the services that have left the list first: HAProxy may still be sending requests to their instances.
	if err := w.readAll(ctx, doubtful, l.at, nil); err != nil {
		return err
	}
	listed := w.listAllocations(ctx)
	w.consul.takeListing(listed)
	// Refresh the known allocations before the services, so that new allocations can share their job specifications.
	inParallel(ctx, allocations, func(a *allocation) { w.resolve(ctx, a, listed) })
	if err := w.readAll(ctx, services, l.at, listed); err != nil {
		return err
	}
	if w.consul != nil {
		// The first reload waits for the first sweep, and should have the services in Consul too.
		w.consul.attempted.await(ctx)
	}
	w.askForCensus(listed)
	if w.consul != nil {
		w.counted.await(ctx)
	}
	w.sweptIndex, w.sweptAt = l.index, time.Now()
	log.WithField("services", len(l.services)).Debug("discovery job reconciliation completed")
	return nil
}

// readDoubtful is the cheap alternative to a sweep. It reads only the services that compare calls doubtful or unknown, and
// retries the allocations whose look-up has failed.
func (w *watcher) readDoubtful(ctx context.Context, l list) error {
	doubtful, unknown, _ := w.compare(l)
	allocations := w.markStale(func(a *allocation) bool { return a.inDoubt })
	inParallel(ctx, allocations, func(a *allocation) { w.resolve(ctx, a, nil) })
	return w.readAll(ctx, append(doubtful, unknown...), l.at, nil)
}

// readAll reads services in parallel. Once a namespace has denied access, its remaining services are skipped. It fails only if
// Nomad seems to be down, or if ctx ends.
func (c *Catalog) readAll(ctx context.Context, services []client.ServiceID, noticed time.Time, listed *listing) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	var denied sync.Map
	var failures atomic.Int32
	inParallel(ctx, services, func(id client.ServiceID) {
		if _, skip := denied.Load(id.Namespace); skip {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.unread[id] = true
			return
		}
		switch err := c.read(ctx, id, client.Blocking{}, noticed, listed); {
		case err == nil:
			failures.Store(0)
		case errors.Is(err, client.ErrDenied):
			denied.Store(id.Namespace, true)
		case failures.Add(1) >= maxFailuresInARow:
			abort(fmt.Errorf("reading services: %w", err))
		default:
			signal(c.failedRead)
		}
	})
	return context.Cause(ctx)
}

func inParallel[T any](ctx context.Context, items []T, handle func(T)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(sweepWorkers, len(items)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				handle(items[i])
			}
		})
	}
	workers.Wait()
}
