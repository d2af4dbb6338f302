package section

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

const (
	// maxHops is how many trusted proxies in a row are looked past for the client's address.
	maxHops = 4
	// scheme is that of the client's own request, once the forwarded headers are in order.
	scheme  = "req.fhdr(x-forwarded-proto)"
	isHTTPS = " { " + scheme + " -m str https }"
	// hostName is the Host header without its port.
	hostName       = "req.fhdr(host),regsub(:[0-9]*$,)"
	challengesPath = "/.well-known/acme-challenge/"
	// oddPath holds for a path that has another, plainer spelling.
	oddPath = " { path -m sub % // /./ ; }"
)

// serveEntrypoint gives a frontend the rules of an HTTP entrypoint.
func (s *Section) serveEntrypoint(f plan.Frontend, l edge.Listener) {
	if l.PassesHeaders {
		s.Frontend.Forwardfor = &models.Forwardfor{Enabled: new(options.Enabled)}
		s.setHeader("X-Forwarded-Proto", ownScheme(f), "")
	} else {
		s.forwardHeaders(l.Trusted, ownScheme(f))
	}
	if l.Thumbprint != "" {
		// The answer follows from the token and the account, so every replica can give it, also while the daemon is down.
		s.request("{ path -m reg ^/[.]well-known/acme-challenge/[A-Za-z0-9_-]+$ }", reply(http.StatusOK, "%[path,field(4,/)]."+l.Thumbprint))
		s.deny(http.StatusNotFound, "{ path -m beg "+challengesPath+" }")
	}
	if l.HealthPath != "" {
		s.request("{ path "+l.HealthPath+" }", reply(http.StatusOK, "ok"))
	}
	if l.RedirectPort != 0 {
		s.deny(http.StatusBadRequest, not(plainHost))
		s.redirectKeepingMethod("https://%["+hostName+"]"+strings.TrimSuffix(fmt.Sprintf(":%d", l.RedirectPort), ":443")+"%[pathq]", true, not(isHTTPS))
	}
	// What is not redirected came over HTTPS to a trusted proxy, so it meets the routes and policies of the TLS entrypoint.
	s.set("entry", "str("+routemap.EntrypointPrefix+cmp.Or(l.RedirectTo, l.Entrypoint)+")", "")
	relays := options.Carried(f.Options).Has(options.RelayKey)
	s.handOver(relays)
	s.lookUp(f.RoutesMap, "route", "path", "")
	s.applyRoute(f.RoutesMap, l, relays)
}

func reply(status int64, format string) models.HTTPRequestRule {
	return models.HTTPRequestRule{
		Type: "return", ReturnStatusCode: &status, ReturnContentType: new("text/plain"), ReturnContentFormat: "lf-string", ReturnContent: format,
	}
}

// redirectKeepingMethod uses 307 or 308 for a request that 302 or 301 would turn into a GET.
func (s *Section) redirectKeepingMethod(location string, permanent bool, test string) {
	plain, keeping := int64(http.StatusFound), int64(http.StatusTemporaryRedirect)
	if permanent {
		plain, keeping = http.StatusMovedPermanently, http.StatusPermanentRedirect
	}
	s.redirect(plain, location, test+" { method GET }")
	s.redirect(keeping, location, test)
}

// forwardHeaders believes the forwarded headers of trusted proxies and replaces all others. It makes src the client's address.
func (s *Section) forwardHeaders(trusted []string, ownScheme string) {
	untrusted := ""
	if len(trusted) > 0 {
		s.markSource("trusted", trusted, "")
		untrusted = not(is("trusted", "found"))
	}
	// Some servers take "_" for "-".
	s.request(untrusted, models.HTTPRequestRule{Type: "del-header", HdrName: `'(?i)^(x[-_]forwarded[-_].*|x[-_]real[-_]ip|forwarded)$'`, HdrMethod: "reg"})
	s.request("", models.HTTPRequestRule{Type: "add-header", HdrName: "X-Forwarded-For", HdrFormat: "%[src]"})
	absent := func(string) string { return "" }
	if len(trusted) > 0 {
		absent = func(name string) string { return "!{ req.fhdr(" + name + ") -m found }" }
		s.request("{ req.hdr_cnt(x-forwarded-for) eq 1 }", models.HTTPRequestRule{Type: "set-src", Expr: "req.hdr_ip(x-real-ip)"})
		behindProxy := is("trusted", "found")
		s.request(behindProxy+" { req.hdr(x-forwarded-for) -m beg [ }", models.HTTPRequestRule{
			Type: "replace-value", HdrName: "X-Forwarded-For", HdrMatch: `'^\[([0-9A-Fa-f:.]+)\](:[0-9]+)?$'`, HdrFormat: `'\1'`,
		})
		s.setHeader("X-Forwarded-Proto", "https", behindProxy+" { req.hdr(x-forwarded-proto,1) -m str -i https wss }")
		for hop := range maxHops {
			// A client that a proxy calls "unknown" must not pass for that proxy.
			s.request(behindProxy+fmt.Sprintf(" { req.hdr(x-forwarded-for,-%d) -m found }", hop+2), models.HTTPRequestRule{Type: "set-src", Expr: "ipv4(0.0.0.0)"})
			s.request(behindProxy, models.HTTPRequestRule{Type: "set-src", Expr: fmt.Sprintf("req.hdr_ip(x-forwarded-for,-%d)", hop+2)})
			// An entry that is no address ends the walk: what stands before it is the client's own word.
			s.unset("trusted", behindProxy+fmt.Sprintf(" !{ req.hdr_ip(x-forwarded-for,-%d) -m found }", hop+2))
			s.set("was_trusted", "bool(1)", behindProxy)
			s.markSource("trusted", trusted, is("was_trusted", "found"))
			s.unset("was_trusted", "")
		}
	}
	s.setHeader("X-Real-Ip", "%[src]", "")
	s.setHeader("X-Forwarded-Proto", ownScheme, absent("x-forwarded-proto"))
	s.setHeader("X-Forwarded-Host", "%[req.fhdr(host)]", absent("x-forwarded-host"))
	if len(trusted) > 0 {
		s.set("sets_port", "bool(1)", absent("x-forwarded-port"))
		untrusted = is("sets_port", "found")
	}
	s.setHeader("X-Forwarded-Port", "80", untrusted)
	s.setHeader("X-Forwarded-Port", "443", untrusted+isHTTPS)
	s.setHeader("X-Forwarded-Port", "%[req.fhdr(host),regsub(^.*:,)]", untrusted+" { req.fhdr(host) -m reg :[0-9]+$ }")
}

