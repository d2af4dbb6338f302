package looptest

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestTheProductionExample(t *testing.T) {
	s := newStack(t)
	secure, internal, ca := s.Listener(), s.Listener(), testbed.NewCA(t)
	s.writeConfig(strings.NewReplacer(
		"127.0.0.1:4646", s.nomadAddress, "10.0.0.0/8", "127.0.0.0/8", `":80"`, s.Ingress, `":443"`, secure,
		"10.0.0.5:8080", internal, "192.0.2.0/24", "127.0.0.9", "203.0.113.0/24", "127.0.0.6/31", "per: 10s", "per: 1h",
	).Replace(testbed.ReadFile(t, "../../../../examples/production.yaml")))
	testbed.WriteFile(t, filepath.Join(s.HAProxy.Dir, "staff.users"), "\ufeff"+rig.AnnsLine+"\r\n")
	s.WriteCertificate(ca, filepath.Join(s.HAProxy.Dir, "certs", "all.pem"), "*.example.com")
	app, other, auth := s.Origin().Address, s.Origin().Address, s.AuthService()
	s.register("default", rig.Tagged("www", "enable", "domain=www.example.com", "redirect-from=old.example.com"), app)
	s.register("team-api", rig.Tagged("api", "enable", "route=www.example.com/api", "strip-path", "policy=api"), other)
	s.register("default", rig.Tagged("admin", "enable", "domain=admin.example.com", "policies=office,staff"), app)
	s.register("default", rig.Tagged("wiki", "enable", "domain=wiki.example.com", "policies=sso"), app)
	s.register("default", rig.Tagged("jobs", "enable", "entrypoint=internal"), app)
	s.register("staging", rig.Tagged("next", "enable", "domain=next.example.com"), app)
	authJob := s.register("auth", rig.Tagged("authelia", "enable"), auth.Listener.Addr().String())
	s.start()

	trust := ca.Config("client")
	https := func(v visit) visit {
		v.To, v.TLS, v.URL = secure, trust, "https://"+v.URL
		return v
	}
	_, port, _ := net.SplitHostPort(secure)
	forged := rig.Headers("X-Forwarded-For: 127.0.0.6", "X-Real-Ip: 127.0.0.6", "X-Forwarded-Host: evil", "X-Forwarded-Proto: http", "X_Forwarded_For: 1.2.3.4")
	s.Await(
		https(visit{URL: "www.example.com/", Status: 200, Body: app, Wants: rig.Headers("Strict-Transport-Security: max-age=31536000")}),
		https(visit{URL: "www.example.com/api/x", Status: 200, Body: other, Wants: rig.Headers("Seen-URI: /x", "Got-X-Forwarded-Prefix: /api")}),
		https(visit{URL: "admin.example.com/", From: "127.0.0.7", Sends: rig.Headers(rig.AnnsLogin), Status: 200}),
		https(visit{URL: "wiki.example.com/", Sends: rig.Headers("Cookie: session=good", "Remote-User: root", "Remote_Groups: all"), Status: 200,
			Wants: rig.Headers("Got-Remote-User: ann", "Got-Remote_Groups: ")}),
		https(visit{URL: "next.example.com/", From: "127.0.0.6", Status: 200}),
		visit{To: internal, URL: "http://jobs.default.internal/", Status: 200},
	)
	s.Check(
		visit{URL: "http://www.example.com/a?b", Status: 301, Wants: rig.Headers("Location: https://www.example.com:" + port + "/a?b")},
		visit{URL: "http://www.example.com/a", Method: "POST", Status: 308},
		visit{URL: "http://10.1.1.1/lb-health", Status: 200},
		visit{To: internal, URL: "http://www.example.com/", Status: 404},
		visit{To: secure, TLS: &tls.Config{InsecureSkipVerify: true}, URL: "https://jobs.default.internal/", Status: 404},
		https(visit{URL: "old.example.com/a?b", Status: 301, Wants: rig.Headers("Location: https://www.example.com/a?b")}),
		https(visit{URL: "www.example.com/", Sends: forged, Status: 200, Wants: rig.Headers("Seen-For: 127.0.0.1", "Got-X-Real-Ip: 127.0.0.1",
			"Got-X-Forwarded-Host: www.example.com", "Seen-Scheme: https", "Got-X_Forwarded_For: ")}),
		https(visit{URL: "next.example.com/", Sends: forged, Status: 403}),
		https(visit{URL: "NEXT.example.com.:443/", Status: 403}),
		https(visit{URL: "next.example.com/", From: "127.0.0.9", Sends: forged, Status: 200, Wants: rig.Headers("Got-X-Real-Ip: 127.0.0.6", "Seen-Scheme: http")}),
		https(visit{URL: "next.example.com/", From: "127.0.0.9", Sends: rig.Headers("X-Forwarded-For: 127.0.0.6, 198.51.100.1"), Status: 403}),
		https(visit{URL: "admin.example.com/", Sends: rig.Headers(rig.AnnsLogin), Status: 403}),
		https(visit{URL: "admin.example.com/", From: "127.0.0.6", Sends: rig.Headers("Authorization: Basic YW5uOng="), Status: 401}),
		https(visit{URL: "wiki.example.com/a?b", Method: "POST", Status: 302, Body: "log in", Wants: rig.Headers("Location: https://login.test/?rd=POST+https://wiki.example.com/a?b")}),
		https(visit{URL: "WIKI.example.com.:443/", Status: 302, Wants: rig.Headers("Location: https://login.test/?rd=GET+https://wiki.example.com:443/")}),
		https(visit{URL: "wiki.example.com/", Sends: rig.Headers("Cookie: session=ended"), Status: 403, Body: rig.SignInPage()}),
		https(visit{URL: "wiki.example.com/", Sends: rig.Headers("Cookie: session=hinted"), Status: 403}),
		https(visit{URL: "www.example.com/api/large", Sends: rig.Headers("Accept-Encoding: gzip"), Status: 200, Wants: rig.Headers("Content-Encoding: gzip")}),
		https(visit{URL: "www.example.com/large", Sends: rig.Headers("Accept-Encoding: gzip"), Status: 200, Wants: rig.Headers("Content-Encoding: ")}),
		https(visit{URL: "www.example.com/api", Method: "OPTIONS", Sends: rig.Headers("Origin: https://app.example.com", "Access-Control-Request-Method: PUT"),
			Status: 204, Wants: rig.Headers("Access-Control-Allow-Origin: https://app.example.com", "Access-Control-Allow-Methods: PUT")}),
		https(visit{URL: "www.example.com/api", Sends: rig.Headers("Origin: https://evil.test"), Status: 200, Wants: rig.Headers("Access-Control-Allow-Origin: ")}),
		https(visit{URL: "www.example.com/api", Method: "POST", Upload: strings.NewReader("small"), Status: 200}),
		https(visit{URL: "www.example.com/api", Method: "POST", Upload: io.NopCloser(strings.NewReader("of unknown length")), Status: 200}),
	)
	s.WaitForNoProblem()

	// The limit holds for one client, and across a reload.
	limited := https(visit{URL: "www.example.com/api", From: "127.0.0.20", Status: 200})
	for range 20 {
		s.Check(limited)
	}
	limited.Status = 429
	s.Check(limited)
	s.register("default", rig.Tagged("newcomer", "enable", "domain=new.example.com"), app)
	s.Await(https(visit{URL: "new.example.com/", Status: 200}))
	s.Await(limited)

	s.stopJob(authJob)
	s.Await(https(visit{URL: "wiki.example.com/", Sends: rig.Headers("Cookie: session=good"), Status: 503}))
}

