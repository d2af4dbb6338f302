package section

import (
	"net/http"
	"slices"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// After a reload, a keep-alive client's next request still goes to the old worker,
// whose servers can no longer be changed. That worker hands it to the newest one
// over an abstract socket, with the client's address in a PROXY header. Any local
// process can reach such a socket, so the request also carries a secret.
//
// The relay can't deadlock on maxconn. A request only ever goes to a newer worker, which has its own
// maxconn, and the request uses nothing there until it is accepted. No worker ever waits for itself.
const (
	relayKeyHeader     = "X-Nomad-Relay-Key"
	relayBackendHeader = "X-Nomad-Relay-To"
	relayEntryHeader   = "X-Nomad-Relay-Entry"
	// relaySpareHeader is a throwaway header. Inherited options such as forwardfor would add their header twice,
	// before the relay and after it. The relay's backend points them at this header, and its frontend removes it.
	relaySpareHeader = "X-Nomad-Relay-Spare"
	// legacyCompressBackend is a second backend that leads to the relay. Only files of record format 2 have it.
	legacyCompressBackend = convention.RelayBackend + "-compress"
	// namedBackend is set by an operator's frontend that picks a backend by itself.
	namedBackend    = "var(txn.nomad_relay_to)"
	hasNamedBackend = "{ " + namedBackend + " -m beg " + convention.BackendPrefix + " }"
	// isLastWorker holds once HAProxy is being stopped, and has nobody to hand over to.
	isLastWorker = "{ var(" + convention.LastWorkerVariable + ") -m found }"
	// relayTimeout is so long that the timeouts of the client's frontend and of the service's backend
	// always end a request first.
	relayTimeout = 24 * 24 * time.Hour
)

func relaySecret(keyMap string) string { return "str(key),map(" + keyMap + ")" }

// receiveRelayed adds the rules of the relay's frontend. They route a relayed request anew, as its original
// frontend would in this worker.
func (s *Section) receiveRelayed(f plan.Frontend, l edge.Listener) {
	s.Binds[0].AcceptProxy, s.Frontend.ClientTimeout = true, options.Millis(relayTimeout)
	s.Set("key", relaySecret(options.Carried(f.Options).Get(options.RelayKey)), "")
	s.Deny(http.StatusForbidden, "!{ req.fhdr("+relayKeyHeader+"),strcmp(txn.nomad_key) -m int 0 }")
	s.Set("relay_to", "req.fhdr("+relayBackendHeader+")", "")
	s.Set("entry", "req.fhdr("+relayEntryHeader+")", "{ req.fhdr("+relayEntryHeader+") -m beg "+routemap.EntrypointPrefix+" }")
	for _, name := range []string{relayKeyHeader, relayBackendHeader, relayEntryHeader} {
		s.SetHeader(name, "", "")
	}
	if slices.ContainsFunc([]string{"http-send-name-header", "forwardfor", "originalto"}, options.Carried(f.Options).Undoes) {
		s.SetHeader(relaySpareHeader, "", "")
	}
	if l.ClientCAs != "" {
		s.dropSubjectHeader()
		s.receiveCertificate()
	}
	// This worker may be old too.
	s.handOver()
	s.Requests = append(s.Requests, lookupRules(f.RoutesMap, rules.Not(rules.Has("entry"))+rules.Not(hasNamedBackend))...)
	s.findRoute(f.RoutesMap, rules.Has("entry"))
	if len(l.Conditions) > 0 {
		// The old worker has relayed the request without these checks. guardRules are not enough: they apply only to a request
		// that has a backend, and with conditions the backend may be chosen later.
		s.Deny(http.StatusBadRequest, rules.Has("entry")+" "+rules.HasParentSegment+" ||"+rules.Has("entry")+rules.Not(plainHost)+" ||"+rules.Has("entry")+rules.Not(plainURL))
		s.Requests = append(s.Requests, guardRules()...)
		s.applyWithConditions(f, l, rules.Not(hasNamedBackend))
	} else {
		s.notFound(rules.Not(hasBackend) + rules.Not(hasNamedBackend))
		s.Requests = append(s.Requests, guardRules()...)
		s.applyEntry(f, l)
	}
	s.use(rules.Format(namedBackend), hasNamedBackend)
	s.use(routedBackend, hasBackend)
}

// handOver adds the rules by which an old worker sends every request to the relay, before its own routes and policies apply.
func (s *Section) handOver() {
	isOld := "{ stopping }" + rules.Not(isLastWorker)
	// The newer worker logs the request, and knows which server it went to.
	s.Request(isOld, models.HTTPRequestRule{Type: "set-log-level", LogLevel: "silent"})
	s.Request(isOld, models.HTTPRequestRule{Type: "allow"})
	s.use(convention.RelayBackend, isOld)
}

// relayBackend builds the backend through which an old worker connects to the relay's frontend. Both have the same record.
func relayBackend(f plan.Frontend) *Section {
	const name = convention.RelayBackend
	carried := options.Carried(f.Options)
	s := &Section{ID: ID{Backends, name}, Backend: &models.Backend{
		Name: name, From: f.Defaults, Description: record.OfFrontend(f), Mode: string(plan.ModeHTTP),
		Balance: &models.Balance{Algorithm: new("roundrobin")}, ServerTimeout: options.Millis(relayTimeout), TunnelTimeout: options.Millis(relayTimeout),
		// A connection that is kept would stay with a worker that has become old too.
		HTTPReuse: "never", HTTPConnectionMode: "http-server-close",
	}}
	passOnAtOnce(s.Backend)
	undoInherited(s.Backend, carried)
	undoInRelay(s.Backend, carried)
	s.Requests = []*models.HTTPRequestRule{
		{Type: "set-header", HdrName: relayKeyHeader, HdrFormat: "%[" + relaySecret(carried.Get(options.RelayKey)) + "]"},
		{Type: "set-header", HdrName: relayBackendHeader, HdrFormat: "%[" + namedBackend + "]"},
		{Type: "set-header", HdrName: relayEntryHeader, HdrFormat: "%[" + rules.Value("entry") + "]"},
	}
	h1, h2 := linkToOwnListener(), linkToOwnListener()
	h1.Proto, h1.Weight = "h1", new(int64(1))
	h2.Proto, h2.Weight = "h2", new(int64(0))
	s.Servers = []*models.Server{{Name: "h1", Address: f.Bind, ServerParams: h1}, {Name: "h2", Address: f.Bind, ServerParams: h2}}
	// gRPC needs HTTP/2 all the way, and a WebSocket needs HTTP/1.
	s.ServerSwitches = []*models.ServerSwitchingRule{{TargetServer: "h2", Cond: "if", CondTest: "{ fc_http_major 2 } !{ req.hdr(upgrade) -m found }"}}
	return s.numbered()
}

// linkToOwnListener gives the options of a server that is one of our own frontends.
// They override the operator's default-server lines, which are meant for instances.
func linkToOwnListener() models.ServerParams {
	const off = "disabled"
	return models.ServerParams{Check: off, Ssl: off, SendProxy: off, SendProxyV2: options.Enabled, Maxconn: new(int64(0)), Minconn: new(int64(0))}
}

// undoInRelay overrides the inherited lines that are meant for the way to an instance.
func undoInRelay(b *models.Backend, carried options.Carried) {
	if carried.Undoes("http-send-name-header") {
		// The operator's header may be Host, by which the other end routes.
		b.HTTPSendNameHeader = new(relaySpareHeader)
	}
	if carried.Undoes("forwardfor") {
		b.Forwardfor = &models.Forwardfor{Enabled: new(options.Enabled), Header: relaySpareHeader}
	}
	if carried.Undoes("originalto") {
		b.Originalto = &models.Originalto{Enabled: new(options.Enabled), Header: relaySpareHeader}
	}
	if carried.Undoes("cookie") {
		// Override the inherited cookie with a name that nothing uses. Otherwise
		// this backend would remove the operator's cookie from the request.
		b.Cookie = &models.Cookie{Name: new(convention.RelayBackend)}
	}
}
