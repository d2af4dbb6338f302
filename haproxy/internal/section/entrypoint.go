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

const isHTTPS = " { " + rules.Scheme + " -m str https }"

// serveEntrypoint gives a frontend the rules of an HTTP entrypoint.
func (s *Section) serveEntrypoint(f plan.Frontend, l edge.Listener) {
	if l.PassesHeaders {
		s.Frontend.Forwardfor = &models.Forwardfor{Enabled: new(options.Enabled)}
		s.SetHeader("X-Forwarded-Proto", ownScheme(f), "")
	} else {
		s.forwardHeaders(l, ownScheme(f))
	}
	s.identifyRequest()
	if l.ClientCAs != "" {
		s.dropSubjectHeader()
	}
	if l.ClientCAs != "" && f.CertDir != "" {
		s.describeCertificate(l)
	}
	notJobsChallenge := ""
	if l.Thumbprint != "" {
		notJobsChallenge = s.answerChallenges(f, l)
	}
	if l.HealthPath != "" {
		s.AnswerText(http.StatusServiceUnavailable, "draining", "{ path "+l.HealthPath+" }"+rules.Test("var("+convention.DrainingVariable+")", "int 1"))
		s.AnswerText(http.StatusOK, "ok", "{ path "+l.HealthPath+" }")
	}
	if l.RedirectPort != 0 {
		port := strings.TrimSuffix(fmt.Sprintf(":%d", l.RedirectPort), ":443")
		s.Deny(http.StatusBadRequest, rules.Not(plainHost))
		s.Redirect("https://"+rules.Format(rules.HostName)+port+"%[pathq]", true, rules.Not(isHTTPS)+notJobsChallenge)
	}
	s.spareQuietStreams(options.Carried(f.Options))
	s.Set("entry", "str("+routemap.EntrypointPrefix+l.RoutesOf()+")", "")
	if notJobsChallenge != "" {
		s.Set("entry", "str("+challengeEntries(l)+")", isJobsChallenge)
	}
	if options.Carried(f.Options).Has(options.RelayKey) {
		s.handOver()
	}
	s.findRoute(f.RoutesMap, "")
	if l.Shared != nil {
		s.sendBackPassedHosts(f.RoutesMap, *l.Shared)
	}
	hasConditions := len(l.Conditions) > 0
	// The next rules run for every request, so they must be cheap. Here a
	// substring test comes first, and most paths skip the regular expression.
	s.Deny(http.StatusBadRequest, "{ path -m sub .. % } "+rules.HasParentSegment+" ||"+rules.Not(plainHost)+" ||"+rules.Not(plainURL))
	// Most entries hold only a backend's name. "allow" skips the remaining http-request rules for them.
	isPlain := rules.Not(hasDetails) + rules.Not(oddPath)
	if hasConditions {
		s.Request(hasBackend+isPlain, models.HTTPRequestRule{Type: "allow"})
		s.applyWithConditions(f, l, "")
	} else {
		s.notFound(rules.Not(hasBackend))
		s.Request(isPlain, models.HTTPRequestRule{Type: "allow"})
		s.applyEntry(f, l)
	}
	s.use(routedBackend, hasBackend)
	s.Frontend.Compression = s.needs.Compression
}

// identifyRequest sets X-Request-Id, unless the request has that header or the operator's unique-id-format gives it an id.
func (s *Section) identifyRequest() {
	const given = "req.fhdr(x-request-id)"
	s.SetHeader("X-Request-Id", "%[uuid]", rules.Not(rules.Test(given, "found"))+rules.Not(rules.Test("unique-id", "found")))
	s.Set("id", given+",bytes(0,128)", "")
}

// findRoute sets the variable "route" to a request's entry.
func (s *Section) findRoute(routesMap, when string) {
	s.Set("path", "path", when)
	s.Set("host", hostExpr, when)
	s.lookUp(routesMap, "route", "path", when)
}

// lookUp adds the rules that set the variable result to the request's entry in the routes map. Like route.Table.Lookup, they
// try the host, then its wildcard, then any host.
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
	for _, r := range readings() {
		s.refuseOtherSpellings(f.RoutesMap, r, len(l.Conditions) > 0)
	}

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

// allowLookup returns an expression that has a value only if the client's address is on the entry's allow-list.
func allowLookup(routesMap string) string {
	return "str(" + routemap.AllowPrefix + "),concat(,txn.nomad_allow,:),concat(,txn.nomad_ip_length,:),concat(,txn.nomad_ip),map_beg(" + routesMap + ")"
}
