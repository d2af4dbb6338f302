package section

import (
	"net/http"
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

// These are the sections of a port that serves HTTPS and passes TLS through. Package edge describes the design.
//
// The client's address reaches the HTTPS frontend in a PROXY header. Any local process could connect to the
// abstract socket and claim any address. So the header also carries the relay's secret, in its unique-id field,
// and the HTTPS frontend checks that.

// halfClosedTimeout is the shared port's `timeout client-fin`. It ends a connection that is half closed
// while its client stays silent.
const halfClosedTimeout = 30 * time.Second

// sharedPortFrontend builds the TCP frontend that binds the port in place of the HTTPS frontend f. It sends a connection with
// an open TCP route to that route's backend. Other connections go on to f, unless a TCP route's allow-list rejects them.
func sharedPortFrontend(f plan.Frontend) *Section {
	l, _ := edge.ListenerOf(f)
	name, toHTTPS := f.Name+convention.SharedPortSuffix, rules.Not(hasBackend)
	s := &Section{ID: ID{Frontends, name}, Frontend: &models.Frontend{
		Name: name, From: f.Defaults, Description: record.OfFrontend(f), Mode: string(plan.ModeTCP),
		Maxconn: new(int64(l.Shared.MaxConn)), ClientFinTimeout: options.Millis(halfClosedTimeout),
		Tcplog:         needsTCPLog(options.Carried("").With(options.Undo, l.Shared.FrontendUndo)),
		UniqueIDFormat: rules.Format(rules.Value("key")), DefaultBackend: f.Name + convention.ToHTTPSSuffix,
	}}
	s.listen(plan.Frontend{Bind: f.Bind}, l)
	s.awaitHandshake()
	s.findTCPRoute(f.RoutesMap, l.Shared.Entrypoint, false)
	s.tcpContent(s.isNotAllowed(f.RoutesMap), models.TCPRequestRule{Action: "reject"})
	// The secret becomes the connection's unique id, which the operator's log format may show. So only the connections that go
	// on to the HTTPS frontend get the secret, and this frontend does not log them.
	s.tcpContent(toHTTPS, models.TCPRequestRule{Action: "set-log-level", LogLevel: "silent"})
	s.tcpSet("key", relaySecret(options.Carried(f.Options).Get(options.RelayKey)), toHTTPS)
	s.use(routedBackend, hasBackend)
	return s.numbered()
}

// toHTTPSBackend builds the backend that leads from sharedPortFrontend to f.
func toHTTPSBackend(f plan.Frontend) *Section {
	l, _ := edge.ListenerOf(f)
	name := f.Name + convention.ToHTTPSSuffix
	s := &Section{ID: ID{Backends, name}, Backend: &models.Backend{
		Name: name, From: l.Shared.BackendDefaults, Description: record.OfFrontend(f), Mode: string(plan.ModeTCP),
		Balance:       &models.Balance{Algorithm: new("roundrobin")},
		ServerTimeout: options.Millis(relayTimeout), TunnelTimeout: options.Millis(relayTimeout),
	}}
	undoInherited(s.Backend, options.Carried("").With(options.Undo, l.Shared.BackendUndo))
	link := linkToOwnListener()
	link.ProxyV2Options = []string{"unique-id"}
	s.Servers = []*models.Server{{Name: "https", Address: l.Shared.Socket, ServerParams: link}}
	return s.numbered()
}

// listenBehindSharedPort binds the HTTPS frontend to its abstract socket. The frontend rejects any connection whose PROXY
// header lacks the relay's secret, so only toHTTPSBackend can connect.
func (s *Section) listenBehindSharedPort(f plan.Frontend, l edge.Listener) {
	const key = rules.Prefix + "key"
	s.listen(plan.Frontend{Bind: l.Shared.Socket, CertDir: f.CertDir}, edge.Listener{CertList: l.CertList})
	s.Binds[0].AcceptProxy = true
	// The TCP frontend limits the port's clients, so this frontend's limit is set well above that. A lower limit, inherited
	// from the defaults, would leave clients waiting here after the port has accepted them.
	s.Frontend.Maxconn = new(2 * int64(l.Shared.MaxConn))
	s.TCPRequests = append(s.TCPRequests,
		&models.TCPRequestRule{
			Type: "session", Action: "set-var", VarScope: "sess", VarName: key, Expr: relaySecret(options.Carried(f.Options).Get(options.RelayKey)),
		},
		&models.TCPRequestRule{Type: "session", Action: "reject", Cond: "unless", CondTest: "{ fc_pp_unique_id,strcmp(sess." + key + ") -m int 0 }"},
	)
}

// sendBackPassedHosts answers 421 to an HTTPS request for a host whose TLS should pass through.
// A browser sends such a request when it reuses its connection to another host, because that connection's certificate covers
// both hosts. After a 421 it opens a new connection, which does pass through.
func (s *Section) sendBackPassedHosts(routesMap string, shared edge.SharedPort) {
	unrouted := rules.Not(hasBackend)
	lookUp := func(hostVariable string) string {
		return "str(" + routemap.EntrypointPrefix + shared.Entrypoint + ":),concat(," + rules.Variable(hostVariable) + ",:),map_beg(" + routesMap + ")"
	}
	s.Set("passed", lookUp("host"), unrouted)
	s.Set("wildcard", rules.Value("host")+",regsub(^[^.]+,*)", unrouted)
	s.Set("passed", lookUp("wildcard"), unrouted+rules.Not(rules.Has("passed")))
	s.AnswerText(http.StatusMisdirectedRequest, "misdirected", rules.Is("passed", "beg "+convention.BackendPrefix))
}
