package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// routeSyncer keeps the routes map up to date.
type routeSyncer struct {
	tools
	registry *registry
	worker   func() plan.Worker
	// frontends gives those that HAProxy has.
	frontends func() []plan.Frontend

	routes []plan.Route
	// refusals holds, by backend, why it did not get a route.
	refusals map[string][]string
	// released tells the routes that the next settling must not take for earlier claims.
	released []func(plan.Route) bool
	// stale means that the claims have changed, and unsent that HAProxy may lack even unchanged routes.
	stale, unsent bool
	sending       bool
	// doubts counts the calls of doubt, which overtake a sending that is under way.
	doubts    uint64
	notBefore time.Time
	auditAt   time.Time
	retry     *backoff.ExponentialBackOff
}

func newRouteSyncer(t tools, r *registry, worker func() plan.Worker, frontends func() []plan.Frontend) *routeSyncer {
	return &routeSyncer{tools: t, registry: r, worker: worker, frontends: frontends, stale: true, unsent: true, retry: newBackOff(time.Second, 10*time.Second)}
}

func (r *routeSyncer) adopt(routes []plan.Route) { r.routes = routes }

func (r *routeSyncer) idle() bool { return !r.sending }

func (r *routeSyncer) settled() bool { return !r.sending && !r.stale }

func (r *routeSyncer) markStale() { r.stale = true }

// resend has the routes set at once, for a worker that may lack them.
func (r *routeSyncer) resend(now time.Time) { r.stale, r.unsent, r.notBefore = true, true, now }

// doubt is resend for a worker whose routes may be more open than the stored ones.
func (r *routeSyncer) doubt(now time.Time) {
	r.doubts++
	for e := range r.registry.entries() {
		e.notePublished("")
	}
	r.resend(now)
}

// prepare returns how to settle the claims of the backends that backendOf gives,
// beside the loop. A route to a backend that does not exist would only give 503.
func (r *routeSyncer) prepare(backendOf func(*entry) *plan.Backend, frontends []plan.Frontend) func() routing.Routing {
	claims := make([]routing.Claim, 0, len(r.registry.services))
	for e := range r.registry.entries() {
		backend, wanted := backendOf(e), e.wanted()
		if backend == nil {
			continue
		}
		claim := routing.Claim{
			Backend: backend.Name, Namespace: e.service.key.Namespace, Service: e.service.key.Name, Since: wanted.Since,
			Idle: len(wanted.Members) == 0 || !e.service.retireAt.IsZero(),
		}
		claim.Routes = append(slices.Clip(wanted.Routes), r.heldOver(e, backend, backendOf)...)
		if unfit := func(route plan.Route) bool { return !fits(backend, route) }; slices.ContainsFunc(claim.Routes, unfit) {
			claim.Routes = slices.Clone(claim.Routes)
			for i, route := range claim.Routes {
				if unfit(route) {
					claim.Routes[i].Refusal = "its backend waits for a reload"
				}
			}
		}
		claims = append(claims, claim)
	}
	previous, rules := r.routes, r.registry.rules(frontends)
	for _, concerns := range r.released {
		previous = slices.DeleteFunc(slices.Clone(previous), concerns)
	}
	return func() routing.Routing { return routing.Settle(claims, previous, rules) }
}

// fits reports whether a backend, as HAProxy has it, can take a route.
func fits(backend *plan.Backend, route plan.Route) bool {
	// A backend that has chains refuses one that it does not know by itself.
	hasChains := options.Carried(backend.Settings.Options).Has(options.Chains)
	return route.TCP == (backend.Settings.Mode == plan.ModeTCP) && (route.Chain == "" || hasChains)
}

