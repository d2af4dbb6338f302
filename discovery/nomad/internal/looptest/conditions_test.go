package looptest

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// serve registers a service with one new instance, and returns that.
func (s *stack) serve(service testbed.Service) string {
	app := s.Origin().Address
	s.register("default", service, app)
	return app
}

func TestARouteTakesOnlyTheRequestsThatMeetItsConditions(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	main, admin := s.serve(rig.Tagged("main", "domain=shop.test")), s.serve(rig.Tagged("admin", "route=shop.test/admin", "allow=127.0.0.6"))
	wild := s.serve(rig.Tagged("wild", "domain=*.test"))
	beta := s.serve(rig.Tagged("beta", "domain=shop.test", "match.header=X-Beta: } \"yes\" #1"))
	both := s.serve(rig.Tagged("both", "domain=shop.test", "match.header=X-Beta: } \"yes\" #1", "match.method=post,put"))
	cookie := s.serve(rig.Tagged("cookie", "route=shop.test/cart", "match.cookie=team:blue", "strip-path=true"))
	query := s.serve(rig.Tagged("query", "domain=only.test,*.lab.test", "match.query=v:2 b"))
	isBeta := rig.Headers("X-Beta: no", "x-beta: } \"yes\" #1")
	visits := []visit{
		{URL: "http://shop.test/", Sends: isBeta, Status: 200, Body: beta}, {URL: "http://shop.test/", Method: "PUT", Sends: isBeta, Status: 200, Body: both},
		{URL: "http://shop.test/cart/x", Sends: append(isBeta, "Cookie: a=b; team=blue"), Status: 200, Body: cookie, Wants: rig.Headers("Seen-URI: /x")},
		{URL: "http://only.test/?a&v=2+b", Status: 200, Body: query}, {URL: "http://a.lab.test/?%76=2%20b", Status: 200, Body: query},
		{URL: "http://shop.test/", Status: 200, Body: main}, {URL: "http://shop.test/", Method: "PUT", Sends: rig.Headers("X-Beta: yes"), Status: 200, Body: main},
		{URL: "http://shop.test/cart", Sends: rig.Headers("Cookie: team=blueish"), Status: 200, Body: main},
		{URL: "http://shop.test/cartel", Sends: rig.Headers("Cookie: team=blue"), Status: 200, Body: main},
		{URL: "http://only.test/?v=2", Status: 200, Body: wild}, {URL: "http://a.lab.test/", Status: 404}, {URL: "http://nobody.example/", Status: 404},
		{URL: "http://shop.test/admin", Sends: isBeta, Status: 403}, {URL: "http://shop.test/admin", Sends: isBeta, From: "127.0.0.6", Status: 200, Body: admin},
		{URL: "http://shop.test/%61dmin", Sends: isBeta, Status: 400}, {URL: "http://shop.test//admin", Status: 400},
		{URL: "http://shop.test/a%20b", Sends: isBeta, Status: 200, Body: beta},
	}
	s.Await(visits...)
	s.WaitForNoProblem()

	// These are POSTs. A kept connection goes through the old worker's relay.
	kept := rig.KeptConnection(nil)
	isChosen := map[string][]string{"X-Beta": {"} \"yes\" #1"}}
	testbed.Must(t, rig.Same(rig.Send(kept, "http://"+s.Ingress, "shop.test", isChosen).Body, both))
	s.serveNewcomer()
	testbed.Must(t, rig.Same(rig.Send(kept, "http://"+s.Ingress, "shop.test", isChosen).Body, both))

	s.goDown()
	defer s.NoReload()()
	s.restart()
	s.Check(visits...)
	s.comeBack()
	s.stopJob(testbed.Job{ID: "beta"})
	s.Await(visit{URL: "http://shop.test/", Sends: isBeta, Status: 200, Body: main})
}

func TestACookieSendsChosenClientsToTheCanariesWhileThereAreAny(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	stable, next := s.Origin().Address, s.Origin()
	old := s.deploy(canaryJob(), stable)
	chosen := visit{URL: "http://shop.test/", Sends: rig.Headers("Cookie: canary=1"), Status: 200}
	s.Await(chosen)
	defer s.KeepVisiting(chosen, 200)()
	reaches := func(address string) {
		t.Helper()
		s.Await(visit{URL: chosen.URL, Sends: chosen.Sends, Status: 200, Body: address})
	}

	next.Sick.Store(true)
	canary := s.deployCanaries(canaryJob("match.cookie=canary:1"), next.Address)
	s.WaitForChecks(next, 3)
	next.Sick.Store(false)
	reaches(next.Address)
	s.AnswersOnly("shop.test", stable)
	canary.end()
	reaches(stable)

	canary = s.deployCanaries(canaryJob("match.cookie=canary:1"), next.Address)
	reaches(next.Address)
	canary.promote()
	old.end()
	s.AnswersOnly("shop.test", next.Address)
	s.WaitForNoProblem()
}