func TestAPolicysOwnLinesApplyToItsRouteUntilThatIsReleased(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(`haproxy_nomad:
  domains: {"*": default}
  policies:
    odd:
      request_headers: {X-Note: '100% "#{x}" $HOME %[src] \n'}
      haproxy: ["http-request deny deny_status 410 if { path /tea } or { path /pot }", "http-response set-header X-Own yes"]
      max_body: 4
`)
	s.start()
	app := s.Origin().Address
	job := s.register("default", rig.Tagged("web", "domain=web.test"), app)
	s.register("default", rig.Tagged("any", "path=/any"), app)
	s.Await(visit{URL: "http://web.test/tea", Status: 200}, visit{URL: "http://whatever.test/any/x", Status: 200})
	s.register("default", rig.Tagged("web", "domain=web.test", "policy=ODD"), app)
	s.Await(visit{URL: "http://web.test/tea", Status: 410}, visit{URL: "http://web.test/", Status: 200,
		Wants: rig.Headers(`Got-X-Note: 100% "#{x}" $HOME %[src] \n`, "X-Own: yes")})
	s.Check(visit{URL: "http://web.test/", Method: "POST", Upload: strings.NewReader("12345"), Status: 413},
		visit{URL: "http://other.test/any", Status: 200, Wants: rig.Headers("X-Own: ")})

	if s.loop.Release(t.Context(), "web.test", "", true) == nil {
		t.Error("a route in use was released")
	}
	s.stopJob(job)
	s.Await(visit{URL: "http://web.test/any", Status: 503})
	testbed.Must(t, s.loop.Release(t.Context(), "web.test", "", true))
	s.Await(visit{URL: "http://web.test/any", Status: 200})
}

