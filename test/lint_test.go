package test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const lintedJob = `
job "shop" {
  group "web" {
    count = %d
    shutdown_delay = %q
    network {
      port "http" {}
    }
    service {
      name = "${NOMAD_JOB_NAME}"
      provider = "nomad"
      port = "http"
      tags = %s
      canary_tags = ["haproxy.match.cookie=canary:1"]
      check {
        type = "tcp"
        interval = "2s"
        timeout = "1s"
      }
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/true"
      }
    }
  }
}`

func TestLintGivesTheDaemonsVerdicts(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.configure("haproxy_nomad:\n  entrypoints: {web: {bind: ':80'}}\n  policies: {office: {allow: [192.0.2.0/24]}}\n  domains: {bank.test: bank}\n", "traefik_tags: true")
	path := filepath.Join(testbed.Dir(t), "job.hcl")
	write := func(count int, delay string, tags ...string) {
		list, err := json.Marshal(tags)
		testbed.Must(t, err)
		testbed.WriteFile(t, path, "\ufeff"+strings.ReplaceAll(fmt.Sprintf(lintedJob, count, delay, list), "\n", "\r\n"))
	}
	alone := func(nomad string) *exec.Cmd {
		cmd := exec.Command(program("haproxy-nomad"), "lint", path)
		cmd.Env = testbed.Environment("NOMAD_ADDR=" + nomad)
		return cmd
	}
	for _, c := range []struct {
		tag string
		// withFile and withoutFile are the exit statuses.
		withFile, withoutFile int
		says                  string
	}{
		{"haproxy.policies=office", 0, 0, "job.hcl: ok"},
		{"haproxy.policies=ofice", 1, 0, `no policy "ofice"`},
		{"haproxy.entrypoints=inner", 1, 0, `no entrypoint "inner"`},
		{"haproxy.domain=bank.test", 1, 0, "assigned bank.test to namespace bank"},
		{"haproxy.timeout.server=30", 1, 1, "timeout.server"},
		{"haproxy.wieght=3", 1, 1, "did you mean haproxy.weight"},
		{"haproxy.weight=${meta.weight}", 0, 0, "is not checked"},
	} {
		write(2, "5s", "haproxy.domain=${NOMAD_JOB_NAME}.${meta.domain}.test", c.tag)
		s.expect(s.command("lint", path), c.withFile, c.says)
		s.expect(alone(s.nomad.Address), c.withoutFile)
	}
	write(1, "0s", "haproxy.domain=shop.test")
	s.expect(alone(s.nomad.Address), 0, "warning: default/shop: it has no shutdown_delay", "stops its only instance")
	s.expect(alone("http://"+closedPort), 1, "having Nomad parse it")
	s.configure("", "namespace: prod")
	s.expect(s.command("lint", path), 0, "it is not checked, since the source leaves it out")
	withoutSource := filepath.Join(testbed.Dir(t), "policies.yaml")
	testbed.WriteFile(t, withoutSource, "haproxy_nomad:\n  entrypoints: {web: {bind: ':80'}}\n")
	withFile := alone(s.nomad.Address)
	withFile.Args = append(withFile.Args, "-f", withoutSource)
	s.expect(withFile, 0, "stops its only instance")
	s.expect(s.command("check", "-f", path), 1, "haproxy-nomad lint")

	testbed.WriteFile(t, path, `{"Job": {"ID": "a", "TaskGroups": [{"Name": "g", "Services": [{"Name": "a", "Tags":
		["traefik.http.routers.a.rule=PathRegexp(`+"`^/(a+)+$`"+`)", "traefik.http.routers.b.rule=Host(`+"`b.test`"+`)", "traefik.http.routers.b.middlewares=sso@file,shared"]}]}]}}`)
	s.expect(alone("http://"+closedPort), 1, "router a: its rule", "another job of its namespace must")
	testbed.WriteFile(t, path, `{"ID": "a", "TaskGroups": [{"Services": [{"Name": "a", "Tags": ["haproxy.domain=a.test"]},
		{"Name": "b", "PortLabel": "http", "Connect": {}, "Tags": ["haproxy.domain=b.test"]}]}]}`)
	s.expect(alone("http://"+closedPort), 1, "default/a: it would be left out: give the service a port", "default/b: it would be left out, since it uses Consul Connect")
	testbed.WriteFile(t, path, `{"service_discovery": {}}`)
	s.expect(alone("http://"+closedPort), 1, "it has no TaskGroups")
}
