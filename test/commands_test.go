package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// expect runs a command, and checks its exit status and that its output has the texts.
func (s *stack) expect(cmd *exec.Cmd, status int, texts ...string) string {
	s.Helper()
	output, got := s.finish(cmd)
	if err := judgeOutput(output, got, status, texts); err != nil {
		s.Errorf("%s: %v", cmd.Args[1], err)
	}
	return output
}

// expectSoon is expect for a command that asks the running daemon, whose view follows HAProxy's and Nomad's a moment later.
func (s *stack) expectSoon(cmd *exec.Cmd, status int, texts ...string) {
	s.Helper()
	s.eventually(cmd.Args[1]+" says what it should", func() error {
		again := exec.Command(cmd.Path, cmd.Args[1:]...)
		again.Env = cmd.Env
		output, got := s.finish(again)
		return judgeOutput(output, got, status, texts)
	})
}

func judgeOutput(output string, got, status int, texts []string) error {
	lacking := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return strings.Contains(output, text) })
	if got != status || len(lacking) > 0 {
		return fmt.Errorf("it exits with %d, want %d, and lacks %q:\n%s", got, status, lacking, output)
	}
	return nil
}

func TestPlanShowsWhatRunDoesAndChangesNothing(t *testing.T) {
	s := newRoutingStack(t)
	addresses := s.addresses(2)
	registered := func(addresses ...string) {
		s.register("default", tagged("web", "domain=shop.test", "cookie=true", "balance=uri"), addresses...)
		s.eventually("Nomad has them", func() error {
			got, _ := s.nomad.Registered("default", "web")
			return same(len(got), len(addresses))
		})
	}
	registered(addresses[0])
	unreloaded := s.noReload()
	diff := s.expect(s.command("plan"), 1, "+backend "+webBackend, "+frontend nomad-http", "+shop.test/ "+webBackend, "Would reload: new backend")
	unreloaded()
	for _, path := range []string{s.stateDir, s.haproxy.RoutesMap} {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("plan made %s", path)
		}
	}

	s.start()
	s.waitForAnswer("shop.test", "/", http.StatusOK, addresses[0])
	s.serves(webBackend, addresses[0])
	_, written, _ := strings.Cut(testbed.ReadFile(t, s.haproxy.BackendsFile), "\nbackend "+webBackend)
	if !strings.Contains(strings.ReplaceAll(diff, "\n+", "\n"), written) {
		t.Errorf("run wrote\n%s\nbut plan showed\n%s", written, diff)
	}
	s.waitForProbe("/readyz")
	s.expect(s.command("plan"), 0, "No changes")

	s.daemon.Stop()
	registered(addresses...)
	s.expect(s.command("plan"), 1, "+  server SRV_00002 "+addresses[1]+" check weight 128", "No reload")
	s.serves(webBackend, addresses[0])
	s.configure("", "address: http://"+testbed.Loopback(testbed.Port(t)))
	s.expect(s.command("plan"), 2, "reaching Nomad")
}

func TestCheckGivesTheFixForEachFailure(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{ACL: true}))
	s.expect(s.command("check"), 1, "FAIL  source "+sourceID+": token", "read-job", "FAIL  socket", "-W -S")

	s.nomad.CreateNamespace("shop")
	s.grant("shop")
	s.issueToken(0)
	s.haproxy.Start(s.haproxy.ConfigFile)
	fix := "add `-f " + s.haproxy.BackendsFile + "`"
	s.expect(s.command("check"), 1, "in namespaces: shop\n", "FAIL  backends file", fix)
	s.start()
	s.daemon.WaitForLog(fix)
	s.waitForProblem(fix)

	s.haproxy.Stop()
	s.haproxy.Start()
	s.grant("*")
	s.expectSoon(s.command("check"), 0, "in namespaces: default, shop", "event stream: allowed", "loaded by HAProxy", "there is room for")
	s.configure("", "address: http://"+testbed.Loopback(testbed.Port(t)))
	s.expect(s.command("check"), 1, "reaching Nomad", "fix: check address")
}

