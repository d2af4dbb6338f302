package looptest

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestHostsAndPaths(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	root, api, deep, wild := s.Origin().Address, s.Origin().Address, s.Origin().Address, s.Origin().Address
	s.register("default", rig.Tagged("root", "domain=shop.test, www.shop.test", " Domain = Other.Test "), root)
	apiJob := s.register("default", rig.Tagged("api", "domain=shop.test", "path=/api", "path=/rest/"), api)
	s.register("default", rig.Tagged("deep", "domain=shop.test", "path=/api/v2", "strip-path"), deep)
	s.register("default", testbed.Service{Name: "wild", Meta: map[string]string{"haproxy.domain": "*.shop.test"}}, wild)
	for _, c := range []struct{ host, path, origin, uri string }{
		{"shop.test", "/api/v2/x?y=1", deep, "/x?y=1"},
		{"shop.test", "/api/v2", deep, "/"},
		{"shop.test", "/api", api, "/api"},
		{"a.shop.test", "/api", wild, "/api"},
		{"shop.test", "/", root, "/"},
		{"SHOP.Test:8080", "/api/x", api, "/api/x"},
		{"shop.test", "/api?x=1", api, "/api?x=1"},
		{"shop.test", "/rest/x", api, "/rest/x"},
		{"shop.test", "/apiary", root, "/apiary"},
		{"www.shop.test", "/", root, "/"},
		{"other.test", "/", root, "/"},
	} {
		if got := s.WaitForAnswer(c.host, c.path, http.StatusOK, c.origin).Header.Get("Seen-URI"); got != c.uri {
			t.Errorf("%s%s arrived as %s, want %s", c.host, c.path, got, c.uri)
		}
	}
	s.WaitForAnswer("nowhere.test", "/", http.StatusNotFound, "")

	unreloaded, traffic := s.NoReload(), s.StartLoad(s.Ingress, "shop.test")
	s.register("default", rig.Tagged("api", "domain=api.test", "path=/v1", "strip-path=true"), api)
	if got := s.WaitForAnswer("api.test", "/v1/x", http.StatusOK, api).Header.Get("Seen-URI"); got != "/x" {
		t.Errorf("arrived as %s, want /x", got)
	}
	s.WaitForAnswer("shop.test", "/api", http.StatusOK, root)
	s.stopJob(apiJob)
	s.WaitForAnswer("api.test", "/v1", http.StatusServiceUnavailable, "")
	traffic.LostNothing()
	unreloaded()

	// The map on disk is all that a new worker has.
	s.stop()
	s.HAProxy.Reload()
	if got := rig.Ask(s.Ingress, "api.test", "/v1"); got.Status != http.StatusServiceUnavailable {
		t.Errorf("after a reload: %v", got)
	}
}

func TestTheOperatorsOwnFrontendRoutesWithTheReleasedLines(t *testing.T) {
	s := prepareStack(t)
	rules := testbed.ReleasedRoutingLines(s.HAProxy.RoutesMap)
	requestRules, useBackend, _ := strings.Cut(rules, "  use_backend")
	s.WriteOperatorConfig("\nfrontend own\n  bind " + s.Ingress + "\n" + requestRules +
		"  use_backend mine if { path_beg /app/mine }\n  use_backend" + useBackend +
		"\nbackend mine\n  http-request return status 200 content-type text/plain lf-string %[path]\n")
	s.start()
	s.HAProxy.Start()
	address := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=shop.test", "path=/app", "strip-path"), address)
	s.WaitForAnswer("shop.test", "/app/x", http.StatusOK, address)
	s.WaitForAnswer("shop.test", "/app/mine", http.StatusOK, "/app/mine")
}

