package section

import (
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// After a reload, a keep-alive client's next request still goes to the old worker,
// whose servers can no longer be changed. That worker hands it to the newest one
// over an abstract socket, with the client's address in a PROXY header. Any local
// process can reach such a socket, so the request also carries a secret.
const (
	relayKeyHeader     = "X-Nomad-Relay-Key"
	relayBackendHeader = "X-Nomad-Relay-To"
	// namedBackend is set by an operator's frontend that picks a backend by itself.
	namedBackend    = "var(txn.nomad_relay_to)"
	hasNamedBackend = "{ " + namedBackend + " -m beg " + convention.BackendPrefix + " }"
	// isLastWorker holds once HAProxy is being stopped, and has nobody to hand over to.
	isLastWorker = "{ var(" + convention.LastWorkerVariable + ") -m found }"
	// relayTimeout leaves it to the client's frontend and the service's backend to end a request.
	relayTimeout = 24 * 24 * time.Hour
)

func relaySecret(keyMap string) string { return "str(key),map(" + keyMap + ")" }

func (s *Section) receiveRelayed(keyMap string) {
	s.Binds[0].AcceptProxy, s.Frontend.ClientTimeout = true, options.Millis(relayTimeout)
	s.Requests = append(s.Requests,
		setVar("nomad_key", relaySecret(keyMap), "", ""),
		&models.HTTPRequestRule{Type: "deny", Cond: "unless", CondTest: "{ req.fhdr(" + relayKeyHeader + "),strcmp(txn.nomad_key) -m int 0 }"},
		setVar("nomad_relay_to", "req.fhdr("+relayBackendHeader+")", "", ""),
		&models.HTTPRequestRule{Type: "del-header", HdrName: relayKeyHeader},
		&models.HTTPRequestRule{Type: "del-header", HdrName: relayBackendHeader})
}

// relayBackend builds the way to the relay's frontend, whose record it shares.
func relayBackend(f plan.Frontend) *Section {
	const off = "disabled"
	carried := options.Carried(f.Options)
	s := &Section{ID: ID{Backends, convention.RelayBackend}, Backend: &models.Backend{
		Name: convention.RelayBackend, From: f.Defaults, Description: record.OfFrontend(f), Mode: string(plan.ModeHTTP),
		Balance: &models.Balance{Algorithm: new("roundrobin")}, ServerTimeout: options.Millis(relayTimeout), TunnelTimeout: options.Millis(relayTimeout),
		// A connection that is kept would stay with a worker that has become old too.
		HTTPReuse: "never", HTTPConnectionMode: "http-server-close",
	}}
	undoInherited(s.Backend, carried)
	s.Requests = []*models.HTTPRequestRule{
		{Type: "set-header", HdrName: relayKeyHeader, HdrFormat: "%[" + relaySecret(carried.Get(options.RelayKey)) + "]"},
		{Type: "set-header", HdrName: relayBackendHeader, HdrFormat: "%[" + namedBackend + "]"},
	}
	// Whatever the operator's default-server lines say is meant for instances.
	plain := models.ServerParams{Check: off, Ssl: off, SendProxy: off, SendProxyV2: options.Enabled, Maxconn: new(int64(0))}
	h1, h2 := plain, plain
	h1.Proto, h2.Proto, h2.Weight = "h1", "h2", new(int64(0))
	s.Servers = []*models.Server{{Name: "h1", Address: f.Bind, ServerParams: h1}, {Name: "h2", Address: f.Bind, ServerParams: h2}}
	// gRPC needs HTTP/2 all the way, and a WebSocket needs HTTP/1.
	s.ServerSwitches = []*models.ServerSwitchingRule{{TargetServer: "h2", Cond: "if", CondTest: "{ fc_http_major 2 } !{ req.hdr(upgrade) -m found }"}}
	return s.numbered()
}
