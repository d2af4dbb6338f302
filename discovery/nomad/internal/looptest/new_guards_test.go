package looptest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// A restriction that a deploy brings must hold from the new instances' first request, whatever else changes with it.

func TestALoginThatComesWithAShorterRuleGuardsTheNewInstances(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	old, next := s.Origin().Address, s.Origin()
	s.deploy(jobOf(rig.TraefikTagged("web", "r.web.rule=Host('a.test') || Host('b.test')")), old)
	s.start()
	s.AnswersOnly("a.test", old)

	s.deploy(jobOf(rig.TraefikTagged("web", "r.web.rule=Host('a.test')", "r.web.middlewares=login", "m.login.basicauth.users="+rig.AnnsLine)), next.Address)
	s.Eventually("the new instance is in HAProxy", func() error { return rig.Same(s.isEnabled(next.Address), true) })
	s.Check(visit{URL: "http://a.test", Status: 401}, visit{URL: "http://b.test", Status: 401}, annAt("a.test", 200))
}

func TestACanaryWithANewInterpolatedAllowListGetsNoTraffic(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	stable := s.Origin().Address
	s.deploy(canaryJob(), stable)
	s.AnswersOnly("shop.test", stable)

	job := canaryJob("canary=50")
	job.Services[0].Tags = append(job.Services[0].Tags, "haproxy.allow=${meta.office}")
	s.deployCanaries(job, s.Origin().Address)
	s.WaitForProblem("default/web", "would close its service's routes")
	testbed.Must(t, rig.Same(s.Tally(s.Ingress, "shop.test", 100)[stable], 100))
}

// refusingTarget refuses every configuration while refuses is set.
type refusingTarget struct {
	*native.Target
	refuses atomic.Bool
}

func (r *refusingTarget) Check(ctx context.Context, config plan.Config) error {
	if r.refuses.Load() {
		return errors.New("the operator's file is broken")
	}
	return r.Target.Check(ctx, config)
}

func (s *stack) withRefusingTarget() *refusingTarget {
	target := &refusingTarget{}
	s.wrap = func(inner *native.Target) plan.Target {
		target.Target = inner
		return target
	}
	return target
}

func TestARestrictedPathIsClosedUntilItsBackendExists(t *testing.T) {
	s := newRoutingStack(t)
	target := s.withRefusingTarget()
	s.configurePolicies("office: {allow: [127.0.0.6]}")
	s.start()
	app := s.Origin().Address
	s.register("default", rig.Routed("web", "web.test"), app)
	s.AnswersOnly("web.test", app)

	target.refuses.Store(true)
	admin := rig.Tagged("admin", "route=web.test/admin", "policies=office")
	job := s.register("default", admin, app)
	s.Await(visit{URL: "http://web.test/admin", Status: 404}, visit{URL: "http://web.test/", Status: 200})
	s.stopJob(job)
	s.Await(visit{URL: "http://web.test/admin", Status: 200})

	s.register("default", admin, app)
	target.refuses.Store(false)
	s.Await(visit{URL: "http://web.test/admin", Status: 403}, visit{URL: "http://web.test/admin", From: "127.0.0.6", Status: 200})
}

func TestARouteThatMovesToAnotherBackendWithANewLoginIsClosedWhileReloadsFail(t *testing.T) {
	s := newRoutingStack(t)
	target := s.withRefusingTarget()
	s.configurePolicies()
	s.start()
	app, routers := s.Origin().Address, []string{"r.web.rule=Host('web.test')", "r.admin.rule=Host('admin.test')"}
	s.register("default", rig.TraefikTagged("web", routers...), app)
	s.AnswersOnly("admin.test", app)

	target.refuses.Store(true)
	s.register("default", rig.TraefikTagged("web", append(routers, "r.admin.middlewares=login,small", "m.small.compress=true", "m.login.basicauth.users="+rig.AnnsLine)...), app)
	s.Await(visit{URL: "http://admin.test", Status: 404})
	target.refuses.Store(false)
	s.Await(visit{URL: "http://admin.test", Status: 401}, annAt("admin.test", 200), visit{URL: "http://web.test", Status: 200})
}

func TestMiddlewaresWhoseLongNamesBeginAlikeStayApart(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	long := strings.Repeat("x", 64)
	s.register("default", withMiddlewares("web", long+"-login,"+long+"-mark",
		"m."+long+"-login.basicauth.users="+rig.AnnsLine, "m."+long+"-mark.headers.customresponseheaders.X-Mark=1"), s.Origin().Address)
	s.start()
	s.Await(visit{URL: "http://web.test", Status: 401}, visit{URL: "http://web.test", Sends: rig.Headers(rig.AnnsLogin), Status: 200, Wants: rig.Headers("X-Mark: 1")})
}

