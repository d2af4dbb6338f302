package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/spectest"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const sourceID = "b40eb63b-2fb2-4996-b870-20f50ca173de"

// stack is a daemon with its HAProxy, in front of a Nomad.
type stack struct {
	*testing.T
	nomad   *testbed.Nomad
	haproxy *testbed.HAProxy
	daemon  *testbed.Process

	// entrance is the operator's frontend, which takes the Host for a backend's name.
	entrance string
	// ingress is where tests that route by tags point --http-bind.
	ingress    string
	restPort   int
	stateDir   string
	configFile string
	flags      []string
	// checked holds each exchange with the daemon against the specification.
	checked http.RoundTripper
}

// newStack starts Nomad and HAProxy. The test starts the daemon.
func newStack(t *testing.T, options testbed.NomadOptions) *stack {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, options))
	s.haproxy.Start()
	return s
}

// stackOn prepares the files of an HAProxy and a daemon, and starts neither.
func stackOn(t *testing.T, nomad *testbed.Nomad) *stack {
	s := &stack{
		T: t, nomad: nomad, haproxy: testbed.NewHAProxy(t), restPort: testbed.Port(t), stateDir: filepath.Join(testbed.Dir(t), "state"),
		entrance: testbed.Loopback(testbed.Port(t)), ingress: testbed.Loopback(testbed.Port(t)), checked: spectest.Transport(t, nil),
	}
	s.configFile = filepath.Join(s.haproxy.Dir, "haproxy-nomad.yaml")
	s.writeOperatorConfig("")
	s.configure("")
	return s
}

// configure writes a config file with one unnamed source. Each of the fields is
// "key: value"; rest holds further top-level blocks.
func (s *stack) configure(rest string, fields ...string) {
	if !slices.ContainsFunc(fields, func(field string) bool { return strings.HasPrefix(field, "address:") }) {
		fields = append(fields, "address: "+s.nomad.Address)
	}
	fields = append(fields, "id: "+sourceID, "retry_timeout: 1")
	testbed.WriteFile(s, s.configFile, "service_discovery:\n  nomads:\n    - "+strings.Join(fields, "\n      ")+"\n"+rest)
}

func (s *stack) command(name string, args ...string) *exec.Cmd {
	h := s.haproxy
	cmd := exec.Command(program("haproxy-nomad"), slices.Concat([]string{
		name, "-f", s.configFile, "-c", h.ConfigFile, "-m", h.MasterSocket, "-b", h.Binary, "-d", "200ms",
		"--state-dir", s.stateDir, "--port", strconv.Itoa(s.restPort),
	}, s.flags, args)...)
	cmd.Env = testbed.Environment()
	return cmd
}

// finish runs a command to its end.
func (s *stack) finish(cmd *exec.Cmd) (output string, status int) {
	s.Helper()
	process := testbed.Start(s, cmd)
	status = process.ExitCode()
	return process.Log(), status
}

// start runs the daemon, with more flags from now on, and waits until it answers.
func (s *stack) start(flags ...string) {
	s.Helper()
	s.flags = append(s.flags, flags...)
	s.startCommand(s.command("run"))
}

func (s *stack) startCommand(cmd *exec.Cmd) {
	s.Helper()
	daemon := testbed.Start(s, cmd)
	s.daemon = daemon
	s.Cleanup(func() {
		daemon.Stop()
		if log := daemon.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic:") {
			s.Errorf("the daemon's output:\n%s", log)
		}
	})
	s.waitForProbe("/healthz")
}

func (s *stack) waitForProbe(path string) {
	s.Helper()
	s.eventually("the daemon answers "+path, func() error {
		if status, body, err := s.tryREST(http.MethodGet, path, ""); err != nil || status != http.StatusOK {
			return fmt.Errorf("%d %s: %w", status, body, err)
		}
		return nil
	})
}

func (s *stack) tryREST(method, path, body string) (int, string, error) {
	request, err := http.NewRequest(method, "http://"+testbed.Loopback(s.restPort)+path, strings.NewReader(body))
	testbed.Must(s, err)
	request.SetBasicAuth("admin", "letmein")
	if request.Close = true; body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	reply, err := s.checked.RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text), err
}

func (s *stack) rest(method, path, body string, want int) string {
	s.Helper()
	status, text, err := s.tryREST(method, path, body)
	if err != nil || status != want {
		s.Fatalf("%s %s: %d %s (%v), want %d", method, path, status, text, err, want)
	}
	return text
}

func (s *stack) status() (status models.NomadStatus) {
	s.Helper()
	testbed.Must(s, json.Unmarshal([]byte(s.rest(http.MethodGet, "/v3/service_discovery/nomad/"+sourceID+"/status", "", http.StatusOK)), &status))
	return status
}

func (s *stack) waitForMode(mode models.WatchMode) {
	s.Helper()
	s.eventually("the watch mode is "+string(mode), func() error { return same(s.status().WatchMode, mode) })
}

// converges waits until Nomad has count instances, and HAProxy and the file have the same.
func (s *stack) converges(backend, namespace, service string, count int) (slots map[string]string) {
	s.Helper()
	s.eventually(fmt.Sprintf("Nomad, the file and HAProxy agree on %d instances of %s", count, service), func() error {
		registered, err := s.nomad.Registered(namespace, service)
		if err = errors.Join(err, same(len(registered), count)); err == nil {
			slots, err = s.agrees(backend, registered)
		}
		return err
	})
	return slots
}

// register runs a job of one service at fixed addresses. Running it again changes them in place.
func (s *stack) register(namespace string, service testbed.Service, addresses ...string) testbed.Job {
	s.Helper()
	job := testbed.Job{ID: service.Name, Namespace: namespace, Services: testbed.At(service, addresses...)}
	s.nomad.Run(job)
	return job
}

// web registers default/web, which most tests use, and waits until it is served.
func (s *stack) web(addresses ...string) map[string]string {
	s.Helper()
	s.register("default", testbed.Service{Name: "web"}, addresses...)
	return s.serves(webBackend, addresses...)
}

// waitForRegistrations waits until Nomad has count instances of a service.
func (s *stack) waitForRegistrations(namespace, service string, count int) {
	s.Helper()
	s.eventually(fmt.Sprintf("Nomad has %d instances of %s", count, service), func() error {
		registered, err := s.nomad.Registered(namespace, service)
		return errors.Join(err, same(len(registered), count))
	})
}

// confirmedWorker waits until the daemon has finished any reload, and returns the worker.
func (s *stack) confirmedWorker() (worker string) {
	s.Helper()
	s.eventually("the daemon knows the newest worker", func() error {
		worker = s.haproxy.Worker()
		return same(s.status().HAProxy.Worker, worker)
	})
	return worker
}

func newRoutingStack(t *testing.T) *stack {
	s := newStack(t, testbed.NomadOptions{})
	s.flags = []string{"--http-bind", s.ingress}
	return s
}

// publish registers a service under the host name.test, and waits until those addresses serve.
func (s *stack) publish(name string, tags []string, addresses ...string) {
	s.Helper()
	s.register("default", tagged(name, append(tags, "domain="+name+".test")...), addresses...)
	s.serves(backendOf("default", name), addresses...)
	s.waitForAnswer(name+".test", "/", http.StatusOK, "")
}
