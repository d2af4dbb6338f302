package section

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

const (
	isHTTPS        = " { " + rules.Scheme + " -m str https }"
	challengesPath = "/.well-known/acme-challenge/"
	// oddPath holds for a path that a server may normalise to another: one with "%", "//", "/./" or ";".
	oddPath = " { path -m sub % // /./ ; }"
)

// serveEntrypoint gives a frontend the rules of an HTTP entrypoint.
func (s *Section) serveEntrypoint(f plan.Frontend, l edge.Listener) {
	if l.PassesHeaders {
		s.Frontend.Forwardfor = &models.Forwardfor{Enabled: new(options.Enabled)}
		s.SetHeader("X-Forwarded-Proto", ownScheme(f), "")
	} else {
		s.forwardHeaders(l.Trusted, ownScheme(f))
	}
	if l.Thumbprint != "" {
		// The answer follows from the token and the account, so every replica can give it, also while the daemon is down.
		s.AnswerText(http.StatusOK, "%[path,field(4,/)]."+l.Thumbprint, "{ path -m reg ^/[.]well-known/acme-challenge/[A-Za-z0-9_-]+$ }")
		s.Deny(http.StatusNotFound, "{ path -m beg "+challengesPath+" }")
	}
	if l.HealthPath != "" {
		s.AnswerText(http.StatusOK, "ok", "{ path "+l.HealthPath+" }")
	}
	if l.RedirectPort != 0 {
		port := strings.TrimSuffix(fmt.Sprintf(":%d", l.RedirectPort), ":443")
		s.Deny(http.StatusBadRequest, rules.Not(plainHost))
		s.Redirect("https://"+rules.Format(rules.HostName)+port+"%[pathq]", true, rules.Not(isHTTPS))
	}
	s.Set("entry", "str("+routemap.EntrypointPrefix+l.RoutesOf()+")", "")
	if options.Carried(f.Options).Has(options.RelayKey) {
		s.handOver()
	}
	s.findRoute(f.RoutesMap, "")
	s.notFound(rules.Not(hasBackend))
	// The next two rules run for every request, so they must be cheap. Here a
	// substring test comes first, and most paths skip the regular expression.
	s.Deny(http.StatusBadRequest, "{ path -m sub .. % } "+rules.HasParentSegment+" ||"+rules.Not(plainHost)+" ||"+rules.Not(plainURL))
	// Most entries hold only a backend's name. "allow" skips the remaining http-request rules for them.
	s.Request(rules.Not(hasDetails)+rules.Not(oddPath), models.HTTPRequestRule{Type: "allow"})
	s.applyEntry(f, l)
	s.use(routedBackend, hasBackend)
	s.Frontend.Compression = s.needs.Compression
}

// findRoute sets the variable "route" to a request's entry.
func (s *Section) findRoute(routesMap, when string) {
	s.Set("path", "path", when)
	s.Set("host", hostExpr, when)
	s.lookUp(routesMap, "route", "path", when)
}

// lookUp sets a variable to the entrypoint's entry for the host, or else its wildcard, or else any host.
// It does what route.Table.Lookup does.
func (s *Section) lookUp(routesMap, result, pathVariable, when string) {
	byPath := "concat(," + rules.Variable(pathVariable) + ",?),map_beg(" + routesMap + ")"
	missed := when + rules.Not(rules.Has(result))
	s.Set(result, rules.Value("entry")+",concat(:,txn.nomad_host,:),"+byPath, when)
	s.Set("wildcard", rules.Value("host")+",regsub(^[^.]+,*)", missed)
	s.Set(result, rules.Value("entry")+",concat(:,txn.nomad_wildcard,:),"+byPath, missed+rules.Is("wildcard", "beg *."))
	s.Set(result, rules.Value("entry")+",concat(:"+plan.AnyHost+":),"+byPath, missed)
}

// field is the expression for one field of the request's entry.
func field(number int) string { return fmt.Sprintf("%s,field(%d,:)", rules.Value("route"), number) }

