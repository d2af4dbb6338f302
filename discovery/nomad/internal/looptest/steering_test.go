package looptest

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestRedirectsAndRewrites(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	s.start()
	s.serve(rig.Tagged("shop", "domain=shop.test", "redirect=/old /new", "redirect=/docs https://docs.test/a%20b?c=d#e"))
	s.serve(withMiddlewares("cloud", "dav", "m.dav.redirectregex.regex=http://(.*)/.well-known/(?:card|cal)dav", "m.dav.redirectregex.replacement=https://${1}/remote.php/dav",
		"m.dav.redirectregex.permanent=true"))
	s.serve(withMiddlewares("moved", "move", "m.move.replacepathregex.regex=^/a(.*)", "m.move.replacepathregex.replacement=/b/$1"))
	long := strings.Repeat("x", 4000)
	s.Await(
		visit{URL: "http://shop.test/old?a=b", Status: 301, Wants: rig.Headers("Location: /new?a=b")}, visit{URL: "http://shop.test/old", Method: "POST", Status: 308},
		visit{URL: "http://shop.test/docs?a", Status: 301, Wants: rig.Headers("Location: https://docs.test/a%20b?c=d#e")}, visit{URL: "http://shop.test/older", Status: 200},
		visit{URL: "http://cloud.test/.well-known/caldav", Status: 301, Wants: rig.Headers("Location: https://cloud.test/remote.php/dav")},
		visit{URL: "http://cloud.test/" + long, Status: 200}, visit{URL: "http://cloud.test/.well-known/caldav?" + long, Status: 414},
		visit{URL: "http://moved.test/ax?q", Status: 200, Wants: rig.Headers("Seen-URI: /b/x?q", "Got-X-Replaced-Path: /ax")}, visit{URL: "http://moved.test/a../x", Status: 400})
	s.serve(rig.Tagged("loop", "domain=loop.test", "redirect=/a /b", "redirect=/b /a?x"))
	s.WaitForProblem("default/loop", "redirected for ever")
}

func (s *stack) waitForWaiting(count int64) {
	s.Helper()
	s.Eventually("requests wait", func() error {
		service := s.status().Services[slices.IndexFunc(s.status().Services, func(b models.ServiceStatus) bool { return b.Backend == rig.WebBackend })]
		return rig.Same(*service.Waiting, count)
	})
}

func TestWithHoldARequestWaitsForAnInstance(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	job := jobOf(rig.Tagged("web", "domain=shop.test", "hold=2m"))
	first, second := s.Origin().Address, s.Origin().Address
	old := s.deploy(job, first)
	brief := s.register("default", rig.Tagged("brief", "domain=brief.test", "hold=200ms"), first)
	s.Await(visit{URL: "http://shop.test/", Status: 200}, visit{URL: "http://brief.test/", Status: 200})
	old.end()
	s.stopJob(brief)
	s.Await(visit{URL: "http://brief.test/", Status: 503})
	s.Serves(rig.WebBackend)

	answers := make(chan rig.Answer, 3)
	ask := func() {
		answers <- s.Try(visit{URL: "http://shop.test/a?b", Method: "POST", Upload: strings.NewReader("body")})
	}
	go ask()
	go ask()
	s.waitForWaiting(2)
	s.WaitForNoProblem()
	next := s.deploy(job, second)
	for range 2 {
		testbed.Must(t, visit{Status: 200, Body: second}.Judge(<-answers))
	}

	next.end()
	s.Serves(rig.WebBackend)
	s.waitForWaiting(0)
	go ask()
	s.waitForWaiting(1)
	s.serveNewcomer()
	testbed.Must(t, visit{Status: 307, Wants: rig.Headers("Location: //shop.test/a?b")}.Judge(<-answers))
}

// failingOrigin answers 500 to all but its check, while fails is set.
func (s *stack) failingOrigin() (address string, fails *atomic.Bool) {
	o, fails := s.UnstartedOrigin("127.0.0.1"), &atomic.Bool{}
	o.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fails.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		o.ServeHTTP(w, r)
	})
	o.Start()
	return o.Address, fails
}

