package test

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestAMistakenRestrictionMeansNoRoute(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  entrypoints: {ops: {bind: '" + s.listener() + "', default: false, namespaces: [ops]}}\n")
	s.start()
	app := s.origin().address
	// No request may fall through to this route, which leads to the same server.
	s.register("default", testbed.Service{Name: "site", Tags: []string{"haproxy.domain=site.test", "haproxy-internal.policies=another installation's", "proxy-auth"}}, app)
	s.waitForAnswer("site.test", "/", http.StatusOK, app)
	mistakes := map[string]string{
		"haproxy.policies=sso": `no policy "sso"`, "haproxy.entrypoints=inner": `no entrypoint "inner"`, "haproxy.entrypoints=ops": "not open to namespace",
		"haproxy.allow=10.0.0.0/33": "allow=", "haproxy.polices=sso": "looks like a restriction", "haproxy.auth=ann": "looks like a restriction",
		"haproxy.allow=": "allow=", "haprxy.allow=10.0.0.0/8": "did you mean haproxy.allow",
		"haproxy.allow=10.0.0.0/8 haproxy.timeout.server=30": "timeout.server=",
		"haproxy_polices=sso":                                "did you mean haproxy.policies", "haproxy-auth=ann": "did you mean haproxy.policies",
		"ha-proxy.policies=sso": "did you mean haproxy.policies", "haproxy:allow=10.0.0.0/8": "did you mean haproxy.allow",
	}
	job, names := testbed.Job{ID: "mistakes"}, map[string]string{}
	for tag := range mistakes {
		names[tag] = fmt.Sprint("m", len(names))
		job.Services = append(job.Services, testbed.At(testbed.Service{Name: names[tag], Tags: append(strings.Fields(tag), "haproxy.route=site.test/"+names[tag])}, app)...)
	}
	s.nomad.Run(job)
	for tag, reason := range mistakes {
		s.waitForProblem("default/"+names[tag], reason)
		s.serves(backendOf("default", names[tag]), app)
		s.await(visit{url: "http://site.test/" + names[tag], status: 404})
	}
}

// An instance that asks for a restriction gets no request that breaks it, whatever else goes on.
func TestARestrictedInstanceIsNeverOpen(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	own := s.listener()
	s.writeOperatorConfig("\nfrontend own\n  bind " + own + "\n" + testbed.ReleasedRoutingLines(s.haproxy.RoutesMap))
	s.configure("haproxy_nomad:\n  policies: {office: {allow: [127.0.0.6]}}\n")
	s.start("--http-bind", s.ingress)
	s.haproxy.Start()
	open, secret := s.origin(), s.origin()
	s.register("default", tagged("wild", "domain=*.shop.test"), open.address)
	s.register("default", tagged("web", "domain=web.shop.test"), open.address)
	s.waitForAnswer("web.shop.test", "/", http.StatusOK, open.address)

	var done atomic.Bool
	var leaks, tries atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer done.Store(true)
	for _, address := range []string{s.ingress, own} {
		clients.Go(func() {
			keepAlive := &http.Client{Transport: &http.Transport{}, Timeout: testbed.Patience}
			for !done.Load() {
				for _, host := range []string{"web.shop.test", "WEB.shop.test.:80", "new.shop.test"} {
					if tries.Add(1); send(keepAlive, "http://"+address, host, nil).body == secret.address {
						leaks.Add(1)
					}
				}
			}
		})
	}
	settled := func() {
		t.Helper()
		for _, host := range []string{"web.shop.test", "new.shop.test"} {
			s.await(visit{url: "http://" + host, from: "127.0.0.6", status: 200, body: secret.address},
				visit{url: "http://" + host, status: 403}, visit{to: own, url: "http://" + host, status: 503})
		}
	}
	s.register("default", tagged("web", "domain=web.shop.test", "policies=office"), secret.address)
	s.register("default", tagged("new", "domain=new.shop.test", "allow=127.0.0.6"), secret.address)
	settled()
	s.haproxy.Reload()
	s.daemon.Kill()
	s.start()
	s.waitForProbe("/readyz")
	settled()

	// A policy that the operator takes away closes its routes.
	s.configure("")
	s.daemon.Signal(syscall.SIGHUP)
	s.await(visit{url: "http://web.shop.test", from: "127.0.0.6", status: 404})
	if leaks.Load() > 0 || tries.Load() == 0 {
		t.Errorf("%d of %d requests reached the restricted instance", leaks.Load(), tries.Load())
	}
}