func TestAConditionIsNoWayAroundARestriction(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(rig.OfficePolicy, "traefik_tags: true")
	s.start()
	app := s.Origin().Address
	s.register("default", rig.Tagged("main", "domain=shop.test", "allow=127.0.0.6"), app)
	s.register("default", rig.Tagged("side", "domain=shop.test", "match.header=X-Side:1"), app)
	s.WaitForProblem("default/side", "get around the restrictions")
	s.Check(visit{URL: "http://shop.test/", Sends: rig.Headers("X-Side: 1"), Status: 403})

	s.register("default", rig.TraefikTagged("wiki", "r.wiki.rule=Host('wiki.test')", "m.near.ipallowlist.sourcerange=127.0.0.6",
		`r.php.rule=Host('wiki.test') && PathRegexp('^/[a-z]+\.php$')`, "r.php.middlewares=near",
		"r.edit.rule=Host('wiki.test') && Query('do', 'edit')", "r.edit.middlewares=near",
		`r.all.rule=HostRegexp('^.+\.lan\.test$') && PathPrefix('/admin')`, "r.all.middlewares=near", "r.deep.rule=Host('a.b.lan.test')"), app)
	s.Await(visit{URL: "http://wiki.test/", Status: 200}, visit{URL: "http://wiki.test/a.php", From: "127.0.0.6", Status: 200})
	for path, status := range map[string]int{
		"/a.php": 403, "/%61.php": 400, "//a.php": 400, "/a.php;x": 400, "/a%2ephp": 400, "/?do=edit": 403, "/?x;%64o=%65dit": 403, "/?do=edit&%zz": 400,
		"/" + strings.Repeat("a", 2000) + ".ph%70": 400, "/a.html?do=show": 200,
	} {
		s.Check(visit{URL: "http://wiki.test" + path, Status: status})
	}
	s.Check(visit{URL: "http://a.b.lan.test/admin", Status: 403}, visit{URL: "http://a.b.lan.test/", Status: 200})

	s.register("default", rig.Tagged("typo", "domain=typo.test", "match.hedaer=X-Side:1"), app)
	s.WaitForProblem("default/typo", "looks like a restriction")
	s.Check(visit{URL: "http://typo.test/", Status: 404})
}

func TestAConditionIsNoWayAroundAnyOtherRoutesRestriction(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(rig.OfficePolicy, "traefik_tags: true")
	s.start()
	isChosen := rig.Headers("Cookie: beta=1")

	// The restricted route is a longer path of Traefik's, with a low priority.
	s.serve(rig.TraefikTagged("site", "r.site.rule=Host('site.example.test')", "r.site.priority=10", "m.near.ipallowlist.sourcerange=127.0.0.6",
		"r.admin.rule=Host('site.example.test') && PathPrefix('/admin')", "r.admin.priority=20", "r.admin.middlewares=near"))
	beta := s.serve(rig.Tagged("beta", "domain=site.example.test", "match.cookie=beta:1"))
	s.Await(visit{URL: "http://site.example.test/", Sends: isChosen, Status: 200, Body: beta}, visit{URL: "http://site.example.test/admin", Status: 403})
	s.Check(visit{URL: "http://site.example.test/admin", Sends: isChosen, Status: 403})

	// It has a condition itself, and a shorter path.
	s.serve(rig.Tagged("shop", "domain=shop.test"))
	s.serve(rig.Tagged("writes", "domain=shop.test", "match.method=POST", "policies=office"))
	cart := s.serve(rig.Tagged("cart", "route=shop.test/cart", "match.cookie=beta:1"))
	s.Await(visit{URL: "http://shop.test/cart", Sends: isChosen, Status: 200, Body: cart}, visit{URL: "http://shop.test/cart", Method: "POST", Status: 403})
	s.Check(visit{URL: "http://shop.test/cart", Method: "POST", Sends: isChosen, Status: 403})

	// Each of the two has a restriction that the other lacks, so the longer path keeps its own.
	s.serve(rig.Tagged("far", "route=shop.test/far", "match.cookie=beta:1", "allow=127.0.0.7"))
	s.Await(visit{URL: "http://shop.test/far", Sends: isChosen, Status: 403})
	s.Check(visit{URL: "http://shop.test/far", Method: "POST", From: "127.0.0.6", Sends: isChosen, Status: 403})

	// It is a longer path of a wildcard.
	s.serve(rig.Tagged("inner", "route=*.dev.test/admin", "policies=office"))
	dev := s.serve(rig.Tagged("dev", "domain=a.dev.test", "match.cookie=beta:1"))
	s.Await(visit{URL: "http://a.dev.test/", Sends: isChosen, Status: 200, Body: dev}, visit{URL: "http://a.dev.test/admin", Status: 403})
	s.Check(visit{URL: "http://a.dev.test/admin", Sends: isChosen, Status: 403})

	// It is a wildcard.
	s.serve(rig.Tagged("lab", "domain=*.lab.test", "policies=office"))
	s.serve(rig.Tagged("side", "domain=a.lab.test", "match.cookie=beta:1"))
	s.WaitForProblem("default/side", "get around the restrictions")
	s.Await(visit{URL: "http://a.lab.test/", Sends: isChosen, Status: 403})
}

