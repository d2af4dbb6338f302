package reconcile

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Preview is what Run would do.
type Preview struct {
	Config plan.Config
	Routes []plan.Route
	// ReloadReason is empty if no reload would be needed.
	ReloadReason string
	// Problems are those that the status would show.
	Problems []models.Problem
}

// Preview is called instead of Run. It waits for each source's first sweep, and returns what Run would store. It changes
// neither HAProxy nor its files.
func (l *Loop) Preview(ctx context.Context) (Preview, error) {
	defer l.mailbox.close()
	defer l.mailbox.background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := l.start(ctx, false); err != nil {
		return Preview{}, err
	}
	l.mailbox.serve(l.previewPass)
	if ctx.Err() != nil {
		return Preview{}, context.Cause(ctx)
	}

	now := time.Now()
	changes, reason, err := l.reloader.dryRun(ctx, now)
	if err != nil {
		return Preview{}, err
	}
	config, backends := l.reloader.fill(changes, now)
	g := l.gate()
	g.upcoming = plannedSections(backends, config.Frontends)
	g.loaded = g.upcoming
	l.routes.accept(l.routes.prepare(g, nil)(), nil)
	problems := l.registry.setup(config.Frontends).Problems()
	for _, s := range l.registry.services {
		problems = append(problems, l.snapshot(s).Foresee()...)
	}
	return Preview{sorted(config), l.routes.routes, reason, problems}, nil
}

// previewPass steps and probes as a pass does, but sends and stores nothing.
func (l *Loop) previewPass(now time.Time) (wake time.Time, done bool) {
	l.registry.run(now)
	swept := l.registry.allSwept()
	if swept {
		l.registry.retireOrphans(now.Add(2 * orphanGrace))
	}
	l.applier.step(now)
	wake = earliest(l.applier.nextWake(), l.drainer.run(now, l.observer.worker()), l.prober.run(now), l.asker.run(now))
	l.logSetupProblems()
	if !swept || !l.applier.settled() {
		return wake, false
	}
	for e := range l.registry.entries() {
		if e.pool.Deciding() {
			return wake, false
		}
	}
	return wake, true
}

// dryRun proposes and validates, and returns the changes that a reload would make, with its reason.
func (r *reloader) dryRun(ctx context.Context, now time.Time) (changes []*change, reason string, err error) {
	p := r.propose(now)
	if !r.worthReloading(p.changes) {
		return nil, "", nil
	}
	v, err := p.validate(ctx, r.target)
	if err != nil {
		return nil, "", err
	}
	for c, refusal := range v.refused {
		r.refuse(c, refusal.Error(), now)
	}
	if !r.worthReloading(v.accepted) {
		return nil, "", nil
	}
	_, reason = summarize(v.accepted, r.workerNeeds())
	return v.accepted, reason, nil
}
