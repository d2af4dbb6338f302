package looptest

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestAMistakenRestrictionMeansNoRoute(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  entrypoints: {ops: {bind: '" + s.Listener() + "', default: false, namespaces: [ops]}}\n")
	s.start()
	app := s.Origin().Address
	// No request may fall through to this route, which leads to the same server.
	s.register("default", testbed.Service{Name: "site", Tags: []string{"haproxy.domain=site.test", "haproxy-internal.policies=another installation's", "proxy-auth"}}, app)
	s.WaitForAnswer("site.test", "/", http.StatusOK, app)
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
	s.run(job)
	for tag, reason := range mistakes {
		s.WaitForProblem("default/"+names[tag], reason)
		s.Serves(rig.BackendOf("default", names[tag]), app)
		s.Await(visit{URL: "http://site.test/" + names[tag], Status: 404})
	}
}

// An instance that asks for a restriction gets no request that breaks it, whatever else goes on.
func TestARestrictedInstanceIsNeverOpen(t *testing.T) {
	s := prepareStack(t)
	own := s.Listener()
	s.WriteOperatorConfig("\nfrontend own\n  bind " + own + "\n" + testbed.ReleasedRoutingLines(s.HAProxy.RoutesMap))
	s.configure(rig.OfficePolicy)
	kill := s.makeKillable()
	s.flags.HTTPBind = s.Ingress
	s.start()
	s.HAProxy.Start()
	open, secret := s.Origin(), s.Origin()
	s.register("default", rig.Tagged("wild", "domain=*.shop.test"), open.Address)
	s.register("default", rig.Tagged("web", "domain=web.shop.test"), open.Address)
	s.WaitForAnswer("web.shop.test", "/", http.StatusOK, open.Address)

	var done atomic.Bool
	var leaks, tries atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer done.Store(true)
	for _, address := range []string{s.Ingress, own} {
		clients.Go(func() {
			keepAlive := &http.Client{Transport: &http.Transport{}, Timeout: testbed.Patience}
			for !done.Load() {
				for _, host := range []string{"web.shop.test", "WEB.shop.test.:80", "new.shop.test"} {
					if tries.Add(1); rig.Send(keepAlive, "http://"+address, host, nil).Body == secret.Address {
						leaks.Add(1)
					}
				}
			}
		})
	}
	settled := func() {
		t.Helper()
		for _, host := range []string{"web.shop.test", "new.shop.test"} {
			s.Await(visit{URL: "http://" + host, From: "127.0.0.6", Status: 200, Body: secret.Address},
				visit{URL: "http://" + host, Status: 403}, visit{To: own, URL: "http://" + host, Status: 503})
		}
	}
	s.register("default", rig.Tagged("web", "domain=web.shop.test", "policies=office"), secret.Address)
	s.register("default", rig.Tagged("new", "domain=new.shop.test", "allow=127.0.0.6"), secret.Address)
	settled()
	s.HAProxy.Reload()
	kill()
	s.start()
	s.waitUntilReady()
	settled()

	// A policy that the operator takes away closes its routes.
	s.configure("")
	s.Await(visit{URL: "http://web.shop.test", From: "127.0.0.6", Status: 404})
	if leaks.Load() > 0 || tries.Load() == 0 {
		t.Errorf("%d of %d requests reached the restricted instance", leaks.Load(), tries.Load())
	}
}

func TestInstancesOfOneNameKeepToTheirEntrypoints(t *testing.T) {
	s := newRoutingStack(t)
	internal := s.Listener()
	s.configure("haproxy_nomad:\n  entrypoints: {internal: {bind: '" + internal + "', default: false, default_host: '{service}.internal'}}\n")
	s.start()
	public, private := s.Origin(), s.Origin()
	run := func(id string, services ...[]testbed.Service) {
		s.run(testbed.Job{ID: id, Services: slices.Concat(services...)})
	}
	run("ports", testbed.At(rig.Tagged("a", "domain=a.test", "entrypoints=http"), public.Address), testbed.At(rig.Tagged("a", "domain=a.test", "entrypoints=internal"), private.Address))
	run("first", testbed.At(rig.Tagged("b", "entrypoints=internal"), private.Address), testbed.At(rig.Tagged("c", "domain=c.test"), public.Address))
	run("second", testbed.At(rig.Tagged("b", "domain=b.test", "entrypoints=http"), public.Address), testbed.At(rig.Tagged("c", "entrypoints=internal"), private.Address))
	for _, host := range []string{"a.test", "b.internal", "c.internal"} {
		s.Await(visit{To: internal, URL: "http://" + host, Status: 200, Body: private.Address})
	}
	before := private.Requests.Load()
	for _, host := range []string{"a.test", "b.test", "c.test"} {
		s.AnswersOnly(host, public.Address)
	}
	testbed.Must(t, rig.Same(private.Requests.Load(), before))
}

