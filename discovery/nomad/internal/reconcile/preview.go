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

// Preview takes the place of Run. It waits for each source's first sweep, and changes nothing.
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
	result := l.routes.prepare(func(e *entry) *plan.Backend { return backends[e] }, config.Frontends)()
	l.routes.accept(result, nil)
	return Preview{sorted(config), result.Routes, reason, l.previewProblems(config.Frontends)}, nil
}

// previewProblems judges instances by their probes, since no slot has changed.
func (l *Loop) previewProblems(frontends []plan.Frontend) []models.Problem {
	problems := l.registry.danglingReferences(frontends)
	for _, s := range l.registry.services {
		problems = append(problems, s.problems...)
		for _, e := range s.entries {
			messages := []string{}
			for _, reason := range l.routes.refusals[e.name()] {
				messages = append(messages, "no route: "+reason)
			}
			if refusal := l.reloader.refusals[e].reason; refusal != "" {
				messages = append(messages, "the backend is not changed: "+refusal)
			}
			if e.pool.AllFail() {
				messages = append(messages, noneServes(e.pool.Servers(s.key.Namespace)))
			}
			for _, message := range messages {
				problems = append(problems, models.Problem{Severity: models.SeverityError, Namespace: s.key.Namespace, Service: s.key.Name, Message: message})
			}
		}
	}
	return problems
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
	l.registry.logDanglingReferences(l.reloader.frontends())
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
	_, reason = summarize(v.accepted, r.workerNeeds(r.registry))
	return v.accepted, reason, nil
}