func TestMoreConditionsComeBeforeAPolicyThatKeepsNobodyOut(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("marked: {response_headers: {X-Mark: a}}")
	s.start()
	one := s.serve(rig.Tagged("one", "domain=shop.test", "match.header=X:1", "policies=marked"))
	two := s.serve(rig.Tagged("two", "domain=shop.test", "match.header=X:1", "match.method=POST"))
	s.Await(visit{URL: "http://shop.test/", Sends: rig.Headers("X: 1"), Status: 200, Body: one},
		visit{URL: "http://shop.test/", Method: "POST", Sends: rig.Headers("X: 1"), Status: 200, Body: two})
	s.serve(rig.TraefikTagged("gets", "r.gets.rule=Host('shop.test') && Method('GET')", "r.gets.priority=1", "r.gets.middlewares=mark",
		"m.mark.headers.customresponseheaders.X-Mark=b"))
	s.Await(visit{URL: "http://shop.test/", Status: 200, Wants: rig.Headers("X-Mark: b")})
	s.Check(visit{URL: "http://shop.test/", Sends: rig.Headers("X: 1"), Status: 200, Body: one})
}

func TestTheMostPatternsThatARouteMayHaveFitInTheConfig(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	s.start()
	rule := "r.many.rule=Host('many.test')"
	for _, pattern := range []string{"a.*b", "c.*d", "e.*f", "g.*h", "i.*j", "k.*l"} {
		rule += " && PathRegexp('" + pattern + "')"
	}
	app := s.serve(rig.TraefikTagged("many", rule))
	s.Await(visit{URL: "http://many.test/abcdefghijkl", Status: 200, Body: app}, visit{URL: "http://many.test/abcdefghijk", Status: 404})
}

func TestOneNamespacesConditionsLeaveRoomForOthers(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	s.start()
	routers := []string{"r.all.rule=Host('big.test')", "r.all.priority=100000"}
	for i := range 8 {
		rule := fmt.Sprintf("r.r%d.rule=Host('big.test')", i)
		for j := range 6 {
			rule += fmt.Sprintf(" && Header('X-%d-%d', '%s')", i, j, strings.Repeat("<", 256))
		}
		routers = append(routers, rule)
	}
	s.register("greedy", rig.TraefikTagged("big", routers...), s.Origin().Address)
	s.WaitForProblem("greedy/big", "its conditions don't fit")
	var headers []string
	for i := range 6 {
		headers = append(headers, fmt.Sprintf("match.header=X-%d:%s", i, strings.Repeat(">", 256)))
	}
	own := s.register("greedy", rig.Tagged("own", append(headers, "domain=own.test")...), s.Origin().Address)
	s.WaitForProblem("greedy/own", "its conditions don't fit")
	s.stopJob(own)
	app := s.serve(rig.Tagged("shop", "domain=shop.test", "match.header=X:1"))
	s.Await(visit{URL: "http://shop.test/", Sends: rig.Headers("X: 1"), Status: 200, Body: app})
	// The service that has too many is served again once it has fewer.
	next := s.Origin().Address
	s.register("greedy", rig.TraefikTagged("big", "r.all.rule=Host('big.test')", "r.one.rule=Host('big.test') && Header('X', '2')"), next)
	s.Await(visit{URL: "http://big.test/", Sends: rig.Headers("X: 2"), Status: 200, Body: next})
	s.WaitForNoProblem()
	for line := range strings.Lines(testbed.ReadFile(t, s.HAProxy.BackendsFile)) {
		if len(line) >= 64<<10 {
			t.Errorf("client-native can't read a line of %d bytes: %.80s", len(line), line)
		}
	}
}

func TestConditionsOnARedirectingEntrypointDoNotBarNewInstances(t *testing.T) {
	s := newStack(t)
	secure, ca := s.Listener(), testbed.NewCA(t)
	s.WriteCertificate(ca, filepath.Join(s.HAProxy.Dir, "certs", "web.pem"), "web.test")
	s.configure("haproxy_nomad:\n  cert_dir: certs\n  entrypoints:\n    web: {bind: '"+s.Ingress+"', redirect_to: secure}\n    secure: {bind: '"+secure+"', tls: true}\n", "traefik_tags: true")
	service := rig.TraefikTagged("web", "r.all.rule=Host('web.test')", "r.posts.rule=Host('web.test') && Method('POST')", "r.posts.entrypoints=web")
	reaches := func(app string) {
		s.register("default", service, app)
		s.Await(visit{To: secure, TLS: ca.Config("client"), URL: "https://web.test", Status: 200, Body: app})
	}
	s.start()
	reaches(s.Origin().Address)
	s.restart()
	s.waitUntilReady()
	reaches(s.Origin().Address)
}
