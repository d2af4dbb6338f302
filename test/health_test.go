package test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// nomadPasses waits until Nomad has made every check of a job's one allocation, and gives its verdict.
func (s *stack) nomadPasses(job string) (passes bool) {
	s.Helper()
	s.eventually("Nomad has checked "+job, func() error {
		var results map[string]struct{ Status string }
		for _, allocation := range s.nomad.Allocations("default", job) {
			if err := s.nomad.Try(http.MethodGet, "/v1/client/allocation/"+allocation.ID+"/checks", nil, &results); err != nil {
				return err
			}
		}
		text := fmt.Sprint(results)
		passes = !strings.Contains(text, "failure")
		return same(len(results) > 0 && !strings.Contains(text, "pending"), true)
	})
	return passes
}

func (s *stack) serverOf(service string) (server models.ServerStatus) {
	for _, described := range s.status().Services {
		if described.Service == service && len(described.Servers) > 0 {
			server = described.Servers[0]
		}
	}
	return server
}

// shape is a job's checks, and an app whose answer to them depends on whether it is well.
type shape struct {
	checks []testbed.Check
	// answer gives a status, or 0 for a redirect to /target.
	answer func(r *http.Request, well bool) int
	judge  models.Judge
	ip     string
}

func statusIf(passes bool) int {
	if passes {
		return http.StatusOK
	}
	return http.StatusServiceUnavailable
}

func shapes() map[string]shape {
	get := func(path string) testbed.Check { return testbed.HTTPCheck(path, time.Second)[0] }
	with := func(check testbed.Check, change func(*testbed.Check)) []testbed.Check {
		change(&check)
		return []testbed.Check{check}
	}
	header := func(name, value string) []testbed.Check {
		return with(get("/health"), func(c *testbed.Check) { c.Header = map[string][]string{name: {value}} })
	}
	ownHost := func(r *http.Request, well bool) int {
		return statusIf(well && r.Host == r.Context().Value(http.LocalAddrContextKey).(net.Addr).String())
	}
	const text = `a "b" 'c' #d %[env(PATH)] \e`
	return map[string]shape{
		"plain": {checks: []testbed.Check{get("/health")}, judge: models.JudgeHAProxy, answer: func(_ *http.Request, well bool) int { return statusIf(well) }},
		"two": {
			checks: []testbed.Check{get("/health/alive"), get("/health/ready"), {Type: "tcp", Interval: time.Second, Timeout: time.Second}}, judge: models.JudgeHAProxy,
			answer: func(r *http.Request, well bool) int { return statusIf(well || r.URL.Path == "/health/alive") },
		},
		"header": {
			checks: header("X-Probe", text), judge: models.JudgeHAProxy,
			answer: func(r *http.Request, well bool) int { return statusIf(well && r.Header.Get("X-Probe") == text) },
		},
		"secret": {
			checks: header("Authorization", "Bearer hush"), judge: models.JudgeNomad,
			answer: func(r *http.Request, well bool) int {
				return statusIf(well && r.Header.Get("Authorization") == "Bearer hush")
			},
		},
		"body": {
			checks: with(get("/health"), func(c *testbed.Check) { c.Method, c.Body = http.MethodPost, text }), judge: models.JudgeHAProxy,
			answer: func(r *http.Request, well bool) int {
				body, _ := io.ReadAll(r.Body)
				return statusIf(well && string(body) == text)
			},
		},
		"interpolated": {
			checks: []testbed.Check{get("/health/${NOMAD_GROUP_NAME}")}, judge: models.JudgeNomad,
			answer: func(r *http.Request, well bool) int { return statusIf(well && r.URL.Path == "/health/group") },
		},
		"redirect": {
			checks: []testbed.Check{get("/health")}, judge: models.JudgeNomad,
			answer: func(r *http.Request, well bool) int {
				if r.URL.Path == "/health" {
					return 0
				}
				return statusIf(well)
			},
		},
		"late-redirect": {
			checks: []testbed.Check{get("/health")}, judge: models.JudgeHAProxy,
			answer: func(r *http.Request, well bool) int {
				if r.URL.Path == "/health" && !well {
					return 0
				}
				return statusIf(well)
			},
		},
		"agent": {
			checks: []testbed.Check{get("/health")}, judge: models.JudgeHAProxy,
			answer: func(r *http.Request, well bool) int { return statusIf(well && r.UserAgent() != "") },
		},
		"hints": {checks: []testbed.Check{get("/health/hints")}, judge: models.JudgeNomad, answer: func(_ *http.Request, well bool) int { return statusIf(well) }},
		"dots": {
			checks: []testbed.Check{get("/health/../health/x")}, judge: models.JudgeNomad,
			answer: func(r *http.Request, well bool) int { return statusIf(well && r.URL.Path == "/health/x") },
		},
		"host":  {checks: []testbed.Check{get("/health")}, judge: models.JudgeHAProxy, answer: ownHost},
		"host6": {checks: []testbed.Check{get("/health")}, judge: models.JudgeHAProxy, answer: ownHost, ip: "::1"},
	}
}