func TestARefusedGuardWithoutAHostClosesAGrantedPath(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  domains: {shop.test: default, shop.test/api: team}\n", "traefik_tags: true")
	app := s.Origin().Address
	s.register("default", rig.Routed("shop", "shop.test"), app)
	s.register("team", rig.Tagged("api", "route=shop.test/api"), app)
	s.start()
	s.Await(visit{URL: "http://shop.test/api", Status: 200})
	s.register("team", rig.TraefikTagged("guard", "r.all.rule=HostRegexp('^shop')", "r.all.priority=1000", "r.all.middlewares=near", "m.near.ipallowlist.sourcerange=10.0.0.0/8"), app)
	s.Await(visit{URL: "http://shop.test/api", Status: 404}, visit{URL: "http://shop.test/api/x", Status: 404}, visit{URL: "http://shop.test/apiary", Status: 200})
}

func TestAnAllowLineSkipsOnlyTheRestOfItsOwnPolicy(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies(`near: {haproxy: ["http-request allow if { src 127.0.0.6 }", "http-request deny deny_status 410"]}`)
	s.register("default", withMiddlewares("web", "near@file,login", "m.login.basicauth.users="+rig.AnnsLine), s.Origin().Address)
	s.start()
	s.Await(visit{URL: "http://web.test", Status: 410}, visit{URL: "http://web.test", From: "127.0.0.6", Status: 401})
}

func TestAnAllowLineForRepliesSkipsOnlyTheRestOfItsOwnPolicy(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies(`a: {haproxy: ["http-response allow if { status 200 }", "http-response set-header X-A yes"]}`, `b: {haproxy: ["http-response set-header X-B yes"]}`)
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=a,b"), s.Origin().Address)
	s.start()
	s.Await(visit{URL: "http://web.test", Status: 200, Wants: rig.Headers("X-A: ", "X-B: yes")})
}

func TestAMalformedHeaderFromAnAuthServiceIsRefusedWithoutALongSearch(t *testing.T) {
	s := newRoutingStack(t)
	s.addGlobalLines("  tune.bufsize 65536")
	auth := s.startServer(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\na:"+strings.Repeat(" ", 47000)+"\rX\r\n\r\n")
	})
	s.configurePolicies("sso: {forward_auth: {url: '" + auth.URL + "'}}")
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=sso"), s.Origin().Address)
	s.start()
	s.waitUntilReady()
	// HAProxy's watchdog would end a worker that searches for seconds.
	worker := s.HAProxy.Worker()
	s.Check(visit{URL: "http://web.test", Status: 503})
	testbed.Must(t, rig.Same(s.HAProxy.Worker(), worker))
}

func TestAClientCannotSendAnIdentityHeaderInAnotherSpelling(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("sso: {forward_auth: {url: '" + s.AuthService().URL + "', copy_headers: [Remote_Groups]}}")
	s.register("default", withMiddlewares("web", "login,sso@file", "m.login.basicauth.users="+rig.AnnsLine, "m.login.basicauth.headerfield=X-Auth-User"), s.Origin().Address)
	s.start()
	s.Await(visit{
		URL: "http://web.test", Sends: rig.Headers(rig.AnnsLogin, "Cookie: session=good", "X_Auth-User: root", "Remote-Groups: all"),
		Status: 200, Wants: rig.Headers("Got-X-Auth-User: ann", "Got-X_Auth-User: ", "Got-Remote-Groups: "),
	})
}

func TestAnAuthServiceThatNeverEndsItsReplyIsCutOff(t *testing.T) {
	s := newRoutingStack(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	defer listener.Close()
	// Far more than the sockets' buffers hold.
	const endless = 256 << 20
	var tookAll atomic.Bool
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				// HAProxy may end only its own half, and discard what still comes.
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}()
			_, err = io.WriteString(conn, "HTTP/1.1 200 OK\r\nX-Long: ")
			for sent, part := 0, bytes.Repeat([]byte("a"), 1<<16); sent < endless && err == nil; sent += len(part) {
				_, err = conn.Write(part)
			}
			tookAll.CompareAndSwap(false, err == nil)
			_ = conn.Close()
		}
	}()
	s.configurePolicies()
	app := s.Origin().Address
	s.register("default", withMiddlewares("web", "sso", "m.sso.forwardauth.address=http://"+listener.Addr().String()), app)
	s.start()
	s.Serves(rig.WebBackend, app)
	s.Await(visit{URL: "http://web.test", Status: 503})
	if tookAll.Load() {
		t.Error("HAProxy has read the whole line")
	}
}
