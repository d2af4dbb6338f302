package looptest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// scriptedAuth answers as a request's "Reply-" headers say: Reply-Status gives its status, and Reply-X its header X.
// It shows each header that it got as "Asked-NAME".
func scriptedAuth(w http.ResponseWriter, r *http.Request) {
	for name, values := range r.Header {
		if replied, isOrder := strings.CutPrefix(name, "Reply-"); isOrder {
			w.Header()[replied] = values
		} else if len(values[0]) < 100 {
			w.Header()["Asked-"+name] = values
		}
	}
	if r.Header.Get("Reply-Status") != "" {
		w.WriteHeader(http.StatusFound)
	}
}

func (s *stack) startServer(handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	s.Cleanup(server.Close)
	return server
}

func TestAGrantedHeaderArrivesOrTheRequestIsRefused(t *testing.T) {
	roomy := strings.Join([]string{convention.LargeBuffers, convention.RoomForHeaders, convention.ManyHeaders}, "\n")
	for global, status := range map[string]int{"": http.StatusInternalServerError, roomy: http.StatusOK} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			s := prepareStack(t)
			s.addGlobalLines(global)
			s.HAProxy.Start()
			s.flags.HTTPBind = s.Ingress
			token := strings.Repeat("t", 4000)
			auth := s.startServer(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("X-Forwarded-Uri") != "/small" {
					w.Header()["Id-Token"], w.Header()["Access-Token"] = []string{token}, []string{token}
				}
			})
			s.configurePolicies("sso: {forward_auth: {url: '" + auth.URL + "', copy_headers: [Id-Token, Access-Token]}}")
			app := s.startServer(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, len(r.Header.Get("Id-Token")+r.Header.Get("Access-Token")))
			})
			s.register("default", rig.Tagged("web", "domain=web.test", "policies=sso"), app.Listener.Addr().String())
			s.start()
			s.Await(visit{URL: "http://web.test/small", Status: 200}, visit{URL: "http://web.test/", Status: 200, Body: "8000"})

			head := "Host: web.test\r\nConnection: close\r\n"
			// One write, so that the body is in HAProxy's buffer before the auth service answers.
			post := "POST / HTTP/1.1\r\n" + head + "Content-Length: 20000\r\n\r\n" + strings.Repeat("b", 20000)
			testbed.Must(t, rig.Same(rig.RawRequest(t, "tcp", s.Ingress, post), status))
			large := visit{URL: "http://web.test/", Sends: rig.Headers("Cookie: c=" + strings.Repeat("c", 9000)), Status: status}
			if status == http.StatusOK {
				large.Body = "8000"
			}
			s.Check(large)
		})
	}
}

func TestAnAuthServiceGetsNoClaimOfTheClientsOwn(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("sso: {forward_auth: {url: '" + s.startServer(scriptedAuth).URL + "'}}")
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=sso"), s.Origin().Address)
	s.start()
	s.Await(visit{
		URL: "http://web.test/", From: "127.0.0.5", Status: 302,
		Sends: rig.Headers("Reply-Status: 302", "X-Real-Ip: 10.0.0.1", "X_Real_Ip: 10.0.0.1", "Forwarded: for=10.0.0.1", "X-Forwarded-Port: 1", "X-Original-Uri: /open"),
		Wants: rig.Headers("Asked-X-Real-Ip: 127.0.0.5", "Asked-X_real_ip: ", "Asked-Forwarded: ", "Asked-X-Forwarded-Port: 80", "Asked-X-Original-Uri: "),
	})
}

func TestRenewedCookiesReachTheClient(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("sso: {forward_auth: {url: '" + s.startServer(scriptedAuth).URL + "', copy_cookies: [id]}}")
	app := s.Origin()
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=sso"), app.Address)
	s.start()
	renewing := visit{
		URL: "http://web.test/", Status: 200, Wants: rig.Headers("Set-Cookie: id=%[src]; Path=/, id_0=b"),
		Sends: rig.Headers("Reply-Set-Cookie: id=%[src]; Path=/", "Reply-Set-Cookie: identity=a", "Reply-Set-Cookie: id_0=b"),
	}
	s.Await(renewing)
	s.Check(
		visit{URL: "http://web.test/", Status: 200, Wants: rig.Headers("Set-Cookie: ")},
		visit{URL: "http://web.test/", Status: 500, Sends: slices.Repeat(rig.Headers("Reply-Set-Cookie: id=a"), 9)},
	)
	// The old cookie may be valid no longer, so the new one goes with HAProxy's own reply too.
	app.Close()
	renewing.Status = http.StatusServiceUnavailable
	s.Await(renewing)
}

func TestARenewedCookieComesOnceThoughTwoRoutersHaveTheLogin(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("sso: {forward_auth: {url: '" + s.startServer(scriptedAuth).URL + "', copy_cookies: [id]}}")
	s.serve(withMiddlewares("web", "sso@file", "r.api.rule=Host('api.test')", "r.api.middlewares=sso@file,under", "m.under.addprefix.prefix=/api"))
	s.start()
	s.Await(visit{URL: "http://api.test/", Status: 200},
		visit{URL: "http://web.test/", Status: 200, Sends: rig.Headers("Reply-Set-Cookie: id=a"), Wants: rig.Headers("Set-Cookie: id=a")})
}