func TestAPolicyThatTradesItsAllowListForALoginIsNeverOpen(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(rig.OfficePolicy)
	s.start()
	app := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=office"), app)
	s.register("default", rig.Tagged("late", "domain=late.test"), app)
	s.Await(visit{URL: "http://web.test", Status: 403}, visit{URL: "http://late.test", Status: 200})
	s.waitForLog("added route web.test")
	defer s.KeepVisiting(visit{URL: "http://web.test"}, 403, 401)()

	s.WriteOperatorConfig("  no-such-keyword\n")
	testbed.WriteFile(t, filepath.Join(s.HAProxy.Dir, "users"), rig.AnnsLine)
	s.configure("haproxy_nomad:\n  policies: {office: {basic_auth: {users_file: users}}}\n")
	s.WaitForProblem("no-such-keyword")
	s.register("default", rig.Tagged("late", "domain=late.test", "policies=office"), app)
	s.WaitForProblem("default/late", "waits for a reload")
	s.Check(visit{URL: "http://late.test", Status: 404}, visit{URL: "http://web.test", From: "127.0.0.6", Status: 200})

	s.WriteOperatorConfig("")
	s.Await(visit{URL: "http://web.test", Sends: rig.Headers(rig.AnnsLogin), Status: 200}, visit{URL: "http://late.test", Status: 401})
}

func TestAPlainTCPPortDoesNotLeadToARestrictedInstance(t *testing.T) {
	s := newStack(t)
	s.configure(`haproxy_nomad:
  policies: {office: {allow: [127.0.0.6]}, marked: {response_headers: {X-Mark: a}}}
  namespace_policies: {default: [marked]}
  tcp: [{bind: '`+s.Ingress+`', service: default/db}]
`, "traefik_tags: true")
	s.flags.HTTPBind = s.Listener()
	s.start()
	app := s.Origin().Address
	for _, restricted := range []testbed.Service{
		rig.Tagged("db", "policies=office"),
		rig.TraefikTagged("db", "r.db.rule=Host('db.test')", "r.db.middlewares=office@file"),
		rig.TraefikTagged("db", "r.db.rule=Host('db.test')", "r.db.middlewares=near", "m.near.ipallowlist.sourcerange=127.0.0.6"),
		rig.TraefikTagged("db", "r.open.rule=Host('db.test') && Path('/health')", "r.db.rule=Host('db.test')", "r.db.entrypoints=undefined", "r.db.middlewares=office@file"),
	} {
		s.register("default", rig.Tagged("db"), app)
		s.Await(visit{URL: "http://db", Status: 200})
		s.register("default", restricted, app)
		s.WaitForProblem("default/db", "under tcp: lets everyone in")
		s.Await(visit{URL: "http://db"})
	}
}

func TestARestartWithoutNomadKeepsRestrictedRoutes(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(rig.OfficePolicy)
	s.start()
	app := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=office"), app)
	s.Await(visit{URL: "http://web.test", From: "127.0.0.6", Status: 200})
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=office", "weight=x"), app)
	s.WaitForProblem("default/web", "weight=")
	defer s.KeepVisiting(visit{URL: "http://web.test", From: "127.0.0.6"}, 200)()
	defer s.KeepVisiting(visit{URL: "http://web.test"}, 403)()

	s.goDown()
	s.restart()
	s.Eventually("the loop has read HAProxy", func() error { return rig.Same(s.Status().HAProxy.Reachable, true) })
	// These paced requests last for many times the reload delay, which gives the loop time to close or open the route.
	traffic := s.StartLoadWith("http://"+s.Ingress, "web.test", func() *http.Transport {
		return &http.Transport{DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 6)}}).DialContext}
	})
	traffic.Run(400)
	s.comeBack()
	s.waitUntilReady()
	traffic.LostNothing()
}

func TestAnOldWorkerClosesARouteThatIsRestrictedLater(t *testing.T) {
	s := prepareStack(t)
	s.WriteOperatorConfig("\nfrontend own\n  bind " + s.Ingress + "\n  option idle-close-on-response\n" + testbed.ReleasedRoutingLines(s.HAProxy.RoutesMap))
	s.configure(rig.OfficePolicy)
	s.start()
	s.HAProxy.Start()
	app := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=web.test"), app)
	s.WaitForAnswer("web.test", "/", http.StatusOK, app)
	s.WaitForOneWorker()
	kept := rig.KeptConnection(nil)
	defer kept.CloseIdleConnections()
	testbed.Must(t, rig.Same(rig.Send(kept, "http://"+s.Ingress, "web.test", nil).Status, http.StatusOK))
	old := s.HAProxy.Worker()
	s.HAProxy.Reload()
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=office"), app)
	// The kept connection has only one more request in it, so it can't be used to wait.
	s.Eventually("the old worker's map is changed", func() error {
		entries, err := s.HAProxy.Master("@!" + old + " show map " + s.HAProxy.RoutesMap)
		return errors.Join(err, rig.Same(strings.Contains(entries, "web.test/ -"), true))
	})
	testbed.Must(t, rig.Same(rig.Send(kept, "http://"+s.Ingress, "web.test", nil).Status, http.StatusServiceUnavailable))
}
