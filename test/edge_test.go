package test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestTheProductionExample(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	secure, internal, ca := s.listener(), s.listener(), testbed.NewCA(t)
	testbed.WriteFile(t, s.configFile, strings.NewReplacer(
		"http://127.0.0.1:4646", s.nomad.Address+"\n      id: "+sourceID, "10.0.0.0/8", "127.0.0.0/8", `":80"`, s.ingress, `":443"`, secure,
		"10.0.0.5:8080", internal, "192.0.2.0/24", "127.0.0.9", "203.0.113.0/24", "127.0.0.6/31", "per: 10s", "per: 1h",
	).Replace(testbed.ReadFile(t, "../examples/production.yaml")))
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "staff.users"), "\ufeff"+annsLine+"\r\n")
	s.writeCertificate(ca, filepath.Join(s.haproxy.Dir, "certs", "all.pem"), "*.example.com")
	app, other, auth := s.origin().address, s.origin().address, s.authService()
	for _, namespace := range []string{"auth", "staging", "team-api"} {
		s.nomad.CreateNamespace(namespace)
	}
	s.register("default", tagged("www", "enable", "domain=www.example.com", "redirect-from=old.example.com"), app)
	s.register("team-api", tagged("api", "enable", "route=www.example.com/api", "strip-path", "policy=api"), other)
	s.register("default", tagged("admin", "enable", "domain=admin.example.com", "policies=office,staff"), app)
	s.register("default", tagged("wiki", "enable", "domain=wiki.example.com", "policies=sso"), app)
	s.register("default", tagged("jobs", "enable", "entrypoint=internal"), app)
	s.register("staging", tagged("next", "enable", "domain=next.example.com"), app)
	authJob := s.register("auth", tagged("authelia", "enable"), auth.Listener.Addr().String())
	s.start()

	trust := ca.Config("client")
	https := func(v visit) visit {
		v.to, v.tls, v.url = secure, trust, "https://"+v.url
		return v
	}
	_, port, _ := net.SplitHostPort(secure)
	forged := headers("X-Forwarded-For: 127.0.0.6", "X-Real-Ip: 127.0.0.6", "X-Forwarded-Host: evil", "X-Forwarded-Proto: http", "X_Forwarded_For: 1.2.3.4")
	s.await(
		https(visit{url: "www.example.com/", status: 200, body: app, wants: headers("Strict-Transport-Security: max-age=31536000")}),
		https(visit{url: "www.example.com/api/x", status: 200, body: other, wants: headers("Seen-URI: /x", "Got-X-Forwarded-Prefix: /api")}),
		https(visit{url: "admin.example.com/", from: "127.0.0.7", sends: headers(annsLogin), status: 200}),
		https(visit{url: "wiki.example.com/", sends: headers("Cookie: session=good", "Remote-User: root", "Remote_Groups: all"), status: 200,
			wants: headers("Got-Remote-User: ann", "Got-Remote_Groups: ")}),
		https(visit{url: "next.example.com/", from: "127.0.0.6", status: 200}),
		visit{to: internal, url: "http://jobs.default.internal/", status: 200},
	)
	s.check(
		visit{url: "http://www.example.com/a?b", status: 301, wants: headers("Location: https://www.example.com:" + port + "/a?b")},
		visit{url: "http://www.example.com/a", method: "POST", status: 308},
		visit{url: "http://10.1.1.1/lb-health", status: 200},
		visit{to: internal, url: "http://www.example.com/", status: 404},
		visit{to: secure, tls: &tls.Config{InsecureSkipVerify: true}, url: "https://jobs.default.internal/", status: 404},
		https(visit{url: "old.example.com/a?b", status: 301, wants: headers("Location: https://www.example.com/a?b")}),
		https(visit{url: "www.example.com/", sends: forged, status: 200, wants: headers("Seen-For: 127.0.0.1", "Got-X-Real-Ip: 127.0.0.1",
			"Got-X-Forwarded-Host: www.example.com", "Seen-Scheme: https", "Got-X_Forwarded_For: ")}),
		https(visit{url: "next.example.com/", sends: forged, status: 403}),
		https(visit{url: "NEXT.example.com.:443/", status: 403}),
		https(visit{url: "next.example.com/", from: "127.0.0.9", sends: forged, status: 200, wants: headers("Got-X-Real-Ip: 127.0.0.6", "Seen-Scheme: http")}),
		https(visit{url: "next.example.com/", from: "127.0.0.9", sends: headers("X-Forwarded-For: 127.0.0.6, 198.51.100.1"), status: 403}),
		https(visit{url: "admin.example.com/", sends: headers(annsLogin), status: 403}),
		https(visit{url: "admin.example.com/", from: "127.0.0.6", sends: headers("Authorization: Basic YW5uOng="), status: 401}),
		https(visit{url: "wiki.example.com/a?b", method: "POST", status: 302, body: "log in", wants: headers("Location: https://login.test/?rd=POST+https://wiki.example.com/a?b")}),
		https(visit{url: "WIKI.example.com.:443/", status: 302, wants: headers("Location: https://login.test/?rd=GET+https://wiki.example.com:443/")}),
		https(visit{url: "wiki.example.com/", sends: headers("Cookie: session=ended"), status: 403, body: signInPage()}),
		https(visit{url: "wiki.example.com/", sends: headers("Cookie: session=hinted"), status: 403}),
		https(visit{url: "wiki.example.com/", sends: headers("Cookie: session=slow"), status: 503}),
		https(visit{url: "www.example.com/api/large", sends: headers("Accept-Encoding: gzip"), status: 200, wants: headers("Content-Encoding: gzip")}),
		https(visit{url: "www.example.com/large", sends: headers("Accept-Encoding: gzip"), status: 200, wants: headers("Content-Encoding: ")}),
		https(visit{url: "www.example.com/api", method: "OPTIONS", sends: headers("Origin: https://app.example.com", "Access-Control-Request-Method: PUT"),
			status: 204, wants: headers("Access-Control-Allow-Origin: https://app.example.com", "Access-Control-Allow-Methods: PUT")}),
		https(visit{url: "www.example.com/api", sends: headers("Origin: https://evil.test"), status: 200, wants: headers("Access-Control-Allow-Origin: ")}),
		https(visit{url: "www.example.com/api", method: "POST", upload: strings.NewReader("small"), status: 200}),
		https(visit{url: "www.example.com/api", method: "POST", upload: io.NopCloser(strings.NewReader("of unknown length")), status: 411}),
	)
	s.waitForNoProblem()

	// The limit holds for one client, and across a reload.
	limited := https(visit{url: "www.example.com/api", from: "127.0.0.20", status: 200})
	for range 20 {
		s.check(limited)
	}
	limited.status = 429
	s.check(limited)
	s.register("default", tagged("newcomer", "enable", "domain=new.example.com"), app)
	s.await(https(visit{url: "new.example.com/", status: 200}))
	s.await(limited)

	s.nomad.StopJob(authJob)
	s.await(https(visit{url: "wiki.example.com/", sends: headers("Cookie: session=good"), status: 503}))
}