func TestWhoIsServedIsWhomNomadCallsHealthy(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	var sick atomic.Bool
	all := shapes()
	for name, shape := range all {
		o := s.unstartedOrigin(cmp.Or(shape.ip, "127.0.0.1"))
		o.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/" {
				return
			}
			if r.URL.Path == "/health/hints" {
				w.WriteHeader(http.StatusEarlyHints)
			}
			if status := shape.answer(r, !sick.Load()); status != 0 {
				w.WriteHeader(status)
			} else {
				http.Redirect(w, r, "/target", http.StatusMovedPermanently)
			}
		})
		o.Start()
		service := routed(name, name+".test")
		service.Checks = shape.checks
		s.register("default", service, o.address)
	}
	for round, well := range []bool{true, false, true} {
		sick.Store(!well)
		for name, shape := range all {
			s.eventually("Nomad's verdict on "+name+" is the app's", func() error { return same(s.nomadPasses(name), well) })
			s.waitForAnswer(name+".test", "/", statusIf(well), "")
			if round == 0 {
				s.eventually("the status names the judge of "+name, func() error { return same(s.serverOf(name).DecidedBy, shape.judge) })
			}
		}
		if round == 0 {
			s.eventually("HAProxy's own checks pass", func() error { return same(strings.Count(s.haproxy.Command("show stat -1 4 -1"), ",L7OK,"), len(all)-3) })
		}
	}
	testbed.Must(t, same(s.storedCount("hush"), 0))
}

func TestACheckOnAnotherHostNetwork(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{Config: "client {\n host_network \"other\" {\n cidr = \"::1/128\"\n }\n}"}))
	s.haproxy.Start()
	s.start("--http-bind", s.ingress)
	service := routed("web", "web.test")
	service.Checks = testbed.HTTPCheck("/health", time.Second)
	service.Checks[0].PortLabel = "admin"
	job := appJob("web", 1, service)
	job.OtherPorts, job.Command = []string{"admin"}, "/bin/sh"
	job.Args = []string{"-c", "NOMAD_ADDR_http=[::1]:$NOMAD_PORT_admin " + program("app") + " & exec " + program("app")}
	s.nomad.Run(job)
	s.waitForAnswer("web.test", "/", http.StatusOK, "")
	testbed.Must(t, same(s.serverOf("web").DecidedBy, models.JudgeNomad))
}

func TestARestartedTaskIsANewInstance(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	o, service := s.origin(), routed("web", "web.test")
	service.Checks = testbed.HTTPCheck("/health", time.Hour)
	s.register("default", service, o.address)
	s.waitForAnswer("web.test", "/", http.StatusOK, o.address)
	s.waitForOneWorker()
	// HAProxy would not check again for an hour.
	s.haproxy.Command("disable health " + webBackend + "/SRV_00001")
	o.sick.Store(true)
	allocation := s.nomad.Allocations("default", "web")[0].ID
	s.eventually("the task restarts", func() error {
		return s.nomad.Try(http.MethodPost, "/v1/client/allocation/"+allocation+"/restart", map[string]string{"TaskName": "task"}, nil)
	})
	s.serves(webBackend)
	o.sick.Store(false)
	s.waitForAnswer("web.test", "/", http.StatusOK, o.address)
}

