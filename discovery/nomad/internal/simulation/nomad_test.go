package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
)

// cluster models Nomad. The world's lock guards it.
type cluster struct {
	*world
	source     string
	namespaces []string

	index    uint64
	services map[client.ServiceID][]client.Registration
	streams  []*stream

	down, streamOff, eventsLost bool
	denied                      map[string]bool
}

func newCluster(w *world, source string, namespaces ...string) *cluster {
	return &cluster{world: w, source: source, namespaces: namespaces, index: 1, services: map[client.ServiceID][]client.Registration{}}
}

func (c *cluster) deniesAll() bool {
	return !slices.ContainsFunc(c.namespaces, func(namespace string) bool { return !c.denied[namespace] })
}

func addressOf(r client.Registration) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(r.Address), uint16(r.Port))
}

func (c *cluster) set(id client.ServiceID, registrations []client.Registration) {
	c.index++
	if c.services[id] = registrations; len(registrations) == 0 {
		delete(c.services, id)
	}
	event := client.Event{Index: c.index}
	event.Payload.Service = &client.Registration{Namespace: id.Namespace, ServiceName: id.Name}
	for _, s := range c.streams {
		if !c.eventsLost && len(s.events) < cap(s.events) {
			s.events <- event
		}
	}
}

func (c *cluster) cutStreams() {
	for _, s := range c.streams {
		s.Close()
	}
	c.streams = nil
}

// answer runs a request half-way through its latency.
func (c *cluster) answer(ctx context.Context, namespace string, respond func()) (err error) {
	c.delay(ctx)
	c.locked(func() {
		switch {
		case c.down:
			err = &client.StatusError{Code: http.StatusInternalServerError, Message: "No cluster leader"}
		case c.denied[namespace]:
			err = &client.StatusError{Code: http.StatusForbidden, Message: "Permission denied"}
		default:
			respond()
		}
	})
	c.delay(ctx)
	return errors.Join(err, ctx.Err())
}

func (c *cluster) Services(ctx context.Context, namespace string, blocking client.Blocking) (ids []client.ServiceID, index uint64, err error) {
	for deadline := time.Now().Add(blocking.Wait); blocking.Index > 0 && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if c.locked(func() { index = c.index }); index > blocking.Index || time.Now().After(deadline) {
			break
		}
	}
	err = c.answer(ctx, namespace, func() {
		ids = slices.DeleteFunc(slices.Collect(maps.Keys(c.services)), func(id client.ServiceID) bool { return c.denied[id.Namespace] })
		if index = max(c.index, blocking.Index); c.deniesAll() {
			index = 0
		}
	})
	return ids, index, err
}

func (c *cluster) Service(ctx context.Context, id client.ServiceID, _ client.Blocking) (found []client.Registration, index uint64, err error) {
	err = c.answer(ctx, id.Namespace, func() { found, index = slices.Clone(c.services[id]), c.index })
	return found, index, err
}

// Allocations lists none, as for a token with too few rights, so each is looked up.
func (c *cluster) Allocations(ctx context.Context, namespace string) ([]client.Allocation, error) {
	return nil, c.answer(ctx, namespace, func() {})
}

func (c *cluster) Allocation(ctx context.Context, namespace, id string) (client.Allocation, bool, error) {
	err := c.answer(ctx, namespace, func() {})
	return client.Allocation{ID: id, ClientStatus: "running", DesiredStatus: "run"}, err == nil, err
}

func (c *cluster) AllocationJob(ctx context.Context, namespace, _ string) (client.Job, uint64, error) {
	return client.Job{}, 0, c.answer(ctx, namespace, func() {})
}

type stream struct {
	events chan client.Event
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *cluster) openStream(ctx context.Context, namespace string) (catalog.Stream, error) {
	s := &stream{events: make(chan client.Event, 8)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	refused := false
	err := c.answer(ctx, namespace, func() {
		if refused = c.streamOff; !refused {
			c.streams = append(c.streams, s)
		}
	})
	if err != nil || refused {
		s.cancel()
		return nil, fmt.Errorf("no stream: %w", errors.Join(err, client.ErrBadReply))
	}
	return s, nil
}

func (s *stream) Next() ([]client.Event, error) {
	select {
	case event := <-s.events:
		return []client.Event{event}, nil
	case <-s.ctx.Done():
		return nil, client.ErrStreamEnded
	}
}

func (s *stream) Close() { s.cancel() }
