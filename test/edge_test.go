package test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Package looptest tests each of the example's policies.
func TestTheDaemonRunsTheProductionExample(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	secure, ca := s.listener(), testbed.NewCA(t)
	testbed.WriteFile(t, s.configFile, strings.NewReplacer(
		"http://127.0.0.1:4646", s.nomad.Address+"\n      id: "+sourceID, "10.0.0.0/8", "127.0.0.0/8", `":80"`, s.ingress, `":443"`, secure, "10.0.0.5:8080", s.listener(),
	).Replace(testbed.ReadFile(t, "../examples/production.yaml")))
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "staff.users"), annsLine)
	s.writeCertificate(ca, filepath.Join(s.haproxy.Dir, "certs", "all.pem"), "*.example.com")
	app := s.origin().address
	s.nomad.CreateNamespace("auth")
	s.register("auth", tagged("authelia", "enable"), s.authService().Listener.Addr().String())
	s.register("default", tagged("admin", "enable", "domain=admin.example.com", "policies=staff"), app)
	s.start()
	s.await(visit{to: secure, tls: ca.Config("client"), url: "https://admin.example.com/", sends: headers(annsLogin), status: 200, body: app})
	s.waitForNoProblem()
}

func TestTheReleaseCommandFreesOnlyAnUnusedHost(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  domains: {'*': default}\n")
	s.start()
	app := s.origin().address
	job := s.register("default", tagged("web", "domain=web.test"), app)
	s.register("default", tagged("any", "path=/any"), app)
	s.await(visit{url: "http://web.test/", status: 200}, visit{url: "http://whatever.test/any", status: 200})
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
