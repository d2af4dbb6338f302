package test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// replica is a daemon with an HAProxy of its own on the built-in config, in front of shop.test.
type replica struct {
	*stack
	// link leads to the program, so that a test can put another in its place.
	link string
}

func newReplica(t *testing.T, nomad *testbed.Nomad) *replica {
	r := &replica{stack: stackOn(t, nomad), link: filepath.Join(testbed.Dir(t), "haproxy-nomad")}
	testbed.Must(t, os.Symlink(program("haproxy-nomad"), r.link))
	r.haproxy.MasterSocket = filepath.Join(r.stateDir, "master.sock")
	r.configureEdge("")
	return r
}

// configureEdge takes further keys of the block haproxy_nomad.
func (r *replica) configureEdge(more string) {
	r.configure(fmt.Sprintf("haproxy_nomad:\n  entrypoints: {web: {bind: %q, health_path: /lb-health}}\n%s", r.ingress, more))
}

func (r *replica) runCommand(flags ...string) *exec.Cmd {
	cmd := exec.Command(r.link, append([]string{
		"run", "--start-haproxy", "-f", r.configFile, "-b", r.haproxy.Binary, "--state-dir", r.stateDir, "--port", strconv.Itoa(r.restPort),
	}, flags...)...)
	cmd.Env = testbed.Environment()
	return cmd
}

func (r *replica) run(flags ...string) {
	r.Helper()
	r.startCommand(r.runCommand(flags...))
	r.waitForAnswer("shop.test", "/", http.StatusOK, "")
}

func startShop(t *testing.T) (*replica, *origin) {
	t.Parallel()
	r := newReplica(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	o := r.origin()
	r.register("default", routed("shop", "shop.test"), o.address)
	// The service is then there from HAProxy's start, and takes no reload.
	r.waitForRegistrations("default", "shop", 1)
	return r, o
}

func (s *stack) waitForDrain() {
	s.Helper()
	s.eventually("/readyz fails", func() error {
		status, _, err := s.tryREST(http.MethodGet, "/readyz", "")
		if err != nil {
			return err
		}
		return same(status, http.StatusServiceUnavailable)
	})
}

func TestAnOpenStreamDoesNotCloseThePortsEarly(t *testing.T) {
	r, o := startShop(t)
	r.run()
	release := r.hold(o)
	r.daemon.Signal(syscall.SIGTERM)
	r.waitForDrain()
	// The daemon waits 10 s for the stream, and these take about one.
	r.startLoad(r.ingress, "shop.test").lostNothing()
	testbed.Must(t, same(r.daemon.ExitCode(), 0))
	if got := release(); got.err == nil {
		t.Errorf("the stream has outlived the stop: %v", got)
	}
}

// silenceMaster makes the master socket refuse connections, as it does while the master executes itself anew.
func (r *replica) silenceMaster() (restore func()) {
	r.waitForProbe("/readyz")
	// Once it answers, the master has finished its start, and does not bind the socket again.
	r.haproxy.Worker()
	socket := r.haproxy.MasterSocket
	testbed.Must(r.T, os.Rename(socket, socket+".away"))
	return func() { testbed.Must(r.T, os.Rename(socket+".away", socket)) }
}

func TestAStopWaitsForAMasterThatDoesNotAnswer(t *testing.T) {
	r, o := startShop(t)
	r.run()
	release := r.hold(o)
	restore := r.silenceMaster()
	r.daemon.Signal(syscall.SIGTERM)
	r.waitForDrain()
	for range 3 {
		r.startLoad(r.ingress, "shop.test").lostNothing()
	}
	restore()
	testbed.Must(t, same(release().body, o.address))
	testbed.Must(t, same(r.daemon.ExitCode(), 0))
}

func TestAMasterThatDoesNotAnswerIsTakenOverAndNotDoubled(t *testing.T) {
	r, _ := startShop(t)
	r.run()
	restore := r.silenceMaster()
	r.daemon.Kill()
	r.run()
	r.daemon.WaitForLog("waiting for the running HAProxy to answer")
	restore()
	r.daemon.WaitForLog("took over the running HAProxy")
	r.daemon.Stop()
	if got := ask(r.ingress, "shop.test", "/"); got.err == nil {
		t.Errorf("an HAProxy has outlived the stop: %v", got)
	}
}

func TestAChangedBuiltInConfigIsLoadedAlsoAfterAStartThatFailed(t *testing.T) {
	r, _ := startShop(t)
	r.run()
	r.waitForProbe("/readyz")
	worker := r.haproxy.Worker()
	r.daemon.Kill()
	// This start writes the config, and then finds its port taken.
	failing := r.runCommand("--access-log-format", "json", "--metrics-bind", r.ingress)
	r.expect(failing, 1, "--metrics-bind")
	r.run("--access-log-format", "json")
	r.eventually("HAProxy has reloaded", func() error { return same(r.haproxy.Worker() != worker, true) })
}

func TestADrainThatWasCutShortEndsWithTheNextDaemon(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.configure(fmt.Sprintf("haproxy_nomad:\n  entrypoints: {web: {bind: %q, health_path: /lb-health}}\n", s.ingress))
	s.start("--drain-time", "1m")
	s.waitForAnswer("any", "/lb-health", http.StatusOK, "")
	s.daemon.Signal(syscall.SIGTERM)
	s.waitForAnswer("any", "/lb-health", http.StatusServiceUnavailable, "")
	s.daemon.Kill()
	s.start("--drain-time", "1s")
	s.waitForAnswer("any", "/lb-health", http.StatusOK, "")
}

func TestAKeptConnectionGetsNoErrorAtAStop(t *testing.T) {
	r, _ := startShop(t)
	r.run()
	var kept []net.Conn
	status := func(conn net.Conn) (int, error) {
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n")
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return 0, err
		}
		defer reply.Body.Close()
		_, err = io.Copy(io.Discard, reply.Body)
		return reply.StatusCode, err
	}
	for range 10 {
		conn, err := net.Dial("tcp", r.ingress)
		testbed.Must(t, err)
		defer conn.Close()
		_, err = status(conn)
		testbed.Must(t, err)
		kept = append(kept, conn)
	}
	r.daemon.Signal(syscall.SIGTERM)
	r.eventually("the port is closed", func() error { return same(ask(r.ingress, "shop.test", "/").err != nil, true) })
	for _, conn := range kept {
		// A client opens another connection if this one is closed, but takes a status for the app's.
		if got, err := status(conn); err == nil && got != http.StatusOK {
			t.Errorf("a kept connection gets %d", got)
		}
	}
	if r.daemon.ExitCode(); strings.Contains(r.daemon.Log(), "may get 503") {
		t.Error("HAProxy has refused a command")
	}
}

