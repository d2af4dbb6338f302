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
	content := func(when string, rule models.TCPRequestRule) {
		rule.Type = "content"
		rule.Cond, rule.CondTest = rules.If(when)
		s.TCPRequests = append(s.TCPRequests, &rule)
	}
	set := func(name, expression, when string) {
		content(when, models.TCPRequestRule{Action: "set-var", VarScope: "txn", VarName: rules.Prefix + name, Expr: expression})
	}
	// entry opens a str( expression, which each use closes.
	entry := "str(" + routemap.EntrypointPrefix + l.Entrypoint + ":"
	lookup := ",map_beg(" + f.RoutesMap + ")"
	missed := rules.Not(hasRoute)
	s.TCPRequests = append(s.TCPRequests, &models.TCPRequestRule{Type: "inspect-delay", Timeout: options.Millis(5 * time.Second)})
	// If the entrypoint has only one route, an extra entry finds it without a TLS server name.
	// HAProxy then does not wait for the client, so protocols in which the server sends first work.
	set("route", entry+plan.AnyHost+":"+convention.SoleRoutePath+")"+",map("+f.RoutesMap+")", "")
	name := "ssl_fc_sni"
	if f.CertDir == "" {
		name = "req.ssl_sni"
		// This test waits for the handshake's first message.
		set("hello", "bool(1)", missed+" { req.ssl_hello_type 1 }")
	}
	set("host", name+",lower,rtrim(.)", missed+rules.Test(name, "reg ^[A-Za-z0-9_.-]+$"))
	set("wildcard", rules.Value("host")+",regsub(^[^.]+,*)", missed)
	set("route", entry+"),concat(,txn.nomad_host,:)"+lookup, missed)
	set("route", entry+"),concat(,txn.nomad_wildcard,:)"+lookup, missed)
	set("route", entry+plan.AnyHost+":)"+lookup, missed)
	set("allow", field(routemap.FieldAllow), "")
	set("ip", "src,hex", "")
	set("ip_length", rules.Value("ip")+",length", "")
	forbidden := rules.Is("allow", "reg ^[0-9a-f]") + rules.Not(rules.Test(allowLookup(f.RoutesMap), "found"))
	content(rules.Not(hasBackend)+" ||"+forbidden, models.TCPRequestRule{Action: "reject"})
	s.use(routedBackend, hasBackend)
}
