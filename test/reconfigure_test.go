package test

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestRenamingASourceLosesNoRequestAndReportsTheOldNameInUse(t *testing.T) {
	s := newRoutingStack(t)
	// Without an id, a new name makes a new source.
	name := func(name string) {
		testbed.WriteFile(t, s.configFile, fmt.Sprintf("service_discovery: {nomads: [{name: %s, address: %q}]}", name, s.nomad.Address))
	}
	const before, after = "nomad-backend-old-default-web", "nomad-backend-new-default-web"
	name("old")
	s.start()
	address := s.origin().address
	s.register("default", tagged("web", "domain=shop.test"), address)
	s.waitForAnswer("shop.test", "/", http.StatusOK, address)
	s.writeOperatorConfig("  default_backend " + before + "\n")

	load := s.startLoad(s.ingress, "shop.test")
	name("new")
	s.daemon.Signal(syscall.SIGHUP)
	s.serves(after, address)
	s.eventually("the route has moved", func() error {
		return same(regexp.MustCompile(`shop.test/ (\S+)`).FindStringSubmatch(testbed.ReadFile(t, s.haproxy.RoutesMap))[1], after)
	})
	load.lostNothing()
	s.expectSoon(s.command("status"), 0, "uses backend "+before)
	s.expectSoon(s.command("check"), 1, "uses backend "+before)
}

func TestCheckAndReadinessKnowWhatRunCannotServe(t *testing.T) {
	s := newRoutingStack(t)
	s.register("default", tagged("web", "weight=300", "balance=fast"), s.origin().address)
	s.eventually("Nomad has it", func() error {
		got, _ := s.nomad.Registered("default", "web")
		return same(len(got), 1)
	})
	s.configure("haproxy_nomad: {tcp: [{bind: '"+testbed.Loopback(testbed.Port(t))+"', service: default/wbe}]}", "denylist: [web]")
	s.expect(s.command("check"), 1, "haproxy.weight", "haproxy.balance", "default/wbe", `"web" in an allowlist or denylist`)
	s.configure("", "namespace: nowhere")
	s.expect(s.command("check"), 0, `no namespace "nowhere"`)
	s.configure("", "defaults: nope")
	s.expect(s.command("check"), 1, `no defaults section named "nope"`)

	s.configure("")
	taken := s.origin()
	_, port, _ := net.SplitHostPort(taken.address)
	s.expect(s.command("check", "--port", port, "--backend-ca-file", "absent.pem"), 1, "FAIL  REST API", "FAIL  --backend-ca-file")
	s.flags = []string{"--http-bind", taken.address}
	s.expect(s.command("check"), 1, "frontend nomad-http is not written")
	s.start()
	s.converges(webBackend, "default", "web", 1)
	s.waitForProblem("frontend nomad-http is not written")
	s.rest(http.MethodGet, "/readyz", "", http.StatusServiceUnavailable)
	taken.Close()
	s.waitForProbe("/readyz")
}

func TestPathsInTheConfigFileStartAtItsFolder(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.configure("haproxy_nomad: {config_file: haproxy.cfg, master_runtime: master.sock, state_dir: state, port: " + strconv.Itoa(s.restPort) + "}")
	cmd := exec.Command(program("haproxy-nomad"), "check", "-f", s.configFile, "-b", s.haproxy.Binary)
	cmd.Env = testbed.Environment()
	s.expect(cmd, 0, "socket "+s.haproxy.MasterSocket+": reachable")
}

func TestTheManualsServiceBlockWorksAsWritten(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	block := regexp.MustCompile("(?s)```hcl\n(.*?)```").FindStringSubmatch(testbed.ReadFile(t, "../docs/tags.md"))[1]
	file := filepath.Join(s.haproxy.Dir, "job.hcl")
	testbed.WriteFile(t, file, fmt.Sprintf("job \"shop\" {\ngroup \"g\" {\nnetwork {\nport \"http\" {}\n}\n%stask \"t\" {\ndriver = \"raw_exec\"\nconfig {\ncommand = %q\n}\n}\n}\n}\n", block, program("app")))
	s.nomad.CLI("job", "run", "-detach", file)
	s.converges(backendOf("default", "shop"), "default", "shop", 1)
	if stored := testbed.ReadFile(t, s.haproxy.BackendsFile); !strings.Contains(stored, "timeout server 120000") {
		t.Errorf("the meta key has no effect on\n%s", stored)
	}
}
