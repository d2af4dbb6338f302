package test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestEditedLinesAndDeletedRoutesAreRepaired(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	web := s.origin()
	s.register("default", testbed.Service{Name: "web", Tags: []string{"haproxy.domain=web.test"}}, web.address)
	s.start("--http-bind", s.ingress)
	s.waitForAnswer("web.test", "/", http.StatusOK, web.address)
	s.serves(webBackend, web.address)
	s.daemon.Stop()

	var kept string
	for line := range strings.Lines(testbed.ReadFile(t, s.haproxy.BackendsFile)) {
		if !strings.Contains(strings.ToLower(line), "x-forwarded-proto") {
			kept += line
		}
	}
	testbed.WriteFile(t, s.haproxy.BackendsFile, kept)
	s.haproxy.Reload()
	if output, status := s.finish(s.command("plan")); status != 1 || !strings.Contains(output, "X-Forwarded-Proto") || !strings.Contains(output, "Would reload") {
		t.Errorf("plan exits %d:\n%s", status, output)
	}
	s.start()
	s.eventually("the line is back in HAProxy", func() error {
		return same(ask(s.ingress, "web.test", "/").header.Get("Seen-Scheme"), "http")
	})

	s.waitForProbe("/readyz")
	defer s.noReload()()
	s.haproxy.Command("clear map " + s.haproxy.RoutesMap)
	s.waitForAnswer("web.test", "/", http.StatusOK, web.address)
}

func TestABindThatOverlapsTheOperatorsIsRefusedByName(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	web := s.origin()
	_, port, _ := strings.Cut(s.entrance, ":")
	for _, spelling := range []string{s.entrance, "[::ffff:127.0.0.1]:" + port, ":" + port, "[::]:" + port} {
		if output, status := s.finish(s.command("check", "--http-bind", spelling)); status != 1 || !strings.Contains(output, "frontend entrance") {
			t.Errorf("check with %s exits %d:\n%s", spelling, status, output)
		}
	}
	s.start("--http-bind", s.entrance)
	s.web(web.address)
	s.waitForProblem("frontend nomad-http is not written", "frontend entrance")
	s.tally(s.entrance, webBackend, 30)
	s.rest(http.MethodGet, "/readyz", "", http.StatusServiceUnavailable)
}