func TestReplicasThatDrainInTurnLoseNoRequest(t *testing.T) {
	first, _ := startShop(t)
	replicas := []*replica{first, newReplica(t, first.nomad)}
	balancer, entrance := testbed.NewHAProxy(t), first.listener()
	// Without retries, any request that meets a stopping replica fails.
	config := testbed.BaseConfig + "listen front\n  bind " + entrance + "\n  retries 0\n  option httpchk GET /lb-health\n"
	for i, r := range replicas {
		r.run("--drain-time", "6s")
		config += fmt.Sprintf("  server replica%d %s check inter 500ms fall 2 rise 1\n", i, r.ingress)
	}
	testbed.WriteFile(t, balancer.ConfigFile, config+"  timeout check 10s\n")
	balancer.Start()
	load := first.startLoad(entrance, "shop.test")
	for _, r := range replicas {
		r.daemon.Signal(syscall.SIGTERM)
		r.waitForDrain()
		r.waitForAnswer("any", "/lb-health", http.StatusServiceUnavailable, "")
		testbed.Must(t, same(r.daemon.ExitCode(), 0))
		r.run("--drain-time", "6s")
		r.eventually("the balancer has both again", func() error { return same(strings.Count(balancer.Command("show stat front 4 -1"), ",UP,"), 2) })
	}
	load.lostNothing()
}

func TestSIGUSR2ReplacesTheDaemonAndNotHAProxy(t *testing.T) {
	r, o := startShop(t)
	r.run()
	worker, load := r.haproxy.Worker(), r.startLoad(r.ingress, "shop.test")
	release := r.hold(o)
	pointAt := func(path string) {
		testbed.Must(t, os.Remove(r.link))
		testbed.Must(t, os.Symlink(path, r.link))
	}

	pointAt("/bin/true")
	r.daemon.Signal(syscall.SIGUSR2)
	r.daemon.WaitForLog("it is no haproxy-nomad that can take over")
	pointAt(program("haproxy-nomad"))
	r.configureEdge("  polices: {}\n")
	r.daemon.Signal(syscall.SIGUSR2)
	r.daemon.WaitForLog("polices")
	r.configureEdge(fmt.Sprintf("  metrics_bind: 192.0.2.1:%d\n", r.restPort))
	r.daemon.Signal(syscall.SIGUSR2)
	r.daemon.WaitForLog("cannot assign requested address")
	r.configure(fmt.Sprintf("haproxy_nomad:\n  entrypoints: {web: {bind: %q, tls: true}}\n  acme_email: a@b.test\n  acme_directory: https://127.0.0.1:1/\n  acme_ca_file: missing.pem\n", r.ingress))
	r.daemon.Signal(syscall.SIGUSR2)
	r.daemon.WaitForLog("missing.pem")
	r.waitForProbe("/readyz")

	// SIGHUP would not apply this setting.
	scrape := r.listener()
	r.configureEdge("  metrics_bind: " + scrape + "\n")
	r.daemon.Signal(syscall.SIGUSR2)
	r.daemon.WaitForLog("took over the running HAProxy")
	r.await(visit{to: scrape, url: "http://any/metrics", status: http.StatusOK})
	second := r.origin()
	r.register("default", routed("shop", "shop.test"), o.address, second.address)
	r.waitForAnswer("shop.test", "/", http.StatusOK, second.address)
	load.lostNothing()
	testbed.Must(t, same(release().body, o.address))
	testbed.Must(t, same(r.haproxy.Worker(), worker))
}

