package section

import (
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// routeByName gives a frontend the rules of a TCP entrypoint.
func (s *Section) routeByName(f plan.Frontend, l edge.Listener) {
	s.awaitHandshake()
	// If the entrypoint has only one route, an extra entry finds it without a TLS server name.
	// HAProxy then does not wait for the client, so protocols in which the server sends first work.
	soleKey := routemap.EntrypointPrefix + l.Entrypoint + ":" + plan.AnyHost + ":" + convention.SoleRoutePath
	s.tcpSet("route", "str("+soleKey+"),map("+f.RoutesMap+")", "")
	s.findTCPRoute(f.RoutesMap, l.Entrypoint, f.CertDir != "")
	s.tcpContent(rules.Not(hasBackend)+" ||"+s.isNotAllowed(f.RoutesMap), models.TCPRequestRule{Action: "reject"})
	s.use(routedBackend, hasBackend)
}

// awaitHandshake lets the rules wait for a client's first message.
func (s *Section) awaitHandshake() {
	s.TCPRequests = append(s.TCPRequests, &models.TCPRequestRule{Type: "inspect-delay", Timeout: options.Millis(5 * time.Second)})
}

// findTCPRoute sets the variable "route" to the entry for a connection's TLS server name, unless it is set already.
func (s *Section) findTCPRoute(routesMap, entrypoint string, endsTLS bool) {
	// entry opens a str( expression, which each use closes.
	entry := "str(" + routemap.EntrypointPrefix + entrypoint + ":"
	lookup := ",map_beg(" + routesMap + ")"
	missed := rules.Not(hasRoute)
	name := "ssl_fc_sni"
	if !endsTLS {
		name = "req.ssl_sni"
		// This test waits for the handshake's first message.
		s.tcpSet("hello", "bool(1)", missed+" { req.ssl_hello_type 1 }")
	}
	s.tcpSet("host", name+",lower,rtrim(.)", missed+rules.Test(name, "reg ^[A-Za-z0-9_.-]+$"))
	s.tcpSet("wildcard", rules.Value("host")+",regsub(^[^.]+,*)", missed)
	s.tcpSet("route", entry+"),concat(,txn.nomad_host,:)"+lookup, missed)
	s.tcpSet("route", entry+"),concat(,txn.nomad_wildcard,:)"+lookup, missed)
	s.tcpSet("route", entry+plan.AnyHost+":)"+lookup, missed)
}

// isNotAllowed adds the rules that read a TCP route's allow-list, and returns the condition that the client is not on it.
func (s *Section) isNotAllowed(routesMap string) string {
	s.tcpSet("allow", field(routemap.FieldAllow), "")
	s.tcpSet("ip", "src,hex", "")
	s.tcpSet("ip_length", rules.Value("ip")+",length", "")
	return rules.Is("allow", "reg ^[0-9a-f]") + rules.Not(rules.Test(allowLookup(routesMap), "found"))
}

func (s *Section) tcpContent(when string, rule models.TCPRequestRule) {
	rule.Type = "content"
	rule.Cond, rule.CondTest = rules.If(when)
	s.TCPRequests = append(s.TCPRequests, &rule)
}

func (s *Section) tcpSet(name, expression, when string) {
	s.tcpContent(when, models.TCPRequestRule{Action: "set-var", VarScope: "txn", VarName: rules.Prefix + name, Expr: expression})
}

// needsTCPLog reports whether a TCP frontend must set `option tcplog` because it inherits an HTTP log format. HAProxy warns
// about that format in a TCP frontend, and `zero-warning` makes the warning an error.
func needsTCPLog(carried options.Carried) bool {
	return carried.Undoes("httplog") || carried.Undoes("httpslog")
}