// handOver has an old worker pass every request on, before any route or policy of its own applies.
func (s *Section) handOver(relays bool) {
	if relays {
		s.passOn(convention.RelayBackend, "{ stopping }"+not(isLastWorker))
	}
}

func (s *Section) passOn(backend, test string) {
	// The other end logs the request, with its server.
	s.request(test, models.HTTPRequestRule{Type: "set-log-level", LogLevel: "silent"})
	s.request(test, models.HTTPRequestRule{Type: "allow"})
	s.use(backend, test)
}

// lookUp sets a variable to the entrypoint's entry for the host, or else its wildcard, or else any host.
func (s *Section) lookUp(routesMap, target, pathVariable, test string) {
	if pathVariable == "path" {
		s.set("path", "path", test)
		s.set("host", hostExpr, test)
	}
	rest := "concat(,txn.nomad_" + pathVariable + ",?),map_beg(" + routesMap + ")"
	missed := test + not(is(target, "found"))
	s.set(target, value("entry")+",concat(:,txn.nomad_host,:),"+rest, test)
	s.set("wildcard", value("host")+",regsub(^[^.]+,*)", missed)
	s.set(target, value("entry")+",concat(:,txn.nomad_wildcard,:),"+rest, missed+is("wildcard", "beg *."))
	s.set(target, value("entry")+",concat(:"+plan.AnyHost+":),"+rest, missed)
}

func field(number int) string { return fmt.Sprintf("%s,field(%d,:)", value("route"), number) }

// applyRoute refuses, redirects or restricts a request as its entry says, and sends it to its backend.
func (s *Section) applyRoute(routesMap string, l edge.Listener, compresses bool) {
	unrouted := not(hasBackend)
	if l.Entrypoint == "" {
		unrouted += not(hasNamedBackend)
	}
	s.notFound(unrouted)
	if l.Entrypoint == "" {
		s.Requests = append(s.Requests, guardRules()...)
	} else {
		// Every request pays for these rules, so they spare it what tests they can.
		s.deny(http.StatusBadRequest, "{ path -m sub .. % } "+climbsOut+" ||"+not(plainHost)+" ||"+not(plainURL))
		// Most entries are a backend alone.
		s.request(not(wantsStrip)+not(oddPath), models.HTTPRequestRule{Type: "allow"})
	}

	s.set("flags", field(routemap.FieldFlags), wantsStrip+is("entry", "found"))
	detailed := is("flags", "found")
	if compresses {
		s.passOn(compressBackend, is("flags", "sub "+routemap.FlagCompress))
	}
	take := func(name string, number int) {
		s.set(name, field(number), detailed+" !{ "+field(number)+" -m str -- - }")
	}
	take("strip", routemap.FieldStrip)
	take("policies", routemap.FieldPolicies)
	take("allow", routemap.FieldAllow)
	take("chain", routemap.FieldChain)
	take("redirect", routemap.FieldRedirect)

	s.refuseDisguises(routesMap)

	redirects := is("redirect", "found")
	s.set("port", "req.fhdr(host),regsub(^[^:]*,)", redirects)
	s.redirectKeepingMethod("%["+scheme+"]://%["+value("redirect")+"]%["+value("port")+"]%[pathq]", true, redirects)

	restricted := is("allow", "found")
	s.set("ip", "src,hex", restricted)
	s.set("ip_length", value("ip")+",length", restricted)
	s.deny(http.StatusForbidden, restricted+" !{ "+allowLookup(routesMap)+" -m found }")
	s.applyPolicies(l.Policies)

	strips := is("strip", "found")
	s.set("stripped", value("strip")+`,concat(:,txn.nomad_path),regsub(\"^([^:]*):\\1/?\",/)`, strips)
	s.setHeader("X-Forwarded-Prefix", "%["+value("strip")+"]", strips)
	if l.Entrypoint == "" {
		s.use("%["+namedBackend+"]", hasNamedBackend)
	}
	s.use(routedBackend, hasBackend)
}

