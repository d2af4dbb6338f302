package writer

import (
	"context"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// router keeps the routes map up to date.
type router struct {
	routes []plan.Route
	dirty  bool
	// force sends the routes even if they are unchanged, as HAProxy may lack them.
	force     bool
	busy      bool
	notBefore time.Time
	retry     *backoff.ExponentialBackOff
}

// claims lists the wishes of the backends that exist, since a route to one that
// does not would only give 503. backendOf, if set, says which will exist.
func (w *Writer) claims(backendOf func(*entry) *plan.Backend) []planner.Claim {
	claims := make([]planner.Claim, 0, len(w.services))
	for e := range w.entries() {
		backend, wanted := e.pool.Backend(), e.wanted()
		if backendOf != nil {
			backend = backendOf(e)
		}
		if backend == nil {
			continue
		}
		claim := planner.Claim{
			Backend: backend.Name, Namespace: e.service.key.Namespace, Since: wanted.Since,
			Idle: len(wanted.Members) == 0 || !e.service.retireAt.IsZero(),
		}
		if backend.Settings.Mode != plan.ModeTCP {
			claim.Routes = wanted.Routes
		}
		claims = append(claims, claim)
	}
	return claims
}

func (w *Writer) startRouting(now time.Time) {
	r := &w.router
	if !r.dirty || r.busy || w.store.reloading || !w.due(r.notBefore, now) {
		return
	}
	claims, previous, force, domains, worker := w.claims(nil), r.routes, r.force, w.ingress.Domains, w.monitor.worker
	r.dirty, r.force, r.busy = false, false, true
	w.spawnWrite(func(ctx context.Context) func() {
		routing := planner.Route(claims, previous, domains)
		var err error
		if force || !slices.Equal(routing.Routes, previous) {
			err = w.target.SetRoutes(ctx, worker, routing.Routes)
		}
		messages := describeRoutes(previous, routing.Routes)
		// Resting as long as the work took bounds its share of a core.
		rested := time.Now().Add(time.Since(now))
		return func() {
			r.busy, r.routes, r.notBefore = false, routing.Routes, rested
			w.noteRouting(routing.Refusals, messages)
			if err == nil {
				r.retry.Reset()
				w.resolve(topicRoutes)
				return
			}
			r.dirty, r.force = true, true
			// Otherwise the worker was replaced meanwhile, and the next try is for the new one.
			if worker == w.monitor.worker {
				r.notBefore = time.Now().Add(r.retry.NextBackOff())
				w.raise(topicRoutes, "the routes could not be set, and are retried: "+err.Error())
			}
		}
	})
}

// routesAhead returns how to store the routes that a reload's backends will have,
// so that the new worker serves them from its first moment. Whatever comes of that
// and of the reload, the routes are set again afterwards.
func (w *Writer) routesAhead(backends map[*entry]*plan.Backend) (store func(context.Context)) {
	r := &w.router
	if r.busy {
		return func(context.Context) {}
	}
	claims, previous, domains := w.claims(func(e *entry) *plan.Backend { return backends[e] }), r.routes, w.ingress.Domains
	r.dirty, r.force = true, true
	return func(ctx context.Context) {
		if routes := planner.Route(claims, previous, domains).Routes; !slices.Equal(routes, previous) {
			_ = w.target.SetRoutes(ctx, "", routes)
		}
	}
}

// describeRoutes says, by backend, which routes came and went.
func describeRoutes(before, after []plan.Route) map[string][]string {
	messages := map[string][]string{}
	difference := func(routes, others []plan.Route, verb string) {
		known := make(map[plan.Route]bool, len(others))
		for _, route := range others {
			known[route] = true
		}
		for _, route := range routes {
			if !known[route] && !route.Held && route.Backend != "" {
				messages[route.Backend] = append(messages[route.Backend], verb+" route "+route.Host+route.Path)
			}
		}
	}
	difference(before, after, "removed")
	difference(after, before, "added")
	return messages
}

func (w *Writer) noteRouting(refusals, messages map[string][]string) {
	for e := range w.entries() {
		backend := e.pool.Backend()
		if backend == nil {
			continue
		}
		for _, message := range messages[backend.Name] {
			w.logFor(e.service).WithField("backend", backend.Name).Info(message)
			w.journal.record(e.service.key.sourceID, models.EventChange, backend.Name, message)
		}
		for _, reason := range refusals[backend.Name] {
			if !slices.Contains(e.routeRefusals, reason) {
				w.logFor(e.service).Warn("no route: " + reason)
			}
		}
		e.routeRefusals = refusals[backend.Name]
	}
}
