package reconcile

import (
	"cmp"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// claimOf returns an entry's claim to the routes that the gate admits for it, and the gate's decision.
func claimOf(e *entry, g gate, table route.Table) (routing.Claim, admission) {
	wanted, key := e.wanted(), e.service.key
	admitted := g.admit(e, append(slices.Clip(e.routes.entries()), heldOver(e, g.upcoming, table)...))
	claim := routing.Claim{
		Backend: g.upcoming.backendOf(e).Name, Namespace: key.Namespace, Service: key.Name, Entries: withoutIdleConditions(e, admitted.entries), Since: wanted.Since,
		OpenLists: e.routes.openLists(g.upcoming.backendOf(e)), Source: key.sourceName, Standing: e.standing(),
		Idle: len(wanted.Members) == 0 || !e.service.retireAt.IsZero(),
	}
	claim.Standby = e.hasOtherVersion() && !e.pool.Serves()
	return claim, admitted
}

// withGuardsOfMissingBackends adds claims that close the restricted routes of backends which do not exist yet. Otherwise a
// route with a shorter path or a wildcard might take those requests to the same server, without the restrictions. That could
// last, since the reload that creates the backend may never succeed.
func withGuardsOfMissingBackends(claims []routing.Claim, missing []*entry, upcoming sections) []routing.Claim {
	var isTaken map[string]bool
	for _, e := range missing {
		var guards []route.Entry
		for _, wanted := range e.routes.entries() {
			if e.routes.keepsOut(wanted) && (wanted.Ranked || wanted.When.IsZero()) {
				guards = append(guards, closed(wanted, problem.AwaitsReload, "its backend waits for a reload"))
			}
		}
		// If the service has another backend, that backend keeps the routes that are moving: see heldOver.
		if len(guards) == 0 || len(e.wanted().Members) == 0 || len(e.service.entries) > 1 {
			continue
		}
		if isTaken == nil {
			isTaken = map[string]bool{}
			for _, claim := range claims {
				isTaken[claim.Backend] = true
			}
		}
		name, key := desired.BackendName(e.owner(), func(name string) bool { return isTaken[name] }), e.service.key
		isTaken[name] = true
		// As an idle claim, it takes no route away from a backend that serves.
		claims = append(claims, routing.Claim{Backend: name, Namespace: key.Namespace, Service: key.Name, Entries: upcoming.withoutUntestable(guards), Since: e.wanted().Since, Idle: true})
	}
	return claims
}

// heldOver returns the routes that are moving from e to another backend of its service, which does not exist yet. Until it
// does, e keeps serving them, provided that all of e's instances are members of the new backend too.
func heldOver(e *entry, s sections, table route.Table) (entries []route.Entry) {
	for _, next := range e.service.entries {
		isOnlyHere := func(m desired.Member) bool { return next.wanted().Member(m.Address) == nil }
		if s.backendOf(next) != nil || slices.ContainsFunc(e.wanted().Members, isOnlyHere) {
			continue
		}
		for _, moving := range next.routes.entries() {
			isHere := func(held route.Entry) bool {
				return held.Backend == s.backendOf(e).Name && held.Path == moving.Path && held.When == moving.When
			}
			if slices.ContainsFunc(table.OfHost(moving.Host), isHere) {
				entries = append(entries, moving)
			}
		}
	}
	return entries
}

// refusalsForNoEntrypoint returns a refusal for each distinct reason why no entrypoint accepts, or has room for, one of an
// entry's rules.
func refusalsForNoEntrypoint(e *entry) (refusals []routing.Refusal) {
	// Rules that were only restored from the routes map are not reported: no running job is known to ask for them.
	if len(e.wanted().Members) == 0 || !e.service.interpreted {
		return nil
	}
	// A route from our own tags whose conditions are over the budget gets no entry at all, so routing can't report it.
	if at := slices.IndexFunc(e.routes.wanted.Entries, func(x route.Entry) bool { return !x.Ranked && slices.Contains(e.routes.refusedConditions, x.When) }); at >= 0 {
		refusals = append(refusals, routing.Refusal{Route: e.routes.wanted.Entries[at].String(), Reason: route.Reason{Code: problem.TooLarge, Text: tooManyConditions}})
	}
	for _, rule := range e.routes.wanted.Homeless {
		reason := *cmp.Or(rule.Closed, &route.Reason{Code: problem.NoEntrypoint, Text: "no entrypoint takes " + rule.String()})
		if !slices.ContainsFunc(refusals, func(known routing.Refusal) bool { return known.Reason == reason }) {
			refusals = append(refusals, routing.Refusal{Route: rule.String(), Reason: reason})
		}
	}
	return refusals
}

// describeRoutes returns, by backend, a log message for each route that was added or removed.
func describeRoutes(before, after []plan.Route) map[string][]string {
	news := map[string][]string{}
	if slices.Equal(before, after) {
		return news
	}
	type served struct{ backend, hostAndPath string }
	list := func(routes []plan.Route) (all []served) {
		for _, r := range routes {
			if !r.Held && r.Backend != "" && r.Refusal == "" && !route.IsChallenges(r.Entrypoint) && !route.IsChoices(r.Entrypoint) {
				all = append(all, served{r.Backend, r.Host + r.Path})
			}
		}
		return slices.Compact(all)
	}
	had, has := list(before), list(after)
	for s := range added(has, had) {
		news[s.backend] = append(news[s.backend], "removed route "+s.hostAndPath)
	}
	for s := range added(had, has) {
		news[s.backend] = append(news[s.backend], "added route "+s.hostAndPath)
	}
	return news
}
