package reconcile

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// routeInputs is what the routeSyncer needs of the other parts.
type routeInputs interface {
	entries() iter.Seq[*entry]
	routingRules() routing.Rules
	// gate returns a gate for the sections that HAProxy has loaded.
	gate() gate
	worker() plan.Worker
	// entryChanged is called with an entry whose new instances may now serve.
	entryChanged(*entry)
}

// routeSyncer keeps the routes map up to date.
type routeSyncer struct {
	tools
	inputs routeInputs

	settlement
	// ahead holds the route entries that were stored for the reload under way. They become the active ones if it succeeds.
	ahead map[*entry][]route.Entry
	// released holds a predicate for each pending call of Loop.Release. When the routes are next settled, a route that matches
	// a predicate has no previous holder.
	released []func(route.Key) bool
	// stale means that the claims have changed. unsent means that the routes must be sent even if they turn out the same, since
	// HAProxy may lack them.
	stale, unsent bool
	sending       bool
	// generation rises each time the worker's map may have changed. The result of a send that began earlier is then ignored.
	generation uint64
	notBefore  time.Time
	auditAt    time.Time
	retry      *backoff.ExponentialBackOff
}

// settlement is the result of settling the routes, which means deciding which backend gets each route.
type settlement struct {
	table route.Table
	// routes is the table as a Target gets it, with the entries of the login paths and of the challenges that jobs answer.
	routes []plan.Route
	// refusals holds, for each backend, the routes that it did not get and why.
	refusals map[string][]routing.Refusal
	// rivals are the backends that claim the same route as another source's backend, so that their health decides who gets it.
	rivals map[string]bool
}

func newRouteSyncer(t tools, inputs routeInputs) *routeSyncer {
	return &routeSyncer{tools: t, inputs: inputs, stale: true, unsent: true, retry: newBackOff(time.Second, 10*time.Second)}
}

// adopt starts from the stored routes. It returns those that services asked for, without the derived entries such as login
// paths.
func (r *routeSyncer) adopt(stored route.Table) route.Table {
	r.routes = stored.Plan()
	r.table = slices.DeleteFunc(stored, route.Entry.IsDerived)
	return r.table
}

func (r *routeSyncer) idle() bool { return !r.sending }

func (r *routeSyncer) settled() bool { return !r.sending && !r.stale }

func (r *routeSyncer) markStale() { r.stale = true }

// resend schedules a send of the routes, no earlier than at, even if they have not changed.
func (r *routeSyncer) resend(at time.Time) { r.stale, r.unsent, r.notBefore = true, true, at }

// distrustWorker is called when the worker's routes are unknown, and so may be more open than the stored ones. It sends the
// routes again, and until then holds back the new instances of backends with restrictions.
func (r *routeSyncer) distrustWorker(now time.Time) {
	r.generation++
	for e := range r.inputs.entries() {
		e.notePublished(0)
	}
	r.resend(now)
}

// prepare gathers the backends' claims, and returns a function that settles them beside the loop. A backend that does not exist
// yet gets no open route, since that would only answer 503. visit, if not nil, is called with the entry of each existing
// backend and what the gate admits for it.
func (r *routeSyncer) prepare(g gate, visit func(*entry, admission)) func() settlement {
	var claims []routing.Claim
	var missing []*entry
	refusals, logins := map[string][]routing.Refusal{}, newLoginPaths(g)
	for e := range r.inputs.entries() {
		if g.upcoming.backendOf(e) == nil {
			missing = append(missing, e)
			continue
		}
		logins.learn(g.upcoming.backendOf(e).Lists)
		claim, admitted := claimOf(e, g, r.table)
		claims = append(claims, claim)
		if refused := refusalsForNoEntrypoint(e); refused != nil {
			refusals[claim.Backend] = refused
		}
		if visit != nil {
			visit(e, admitted)
		}
	}
	claims = withGuardsOfMissingBackends(claims, missing, g.upcoming)
	previous, rules := r.table, r.inputs.routingRules()
	for _, isReleased := range r.released {
		previous = slices.DeleteFunc(slices.Clone(previous), func(e route.Entry) bool { return isReleased(e.Key) })
	}
	return func() settlement {
		result := routing.Settle(claims, previous, rules)
		for backend, refused := range result.Refusals {
			refusals[backend] = append(refusals[backend], refused...)
		}
		all := logins.addTo(result.Table)
		if derived := append(g.challenges.Entries(result.Table), result.Choices(all)...); derived != nil {
			all = route.NewTable(slices.Concat(all, derived))
		}
		return settlement{table: result.Table, routes: all.Plan(), refusals: refusals, rivals: result.Rivals}
	}
}

// uncontested returns the routes of a new backend if no existing route can affect them, or else nil. It settles only that
// backend's claim, so it is fast even with a large table.
func (r *routeSyncer) uncontested(e *entry, backend *plan.Backend) route.Table {
	if slices.ContainsFunc(e.routes.entries(), func(wanted route.Entry) bool { return routing.Contested(r.table, wanted.Host) }) {
		return nil
	}
	g := r.inputs.gate()
	g.upcoming.backendOf = func(*entry) *plan.Backend { return backend }
	g.loaded.backendOf = g.upcoming.backendOf
	claim, _ := claimOf(e, g, nil)
	return routing.Settle([]routing.Claim{claim}, nil, r.inputs.routingRules()).Table
}