func TestAHostHasOneOwner(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  domains:\n    '*.assigned.test': second\n")
	s.start()
	first, second := s.Origin().Address, s.Origin().Address
	// The rival's job is the older one, so nothing but its claim favours the owner.
	s.register("second", rig.Tagged("rival", "domain=*.shop.test"), second)
	s.WaitForAnswer("www.shop.test", "/", http.StatusOK, second)
	owner := s.register("default", rig.Tagged("owner", "domain=shop.test,a.assigned.test,b.shop.test", "path=/app"), first)
	s.WaitForAnswer("shop.test", "/app", http.StatusOK, first)
	s.WaitForProblem("default/owner", "assigned a.assigned.test to namespace second")
	s.WaitForProblem("default/owner", "b.shop.test lies under *.shop.test")

	s.register("second", rig.Tagged("rival", "domain=shop.test,a.assigned.test,*.test", "path=/app/admin", "path=/"), second)
	s.WaitForAnswer("a.assigned.test", "/", http.StatusOK, second)
	keepsIt := func(status int) {
		t.Helper()
		s.WaitForProblem("second/rival", "shop.test belongs to namespace default")
		s.WaitForAnswer("shop.test", "/app/admin", status, "")
		s.WaitForAnswer("shop.test", "/elsewhere", http.StatusNotFound, "")
		if got := rig.Ask(s.Ingress, "shop.test", "/app/admin"); got.Body == second {
			t.Fatal("the rival got the host")
		}
	}
	keepsIt(http.StatusOK)
	s.stopJob(owner)
	keepsIt(http.StatusServiceUnavailable)
	s.restart()
	keepsIt(http.StatusServiceUnavailable)
	s.register("default", rig.Tagged("owner"), first)
	keepsIt(http.StatusNotFound)
}

func TestHTTPSAndTCPFrontends(t *testing.T) {
	s := newRoutingStack(t)
	secure, plain, ca := s.Listener(), s.Listener(), testbed.NewCA(t)
	s.flags.HTTPSBind, s.flags.CertDir = secure, testbed.Dir(t)
	s.WriteCertificate(ca, filepath.Join(s.flags.CertDir, "shop.pem"), "shop.test")
	s.configure(fmt.Sprintf("haproxy_nomad:\n  tcp:\n    - {bind: %q, service: default/raw}\n", plain))
	s.start()
	address := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=shop.test"), address)
	if got := s.WaitForAnswer("shop.test", "/", http.StatusOK, address).Header.Get("Seen-Scheme"); got != "http" {
		t.Errorf("X-Forwarded-Proto is %q", got)
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Config("client").RootCAs, ServerName: "shop.test"}}}
	defer client.CloseIdleConnections()
	if got := rig.Send(client, "https://"+secure, "shop.test", nil); got.Body != address || got.Header.Get("Seen-Scheme") != "https" {
		t.Errorf("over TLS: %v", got)
	}

	s.register("default", rig.Tagged("raw", "mode=TCP"), s.StartGreeter())
	s.Eventually("the port leads to the service", func() error { return rig.Same(rig.ReadGreeting(plain), rig.Greeting) })
}

func TestOldAndNewTagsCoexist(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	older, newer := s.Addresses(2), s.Addresses(2)
	oldJob, newJob := jobOf(rig.Tagged("web", "domain=old.test")), jobOf(rig.Tagged("web", "domain=new.test", "cookie=sticky"))
	first := s.deploy(oldJob, older[0])
	s.WaitForAnswer("old.test", "/", http.StatusOK, "")
	traffic := s.StartLoad(s.Ingress, "old.test")
	second := s.deploy(oldJob, older[1])
	s.Serves(rig.WebBackend, older...)
	// The rollout pauses after the first instance, so both versions run.
	first.end()
	s.deploy(newJob, newer[0])
	s.WaitForProblem("disagree on domain, cookie")
	s.Eventually("the newer version's settings apply", func() error {
		return rig.Same(strings.HasPrefix(rig.Ask(s.Ingress, "new.test", "/").Header.Get("Set-Cookie"), "sticky="), true)
	})
	s.Serves(rig.WebBackend, older[1], newer[0])
	traffic.LostNothing()
	second.end()
	s.deploy(newJob, newer[1])
	s.WaitForAnswer("old.test", "/", http.StatusNotFound, "")
}