// applyEntry refuses, redirects or restricts a request as its entry says.
func (s *Section) applyEntry(f plan.Frontend, l edge.Listener) {
	s.readEntry()
	s.refuseOtherSpellings(f.RoutesMap)

	s.Set("port", "req.fhdr(host),regsub(^[^:]*,)", rules.Has("redirect"))
	restricted := rules.Has("allow")
	s.Set("ip", "src,hex", restricted)
	s.Set("ip_length", rules.Value("ip")+",length", restricted)
	s.Mark("forbidden", restricted+rules.Not(rules.Test(allowLookup(f.RoutesMap), "found")))
	// If only the backend has a list, the backend redirects or forbids: see redirectOrForbid.
	s.Mark("left_to_backend", rules.Has(backendListVariable)+rules.Not(rules.Has(frontendListVariable)))
	s.redirectOrForbid(rules.Not(rules.Has("left_to_backend")))

	section, lists := frontendSection(f.Name, l), edge.ListsOf(f)
	policy.RefuseOtherLists(&s.Rules, section, lists)
	s.runLists(section, lists)

	strips := rules.Has("strip")
	s.Set("stripped", rules.Value("strip")+`,concat(:,txn.nomad_path),regsub(\"^([^:]*):\\1/?\",/)`, strips)
	s.SetHeader("X-Forwarded-Prefix", rules.Format(rules.Value("strip")), strips)
}

// readEntry puts each field that the entry has into a variable.
func (s *Section) readEntry() {
	s.Set("flags", field(routemap.FieldFlags), hasDetails+rules.Has("entry"))
	read := func(variable string, number int, empty ...string) {
		isEmpty := rules.Test(field(number), "str -- "+strings.Join(append(empty, routemap.None), " "))
		s.Set(variable, field(number), rules.Has("flags")+rules.Not(isEmpty))
	}
	read("strip", routemap.FieldStrip)
	read(frontendListVariable, routemap.FieldFrontendList, routemap.VersionPrefix)
	read("allow", routemap.FieldAllow)
	read(backendListVariable, routemap.FieldBackendList)
	read("redirect", routemap.FieldRedirect)
}

// refuseOtherSpellings refuses a path that a server may read as that of another route, if that route is
// closed or has other restrictions. Both routes may lead to one server.
func (s *Section) refuseOtherSpellings(routesMap string) {
	const (
		// tidy decodes ".", "/" and ";", drops ";parameters", and collapses "//" and "/./".
		// These steps only shorten the path, so they can't overflow a buffer.
		tidy = "regsub(%2e,.,gi),regsub(%2f,/,gi),regsub(%3b,;,gi),regsub(;[^/]*,,g),regsub(/[./]*/,/,g)"
		// start keeps the beginning of the path: more than any route's path takes, even with every character escaped.
		start = "bytes(0,1024)"
		// Decoding would fail at a "%" that starts no escape, and some servers stop reading at a null byte. So the path is cut there.
		cut = "regsub(%00.*,),regsub(%[0-9a-f]?[^0-9a-f].*,,i),regsub(%[0-9a-f]?$,,i)"
		// decode decodes all escapes but convention.KeptEscapes, which it protects by escaping their "%" first.
		decode = `regsub(\"%(` + convention.KeptEscapes + `)\",%25\\1,gi),url_dec`
	)
	s.Set("plain_path", "path,"+tidy+","+start+","+cut+","+decode, rules.Has("entry")+oddPath)
	isOdd := rules.Has("plain_path")
	// If plain_path could not be set, as with a limit on the size of variables, refuse rather than skip the test.
	s.Deny(http.StatusBadRequest, rules.Has("entry")+oddPath+rules.Not(isOdd))
	s.lookUp(routesMap, "plain_route", "plain_path", isOdd)

	// These fields are the frontend's list, the allow-list and the backend's list.
	restrictions := fmt.Sprintf(",field(%d,:,%d)", routemap.FieldFrontendList, routemap.FieldBackendList-routemap.FieldFrontendList+1)
	s.Set("restrictions", rules.Value("route")+restrictions, isOdd)
	plainRestrictions := rules.Value("plain_route") + restrictions

	isOtherRoute := rules.Not(rules.Equals(rules.Value("plain_route"), "route"))
	otherIsClosed := rules.Is("plain_route", "reg ^-[^:]") + isOtherRoute
	otherRestricts := rules.Test(plainRestrictions, "reg [^:-]") + rules.Not(rules.Equals(plainRestrictions, "restrictions"))
	// A ranked route comes from Traefik's tags. Traefik would have given the
	// request to the other route, so refuse even if that route is open.
	isRanked := isOdd + rules.Is("flags", "sub "+routemap.FlagRanked) + isOtherRoute
	s.Deny(http.StatusBadRequest, otherIsClosed+" ||"+otherRestricts+" ||"+isRanked)
}

// allowLookup has a value if the client's address is on the entry's allow-list.
func allowLookup(routesMap string) string {
	return "str(" + routemap.AllowPrefix + "),concat(,txn.nomad_allow,:),concat(,txn.nomad_ip_length,:),concat(,txn.nomad_ip),map_beg(" + routesMap + ")"
}
