package looptest

import (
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