func TestStatusAndMetricsSayWhyAServiceGetsNoTraffic(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	good, sick := s.origin(), s.origin()
	sick.sick.Store(true)
	s.publish("web", nil, good.address)
	s.publish("web", nil, good.address, s.origin().address)
	s.register("default", tagged("cart", "check.path=/health"), sick.address)
	s.waitForHealth(sick.address, models.HealthStarting)

	s.expectSoon(s.command("status"), 0, "none of its instances takes traffic", "web.test")
	allocation := s.nomad.Allocations("default", "cart")[0].ID
	// The cause is in the words of the daemon's probe, or later of HAProxy's check.
	cause := regexp.MustCompile(`GET /health answered 503|its check got HTTP 503`)
	if output := s.expect(s.command("status", "cart"), 0, allocation[:8], "node-"); !cause.MatchString(output) {
		t.Errorf("status gives no cause:\n%s", output)
	}
	s.expect(s.command("status", "carts"), 1, "default/cart")
	var statuses []models.NomadStatus
	testbed.Must(t, json.Unmarshal([]byte(s.expect(s.command("status", "--json", "default/web"), 0)), &statuses))
	if server := statuses[0].Services[0].Servers[0]; server.Health != models.HealthUp || server.Job != "web" || server.Group != "group" {
		t.Errorf("got %+v", server)
	}

	s.rest(http.MethodGet, "/v2/service_discovery/nomad/"+sourceID+"/status", "", http.StatusOK)
	metrics := s.rest(http.MethodGet, "/metrics", "", http.StatusOK)
	for _, text := range []string{`reason="new backend"`, `allocation="` + allocation, `proxy="` + webBackend} {
		if !strings.Contains(metrics, text) {
			t.Errorf("the metrics lack %s", text)
		}
	}
	if strings.Contains(metrics, "haproxy_nomad_propagation_seconds_count 0") || !strings.Contains(metrics, "haproxy_nomad_propagation_seconds_count") {
		t.Error("no propagation was timed")
	}
}

func TestStartHAProxyNeedsNoFile(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	scrape := s.listener()
	cmd := exec.Command(program("haproxy-nomad"), "run", "--start-haproxy", "--http-bind", s.ingress, "--metrics-bind", scrape)
	cmd.Env = testbed.Environment("NOMAD_ADDR="+s.nomad.Address, "HAPROXY_NOMAD_STATE_DIR="+s.stateDir,
		"HAPROXY_NOMAD_PORT="+strconv.Itoa(s.restPort), "HAPROXY_NOMAD_HAPROXY_BIN="+s.haproxy.Binary)
	o := s.origin()
	s.register("default", tagged("web", "domain=shop.test"), o.address)
	s.startCommand(cmd)
	s.waitForAnswer("shop.test", "/", http.StatusOK, o.address)

	s.waitForAnswer("shop.test", "/logged", http.StatusOK, o.address)
	accessLine := regexp.MustCompile(`-default-web/SRV_00001 ` + o.address + ` .* shop.test "\w+ /logged`)
	s.eventually("the access log leads to the instance", func() error { return same(accessLine.MatchString(s.daemon.Log()), true) })
	if got := s.try(visit{to: scrape, url: "http://any/metrics/haproxy"}); !strings.Contains(got.body, `haproxy_backend_status{proxy="nomad-backend-nomad-default-web"`) {
		t.Errorf("HAProxy's metrics are %.500v", got)
	}
	builtIn := testbed.ReadFile(t, filepath.Join(s.stateDir, "haproxy.cfg"))
	if !strings.Contains(builtIn, "mworker-max-reloads 16") || !strings.Contains(builtIn, "hard-stop-after 1h") {
		t.Errorf("old workers are unbounded in\n%s", builtIn)
	}

	s.haproxy.MasterSocket = filepath.Join(s.stateDir, "master.sock")
	worker, err := strconv.Atoi(s.haproxy.Worker())
	testbed.Must(t, err)
	testbed.Must(t, syscall.Kill(worker, syscall.SIGKILL))
	s.daemon.WaitForLog("HAProxy has exited")
	s.waitForAnswer("shop.test", "/", http.StatusOK, o.address)

	release := s.hold(o)
	s.daemon.Signal(syscall.SIGTERM)
	s.waitForDrain()
	s.waitForAnswer("shop.test", "/", http.StatusOK, o.address)
	if got := release(); got.body != o.address {
		t.Errorf("the request in flight: %v", got)
	}
	if status := s.daemon.ExitCode(); status != 0 {
		t.Errorf("exit status %d", status)
	}
	if got := ask(s.ingress, "shop.test", "/"); got.err == nil {
		t.Errorf("HAProxy has outlived the stop: %v", got)
	}
}