func TestInstancesOfOneNameKeepToTheirEntrypoints(t *testing.T) {
	s := newRoutingStack(t)
	internal := s.listener()
	s.configure("haproxy_nomad:\n  entrypoints: {internal: {bind: '" + internal + "', default: false, default_host: '{service}.internal'}}\n")
	s.start()
	public, private := s.origin(), s.origin()
	run := func(id string, services ...[]testbed.Service) {
		s.nomad.Run(testbed.Job{ID: id, Services: slices.Concat(services...)})
	}
	run("ports", testbed.At(tagged("a", "domain=a.test", "entrypoints=http"), public.address), testbed.At(tagged("a", "domain=a.test", "entrypoints=internal"), private.address))
	run("first", testbed.At(tagged("b", "entrypoints=internal"), private.address), testbed.At(tagged("c", "domain=c.test"), public.address))
	run("second", testbed.At(tagged("b", "domain=b.test", "entrypoints=http"), public.address), testbed.At(tagged("c", "entrypoints=internal"), private.address))
	for _, host := range []string{"a.test", "b.internal", "c.internal"} {
		s.await(visit{to: internal, url: "http://" + host, status: 200, body: private.address})
	}
	before := private.requests.Load()
	for _, host := range []string{"a.test", "b.test", "c.test"} {
		s.answersOnly(host, public.address)
	}
	testbed.Must(t, same(private.requests.Load(), before))
}

func TestACanaryCanNeitherCloseNorOpenItsServicesRoute(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  entrypoints: {internal: {bind: '" + s.listener() + "', default: false}}\n")
	s.start()
	s.nomad.Run(canaryJob(1))
	s.waitForVersion(s.ingress, "shop.test", "v1", 1)
	defer s.keepVisiting(visit{url: "http://shop.test"}, 200)()
	for tag, reason := range map[string]string{"polices=office": "would close its service's routes", "entrypoints=internal": "fewer entrypoints"} {
		job := canaryJob(1, tag)
		job.Env = map[string]string{"VERSION": tag}
		s.nomad.Run(job)
		s.waitForProblem("default/web", reason)
		testbed.Must(t, same(s.share("shop.test", "v1"), 100))
	}
}

func TestACanarysOwnDomainHasTheRestrictionsOfItsJob(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(officePolicy)
	s.start()
	job := canaryJob(1, "domain=next.test")
	job.Services[0].Tags = append(job.Services[0].Tags, "haproxy.policies=office")
	s.nomad.Run(job)
	s.await(visit{url: "http://shop.test", from: "127.0.0.6", status: 200})
	defer s.keepVisiting(visit{url: "http://next.test"}, 404, 403, 503)()
	job.Env = map[string]string{"VERSION": "v2"}
	s.nomad.Run(job)
	s.await(visit{url: "http://next.test", from: "127.0.0.6", status: 200}, visit{url: "http://next.test", status: 403})
}

func TestAPolicyThatTradesItsAllowListForALoginIsNeverOpen(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(officePolicy)
	s.start()
	app := s.origin().address
	s.register("default", tagged("web", "domain=web.test", "policies=office"), app)
	s.register("default", tagged("late", "domain=late.test"), app)
	s.await(visit{url: "http://web.test", status: 403}, visit{url: "http://late.test", status: 200})
	s.daemon.WaitForLog("added route web.test")
	defer s.keepVisiting(visit{url: "http://web.test"}, 403, 401)()

	s.writeOperatorConfig("  no-such-keyword\n")
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "users"), annsLine)
	s.configure("haproxy_nomad:\n  policies: {office: {basic_auth: {users_file: users}}}\n")
	s.daemon.Signal(syscall.SIGHUP)
	s.waitForProblem("no-such-keyword")
	s.register("default", tagged("late", "domain=late.test", "policies=office"), app)
	s.waitForProblem("default/late", "waits for a reload")
	s.check(visit{url: "http://late.test", status: 404}, visit{url: "http://web.test", from: "127.0.0.6", status: 200})

	s.writeOperatorConfig("")
	s.await(visit{url: "http://web.test", sends: headers(annsLogin), status: 200}, visit{url: "http://late.test", status: 401})
}