func TestTCPBySNIAndTheProxyProtocol(t *testing.T) {
	s := newStack(t)
	shared, ca := s.Listener(), testbed.NewCA(t)
	s.configure("haproxy_nomad:\n  entrypoints:\n    db: {bind: '" + shared + "', mode: tcp}\n" +
		"    web: {bind: '" + s.Ingress + "', accept_proxy: true, trusted_proxies: [127.0.0.9]}\n")
	s.start()
	for _, name := range []string{"a", "b"} {
		o := s.UnstartedOrigin("127.0.0.1")
		o.TLS = ca.Config(name + ".test")
		o.StartTLS()
		s.register("default", rig.Tagged(name, "sni="+name+".test", "allow=127.0.0.1"), o.Address)
		s.Await(visit{To: shared, TLS: ca.Config("client"), URL: "https://" + name + ".test", Status: 200, Body: o.Address})
	}
	s.Check(visit{To: shared, TLS: ca.Config("client"), URL: "https://a.test", From: "127.0.0.6"},
		visit{To: shared, TLS: &tls.Config{InsecureSkipVerify: true}, URL: "https://c.test"})

	s.register("default", rig.Tagged("web", "domain=web.test"), s.Origin().Address)
	s.WaitForAnswer("web.test", "/", http.StatusOK, "")
	for from, want := range map[string]string{"127.0.0.9": "198.51.100.7", "127.0.0.1": "400 Bad"} {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", s.Ingress)
		testbed.Must(t, err)
		_, _ = io.WriteString(conn, "PROXY TCP4 198.51.100.7 127.0.0.1 1 80\r\nGET / HTTP/1.0\r\nHost: web.test\r\n\r\n")
		reply, _ := io.ReadAll(conn)
		if conn.Close(); !strings.Contains(string(reply), want) {
			t.Errorf("from %s: %.200q", from, reply)
		}
	}
}

func TestABackendAtNomadsAPIGetsAWarning(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	s.register("default", rig.Tagged("sneaky", "domain=sneaky.test"), s.nomadAddress, s.Ingress)
	s.WaitForProblem("default/sneaky", "Nomad's API")
	s.WaitForProblem("default/sneaky", "the HTTP bind")
}

func TestAnOwnFrontendKnowsARoutesOwner(t *testing.T) {
	s := prepareStack(t)
	lines := regexp.MustCompile(`(?m)^    http-request .*$`).FindAllString(testbed.ReadFile(t, "../../../../docs/routing.md"), -1)
	lookUp, use, _ := strings.Cut(testbed.ReleasedRoutingLines(s.HAProxy.RoutesMap), "use_backend")
	s.WriteOperatorConfig("\nfrontend own\n  bind " + s.Ingress + "\n" + lookUp + strings.ReplaceAll(strings.Join(lines, "\n"), "/etc/haproxy/nomad.map", s.HAProxy.RoutesMap) +
		"\n  http-request set-header X-Owner %[var(txn.nomad_owner)]\n  use_backend" + use)
	s.start()
	s.HAProxy.Start()
	s.register("default", rig.Tagged("web", "route=web.test/a", "strip-path"), s.Origin().Address)
	s.Await(visit{URL: "http://web.test/a", Status: 200, Wants: rig.Headers("Got-X-Owner: default/web")})
}

func TestBehindATrustedProxy(t *testing.T) {
	s := newStack(t)
	secure, ca := s.Listener(), testbed.NewCA(t)
	s.WriteCertificate(ca, filepath.Join(s.HAProxy.Dir, "certs", "web.pem"), "web.test")
	s.configure(`haproxy_nomad:
  cert_dir: certs
  entrypoints:
    web: {bind: '` + s.Ingress + `', redirect_to: websecure, trusted_proxies: [127.0.0.9]}
    websecure: {bind: '` + secure + `', tls: true, policies: [nearby]}
  policies:
    nearby: {allow: [127.0.0.0/8, "2001:db8::/32"], compress: true, haproxy: ["http-request deny deny_status 410 unless { ssl_fc }"]}
`)
	s.start()
	app := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=web.test"), app)
	s.Await(visit{To: secure, TLS: ca.Config("client"), URL: "https://web.test", Status: 200})
	forwarded := func(proto, client string, status int, wants ...string) visit {
		return visit{URL: "http://web.test", From: "127.0.0.9", Sends: rig.Headers("X-Forwarded-Proto: "+proto, "X-Forwarded-For: "+client), Status: status, Wants: wants}
	}
	s.Check(
		forwarded("http", "127.0.0.6", 301), forwarded("https", "127.0.0.6", 200), forwarded("HTTPS, http", "127.0.0.6", 200), forwarded("wss", "127.0.0.6", 200),
		forwarded("https", "198.51.100.1", 403), forwarded("https", "127.0.0.6, unknown", 403), forwarded("https", "[2001:db9::1]:5555", 403),
		forwarded("https", "[2001:db8::1]:5555", 200, "Got-X-Real-Ip: 2001:db8::1"),
	)

	s.register("default", rig.Tagged("plain", "domain=plain.test", "entrypoints=web"), app)
	s.WaitForProblem("default/plain", "redirects every request to websecure")
}
