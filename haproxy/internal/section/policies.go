package section

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// applyPolicies runs those that the route's entry names, kind by kind, so that their order of naming can't matter.
func (s *Section) applyPolicies(policies []edge.Step) {
	names := []string{"-"}
	for _, p := range policies {
		names = append(names, p.Name)
	}
	// The map may be ahead of this worker.
	s.deny(http.StatusServiceUnavailable, is("policies", "found")+not(is("policies", "reg ^(,("+strings.Join(names, "|")+"))*,$")))
	for _, apply := range stages() {
		for _, p := range policies {
			apply(s, p, is("policies", "sub ,"+p.Name+","))
		}
	}
}

// applyChains runs the middlewares that the route's entry names, in their order.
func (s *Section) applyChains(chains edge.Chains) {
	names := slices.Sorted(maps.Keys(chains))
	s.deny(http.StatusServiceUnavailable, is("chain", "found")+not(is("chain", "reg ^("+strings.Join(names, "|")+")$")))
	for _, name := range names {
		for _, step := range chains[name] {
			outer := s.Afters
			s.Afters = nil
			for _, apply := range stages() {
				apply(s, step, is("chain", "str "+name))
			}
			// A reply passes the middlewares backwards.
			s.Afters = append(s.Afters, outer...)
		}
	}
}

// stage adds the rules of one kind of policy, for the requests that pass a test.
type stage func(s *Section, p edge.Step, test string)

// stages are in order. A browser sends no credentials with a preflight, so CORS comes before the logins.
func stages() []stage {
	return []stage{
		(*Section).allow, (*Section).limitRate, (*Section).allowOrigins, (*Section).basicAuth, (*Section).forwardAuth,
		(*Section).limitBody, (*Section).headers, (*Section).ownLines, (*Section).rewritePath, (*Section).redirectStep, (*Section).end,
	}
}

func (s *Section) allow(p edge.Step, test string) {
	if len(p.Allow) > 0 {
		s.markSource("allowed", p.Allow, test)
		s.deny(http.StatusForbidden, test+not(is("allowed", "found")))
	}
}

func (s *Section) limitRate(p edge.Step, test string) {
	if p.RateLimit == nil {
		return
	}
	table := peersName + "/" + rateTable(p.RateLimit.Per)
	s.set("client", "src,hex", test)
	s.set("counter", field(routemap.FieldBackend)+",concat(:"+edge.Digest(p.Name)+":,txn.nomad_client),sha1,hex", test)
	// A refused request is not counted, or a client that keeps trying would never get through again.
	s.deny(http.StatusTooManyRequests, fmt.Sprintf("%s { %s,table_http_req_rate(%s) ge %d }", test, value("counter"), table, p.RateLimit.Requests))
	// Tracking does nothing where a counter is taken, so this uses the first free one. With none, the limit can't hold.
	s.deny(http.StatusServiceUnavailable, test+" { sc_tracked(0) } { sc_tracked(1) } { sc_tracked(2) }")
	for _, free := range []struct {
		counter int64
		test    string
	}{{2, " { sc_tracked(0) } { sc_tracked(1) }"}, {1, " { sc_tracked(0) }"}, {0, ""}} {
		s.request(test+free.test, models.HTTPRequestRule{Type: "track-sc", TrackScStickCounter: &free.counter, TrackScKey: value("counter"), TrackScTable: table})
	}
}