func TestAPlainTCPPortDoesNotLeadToARestrictedInstance(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.configure(`haproxy_nomad:
  policies: {office: {allow: [127.0.0.6]}, marked: {response_headers: {X-Mark: a}}}
  namespace_policies: {default: [marked]}
  tcp: [{bind: '`+s.ingress+`', service: default/db}]
`, "traefik_tags: true")
	s.start("--http-bind", s.listener())
	app := s.origin().address
	for _, restricted := range []testbed.Service{
		tagged("db", "policies=office"),
		traefikTagged("db", "r.db.rule=Host('db.test')", "r.db.middlewares=office@file"),
		traefikTagged("db", "r.db.rule=Host('db.test')", "r.db.middlewares=near", "m.near.ipallowlist.sourcerange=127.0.0.6"),
		traefikTagged("db", "r.open.rule=Host('db.test') && Path('/health')", "r.db.rule=Host('db.test')", "r.db.entrypoints=undefined", "r.db.middlewares=office@file"),
	} {
		s.register("default", tagged("db"), app)
		s.await(visit{url: "http://db", status: 200})
		s.register("default", restricted, app)
		s.waitForProblem("default/db", "under tcp: lets everyone in")
		s.await(visit{url: "http://db"})
	}
}

func TestARestartWithoutNomadKeepsRestrictedRoutes(t *testing.T) {
	s := newRoutingStack(t)
	nomad := s.startRelay()
	s.configure(officePolicy, "address: "+nomad.server.URL)
	s.start()
	app := s.origin().address
	s.register("default", tagged("web", "domain=web.test", "policies=office"), app)
	s.await(visit{url: "http://web.test", from: "127.0.0.6", status: 200})
	s.register("default", tagged("web", "domain=web.test", "policies=office", "weight=x"), app)
	s.waitForProblem("default/web", "weight=")
	defer s.keepVisiting(visit{url: "http://web.test", from: "127.0.0.6"}, 200)()
	defer s.keepVisiting(visit{url: "http://web.test"}, 403)()

	s.daemon.Stop()
	nomad.status.Store(http.StatusInternalServerError)
	s.start()
	s.waitForErrors(3)
	nomad.status.Store(0)
	s.waitForProbe("/readyz")
}

func TestAnInstanceWaitsUntilItsJobHasBeenRead(t *testing.T) {
	s := newRoutingStack(t)
	nomad := s.startRelay()
	s.configure(officePolicy, "address: "+nomad.server.URL)
	nomad.jobsFail.Store(true)
	s.start()
	defer s.keepVisiting(visit{url: "http://web.test"}, 0, 404, 503, 403)()
	service := tagged("web", "domain=web.test")
	service.Meta = map[string]string{"haproxy_policies": "office"}
	s.register("default", service, s.origin().address)
	s.waitForProblem("its new instances wait")
	s.await(visit{url: "http://web.test", status: 503})
	nomad.jobsFail.Store(false)
	s.await(visit{url: "http://web.test", from: "127.0.0.6", status: 200})
}

func TestAnUpdateInPlaceKeepsARestrictionInMeta(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	defer s.keepVisiting(visit{url: "http://web.test"}, 0, 404, 503, 403)()
	service := tagged("web", "domain=web.test")
	service.Meta = map[string]string{"haproxy_allow": "127.0.0.6"}
	// Each has another port, and so another registration of the same allocation.
	for _, address := range s.addresses(12) {
		s.register("default", service, address)
		s.await(visit{url: "http://web.test", from: "127.0.0.6", status: 200, body: address})
	}
}

