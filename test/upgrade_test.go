package test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// The files in testdata/released were written by the first release, 5fb3fbd,
// with paths and ports made portable. They never change.
func released(t *testing.T, name string) string {
	return testbed.ReadFile(t, filepath.Join("testdata/released", name))
}

func TestAnUpgradeCostsOneReloadAndNoRequest(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	addresses, port, own := s.addresses(3), testbed.Loopback(testbed.Port(t)), testbed.Loopback(testbed.Port(t))
	s.register("default", testbed.Service{
		Name: "web", Tags: []string{"haproxy.domain=web.test", "haproxy.cookie=true", "haproxy.maxconn=50"}, Checks: testbed.HTTPCheck("/health", 2*time.Second),
	}, addresses[0])
	s.register("default", testbed.Service{Name: "api", Tags: []string{"haproxy.domain=*.api.test", "haproxy.path=/v1", "haproxy.strip-path"}}, addresses[1])
	s.register("default", testbed.Service{Name: "database"}, addresses[2])
	s.configure("haproxy_nomad:\n  tcp: [{bind: '"+port+"', service: default/database}]\n", "server_slots_base: 2")
	for _, service := range []string{"web", "api", "database"} {
		s.waitForRegistrations("default", service, 1)
	}

	local := portableText(map[string]string{
		"/etc/haproxy": s.haproxy.Dir, "127.0.0.1:8080": s.ingress, "127.0.0.1:5432": port,
		"127.0.0.1:9001": addresses[0], "127.0.0.1:9002": addresses[1], "127.0.0.1:9003": addresses[2],
	})
	testbed.Must(t, os.MkdirAll(s.stateDir, 0o700))
	for _, path := range []string{s.haproxy.BackendsFile, s.haproxy.RoutesMap, filepath.Join(s.stateDir, "sources.json")} {
		testbed.WriteFile(t, path, local.Replace(released(t, filepath.Base(path))))
	}
	s.writeOperatorConfig("\nfrontend own\n  bind " + own + "\n  option idle-close-on-response\n" + testbed.ReleasedRoutingLines(s.haproxy.RoutesMap))
	s.haproxy.Start()
	loads := []*load{s.startLoad(s.ingress, "web.test"), s.startLoad(own, "web.test")}
	cookie := ask(s.ingress, "web.test", "/").header.Get("Set-Cookie")

	s.start("--http-bind", s.ingress)
	s.waitForProbe("/readyz")
	s.eventually("plan has nothing left to change", func() error {
		output, _ := s.finish(s.command("plan"))
		return same(strings.TrimSpace(output), "No changes.")
	})
	for _, l := range loads {
		l.lostNothing()
	}
	if reloads := s.haproxy.Reloads(); reloads > 1 {
		t.Errorf("%d reloads", reloads)
	}
	for _, address := range []string{s.ingress, own} {
		if got := ask(address, "a.api.test", "/v1/x"); got.body != addresses[1] || got.header.Get("Seen-URI") != "/x" {
			t.Errorf("the stripped route gives %v", got)
		}
	}
	testbed.Must(t, same(ask(port, "any", "/").body, addresses[2]))
	testbed.Must(t, same(ask(s.ingress, "web.test", "/").header.Get("Set-Cookie"), cookie))
	if sources := s.rest(http.MethodGet, "/v3/service_discovery/nomad", "", http.StatusOK); !strings.Contains(sources, `"name":"stored"`) {
		t.Errorf("the sources are %s", sources)
	}

	help, _ := s.finish(s.command("status", "--help"))
	offered := help + s.rest(http.MethodGet, "/metrics", "", http.StatusOK)
	for promised := range strings.Lines(released(t, "flags.txt") + released(t, "metrics.txt")) {
		if !strings.Contains(offered, strings.TrimSpace(promised)) {
			t.Errorf("gone: %s", promised)
		}
	}
}
