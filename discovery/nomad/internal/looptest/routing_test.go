package looptest

import (
	"net/http"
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