func TestRetriesHideAFailingInstanceFromSafeRequestsOnly(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	bad, fails := s.failingOrigin()
	good := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=shop.test", "retries=2"), bad, good)
	s.AnswersOnly("shop.test", bad, good)
	fails.Store(true)
	s.Check(slices.Repeat([]visit{{URL: "http://shop.test/", Status: 200, Body: good}}, 10)...)
	s.Await(visit{URL: "http://shop.test/", Method: "POST", Status: 500})
}

func TestEjectKeepsAFailingInstanceOutForAWhileButNeverTheLast(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	first, firstFails := s.failingOrigin()
	second, secondFails := s.failingOrigin()
	s.register("default", rig.Tagged("web", "domain=shop.test", "eject=3"), first, second)
	s.AnswersOnly("shop.test", first, second)
	defer s.NoReload()()
	firstFails.Store(true)
	s.Eventually("only the good one answers", func() (err error) {
		wanted := visit{URL: "http://shop.test/", Status: 200, Body: second}
		for range 20 {
			err = cmp.Or(err, wanted.Judge(s.Try(wanted)))
		}
		return err
	})
	s.WaitForHealth(first, models.HealthDown)

	defer s.KeepVisiting(visit{URL: "http://shop.test/"}, 200, 500)()
	secondFails.Store(true)
	firstFails.Store(false)
	s.Await(visit{URL: "http://shop.test/", Status: 200, Body: first})
	secondFails.Store(false)
	s.AnswersOnly("shop.test", first, second)
}

func TestANewInstanceStartsSlowly(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	service, apps := rig.Tagged("web", "domain=shop.test", "slowstart=1h"), s.Addresses(2)
	s.register("default", service, apps[0])
	s.AnswersOnly("shop.test", apps[0])
	// A reload ends any ramp.
	s.serveNewcomer()
	s.register("default", service, apps...)
	s.Serves(rig.WebBackend, apps...)
	if share := s.Tally(s.Ingress, "shop.test", 200)[apps[1]]; share > 40 {
		t.Errorf("the new instance has got %d of 200 requests", share)
	}
}

func TestErrorPagesAndMaintenance(t *testing.T) {
	s := newStack(t)
	const missing, down = "<h1>Gone</h1>\r\n\"$HOME\" # %[src] \\ é 'x'\n", "<p>Back soon</p>"
	page := func(name, text string) { testbed.WriteFile(t, filepath.Join(s.HAProxy.Dir, name), text) }
	page("missing.html", "\ufeff"+missing)
	page("down.html", down)
	page("own.html", "ours")
	config := "haproxy_nomad:\n  entrypoints: {web: {bind: '" + s.Ingress + "', policies: [branded]}}\n" +
		"  policies: {branded: {error_pages: {'404': missing.html, 503: down.html}}, own: {error_pages: {403: own.html}}}\n"
	s.configure(config)
	s.start()
	sick := s.Origin()
	sick.Sick.Store(true)
	s.register("default", rig.Tagged("app", "domain=app.test"), sick.Address)
	s.serve(rig.Tagged("fenced", "domain=fenced.test", "policies=own", "allow=127.0.0.6"))
	s.register("default", rig.Tagged("closed", "domain=closed.test", "maintenance=true", "check.path=/health"), sick.Address)
	ended := s.register("default", rig.Tagged("ended", "domain=ended.test"), sick.Address)
	s.Await(visit{URL: "http://nobody.test/", Status: 404, Body: missing, Wants: rig.Headers("Content-Type: text/html; charset=utf-8")},
		visit{URL: "http://closed.test/", Status: 503, Body: down}, visit{URL: "http://fenced.test/", Status: 403, Body: "ours"},
		visit{URL: "http://app.test/", Status: 503, Body: sick.Address}, visit{URL: "http://ended.test/", Status: 503, Body: sick.Address})
	s.stopJob(ended)
	s.Await(visit{URL: "http://ended.test/", Status: 503, Body: down})
	if slices.ContainsFunc(s.status().Problems, func(p models.Problem) bool { return p.Service == "closed" }) {
		t.Errorf("maintenance is a problem: %v", s.status().Problems)
	}
	page("down.html", "later")
	s.configure(config)
	s.Await(visit{URL: "http://closed.test/", Status: 503, Body: "later"})
}