func TestARestartedTaskWaitsForNomadsVerdict(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	restarting, other, service := s.origin(), s.origin(), routed("web", "web.test")
	// Only Nomad can make this check, and a restart does not hasten it.
	service.Checks = testbed.HTTPCheck("/health/${NOMAD_GROUP_NAME}", 4*time.Second)
	s.nomad.Run(testbed.Job{ID: "restarting", Services: testbed.At(service, restarting.address)})
	s.nomad.Run(testbed.Job{ID: "other", Services: testbed.At(service, other.address)})
	s.serves(webBackend, restarting.address, other.address)
	allocation := s.nomad.Allocations("default", "restarting")[0].ID
	// Nomad dates a verdict to the second, so one from the second of the restart would count.
	s.eventually("the restarted task is out", func() error {
		if _, err := s.agrees(webBackend, []string{other.address}); err == nil {
			return nil
		}
		return errors.Join(errors.New("it serves"), s.nomad.Try(http.MethodPost, "/v1/client/allocation/"+allocation+"/restart", map[string]string{"TaskName": "task"}, nil))
	})
}

func TestASlowFirstCheckLosesNoRequest(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	first, slow, service := s.origin(), s.origin(), routed("web", "web.test")
	service.Checks = testbed.HTTPCheck("/health", 10*time.Second)
	slow.only.Store(new(func(*http.Request) bool {
		<-time.After(1300 * time.Millisecond) // The app's own slowness.
		return true
	}))
	s.register("default", service, first.address)
	s.waitForAnswer("web.test", "/", http.StatusOK, first.address)
	traffic := s.startLoad(s.ingress, "web.test")
	s.register("default", service, slow.address)
	s.serves(webBackend, slow.address)
	traffic.lostNothing()
}

func TestInstancesOfANodeThatIsTakenForDownServeOn(t *testing.T) {
	t.Parallel()
	server := testbed.StartNomad(t, testbed.NomadOptions{
		ACL: true, Config: "server {\n heartbeat_grace = \"3s\"\n min_heartbeat_ttl = \"1s\"\n}",
	})
	node := testbed.StartNomad(t, testbed.NomadOptions{Join: server, ClientOnly: true})
	s := stackOn(t, server)
	s.grant("*")
	s.issueToken(0)
	s.haproxy.Start()
	s.start("--http-bind", s.ingress)
	server.MakeOwnNodeIneligible()
	o := s.origin()
	s.register("default", routed("web", "web.test"), o.address)
	retired := s.register("default", routed("retired", "retired.test"), o.address)
	s.waitForAnswer("web.test", "/", http.StatusOK, o.address)
	s.waitForAnswer("retired.test", "/", http.StatusOK, o.address)
	traffic := s.startLoad(s.ingress, "web.test")
	node.Signal(syscall.SIGSTOP)
	defer node.Signal(syscall.SIGCONT)
	s.waitForRegistrations("default", "web", 0)
	s.waitForProblem("default/web", "calls the node of its instances down")
	s.waitForProblem("default/retired", "calls the node of its instances down")
	s.nomad.StopJob(retired)
	s.waitForAnswer("retired.test", "/", http.StatusServiceUnavailable, "")
	s.expect(s.command("release", "retired.test"), 0)
	traffic.lostNothing()

	other := s.origin()
	node.Signal(syscall.SIGCONT)
	s.register("default", routed("web", "web.test"), other.address)
	s.serves(webBackend, other.address)
	s.waitForNoProblem()
}

