package reconcile

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/probe"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
)

// prober makes the daemon's own health checks, in the fair order of its queue.
type prober struct {
	mailbox *mailbox
	probe   func(context.Context, slots.Probe) error
	// changed is told of an entry whose pool has a new result.
	changed func(*entry)
	queue   *probe.Queue[queuedProbe]
}

type queuedProbe struct {
	entry *entry
	pool  *slots.Pool
	slots.Probe
}

func newProber(m *mailbox, run func(context.Context, slots.Probe) error, limit int, changed func(*entry)) *prober {
	return &prober{mailbox: m, probe: run, changed: changed, queue: probe.NewQueue[queuedProbe](limit)}
}

func (p *prober) enqueue(e *entry, probes []slots.Probe) {
	for _, wanted := range probes {
		p.queue.Push(e.service.key.Namespace, e.service.key.Name, wanted.First, queuedProbe{e, e.pool, wanted})
	}
}

func (p *prober) run(now time.Time) (wake time.Time) {
	for {
		ticket, retry := p.queue.Next(now)
		if ticket == nil {
			return retry
		}
		queued := ticket.Probe
		p.mailbox.spawn(func(ctx context.Context) func() {
			err := p.probe(ctx, queued.Probe)
			return func() {
				p.queue.Done(ticket)
				queued.pool.Probed(queued.Probe, err, time.Now())
				p.changed(queued.entry)
			}
		})
	}
}
