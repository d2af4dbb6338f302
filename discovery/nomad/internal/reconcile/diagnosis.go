package reconcile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// diagnose gives the errors of a backend that exists. policies are those of its routes.
func (l *Loop) diagnose(e *entry, described models.ServiceStatus, policies []string, brokenAuth map[string]string) (errs []string) {
	add := func(holds bool, message string) {
		if holds {
			errs = append(errs, message)
		}
	}
	backend, members := e.pool.Backend(), e.wanted().Members
	serving := slices.ContainsFunc(backend.Slots, func(slot plan.Slot) bool { return slot.State == plan.Serving })
	weighted := slices.ContainsFunc(backend.Slots, func(slot plan.Slot) bool { return slot.State == plan.Serving && slot.Weight > 0 })
	switch h := l.meter.histories[backend.Name]; {
	case e.pool.Absent():
		add(true, "the running HAProxy lacks its backend")
	case len(members) == 0:
		add(len(described.Routes) > 0, "it has no instance, so its routes answer 503: start its job, or end them with `haproxy-nomad release`")
		add(len(described.Routes) == 0 && l.registry.ingress.mapsTCP(e.service.key), "it has no instance, so its TCP port closes every connection")
	case !serving:
		add(true, noneServes(described.Servers))
	case !weighted:
		add(true, "every instance that is up has weight 0, so its requests get 503: see the tags weight and canary")
	case h.fails():
		add(true, "its last requests have all failed: "+likelyCause(h.streak, backend.Settings.Mode, members[0].Link))
	}
	add(slices.ContainsFunc(members, func(m desired.Member) bool { return m.Stranded() && m.Instance.NodeDown }),
		fmt.Sprintf("Nomad calls the node of its instances down. With nothing else to serve, they are kept while they pass their check, for %s at most", catalog.StrandedLimit))
	add(e.pool.VerdictWithheld(), "HAProxy can't make all of its checks, and the token may not read Nomad's verdict, so an instance that fails one may serve: give it read-job")
	awaitsReload := l.reloader.awaitsDescriptors(e)
	add(awaitsReload, "an instance waits for a reload, since the running worker has no file descriptor for its check")
	add(e.pool.Cramped() && !awaitsReload, "an instance has no slot, as its check would take HAProxy past its file descriptor limit: raise the limit, or lower maxconn")
	for _, name := range policies {
		add(brokenAuth[name] != "", fmt.Sprintf("policy %s lets nobody in: %s", name, brokenAuth[name]))
	}
	for _, step := range stepsOf(backend) {
		add(step.ForwardAuth != nil && l.meter.histories[step.URLBackend()].fails(), fmt.Sprintf("middleware %s lets nobody in: its auth service does not answer", step.Name))
	}
	return slices.Compact(errs)
}

func stepsOf(backend *plan.Backend) (steps []edge.Step) {
	if encoded := options.Carried(backend.Settings.Options).Get(options.Chains); encoded != "" {
		chains := edge.Decode[edge.Chains](encoded)
		for _, name := range slices.Sorted(maps.Keys(chains)) {
			steps = append(steps, chains[name]...)
		}
	}
	return steps
}

func noneServes(servers []models.ServerStatus) string {
	const message = "none of its instances takes traffic"
	if at := slices.IndexFunc(servers, func(s models.ServerStatus) bool { return s.Detail != "" }); at >= 0 {
		return message + ": " + servers[at].Detail
	}
	return message
}

func likelyCause(streak plan.Counters, mode plan.Mode, link plan.Link) string {
	switch {
	case streak.Unconnected > 0 && link.TLS:
		return "HAProxy can't connect with TLS. Remove the tag ssl if it speaks plain HTTP, or see that --backend-ca-file has its CA"
	case streak.Unconnected > 0 && link.H2:
		return "HAProxy can't connect with HTTP/2. Remove the tag proto if it speaks only HTTP/1"
	case streak.Unconnected > 0 || mode == plan.ModeTCP:
		return "HAProxy can't connect to the service's port, which its check does not test"
	case streak.Unanswered > 0 && (link.H2 || link.ProxyProtocol != 0):
		return "it gives no valid reply. It may not speak what the tag proto or send-proxy says, or be slower than timeout.server"
	case streak.Unanswered > 0:
		return "it gives no valid reply. It may need the tag ssl, proto=h2, send-proxy or mode=tcp, or be slower than timeout.server"
	}
	return "its instances answer 5xx, so see their logs"
}

// suspicion warns of a backend that has given nothing but 4xx, as one does that expects TLS or another path. It gives "" otherwise.
func (l *Loop) suspicion(backend *plan.Backend) string {
	const enough = 5
	if h := l.meter.histories[backend.Name]; h == nil || h.hasServed || h.streak.Refused < enough || len(stepsOf(backend)) > 0 {
		return ""
	}
	return "its requests get nothing but 4xx: it may need the tag ssl, strip-path or send-proxy, or may not know the host"
}

// brokenAuth says, by policy, why its auth service lets nobody in.
func (l *Loop) brokenAuth() map[string]string {
	broken := map[string]string{}
	for name, policy := range l.registry.ingress.Edge.Policies {
		switch auth := policy.ForwardAuth; {
		case auth == nil:
		case auth.URL != "":
			if l.meter.histories[edge.Step{Policy: policy}.URLBackend()].fails() {
				broken[name] = "its auth service does not answer"
			}
		default:
			serving := l.registry.backendOf(func(key serviceKey) bool { return key.String() == auth.Service }, func(e *entry) string {
				if b := e.pool.Backend(); b != nil && slices.ContainsFunc(b.Slots, func(slot plan.Slot) bool { return slot.State == plan.Serving }) {
					return b.Name
				}
				return ""
			})
			if serving == "" || l.meter.histories[serving].fails() {
				broken[name] = fmt.Sprintf("its auth service %s has no instance that answers", auth.Service)
			}
		}
	}
	return broken
}