func TestFallbackAddressesOnThreeServers(t *testing.T) {
	t.Parallel()
	first := testbed.StartNomad(t, testbed.NomadOptions{})
	// A frozen server would sit on the evaluation that it has taken for a minute.
	follower := testbed.NomadOptions{Join: first, Config: "server { num_schedulers = 0 }"}
	second, third := testbed.StartNomad(t, follower), testbed.StartNomad(t, follower)
	s := stackOn(t, first)
	allVote := func() error {
		var raft struct{ Servers []struct{ Voter bool } }
		err := first.Try(http.MethodGet, "/v1/operator/raft/configuration", nil, &raft)
		return errors.Join(err, same(fmt.Sprint(raft.Servers), "[{true} {true} {true}]"))
	}
	s.eventually("all three vote", allVote)
	s.haproxy.Start()
	s.configure("", "address: "+second.Address, "fallback_addresses: ['"+third.Address+"', '"+first.Address+"']")
	s.start()
	addresses := s.addresses(4)
	s.web(addresses[:2]...)
	var registrations []struct {
		ID   string
		Port int
	}
	first.Call(http.MethodGet, "/v1/service/web", nil, &registrations)

	// Nomad's client may be talking to the frozen server too, so the change must not need it, and the freeze must be short.
	second.Signal(syscall.SIGSTOP)
	first.Call(http.MethodDelete, "/v1/service/web/"+registrations[0].ID, nil, nil)
	s.serves(webBackend, testbed.Loopback(registrations[1].Port))
	s.daemon.WaitForLog("now using")
	second.Signal(syscall.SIGCONT)
	s.eventually("all three vote again", allVote)

	// The first has led so far.
	first.Stop()
	s.eventually("another server leads", func() error { return third.Try(http.MethodGet, "/v1/jobs", nil, nil) })
	first.Restart()
	s.web(addresses[2])
	if lines := strings.Split(s.daemon.Log(), "now using "); strings.HasPrefix(lines[len(lines)-1], third.Address) {
		third.Kill()
	} else {
		second.Kill()
	}
	s.eventually("the cluster has a leader", func() error {
		return first.Try(http.MethodPost, "/v1/namespace/any", map[string]string{"Name": "any"}, nil)
	})
	s.web(addresses[3])
	s.waitForNoProblem()
	s.expectSoon(s.command("check"), 0, "one of its agents can't be used")
}

func TestAStreamForEachNamespaceWhereTheOneForAllIsRefused(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	relay := s.startRelay()
	relay.namedStreamsOnly.Store(true)
	s.start()
	s.waitForMode(models.WatchStream)
	address := s.origin().address
	s.nomad.CreateNamespace("later")
	s.register("later", testbed.Service{Name: "web"}, address)
	s.serves(backendOf("later", "web"), address)
	s.eventually("both namespaces have a stream", func() error { return same(relay.streams.Load() >= 3, true) })
	s.web(address)
	s.waitForMode(models.WatchStream)
}

func TestAShellInWhichNomadWorks(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.haproxy.Start()
	target, err := url.Parse(s.nomad.Address)
	testbed.Must(t, err)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "p:w" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.Header.Del("Authorization")
		(&httputil.ReverseProxy{Rewrite: func(p *httputil.ProxyRequest) { p.SetURL(target) }, ErrorLog: log.New(io.Discard, "", 0)}).ServeHTTP(w, r)
	})
	ca, secure, local := testbed.NewCA(t), httptest.NewUnstartedServer(handler), httptest.NewUnstartedServer(handler)
	secure.TLS, secure.Config.ErrorLog = ca.Config("nomad"), log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	socket := filepath.Join(testbed.Dir(t), "nomad.sock")
	local.Listener.Close()
	local.Listener, err = net.Listen("unix", socket)
	testbed.Must(t, err)
	local.Start()
	defer local.Close()

	check := func(status int, want string, variables ...string) {
		t.Helper()
		cmd := s.command("check", "--file=")
		cmd.Env = append(append(cmd.Env, "NOMAD_HTTP_AUTH=me:p:w", "NOMAD_ADDR="+secure.URL), variables...)
		s.expect(cmd, status, want)
	}
	check(1, "unknown authority")
	check(0, "reachable at https", "NOMAD_CAPATH="+filepath.Dir(ca.File))
	check(0, "is not verified", "NOMAD_SKIP_VERIFY=true")
	check(0, "reachable at unix://"+socket, "NOMAD_ADDR=unix:"+socket)
}