func TestAMovedMasterSocketLeavesNoSecondHAProxy(t *testing.T) {
	r, _ := startShop(t)
	r.run()
	r.waitForProbe("/readyz")
	r.configureEdge("  master_runtime: " + filepath.Join(r.stateDir, "moved.sock") + "\n")
	r.daemon.Signal(syscall.SIGUSR2)
	r.daemon.WaitForLog("so it is started anew")
	r.waitForProbe("/readyz")
	r.daemon.Stop()
	if got := ask(r.ingress, "shop.test", "/"); got.err == nil {
		t.Errorf("an HAProxy has outlived the stop: %v", got)
	}
}

func TestHAProxyOutlivesACrashAndStopsWithTheNextDaemon(t *testing.T) {
	r, o := startShop(t)
	r.run()
	worker, load := r.haproxy.Worker(), r.startLoad(r.ingress, "shop.test")
	release := r.hold(o)
	r.daemon.Kill()
	load.run(50)
	r.run()
	r.daemon.WaitForLog("took over the running HAProxy")
	r.waitForProbe("/readyz")
	load.lostNothing()
	testbed.Must(t, same(release().body, o.address))
	testbed.Must(t, same(r.haproxy.Worker(), worker))
	r.daemon.Stop()
	if got := ask(r.ingress, "shop.test", "/"); got.err == nil {
		t.Errorf("HAProxy has outlived the stop: %v", got)
	}
}

func TestTheBuiltInConfigMakesBackendsWithoutAReload(t *testing.T) {
	r, o := startShop(t)
	r.haproxy.Binary = testbed.OptionalProgram(t, "NEW_HAPROXY_BIN", "haproxy-3.4")
	r.register("default", routed("auth", "auth.test"), r.authService().Listener.Addr().String())
	testbed.WriteFile(t, filepath.Join(r.haproxy.Dir, "503.html"), "sorry")
	r.configureEdge(`  policies:
    office: {allow: [127.0.0.6]}
    staff: {basic_auth: {users: ["` + annsLine + `"]}}
    sso: {forward_auth: {service: default/auth, path: /check}}
    fair: {rate_limit: {requests: 1000, per: 1s}}
    api: {cors: {origins: ["https://a.test"]}, response_headers: {X-A: b}, request_headers: {X-B: c}}
    pages: {error_pages: {503: 503.html}}
    packed: {compress: true}
`)
	statuses := map[string]int{"office": 403, "staff": 401, "sso": 302, "fair": 200, "api": 200, "pages": 200, "packed": 200}
	serve := func(name, policy string) {
		service := tagged(name, "domain="+name+".test", "policies="+policy)
		service.Checks = testbed.HTTPCheck("/health/"+name, time.Second)
		r.register("default", service, o.address)
	}
	for policy := range statuses {
		serve("first-"+policy, policy)
	}
	r.run()
	for policy, status := range statuses {
		r.waitForAnswer("first-"+policy+".test", "/", status, "")
	}
	r.waitForProbe("/readyz")
	defer r.noReload()()
	r.register("default", routed("plain", "plain.test"), o.address)
	r.waitForAnswer("plain.test", "/", http.StatusOK, o.address)
	for policy, status := range statuses {
		serve("second-"+policy, policy)
		r.waitForAnswer("second-"+policy+".test", "/", status, "")
	}
	r.await(visit{url: "http://second-staff.test", sends: []string{annsLogin}, status: http.StatusOK})
	testbed.Must(t, same(r.waitForAnswer("second-api.test", "/", http.StatusOK, o.address).header.Get("X-A"), "b"))
}