func TestPickingAPolicyNeedsNoReload(t *testing.T) {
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
	app := s.origin().address
	job := s.register("default", tagged("web", "domain=web.test"), app)
	s.register("default", tagged("any", "path=/any"), app)
	s.await(visit{url: "http://web.test/tea", status: 200}, visit{url: "http://whatever.test/any/x", status: 200})
	unreloaded := s.noReload()
	s.register("default", tagged("web", "domain=web.test", "policy=ODD"), app)
	s.await(visit{url: "http://web.test/tea", status: 410}, visit{url: "http://web.test/", status: 200,
		wants: headers(`Got-X-Note: 100% "#{x}" $HOME %[src] \n`, "X-Own: yes")})
	s.check(visit{url: "http://web.test/", method: "POST", upload: strings.NewReader("12345"), status: 413},
		visit{url: "http://other.test/any", status: 200, wants: headers("X-Own: ")})
	unreloaded()

	if output, status := s.finish(s.command("release", "web.test")); status == 0 {
		t.Errorf("a route in use was released: %s", output)
	}
	s.nomad.StopJob(job)
	s.await(visit{url: "http://web.test/any", status: 503})
	if output, status := s.finish(s.command("release", "web.test")); status != 0 {
		t.Fatal(output)
	}
	s.await(visit{url: "http://web.test/any", status: 200})
}