func checked(service testbed.Service) testbed.Service {
	service.Checks = testbed.HTTPCheck("/health", 100*time.Millisecond)
	return service
}

func TestInstancesElsewhereServeOnlyWhileNoneHereDoes(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "prefer_datacenter: here")
	s.goDown()
	s.start()
	near, far := s.Origin(), s.Addresses(2)
	s.deploy(jobOf(checked(rig.Routed("web", "shop.test"))), append(far, near.Address)...).edit(func(i *catalog.Instance) {
		if strings.HasSuffix(near.Address, fmt.Sprint(":", i.Port)) {
			i.Datacenter = "here"
		}
	})
	s.comeBack()
	s.AnswersOnly("shop.test", near.Address)
	near.Sick.Store(true)
	s.AnswersOnly("shop.test", far...)
	near.Sick.Store(false)
	s.AnswersOnly("shop.test", near.Address)
}

func TestAHostFailsOverToTheBackupsOfAnotherSource(t *testing.T) {
	s := newRoutingStack(t)
	primary, standby := s.Origin(), s.Origin().Address
	s.clusterOf("standby").register("default", rig.Tagged("web", "domain=shop.test", "backup=true"), standby)
	s.clusterOf("primary").register("default", checked(rig.Routed("web", "shop.test")), primary.Address)
	s.configureSources("", []string{"name: primary"}, []string{"name: standby"})
	s.start()
	s.AnswersOnly("shop.test", primary.Address)
	s.WaitForNoProblem()
	primary.Sick.Store(true)
	s.AnswersOnly("shop.test", standby)
	primary.Sick.Store(false)
	s.AnswersOnly("shop.test", primary.Address)
	s.WaitForNoProblem()
}

func TestAHostReturnsToInstancesOutsideThePreferredDatacenter(t *testing.T) {
	s := newRoutingStack(t)
	primary, standby := s.Origin(), s.Origin().Address
	s.clusterOf("standby").register("default", rig.Tagged("web", "domain=shop.test", "backup=true"), standby)
	s.clusterOf("primary").register("default", checked(rig.Routed("web", "shop.test")), primary.Address)
	s.configureSources("", []string{"name: primary", "prefer_datacenter: elsewhere"}, []string{"name: standby"})
	primary.Sick.Store(true)
	s.start()
	s.AnswersOnly("shop.test", standby)
	primary.Sick.Store(false)
	s.AnswersOnly("shop.test", primary.Address)
}

func TestAReplacedPathIsNotUndoneByStripPath(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("moved: {replace_path: {regex: '^/api/old(.*)', replacement: /new$1}}")
	s.serve(rig.Tagged("web", "route=web.test/api", "strip-path=true", "policies=moved"))
	s.start()
	s.Await(visit{URL: "http://web.test/api/old/x", Status: 200, Wants: rig.Headers("Seen-URI: /new/x")},
		visit{URL: "http://web.test/api/x", Status: 200, Wants: rig.Headers("Seen-URI: /x")})
}

func TestOfTwoEqualRoutersToDifferentServicesTheGuardedOneWins(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	service := rig.TraefikTagged("web", "r.a.rule=Host('web.test')", "r.a.service=a", "r.b.rule=Host('web.test')", "r.b.service=b",
		"r.b.middlewares=login", "m.login.basicauth.users="+rig.AnnsLine)
	service.Tags = append(service.Tags, "traefik.http.services.a.loadbalancer.passhostheader=true", "traefik.http.services.b.loadbalancer.passhostheader=true")
	s.serve(service)
	s.start()
	s.Await(visit{URL: "http://web.test", Sends: rig.Headers(rig.AnnsLogin), Status: 200})
	s.Check(visit{URL: "http://web.test", Status: 401})
}
