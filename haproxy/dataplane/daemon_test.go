package dataplane

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func buildDaemon(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "haproxy-nomad")
	if output, err := exec.Command("go", "build", "-o", program, "../../cmd/haproxy-nomad").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

// The built daemon between a real Nomad, a Data Plane API and a real HAProxy.
func TestTheDaemonDrivesADataPlaneAPI(t *testing.T) {
	nomad := testbed.StartNomad(t, testbed.NomadOptions{})
	program := buildDaemon(t)
	serve := func(t *testing.T, body string) {
		origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }))
		t.Cleanup(origin.Close)
		service := testbed.Service{Name: "web", Tags: []string{"haproxy.domain=web.test"}}
		nomad.Run(testbed.Job{ID: "web", Services: testbed.At(service, origin.Listener.Addr().String())})
	}
	onEveryAPI(t, func(t *testing.T, start startAPI) {
		h := startHAProxy(t, operatorConfig(t))
		url, bind, stateDir := start(t, h), testbed.Loopback(testbed.Port(t)), testbed.Dir(t)
		command := func(name string) *testbed.Process {
			cmd := exec.Command(program, name, "--dataplane-url", url, "--dataplane-user", testUser, "--dataplane-password", testPassword,
				"--http-bind", bind, "--state-dir", stateDir, "--port", strconv.Itoa(testbed.Port(t)))
			cmd.Env = testbed.Environment("NOMAD_ADDR=" + nomad.Address)
			return testbed.Start(t, cmd)
		}
		expect := func(want string) {
			testbed.Eventually(t, "web.test answers "+want, func() error { return expectBody(bind, "web.test", want) })
		}

		serve(t, "first")
		if plan := command("plan"); plan.ExitCode() != 1 || !strings.Contains(plan.Log(), "+frontend nomad-http") {
			t.Fatalf("plan says:\n%s", plan.Log())
		}
		if check := command("check"); check.ExitCode() != 0 {
			t.Fatalf("check says:\n%s", check.Log())
		}
		if stored, err := connect(t, url).find(t.Context(), request{path: mapsStorage}, routesFile); stored != "" || err != nil {
			t.Errorf("plan or check has uploaded %q (%v)", stored, err)
		}

		daemon := command("run")
		expect("first")
		reloads := h.Reloads()
		serve(t, "second")
		expect("second")
		daemon.Stop()
		serve(t, "third")
		command("run")
		expect("third")
		if now := h.Reloads(); now != reloads {
			t.Errorf("%d more reloads", now-reloads)
		}
	})
}

func expectBody(address, host, want string) error {
	request, err := http.NewRequest(http.MethodGet, "http://"+address, nil)
	if err != nil {
		return err
	}
	request.Host, request.Close = host, true
	reply, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); err != nil || string(body) != want {
		return fmt.Errorf("got %s %.60q: %w", reply.Status, body, err)
	}
	return nil
}
