package route

import (
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

// Entry is a route on one entrypoint, with all the restrictions that apply there.
type Entry struct {
	Key
	Action
	// HostPattern is copied from Rule.HostPattern. An entry that has one is never passed to a Target.
	HostPattern string

	// Backend is empty in an entry that exists only so that requests for Host don't match a wildcard route.
	Backend string
	// Namespace and Service own Backend. They are set only in entries for the operator's own frontends.
	Namespace, Service string
	// Held marks an entry that routes no request, and only records that Backend still owns Host.
	Held bool

	// Policies names the operator's policies that apply, whether the tags, the namespace or the entrypoint asks for them.
	Policies []string
	// Allow is the intersection of the route's own allow-list and the allow-lists of those policies.
	Allow    *AllowList
	Lists    Lists
	Compress bool
	Closed   *Reason
}

// Serves reports whether the entry leads to a backend.
func (e Entry) Serves() bool { return e.Backend != "" && !e.Held && e.Closed == nil }

// IsSoleCopy reports whether this is the extra entry of a TCP entrypoint's only route.
// The frontend finds that entry without waiting for a TLS server name.
func (e Entry) IsSoleCopy() bool { return e.TCP && e.Path != "" }

// Lists are the versions of the lists of policies that a request runs. Either may be empty.
type Lists struct {
	Frontend, Backend string
}

// Chain gives the two versions as plan.Route.Chain has them, with a dot between them.
func (l Lists) Chain() string { return l.Frontend + "." + l.Backend }

// ParseLists reads plan.Route.Chain, which is "<frontend's version>.<backend's version>". A Chain without
// a dot has the older form: it is the backend's version alone, and the frontend runs r.Policies by name.
func ParseLists(r plan.Route) Lists {
	frontend, backend, hasVersions := strings.Cut(r.Chain, ".")
	switch {
	case hasVersions:
		return Lists{Frontend: frontend, Backend: backend}
	case r.Policies == "" && r.Chain == "":
		return Lists{}
	}
	return Lists{Frontend: policy.ByName, Backend: r.Chain}
}

func (e Entry) chain() string {
	switch {
	case e.Lists.Frontend == policy.ByName:
		return e.Lists.Backend
	case e.Lists == Lists{} && len(e.Policies) == 0:
		return ""
	}
	return e.Lists.Chain()
}

// Plan gives the entry as a Target gets it.
func (e Entry) Plan() plan.Route {
	r := plan.Route{
		Entrypoint: e.tableName(), Host: e.Host, Path: e.Path, Match: e.Match,
		TCP: e.TCP, Strip: e.Strip, Redirect: e.Redirect,
		Backend: e.Backend, Namespace: e.Namespace, Service: e.Service, Held: e.Held,
		Policies: strings.Join(e.Policies, ","), Allow: e.Allow.String(), Chain: e.chain(), Compress: e.Compress,
	}
	if e.Ranked {
		r.Priority = plan.BasePriority + e.Priority
	}
	if e.Closed != nil {
		r.Refusal = e.Closed.Text
	}
	return r
}

// EntryOf is the inverse of Plan.
func EntryOf(r plan.Route) Entry {
	e := Entry{
		Key:     Key{Entrypoint: r.Entrypoint, Host: r.Host, Path: r.Path, Match: r.Match},
		Action:  Action{TCP: r.TCP, Strip: r.Strip, Redirect: r.Redirect},
		Backend: r.Backend, Namespace: r.Namespace, Service: r.Service, Held: r.Held,
		Allow: ParseAllowList(r.Allow), Lists: ParseLists(r), Compress: r.Compress,
	}
	// The reader of the routes map has refused conditions that can't be parsed.
	e.Entrypoint, e.When, _ = SplitTableName(r.Entrypoint)
	if r.Priority > 0 {
		e.Ranked, e.Priority = true, r.Priority-plan.BasePriority
	}
	if r.Policies != "" {
		e.Policies = strings.Split(r.Policies, ",")
	}
	if r.Refusal != "" {
		e.Closed = &Reason{Code: problem.ClosedInMap, Text: r.Refusal}
	}
	return e
}
