package status

import (
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// diagnose returns the problems of a backend that exists.
func (b Backend) diagnose(hasRoutes bool) (problems []models.Problem) {
	add := func(holds bool, code problem.Code, message string) {
		if holds {
			problems = append(problems, b.error(code, message))
		}
	}
	failingLogins := b.failingLogins()
	serves := func(slot plan.Slot) bool { return slot.State == plan.Serving }
	carried := options.Carried(b.Loaded.Settings.Options)
	switch slots := b.Loaded.Slots; {
	case b.Absent:
		add(true, problem.BackendAbsent, "the running HAProxy lacks its backend")
	case carried.Has(options.Maintenance), carried.Has(options.Hold) && len(b.Wanted.Members) == 0:
		// The job has asked for this state.
	case len(b.Wanted.Members) == 0 && b.Wanted.Variant.Canary:
		// A canary's backend is normally empty between deploys.
	case len(b.Wanted.Members) == 0:
		add(hasRoutes, problem.NoInstance, "it has no instance, so its routes answer 503: start its job, or end them with `haproxy-nomad release`")
		add(!hasRoutes && b.HasTCPPort, problem.NoInstance, "it has no instance, so its TCP port closes every connection")
	case !slices.ContainsFunc(slots, serves):
		problems = append(problems, b.noneServes())
	case !slices.ContainsFunc(slots, func(slot plan.Slot) bool { return serves(slot) && slot.Weight > 0 }):
		add(true, problem.NoWeight, "every instance that is up has weight 0, so its requests get 503: see the tags weight and canary")
	case b.Traffic.Fails() && len(failingLogins) == 0:
		// When an auth service fails, HAProxy counts the 503 against this backend, though no instance saw the request. That case is
		// left to failingLogins.
		code, cause := likelyCause(b.Traffic.streak, b.Loaded.Settings.Mode, b.Wanted.Members[0].Link)
		add(true, code, "its last requests have all failed: "+cause)
	}
	add(slices.ContainsFunc(b.Wanted.Members, func(m desired.Member) bool { return m.Stranded() && m.Instance.NodeDown }), problem.NodeDown,
		fmt.Sprintf("Nomad calls the node of its instances down. With nothing else to serve, they are kept while they pass their check, for %s at most", catalog.StrandedLimit))
	add(b.VerdictWithheld, problem.VerdictWithheld,
		"HAProxy can't make all of its checks, and the token may not read Nomad's verdict, so an instance that fails one may serve: give it read-job")
	add(b.AwaitsDescriptors, problem.NoSlot, "an instance waits for a reload, since the running worker has no file descriptor for its check")
	add(b.LacksDescriptor && !b.AwaitsDescriptors, problem.NoSlot,
		"an instance has no slot, as its check would take HAProxy past its file descriptor limit: raise the limit, or lower maxconn")
	problems = append(problems, failingLogins...)

	// A backend's own policies may answer 4xx with good reason.
	if b.Traffic.givesOnlyClientErrors() && len(b.Loaded.Lists) == 0 {
		problems = append(problems, problem.Warning(problem.ClientErrors, problem.About(problem.Backend, b.Name),
			"its requests get nothing but 4xx: it may need the tag ssl, strip-path or send-proxy, or may not know the host"))
	}
	return problems
}

func (b Backend) failingLogins() (problems []models.Problem) {
	for _, login := range b.Logins {
		if login.Answers {
			continue
		}
		what, cause := "middleware", "its auth service does not answer"
		if login.Policy.Operator {
			what = "policy"
		}
		if login.Auth.Service != "" {
			cause = fmt.Sprintf("its auth service %s has no instance that answers", login.Auth.Service)
		}
		problems = append(problems, b.error(problem.AuthFailing, fmt.Sprintf("%s %s lets nobody in: %s", what, login.Policy.Name, cause)))
	}
	return problems
}

func (b Backend) noneServes() models.Problem {
	p := b.error(problem.NoneServes, "none of its instances takes traffic")
	if at := slices.IndexFunc(b.Servers, func(s models.ServerStatus) bool { return s.Detail != "" }); at >= 0 {
		p.Message += ": " + b.Servers[at].Detail
	}
	// Kind keeps services whose checks fail in different ways from being grouped into one message.
	p.Kind = fmt.Sprint(p.Code, b.Failure)
	return p
}

func likelyCause(streak plan.Counters, mode plan.Mode, link plan.Link) (problem.Code, string) {
	switch {
	case streak.Unconnected > 0 && link.TLS:
		return problem.CannotConnectTLS, "HAProxy can't connect with TLS. Remove the tag ssl if it speaks plain HTTP, or see that --backend-ca-file has its CA"
	case streak.Unconnected > 0 && link.H2:
		return problem.CannotConnectH2, "HAProxy can't connect with HTTP/2. Remove the tag proto if it speaks only HTTP/1"
	case streak.Unconnected > 0 || mode == plan.ModeTCP:
		return problem.CannotConnect, "HAProxy can't connect to the service's port, which its check does not test"
	case streak.Unanswered > 0 && (link.H2 || link.ProxyProtocol != 0):
		return problem.WrongProtocol, "it gives no valid reply. It may not speak what the tag proto or send-proxy says, or be slower than timeout.server"
	case streak.Unanswered > 0:
		return problem.InvalidReplies, "it gives no valid reply. It may need the tag ssl, proto=h2, send-proxy or mode=tcp, or be slower than timeout.server"
	}
	return problem.ServerErrors, "its instances answer 5xx, so see their logs"
}