func TestNoSpellingOfARestrictedPathReachesItsOpenParent(t *testing.T) {
	for name, more := range map[string]string{"alone": "", "under a policy that all routes have": "  namespace_policies: {default: [marked]}\n"} {
		t.Run(name, func(t *testing.T) {
			s := newRoutingStack(t)
			s.configure("haproxy_nomad:\n  policies: {office: {allow: [127.0.0.6]}, marked: {response_headers: {X-Mark: a}}}\n" + more)
			s.start()
			app := s.origin().address
			s.register("default", tagged("site", "domain=site.test"), app)
			s.register("default", tagged("docs", "route=site.test/docs", "route=site.test/admin/my%20docs"), app)
			s.register("default", tagged("admin", "route=site.test/admin", "route=site.test/top%20secret", "route=site.test/caf%C3%A9", "policies=office"), app)
			s.waitForProblem("default/admin", "other than %20")
			s.await(visit{url: "http://site.test/admin", status: 403}, visit{url: "http://site.test/", status: 200}, visit{url: "http://site.test/admin/my%20docs", status: 200})
			for path, want := range map[string]int{
				"/%61dmin": 400, "//admin": 400, "/./admin": 400, "/admin;x": 400, "/admin%2fusers": 400, "/%61dmin/%zz": 400, "/%61dmin/%": 400,
				"/admin%00.png": 400, "/a%00b": 200,
				"/admin/a%20b": 403, "/a%20b": 200, "//docs": 200, "/docs;id=1": 200, "/administrator;x": 200, "/admin/my%20docs/a": 200,
				"/top%20secret": 403, "//top%20secret": 400, "/%74op%20secret": 400, "/caf%C3%A9": 404,
			} {
				if got := rawRequest(t, "tcp", s.ingress, "GET "+path+" HTTP/1.1\r\nHost: site.test\r\n\r\n"); got != want {
					t.Errorf("%s gives %d, want %d", path, got, want)
				}
			}
			// Where a buffer fills up depends on the length.
			for count := 1600; count < 2400; count += 133 {
				long := strings.Repeat("%D0%B0", count)
				for path, want := range map[string]int{"//admin/" + long: 400, "/;" + long + "/admin": 400, "/%3Bx" + long + "%2Fadmin": 400, "/wiki/" + long: 200} {
					if got := rawRequest(t, "tcp", s.ingress, "GET "+path+" HTTP/1.1\r\nHost: site.test\r\n\r\n"); got != want {
						t.Errorf("%.20s with %d bytes gives %d, want %d", path, len(path), got, want)
					}
				}
			}
			s.expect(s.command("explain", urlOn(s.ingress, "site.test", "/%74op%20secret")), 1, "as /top%20secret", "400")
			for escape := range 256 {
				for _, spelling := range []string{"/admin%%%02x", "/admin%%%02Xx", "/%%%02xadmin", "/docs/.%%%02x/admin", "/docs/..%%%02xadmin"} {
					s.explainsRefusalAsHAProxyDoes("site.test", fmt.Sprintf(spelling, escape))
				}
			}
		})
	}
}

func (s *stack) explainsRefusalAsHAProxyDoes(host, path string) {
	s.Helper()
	status := rawRequest(s.T, "tcp", s.ingress, "GET "+path+" HTTP/1.1\r\nHost: "+host+"\r\n\r\n")
	explanation := s.rest(http.MethodGet, "/v3/explain?url="+url.QueryEscape(urlOn(s.ingress, host, path)), "", http.StatusOK)
	if strings.Contains(explanation, "the reply is 400") != (status == http.StatusBadRequest) {
		s.Errorf("%s gives %d, and is explained as %s", path, status, explanation)
	}
}

func TestAnOldWorkerClosesARouteThatIsRestrictedLater(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.writeOperatorConfig("\nfrontend own\n  bind " + s.ingress + "\n  option idle-close-on-response\n" + testbed.ReleasedRoutingLines(s.haproxy.RoutesMap))
	s.configure(officePolicy)
	s.start()
	s.haproxy.Start()
	app := s.origin().address
	s.register("default", tagged("web", "domain=web.test"), app)
	s.waitForAnswer("web.test", "/", http.StatusOK, app)
	s.waitForOneWorker()
	kept := keptConnection(nil)
	defer kept.CloseIdleConnections()
	testbed.Must(t, same(send(kept, "http://"+s.ingress, "web.test", nil).status, http.StatusOK))
	old := s.haproxy.Worker()
	s.haproxy.Reload()
	s.register("default", tagged("web", "domain=web.test", "policies=office"), app)
	// The kept connection has only one more request in it, so it can't be used to wait.
	s.eventually("the old worker's map is changed", func() error {
		entries, err := s.haproxy.Master("@!" + old + " show map " + s.haproxy.RoutesMap)
		return errors.Join(err, same(strings.Contains(entries, "web.test/ -"), true))
	})
	testbed.Must(t, same(send(kept, "http://"+s.ingress, "web.test", nil).status, http.StatusServiceUnavailable))
}