func (s *Section) allowOrigins(p edge.Step, test string) {
	cors := p.CORS
	if cors == nil {
		return
	}
	if slices.Contains(cors.Origins, "*") {
		s.set("origin", "str(*)", test+" { req.fhdr(origin) -m found }")
	} else {
		s.set("origin", "req.fhdr(origin)", test+" { req.fhdr(origin) -m str "+strings.Join(cors.Origins, " ")+" }")
	}
	preflight := test + " { method OPTIONS } { req.fhdr(origin) -m found } { req.fhdr(access-control-request-method) -m found }"
	s.set("preflight", "bool(1)", preflight)
	s.set("methods", "req.fhdr(access-control-request-method)", preflight)
	s.set("headers", "req.fhdr(access-control-request-headers)", preflight)
	s.request(preflight, models.HTTPRequestRule{Type: "return", ReturnStatusCode: new(int64(http.StatusNoContent))})

	allowed := test + is("origin", "found")
	listOr := func(words []string, asked string) string {
		if len(words) == 0 {
			return "%[" + value(asked) + "]"
		}
		return options.LogFormat(strings.Join(words, ","))
	}
	s.Afters = append(s.Afters, &models.HTTPAfterResponseRule{Type: "add-header", HdrName: "Vary", HdrFormat: "Origin", Cond: "if", CondTest: strings.TrimSpace(test)})
	s.setReplyHeader("Access-Control-Allow-Origin", "%["+value("origin")+"]", allowed)
	s.setReplyHeader("Access-Control-Allow-Methods", listOr(cors.Methods, "methods"), allowed+is("preflight", "found"))
	s.setReplyHeader("Access-Control-Allow-Headers", listOr(cors.Headers, "headers"), allowed+is("headers", "found"))
	if cors.MaxAge > 0 {
		s.setReplyHeader("Access-Control-Max-Age", strconv.Itoa(int(cors.MaxAge.Seconds())), allowed+is("preflight", "found"))
	}
	if cors.Credentials {
		s.setReplyHeader("Access-Control-Allow-Credentials", "true", allowed)
	}
	if len(cors.Expose) > 0 {
		s.setReplyHeader("Access-Control-Expose-Headers", listOr(cors.Expose, ""), allowed)
	}
}

func (s *Section) basicAuth(p edge.Step, test string) {
	if p.BasicAuth == nil {
		return
	}
	s.request(test+" !{ http_auth("+userlistName(p)+") }", models.HTTPRequestRule{Type: "auth", AuthRealm: cmp.Or(p.BasicAuth.Realm, "restricted")})
	if p.UserHeader != "" {
		s.setHeader(p.UserHeader, "%[http_auth_user]", test)
	}
	if p.HidesPassword {
		s.setHeader("Authorization", "", test)
	}
}

func (s *Section) forwardAuth(p edge.Step, test string) {
	auth := p.ForwardAuth
	if auth == nil {
		return
	}
	backend, host := p.AuthBackend, "req.fhdr(host)"
	if auth.URL != "" {
		address, _ := url.Parse(auth.URL)
		backend, host = p.URLBackend(), text(address.Host)
	}
	s.unset("auth_passed", test)
	if backend != "" {
		s.set("auth_backend", "str("+backend+")", test)
		s.set("auth_host", host, test)
		s.set("auth_path", text(edge.AuthPath(auth)), test)
		s.set("auth_copy", text(" "+strings.Join(auth.CopyHeaders, " ")), test)
		s.request(test, models.HTTPRequestRule{Type: "lua", LuaAction: "nomad_forward_auth"})
	}
	// Whatever goes wrong in the script, HAProxy goes on to the next rule.
	s.deny(http.StatusServiceUnavailable, test+not(is("auth_passed", "found")))
}

func (s *Section) limitBody(p edge.Step, test string) {
	if p.MaxBody == 0 {
		return
	}
	s.deny(http.StatusRequestEntityTooLarge, fmt.Sprintf("%s { req.hdr_val(content-length) gt %d }", test, p.MaxBody))
	// HAProxy can't count a body as it passes, so one of unknown length is refused.
	unsized := test + " !{ req.hdr(content-length) -m found }"
	s.request(unsized, models.HTTPRequestRule{Type: "wait-for-body", WaitTime: options.Millis(30 * time.Second), WaitAtLeast: new(int64(1))})
	s.request(unsized+" { req.body_len gt 0 }", reply(http.StatusLengthRequired, `"Send a Content-Length."`))
}

func (s *Section) headers(p edge.Step, test string) {
	format := func(value string) string {
		if value == "" {
			return ""
		}
		return options.LogFormat(value)
	}
	for _, name := range slices.Sorted(maps.Keys(p.RequestHeaders)) {
		s.setHeader(name, format(p.RequestHeaders[name]), test)
	}
	if len(p.ResponseHeaders) == 0 && p.HSTS == "" {
		return
	}
	// In a chain, a reply from an earlier middleware does not pass this one.
	reached := "reached_" + edge.Digest(p.Name)
	if s.Backend != nil {
		s.set(reached, scheme, test)
		test += is(reached, "found")
	}
	for _, name := range slices.Sorted(maps.Keys(p.ResponseHeaders)) {
		s.setReplyHeader(name, format(p.ResponseHeaders[name]), test)
	}
	if p.HSTS != "" {
		s.setReplyHeader("Strict-Transport-Security", format(p.HSTS), test+is(reached, "str https"))
	}
}