// added records that the creator has given the worker a new backend, with the routes in the table "more". generation is the
// entryRoutes.generation from which those routes were made.
func (r *routeSyncer) added(e *entry, generation uint64, more route.Table, now time.Time) {
	if generation != e.routes.generation || len(more) < len(e.wanted().Routes) {
		r.resend(now)
		return
	}
	for _, message := range describeRoutes(nil, more.Plan())[e.name()] {
		r.journal.changed(e, e.name(), message)
	}
	e.notePublished(generation)
	r.table = r.table.With(more)
	// Settling all claims can wait until the first instance serves.
	r.resend(now.Add(holdOff))
}

func (r *routeSyncer) run(now time.Time) (wake time.Time) {
	due := r.auditAt
	if r.stale {
		due = r.notBefore
	}
	switch {
	case r.sending:
		return time.Time{}
	case due.After(now):
		return due
	}
	previous, worker, generation := r.settlement, r.inputs.worker(), r.generation
	mustSend := r.unsent || !r.stale
	settle := func() settlement { return previous }
	// publishing holds, by entry, the generation of its rules that HAProxy will have.
	publishing := map[*entry]uint64{}
	if r.stale {
		settle = r.prepare(r.inputs.gate(), func(e *entry, admitted admission) {
			e.routes.active = admitted.active
			if admitted.protectsNewcomers && e.routes.published != e.routes.generation {
				publishing[e] = e.routes.generation
			}
		})
	}
	r.stale, r.unsent, r.sending, r.released = false, false, true, nil
	r.mailbox.spawnWrite(writeGrace, func(ctx context.Context) func() {
		result := settle()
		var err error
		if mustSend || !slices.Equal(result.routes, previous.routes) {
			err = r.target.SetRoutes(ctx, worker, result.routes)
		}
		news := describeRoutes(previous.routes, result.routes)
		return func() {
			r.accept(result, news)
			if err == nil && generation == r.generation {
				r.publish(publishing)
			}
			r.sent(worker, err, time.Since(now))
		}
	})
	return time.Time{}
}

func (r *routeSyncer) publish(generations map[*entry]uint64) {
	for e, generation := range generations {
		if wasWaiting := e.notePublished(generation); wasWaiting {
			r.inputs.entryChanged(e)
		}
	}
}

func (r *routeSyncer) sent(worker plan.Worker, err error, cost time.Duration) {
	now := time.Now()
	// Pause for as long as the work took, so that it uses at most half of a core.
	r.sending, r.notBefore, r.auditAt = false, now.Add(cost), now.Add(auditInterval(cost))
	if err == nil {
		r.retry.Reset()
		r.journal.resolve(topicRoutes)
		return
	}
	r.stale, r.unsent = true, true
	// If the worker was replaced meanwhile, the next try is for the new one.
	if worker == r.inputs.worker() {
		r.notBefore = now.Add(r.retry.NextBackOff())
		r.journal.raise(topicRoutes, problem.RoutesFailed, "the routes could not be set, and are retried: "+err.Error())
	}
}

// forget schedules a settling that ignores who held the routes for which isReleased is true.
func (r *routeSyncer) forget(isReleased func(route.Key) bool, now time.Time) {
	r.released = append(r.released, isReleased)
	r.resend(now)
}

// prepareAhead returns a function that stores the routes for a reload's sections, so that the new worker serves them from
// its start. The routes are set again after the reload, whether or not either step succeeds.
func (r *routeSyncer) prepareAhead(upcoming sections) (store func(context.Context) error) {
	g := r.inputs.gate()
	g.upcoming = upcoming
	r.ahead = map[*entry][]route.Entry{}
	settle := r.prepare(g, func(e *entry, admitted admission) { r.ahead[e] = admitted.active })
	return func(ctx context.Context) error { return r.target.SetRoutes(ctx, "", settle().routes) }
}

// reloadEnded schedules a send of the routes. If the reload succeeded, it first makes the route entries that prepareAhead
// stored the active ones. That can't wait for the next settling: the rules may change before then, and the gate must know which
// entries to keep.
func (r *routeSyncer) reloadEnded(loaded bool, now time.Time) {
	if loaded {
		for e, active := range r.ahead {
			e.routes.active = active
		}
	}
	r.ahead = nil
	r.resend(now)
}

func (r *routeSyncer) flush(ctx context.Context) error {
	if !r.stale {
		return nil
	}
	routes, worker := r.prepare(r.inputs.gate(), nil)().routes, r.inputs.worker()
	err := r.target.SetRoutes(ctx, worker, routes)
	if errors.Is(err, plan.ErrUnavailable) && worker != "" {
		// The worker may have ended since the last look. As with slots, what counts at shutdown is what is stored.
		r.journal.log.WithError(err).Warn("the last routes may not have reached HAProxy, which then gets them at its next reload or start")
		return r.target.SetRoutes(ctx, "", routes)
	}
	return err
}

// accept stores a settlement. It logs the messages in news, which are by backend, and the refusals that are new.
func (r *routeSyncer) accept(result settlement, news map[string][]string) {
	before := r.refusals
	// Settle again if there is a new rival. A change in its health during this settling would not have marked the routes as
	// stale.
	for backend := range result.rivals {
		r.stale = r.stale || !r.rivals[backend]
	}
	r.settlement = result
	if len(news) == 0 && len(result.refusals) == 0 {
		return
	}
	for e := range r.inputs.entries() {
		name := e.name()
		for _, message := range news[name] {
			r.journal.changed(e, name, message)
		}
		for refusal := range added(before[name], result.refusals[name]) {
			r.journal.logFor(e.service).WithField("code", refusal.Code).Warn("no route: " + refusal.Text)
		}
	}
}
