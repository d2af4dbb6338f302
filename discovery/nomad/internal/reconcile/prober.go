package reconcile

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/probe"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
)

// Nomad is asked for at most 20 verdicts a second, and for 8 at once.
const (
	verdictPace = 50 * time.Millisecond
	maxVerdicts = 8
)

// prober makes the daemon's own health checks, or asks for Nomad's verdicts, in the fair order of its queue.
type prober struct {
	mailbox *mailbox
	probe   func(ctx context.Context, sourceID string, p slots.Probe) error
	// pace is the least time between the starts of two probes. startAt is the earliest start of the next probe.
	pace    time.Duration
	startAt time.Time
	// changed is called with an entry whose pool has been given a probe's result.
	changed func(*entry)
	queue   *probe.Queue[queuedProbe]
}

type queuedProbe struct {
	entry *entry
	pool  *slots.Pool
	slots.Probe
}

func newProber(m *mailbox, run func(context.Context, string, slots.Probe) error, limit int, pace time.Duration, changed func(*entry)) *prober {
	return &prober{mailbox: m, probe: run, pace: pace, changed: changed, queue: probe.NewQueue[queuedProbe](limit)}
}

func (p *prober) enqueue(e *entry, wanted slots.Probe) {
	p.queue.Push(e.service.key.Namespace, e.service.key.Name, wanted.First, queuedProbe{e, e.pool, wanted})
}

func (p *prober) run(now time.Time) (wake time.Time) {
	for {
		if p.startAt.After(now) {
			return p.startAt
		}
		ticket, retry := p.queue.Next(now)
		if ticket == nil {
			return retry
		}
		queued, sourceID := ticket.Probe, ticket.Probe.entry.service.key.sourceID
		p.startAt = now.Add(p.pace)
		p.mailbox.spawn(func(ctx context.Context) func() {
			err := p.probe(ctx, sourceID, queued.Probe)
			return func() {
				p.queue.Done(ticket)
				queued.pool.Probed(queued.Probe, err, time.Now())
				p.changed(queued.entry)
			}
		})
	}
}