// heldOver gives the routes that are moving from an entry to another backend of its
// service, which does not exist yet. They stay as long as they reach no stranger.
func (r *routeSyncer) heldOver(e *entry, backend *plan.Backend, backendOf func(*entry) *plan.Backend) (routes []plan.Route) {
	for _, heir := range e.service.entries {
		isStranger := func(m desired.Member) bool { return heir.wanted().Member(m.Address) == nil }
		if backendOf(heir) != nil || slices.ContainsFunc(e.wanted().Members, isStranger) {
			continue
		}
		for _, route := range heir.wanted().Routes {
			if slices.ContainsFunc(r.routes, func(held plan.Route) bool {
				return held.Backend == backend.Name && held.Host == route.Host && held.Path == route.Path
			}) {
				routes = append(routes, route)
			}
		}
	}
	return routes
}

// uncontested gives the routes of a new backend if no other route bears on them. That takes no time at any size.
func (r *routeSyncer) uncontested(e *entry, backend *plan.Backend) []plan.Route {
	wanted := e.wanted().Routes
	if slices.ContainsFunc(wanted, func(route plan.Route) bool { return routing.Contested(r.routes, route.Host) }) {
		return nil
	}
	for guard := range r.registry.patterned {
		if guard.service.key.Namespace == e.service.key.Namespace {
			return nil
		}
	}
	claim := routing.Claim{Backend: backend.Name, Namespace: e.service.key.Namespace, Service: e.service.key.Name, Routes: wanted}
	return routing.Settle([]routing.Claim{claim}, nil, r.registry.rules(r.frontends())).Routes
}

// added notes that the worker has got a new backend with these routes, made for that wish.
func (r *routeSyncer) added(e *entry, wish *desired.Wanted, routes []plan.Route, now time.Time) {
	if len(routes) < len(wish.Routes) {
		r.resend(now)
		return
	}
	for _, message := range describeRoutes(nil, routes)[e.name()] {
		r.journal.changed(e, e.name(), message)
	}
	e.notePublished(wish.Restrictions())
	r.routes = routing.Merge(r.routes, routes)
	// Settling all claims can wait until the first instance serves.
	r.resend(now.Add(holdOff))
}

func existingBackend(e *entry) *plan.Backend { return e.pool.Backend() }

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
	previous, worker, force, doubts := r.routes, r.worker(), r.unsent || !r.stale, r.doubts
	unchanged := routing.Routing{Routes: r.routes, Refusals: r.refusals}
	settle := func() routing.Routing { return unchanged }
	unpublished := map[*entry]string{}
	if r.stale {
		settle = r.prepare(existingBackend, r.frontends())
		for e := range r.registry.entries() {
			if e.restrictions != e.published && e.pool.Backend() != nil {
				unpublished[e] = e.restrictions
			}
		}
	}
	r.stale, r.unsent, r.sending, r.released = false, false, true, nil
	r.mailbox.spawnWrite(writeGrace, func(ctx context.Context) func() {
		result := settle()
		var err error
		if force || !slices.Equal(result.Routes, previous) {
			err = r.target.SetRoutes(ctx, worker, result.Routes)
		}
		news := describeRoutes(previous, result.Routes)
		return func() {
			r.accept(result, news)
			if err == nil && doubts == r.doubts {
				r.publish(unpublished)
			}
			r.sent(worker, err, time.Since(now))
		}
	})
	return time.Time{}
}

func (r *routeSyncer) publish(restrictions map[*entry]string) {
	for e, published := range restrictions {
		e.notePublished(published)
		r.registry.listener.entryChanged(e)
	}
}

// release ends the claims to a host, or to one path of it, of the backends that have no instance.
func (r *routeSyncer) release(host, path string, wholeHost bool, now time.Time) error {
	concerns := func(route plan.Route) bool { return route.Host == host && (wholeHost || route.Path == path) }
	if !slices.ContainsFunc(r.routes, concerns) {
		return fmt.Errorf("%w: nothing holds %s%s", ErrNotHeld, host, path)
	}
	var holders []*entry
	for e := range r.registry.entries() {
		holds := slices.ContainsFunc(r.routes, func(route plan.Route) bool { return concerns(route) && route.Backend == e.name() })
		if holds && len(e.wanted().Members) > 0 && slices.ContainsFunc(e.wanted().Routes, concerns) {
			return fmt.Errorf("%w: %s has instances and asks for it; stop its job, or assign the host under domains", ErrNotHeld, e.service.key)
		}
		if holds {
			holders = append(holders, e)
		}
	}
	for _, e := range holders {
		wanted := *e.wanted()
		wanted.Routes = slices.DeleteFunc(slices.Clone(wanted.Routes), concerns)
		r.registry.want(e.service, &wanted, time.Time{}, now)
		r.journal.changed(e, e.name(), "the operator released "+host+path)
	}
	r.released = append(r.released, concerns)
	r.resend(now)
	return nil
}