// refuseDisguises refuses a path that a server may read as that of another route, if that route is
// closed or has other restrictions. Both may lead to one server.
func (s *Section) refuseDisguises(routesMap string) {
	const (
		// These steps only shorten the path, so none of it is lost to the size of a buffer.
		tidy = "regsub(%2e,.,gi),regsub(%2f,/,gi),regsub(%3b,;,gi),regsub(;[^/]*,,g),regsub(/[./]*/,/,g)"
		// This is more than any route's path takes, even with every character escaped.
		start = "bytes(0,1024)"
		// Decoding would fail at a "%" that starts no escape, and some servers stop reading at a null byte. So the path is cut there.
		cut    = "regsub(%00.*,),regsub(%[0-9a-f]?[^0-9a-f].*,,i),regsub(%[0-9a-f]?$,,i)"
		decode = `regsub(\"%(` + convention.KeptEscapes + `)\",%25\\1,gi),url_dec`
	)
	s.set("plain_path", "path,"+tidy+","+start+","+cut+","+decode, is("entry", "found")+oddPath)
	isOdd := is("plain_path", "found")
	// A limit on the size of variables, say, must not skip the test.
	s.deny(http.StatusBadRequest, is("entry", "found")+oddPath+not(isOdd))
	s.lookUp(routesMap, "plain_route", "plain_path", isOdd)

	// These are the policies, the allow-list and the chain.
	restrictions := fmt.Sprintf(",field(%d,:,%d)", routemap.FieldPolicies, routemap.FieldChain-routemap.FieldPolicies+1)
	s.set("restrictions", value("route")+restrictions, isOdd)
	differs := " !{ " + value("plain_route") + ",strcmp(txn.nomad_route) -m int 0 }"
	closed := is("plain_route", "reg ^-[^:]")
	restrictsOtherwise := " { " + value("plain_route") + restrictions + " -m reg [^:-] }" +
		" !{ " + value("plain_route") + restrictions + ",strcmp(txn.nomad_restrictions) -m int 0 }"
	fromTraefik := isOdd + is("flags", "sub "+routemap.FlagForeign)
	s.deny(http.StatusBadRequest, closed+differs+" ||"+restrictsOtherwise+" ||"+fromTraefik+differs)
}

func allowLookup(routesMap string) string {
	return "str(" + routemap.AllowPrefix + "),concat(,txn.nomad_allow,:),concat(,txn.nomad_ip_length,:),concat(,txn.nomad_ip),map_beg(" + routesMap + ")"
}

// routeByName gives a frontend the rules of a TCP entrypoint.
func (s *Section) routeByName(f plan.Frontend, l edge.Listener) {
	content := func(test string, rule models.TCPRequestRule) {
		rule.Type = "content"
		rule.Cond, rule.CondTest = ifSo(test)
		s.TCPRequests = append(s.TCPRequests, &rule)
	}
	set := func(name, expression, test string) {
		content(test, models.TCPRequestRule{Action: "set-var", VarScope: "txn", VarName: "nomad_" + name, Expr: expression})
	}
	entry, lookup, missed := "str("+routemap.EntrypointPrefix+l.Entrypoint+":", ",map_beg("+f.RoutesMap+")", not(hasRoute)
	s.TCPRequests = append(s.TCPRequests, &models.TCPRequestRule{Type: "inspect-delay", Timeout: options.Millis(5 * time.Second)})
	// An entrypoint's only route has an entry of its own. It needs no name, so its server may speak first.
	set("route", entry+plan.AnyHost+":"+convention.SoleRoutePath+")"+",map("+f.RoutesMap+")", "")
	name := "ssl_fc_sni"
	if f.CertDir == "" {
		name = "req.ssl_sni"
		// This test waits for the handshake's first message.
		set("hello", "bool(1)", missed+" { req.ssl_hello_type 1 }")
	}
	set("host", name+",lower,rtrim(.)", missed+" { "+name+" -m reg ^[A-Za-z0-9_.-]+$ }")
	set("wildcard", value("host")+",regsub(^[^.]+,*)", missed)
	set("route", entry+"),concat(,txn.nomad_host,:)"+lookup, missed)
	set("route", entry+"),concat(,txn.nomad_wildcard,:)"+lookup, missed)
	set("route", entry+plan.AnyHost+":)"+lookup, missed)
	set("allow", field(routemap.FieldAllow), "")
	set("ip", "src,hex", "")
	set("ip_length", value("ip")+",length", "")
	content(not(hasBackend)+" ||"+is("allow", "reg ^[0-9a-f]")+" !{ "+allowLookup(f.RoutesMap)+" -m found }", models.TCPRequestRule{Action: "reject"})
	s.use(routedBackend, hasBackend)
}