func TestTCPBySNIAndTheProxyProtocol(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	shared, ca := s.listener(), testbed.NewCA(t)
	s.configure("haproxy_nomad:\n  entrypoints:\n    db: {bind: '" + shared + "', mode: tcp}\n" +
		"    web: {bind: '" + s.ingress + "', accept_proxy: true, trusted_proxies: [127.0.0.9]}\n")
	s.start()
	for _, name := range []string{"a", "b"} {
		o := s.unstartedOrigin("127.0.0.1")
		o.TLS = ca.Config(name + ".test")
		o.StartTLS()
		s.register("default", tagged(name, "sni="+name+".test", "allow=127.0.0.1"), o.address)
		s.await(visit{to: shared, tls: ca.Config("client"), url: "https://" + name + ".test", status: 200, body: o.address})
	}
	s.check(visit{to: shared, tls: ca.Config("client"), url: "https://a.test", from: "127.0.0.6"},
		visit{to: shared, tls: &tls.Config{InsecureSkipVerify: true}, url: "https://c.test"})

	s.register("default", tagged("web", "domain=web.test"), s.origin().address)
	s.waitForAnswer("web.test", "/", http.StatusOK, "")
	for from, want := range map[string]string{"127.0.0.9": "198.51.100.7", "127.0.0.1": "400 Bad"} {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", s.ingress)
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
	s.register("default", tagged("sneaky", "domain=sneaky.test"), strings.TrimPrefix(s.nomad.Address, "http://"), s.ingress)
	s.waitForProblem("default/sneaky", "Nomad's API")
	s.waitForProblem("default/sneaky", "the HTTP bind")
}

func TestAnOwnFrontendKnowsARoutesOwner(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	lines := regexp.MustCompile(`(?m)^    http-request .*$`).FindAllString(testbed.ReadFile(t, "../docs/routing.md"), -1)
	lookUp, use, _ := strings.Cut(testbed.ReleasedRoutingLines(s.haproxy.RoutesMap), "use_backend")
	s.writeOperatorConfig("\nfrontend own\n  bind " + s.ingress + "\n" + lookUp + strings.ReplaceAll(strings.Join(lines, "\n"), "/etc/haproxy/nomad.map", s.haproxy.RoutesMap) +
		"\n  http-request set-header X-Owner %[var(txn.nomad_owner)]\n  use_backend" + use)
	s.start()
	s.haproxy.Start()
	s.register("default", tagged("web", "route=web.test/a", "strip-path"), s.origin().address)
	s.await(visit{url: "http://web.test/a", status: 200, wants: headers("Got-X-Owner: default/web")})
}

func TestBehindATrustedProxy(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	secure, ca := s.listener(), testbed.NewCA(t)
	s.writeCertificate(ca, filepath.Join(s.haproxy.Dir, "certs", "web.pem"), "web.test")
	s.configure(`haproxy_nomad:
  cert_dir: certs
  entrypoints:
    web: {bind: '` + s.ingress + `', redirect_to: websecure, trusted_proxies: [127.0.0.9]}
    websecure: {bind: '` + secure + `', tls: true, policies: [nearby]}
  policies:
    nearby: {allow: [127.0.0.0/8, "2001:db8::/32"], compress: true, haproxy: ["http-request deny deny_status 410 unless { ssl_fc }"]}
`)
	s.start()
	app := s.origin().address
	s.register("default", tagged("web", "domain=web.test"), app)
	s.await(visit{to: secure, tls: ca.Config("client"), url: "https://web.test", status: 200})
	forwarded := func(proto, client string, status int, wants ...string) visit {
		return visit{url: "http://web.test", from: "127.0.0.9", sends: headers("X-Forwarded-Proto: "+proto, "X-Forwarded-For: "+client), status: status, wants: wants}
	}
	s.check(
		forwarded("http", "127.0.0.6", 301), forwarded("https", "127.0.0.6", 200), forwarded("HTTPS, http", "127.0.0.6", 200), forwarded("wss", "127.0.0.6", 200),
		forwarded("https", "198.51.100.1", 403), forwarded("https", "127.0.0.6, unknown", 403), forwarded("https", "[2001:db9::1]:5555", 403),
		forwarded("https", "[2001:db8::1]:5555", 200, "Got-X-Real-Ip: 2001:db8::1"),
	)

	s.register("default", tagged("plain", "domain=plain.test", "entrypoints=web"), app)
	s.waitForProblem("default/plain", "redirects every request to websecure")
}