// ownLines adds the operator's lines. Each one's own condition goes into a variable, since it may hold "or" or be an "unless".
func (s *Section) ownLines(p edge.Step, test string) {
	const name = "nomad_when"
	if len(p.HAProxy) > 0 {
		s.set("scheme", scheme, test)
	}
	for _, line := range p.HAProxy {
		// A request that came through the relay has no TLS of its own.
		line = strings.ReplaceAll(line, "{ ssl_fc }", "{ "+value("scheme")+" -m str https }")
		switch request, response, _ := edge.ParseLine(line); {
		case request != nil:
			s.unset("when", test)
			s.Requests = append(s.Requests, setVar(name, "bool(1)", request.Cond, request.CondTest))
			s.request(test+is("when", "found"), *request)
		case response != nil:
			s.Responses = append(s.Responses,
				&models.HTTPResponseRule{Type: "unset-var", VarScope: "txn", VarName: name},
				&models.HTTPResponseRule{Type: "set-var", VarScope: "txn", VarName: name, VarExpr: "bool(1)", Cond: response.Cond, CondTest: response.CondTest},
				response)
			response.Cond, response.CondTest = ifSo(test + is("when", "found"))
		}
	}
}

func (s *Section) rewritePath(p edge.Step, test string) {
	if len(p.StripPrefixes) > 0 {
		s.unset("prefix", test)
	}
	for _, prefix := range p.StripPrefixes {
		first := test + not(is("prefix", "found")) + " { path -m beg " + prefix + " }"
		s.set("rest", fmt.Sprintf("path,bytes(%d),regsub(^/?,/)", len(prefix)), first)
		s.set("rest", "str(/)", first+" { path -m str "+prefix+" }")
		s.set("emptied", "bool(1)", first+" { path -m str "+prefix+" }")
		s.set("prefix", text(prefix), first)
	}
	if len(p.StripPrefixes) > 0 {
		stripped := test + is("prefix", "found")
		s.request(stripped, models.HTTPRequestRule{Type: "set-path", PathFmt: "%[" + value("rest") + "]"})
		s.request(stripped, models.HTTPRequestRule{Type: "add-header", HdrName: "X-Forwarded-Prefix", HdrFormat: "%[" + value("prefix") + "]"})
		// Stripping "/api" from "/api../x" must not leave the route either.
		s.deny(http.StatusBadRequest, stripped+" "+climbsOut)
	}
	if p.AddPrefix != "" {
		s.request(test, models.HTTPRequestRule{Type: "set-path", PathFmt: options.LogFormat(p.AddPrefix) + "%[path]"})
		// Traefik adds its prefix to an empty path, where HAProxy has "/".
		s.request(test+is("emptied", "found"), models.HTTPRequestRule{Type: "set-path", PathFmt: options.LogFormat(p.AddPrefix)})
		s.unset("emptied", test)
	}
}

func (s *Section) redirectStep(p edge.Step, test string) {
	r := p.Redirect
	if r == nil {
		return
	}
	if r.FromScheme != "" {
		test += " { " + scheme + " -m str " + r.FromScheme + " }"
	}
	if r.FromHost != "" {
		test += " { req.fhdr(host) -m str " + r.FromHost + " }"
	}
	host := cmp.Or(r.Host, "%["+hostName+"]"+strings.TrimSuffix(":"+r.Port, ":"))
	s.redirectKeepingMethod(cmp.Or(r.Scheme, "%["+scheme+"]")+"://"+host+"%[pathq]", r.Permanent, test)
}

func (s *Section) end(p edge.Step, test string) {
	if p.Ends {
		s.request(test, models.HTTPRequestRule{Type: "return", ReturnStatusCode: new(int64(http.StatusTeapot))})
	}
}
