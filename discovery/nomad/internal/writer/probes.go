package writer

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
)

// First probes have a lane of their own, so that instances that never answer
// can't hold up a healthy newcomer.
const (
	maxFirstProbes = 128
	maxLaterProbes = 64
)

type queuedProbe struct {
	entry *entry
	pool  *planner.Pool
	planner.Probe
}

type probeLane struct {
	waiting []queuedProbe
	running int
}

type prober struct{ first, later probeLane }

func (p *prober) enqueue(e *entry, probes []planner.Probe) {
	for _, probe := range probes {
		lane := &p.later
		if probe.First {
			lane = &p.first
		}
		lane.waiting = append(lane.waiting, queuedProbe{e, e.pool, probe})
	}
}

func (w *Writer) startProbes() {
	w.startLane(&w.probes.first, maxFirstProbes)
	w.startLane(&w.probes.later, maxLaterProbes)
}

func (w *Writer) startLane(lane *probeLane, limit int) {
	for ; lane.running < limit && len(lane.waiting) > 0; lane.running++ {
		probe := lane.waiting[0]
		lane.waiting = lane.waiting[1:]
		w.spawn(func(ctx context.Context) func() {
			err := w.options.Probe(ctx, probe.Probe)
			if ctx.Err() != nil {
				return func() {}
			}
			return func() {
				lane.running--
				probe.pool.Probed(probe.Probe, err, time.Now())
				w.wake(probe.entry)
			}
		})
	}
}