// ErrNotHeld means that there is nothing to release, or that it is in use.
var ErrNotHeld = errors.New("it can't be released")

func (r *routeSyncer) sent(worker plan.Worker, err error, cost time.Duration) {
	now := time.Now()
	// Resting as long as the work took bounds its share of a core.
	r.sending, r.notBefore, r.auditAt = false, now.Add(cost), now.Add(auditInterval(cost))
	if err == nil {
		r.retry.Reset()
		r.journal.resolve(topicRoutes)
		return
	}
	r.stale, r.unsent = true, true
	// If the worker was replaced meanwhile, the next try is for the new one.
	if worker == r.worker() {
		r.notBefore = now.Add(r.retry.NextBackOff())
		r.journal.raise(topicRoutes, "the routes could not be set, and are retried: "+err.Error())
	}
}

// prepareAhead returns how to store the routes that a reload's backends will have,
// so that the new worker serves them from its first moment. Whatever comes of that
// and of the reload, the routes are set again afterwards.
func (r *routeSyncer) prepareAhead(backends map[*entry]*plan.Backend, frontends []plan.Frontend) (store func(context.Context) error) {
	settle := r.prepare(func(e *entry) *plan.Backend { return backends[e] }, frontends)
	return func(ctx context.Context) error { return r.target.SetRoutes(ctx, "", settle().Routes) }
}

func (r *routeSyncer) flush(ctx context.Context) error {
	if !r.stale {
		return nil
	}
	routes := r.prepare(existingBackend, r.frontends())().Routes
	err := r.target.SetRoutes(ctx, r.worker(), routes)
	if errors.Is(err, plan.ErrUnavailable) && r.worker() != "" {
		// The worker may have ended since the last look. As with slots, what counts at shutdown is what is stored.
		r.journal.log.WithError(err).Warn("the last routes may not have reached HAProxy, which then gets them at its next reload or start")
		return r.target.SetRoutes(ctx, "", routes)
	}
	return err
}

// describeRoutes says, by backend, which routes came and went.
func describeRoutes(before, after []plan.Route) map[string][]string {
	news := map[string][]string{}
	if slices.Equal(before, after) {
		return news
	}
	type served struct{ backend, route string }
	list := func(routes []plan.Route) (all []served) {
		for _, r := range routes {
			if !r.Held && r.Backend != "" && r.Refusal == "" {
				all = append(all, served{r.Backend, r.Host + r.Path})
			}
		}
		return slices.Compact(all)
	}
	had, has := list(before), list(after)
	for s := range added(has, had) {
		news[s.backend] = append(news[s.backend], "removed route "+s.route)
	}
	for s := range added(had, has) {
		news[s.backend] = append(news[s.backend], "added route "+s.route)
	}
	return news
}

// accept keeps a result, and logs its news and new refusals.
func (r *routeSyncer) accept(result routing.Routing, news map[string][]string) {
	before := r.refusals
	r.routes, r.refusals = result.Routes, result.Refusals
	if len(news) == 0 && len(result.Refusals) == 0 {
		return
	}
	for e := range r.registry.entries() {
		name := e.name()
		for _, message := range news[name] {
			r.journal.changed(e, name, message)
		}
		for reason := range added(before[name], result.Refusals[name]) {
			r.journal.logFor(e.service).Warn("no route: " + reason)
		}
	}
}