func TestTraefiksOptionsForAnAuthService(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	auth, app := s.startServer(scriptedAuth).URL, s.Origin().Address
	address := "m.%s.forwardauth.address=" + auth + "/auth/check?a"
	s.register("default", withMiddlewares("web", "a", fmt.Sprintf(address, "a"),
		"m.a.forwardauth.authResponseHeadersRegex=^(X-|Remote-User$)", "m.a.forwardauth.addAuthCookiesToResponse=id,other"), app)
	s.register("default", withMiddlewares("kept", "b", fmt.Sprintf(address, "b"), "m.b.forwardauth.preserveLocationHeader=true"), app)
	s.register("default", withMiddlewares("slow", "c", fmt.Sprintf(address, "c"), "m.c.forwardauth.authResponseHeadersRegex=(a+)+b"), app)
	s.start()
	s.Await(visit{
		URL: "http://web.test/", Status: 200,
		Sends: rig.Headers("X-Role: admin", "X_Role: admin", "X-User: root", "Reply-X-User: ann", "Reply-Remote-User: ann", "Reply-Remote-Users: all", "Reply-Set-Cookie: other=1"),
		Wants: rig.Headers("Got-X-Role: ", "Got-X_role: ", "Got-X-User: ann", "Got-Remote-User: ann", "Got-Remote-Users: ", "Seen-Scheme: http", "Set-Cookie: other=1"),
	})
	redirect := func(host, given, wanted string) visit {
		return visit{URL: "http://" + host, Status: 302, Sends: rig.Headers("Reply-Status: 302", "Reply-Location: "+given), Wants: rig.Headers("Location: " + wanted)}
	}
	s.Await(
		redirect("web.test", "/login", auth+"/login"), redirect("web.test", "login?b", auth+"/auth/login?b"), redirect("web.test", "?b", auth+"/auth/check?b"),
		redirect("web.test", "//sso.test/", "http://sso.test/"), redirect("web.test", "https://sso.test/", "https://sso.test/"), redirect("kept.test", "/login", "/login"),
	)
	s.WaitForProblem("default/slow", "authresponseheadersregex", "plain names")
	s.checkClosed(visit{URL: "http://slow.test/"})
}

func TestAnAuthServiceWithAPrivateCA(t *testing.T) {
	s := newRoutingStack(t)
	ca, auth := testbed.NewCA(t), httptest.NewUnstartedServer(http.HandlerFunc(scriptedAuth))
	auth.TLS, auth.Config.ErrorLog = ca.Config("localhost"), log.New(io.Discard, "", 0)
	auth.StartTLS()
	defer auth.Close()
	url := strings.Replace(auth.URL, "127.0.0.1", "localhost", 1)
	s.loopOptions.Resolve = func(context.Context, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}
	s.configurePolicies(
		fmt.Sprintf("right: {forward_auth: {url: %q, ca_file: %q}}", url, ca.File),
		fmt.Sprintf("wrong: {forward_auth: {url: %q, ca_file: %q}}", url, testbed.NewCA(t).File))
	for _, name := range []string{"right", "wrong"} {
		s.register("default", rig.Tagged(name, "domain="+name+".test", "policies="+name), s.Origin().Address)
	}
	s.start()
	s.Await(visit{URL: "http://right.test/", Status: 200}, visit{URL: "http://wrong.test/", Status: 503})
}

func TestAnAuthServiceIsFollowedWhenItsNameMoves(t *testing.T) {
	s := newRoutingStack(t)
	port := strconv.Itoa(testbed.Port(t))
	for _, ip := range []string{"127.0.0.1", "127.0.0.2"} {
		listener, err := net.Listen("tcp", net.JoinHostPort(ip, port))
		testbed.Must(t, err)
		server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Via", ip) })}
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
	}
	var address atomic.Pointer[string]
	s.loopOptions.Resolve = func(context.Context, string) ([]netip.Addr, error) {
		if ip := address.Load(); ip != nil {
			return []netip.Addr{netip.MustParseAddr(*ip)}, nil
		}
		return nil, errors.New("no such host")
	}
	// HAProxy resolves the name itself until the loop has, so it must be one that needs no DNS.
	s.configurePolicies("sso: {forward_auth: {url: 'http://localhost:" + port + "', copy_headers: [Via]}}")
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=sso"), s.Origin().Address)
	address.Store(new("127.0.0.1"))
	s.start()
	via := func(ip string) visit {
		return visit{URL: "http://web.test/", Status: 200, Wants: rig.Headers("Got-Via: " + ip)}
	}
	s.Await(via("127.0.0.1"))
	stop := s.KeepVisiting(via(""), 200)
	address.Store(new("127.0.0.2"))
	s.Await(via("127.0.0.2"))
	address.Store(nil)
	s.WaitForProblem("policy sso does not resolve", "127.0.0.2", "no such host")
	stop()

	// A restart keeps the stored address, although the name still does not resolve.
	s.stop()
	s.start()
	s.serveNewcomer()
	s.Check(via("127.0.0.2"))
}

func TestAnAuthServiceMayBeSlowButNotSilent(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for half a minute")
	}
	s := newRoutingStack(t)
	slow := s.startServer(func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Cookie") != "" {
			time.Sleep(7 * time.Second)
		}
	})
	s.configurePolicies("silent: {forward_auth: {url: '"+s.AuthService().URL+"'}}", "slow: {forward_auth: {url: '"+slow.URL+"'}}")
	for _, name := range []string{"silent", "slow"} {
		s.register("default", rig.Tagged(name, "domain="+name+".test", "policies="+name), s.Origin().Address)
	}
	s.start()
	s.Await(visit{URL: "http://silent.test/", Status: 302}, visit{URL: "http://slow.test/", Status: 200})
	var both sync.WaitGroup
	for host, status := range map[string]int{"silent.test": 503, "slow.test": 200} {
		both.Go(func() {
			s.Check(visit{URL: "http://" + host, Sends: rig.Headers("Cookie: session=slow"), Status: status})
		})
	}
	both.Wait()
}
