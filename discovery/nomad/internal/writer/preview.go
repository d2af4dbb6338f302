package writer

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// Preview is what Run would do.
type Preview struct {
	Config plan.Config
	Routes []plan.Route
	// ReloadReason is empty if no reload would be needed.
	ReloadReason string
}

// Preview takes the place of Run. It waits for each source's first sweep, and changes nothing.
func (w *Writer) Preview(ctx context.Context) (Preview, error) {
	defer close(w.stopped)
	defer w.background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.preview = true
	if err := w.start(ctx); err != nil {
		return Preview{}, err
	}
	w.loop(w.settled)
	if ctx.Err() != nil {
		return Preview{}, context.Cause(ctx)
	}

	now := time.Now()
	var preview Preview
	var changes []*change
	if p := w.propose(now); hasReason(p.changes) || w.monitor.outdated {
		v, err := p.validate(ctx, w.target)
		if err != nil {
			return preview, err
		}
		for c, refusal := range v.refused {
			w.refuse(c, refusal.Error(), now)
		}
		if hasReason(v.accepted) || w.monitor.outdated {
			changes = v.accepted
			_, preview.ReloadReason = summarize(changes)
		}
	}
	config, backends := w.fill(changes, now)
	routing := planner.Route(w.claims(func(e *entry) *plan.Backend { return backends[e] }), w.router.routes, w.ingress.Domains)
	w.noteRouting(routing.Refusals, nil)
	preview.Config, preview.Routes = sorted(config), routing.Routes
	return preview, nil
}

func (w *Writer) settled() bool {
	if !w.allSwept() || len(w.dirty) > 0 || w.probes.first.running > 0 {
		return false
	}
	for _, s := range w.services {
		if !s.retireAt.IsZero() {
			s.retireAt, w.retireAt, w.alarm = w.started, w.started, w.started
		}
	}
	return !w.retireAt.Equal(w.started)
}
