package test

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestServicesOutsideNomadServeWhileItIsDown(t *testing.T) {
	s := newRoutingStack(t)
	apps := s.addresses(3)
	configure := func(services string) {
		s.configure("haproxy_nomad:\n  policies: {office: {allow: [127.0.0.6]}}\n  services:\n"+services, "address: http://"+closedPort)
	}
	byName := strings.Replace(apps[2], "127.0.0.1", "localhost", 1)
	docs := fmt.Sprintf("    legacy/docs: {servers: %q, tags: 'traefik.http.routers.docs.rule=Host(`docs.test`, `help.test`)'}\n", byName)
	configure(docs + fmt.Sprintf("    legacy/wiki: {servers: [%q, %q], tags: [haproxy.domain=wiki.test, haproxy.check.path=/health]}\n", apps[0], apps[1]))
	s.start()
	s.answersOnly("wiki.test", apps[0], apps[1])
	s.answersOnly("help.test", apps[2])
	s.expectSoon(s.command("status", "legacy/wiki"), 0, apps[1], "GET /health")

	configure(docs + fmt.Sprintf("    legacy/wiki: {servers: [%q], tags: [haproxy.domain=wiki.test, haproxy.policies=office]}\n", apps[1]))
	s.daemon.Signal(syscall.SIGHUP)
	s.await(visit{url: "http://wiki.test/", status: 403}, visit{url: "http://wiki.test/", from: "127.0.0.6", status: 200, body: apps[1]})

	configure(docs)
	s.daemon.Signal(syscall.SIGHUP)
	s.await(visit{url: "http://wiki.test/", from: "127.0.0.6", status: 404})
	s.daemon.Stop()
	s.configure("", "address: http://"+closedPort)
	s.start()
	s.await(visit{url: "http://docs.test/", status: 503})
	s.daemon.Stop()
	configure(docs)
	s.haproxy.Stop()
	s.startCommand(exec.Command(program("haproxy-nomad"), "run", "--start-haproxy", "-f", s.configFile, "--http-bind", s.ingress,
		"-b", s.haproxy.Binary, "--state-dir", testbed.Dir(t), "--port", fmt.Sprint(s.restPort)))
	s.answersOnly("docs.test", apps[2])

	configure("    wiki: {servers: [nowhere]}\n")
	s.expect(s.command("plan"), 2, "should be named namespace/name")
}
