package test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// waitForVersion waits until a job has count instances and all answer with a version.
func (s *stack) waitForVersion(address, host, version string, count int) {
	s.Helper()
	s.eventually(fmt.Sprintf("%d instances answer as %s", count, version), func() error {
		seen := map[string]bool{}
		for range 4 * count {
			got := ask(address, host, "/")
			if !strings.HasPrefix(got.body, version+" ") {
				return errors.New(got.String())
			}
			seen[got.body] = true
		}
		return same(len(seen), count)
	})
}

func TestARollingDeployLosesNoRequest(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	job := appJob("web", 4, testbed.Service{Name: "web", Checks: testbed.HTTPCheck("/health", time.Second)})
	job.ShutdownDelay, job.Update = time.Second, &testbed.Update{MaxParallel: 2, MinHealthyTime: 2 * time.Second}
	s.nomad.Run(job)
	s.converges(webBackend, "default", "web", 4)
	unreloaded := s.noReload()
	traffic := s.startLoad(s.entrance, webBackend)

	job.Env = map[string]string{"VERSION": "v2", "WARMUP": "3s"}
	s.nomad.Run(job)
	s.waitForVersion(s.entrance, webBackend, "v2", 4)
	s.converges(webBackend, "default", "web", 4)
	traffic.lostNothing()
	unreloaded()
}

func TestANewInstanceWaitsForItsCheckAlsoAcrossReloads(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	// No test waits this long, so no admission here can be the doing of the interval.
	service := testbed.Service{Name: "web", Checks: testbed.HTTPCheck("/health/ready?deep=1", 30*time.Minute)}
	service.Checks[0].Method, service.Checks[0].Header = "HEAD", map[string][]string{"Host": {"inner.test"}}
	asTheJobSays := func(r *http.Request) bool {
		return r.Method == http.MethodHead && r.Host == "inner.test" && r.RequestURI == "/health/ready?deep=1"
	}
	old, healthy, warming := s.origin(), s.origin(), s.origin()
	for _, o := range []*origin{old, healthy, warming} {
		o.only.Store(&asTheJobSays)
	}
	warming.sick.Store(true)
	s.register("default", service, old.address)
	s.serves(webBackend, old.address)
	traffic := s.startLoad(s.entrance, webBackend)

	s.register("default", service, old.address, healthy.address, warming.address)
	s.serves(webBackend, old.address, healthy.address)
	s.waitForHealth(warming.address, models.HealthStarting)
	s.haproxy.Reload()
	traffic.run(100)
	s.register("default", testbed.Service{Name: "other"}, old.address)
	s.serves(backendOf("default", "other"), old.address)
	s.waitForChecks(warming, 3)
	if n := warming.requests.Load(); n != 0 {
		t.Errorf("%d requests before it passed its check", n)
	}

	warming.sick.Store(false)
	s.serves(webBackend, old.address, healthy.address, warming.address)
	traffic.lostNothing()
	if !strings.Contains(testbed.ReadFile(t, s.haproxy.BackendsFile), " inter 1800000 ") {
		t.Error("the job's interval is not HAProxy's")
	}
}

func TestAnInstanceThatFailsItsCheckStaysOutAcrossAReload(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	good, bad := s.origin(), s.origin()
	s.register("default", testbed.Service{Name: "web", Checks: testbed.HTTPCheck("/health", time.Second)}, good.address, bad.address)
	s.serves(webBackend, good.address, bad.address)
	bad.sick.Store(true)
	s.serves(webBackend, good.address)
	s.waitForHealth(bad.address, models.HealthDown)

	traffic := s.startLoad(s.entrance, webBackend)
	s.register("default", testbed.Service{Name: "other"}, good.address)
	s.serves(backendOf("default", "other"), good.address)
	traffic.lostNothing()
	bad.sick.Store(false)
	s.serves(webBackend, good.address, bad.address)
}

func TestReplacingAllInstancesAtOnceLosesNoRequest(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	// With no spare slot, each newcomer has to take a leaver's.
	s.configure("", "server_slots_base: 4")
	s.start()
	service := testbed.Service{Name: "web", Checks: testbed.HTTPCheck("/health", time.Minute)}
	first := s.addresses(2)
	s.register("default", service, first...)
	s.serves(webBackend, first...)
	traffic := s.startLoad(s.entrance, webBackend)
	for _, count := range []int{2, 4, 4, 4} {
		next := s.addresses(count)
		s.register("default", service, next...)
		s.serves(webBackend, next...)
	}
	traffic.lostNothing()
}

func TestADeployThatChangesTheCheckKeepsBothVersionsServing(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	versions := map[string]*origin{"/health/old": s.origin(), "/health/new": s.origin()}
	jobs := map[string]testbed.Job{}
	for path, o := range versions {
		o.only.Store(new(func(r *http.Request) bool { return r.URL.Path == path }))
		service := testbed.Service{Name: "web", Checks: testbed.HTTPCheck(path, time.Second)}
		jobs[path] = testbed.Job{ID: "web-" + path[len("/health/"):], Services: testbed.At(service, o.address)}
	}
	old, next := versions["/health/old"], versions["/health/new"]
	s.nomad.Run(jobs["/health/old"])
	s.serves(webBackend, old.address)
	traffic := s.startLoad(s.entrance, webBackend)

	next.sick.Store(true)
	s.nomad.Run(jobs["/health/new"])
	s.waitForProblem("different checks")
	s.waitForChecks(next, 3)
	testbed.Must(t, same(s.status().Services[0].Check, "GET /health/old every 1s"))
	next.sick.Store(false)
	s.eventually("HAProxy checks TCP", func() error { return same(s.status().Services[0].Check, "TCP every 2s") })
	s.serves(webBackend, old.address, next.address)
	traffic.lostNothing()

	// HAProxy no longer makes their own checks, and they count all the same.
	old.sick.Store(true)
	s.serves(webBackend, next.address)
	old.sick.Store(false)
	s.serves(webBackend, old.address, next.address)
	traffic = s.startLoad(s.entrance, webBackend)
	s.nomad.StopJob(jobs["/health/old"])
	s.eventually("HAProxy has the new check", func() error { return same(s.status().Services[0].Check, "GET /health/new every 1s") })
	s.serves(webBackend, next.address)
	traffic.lostNothing()
}

func TestALeaverFinishesItsWorkAndGetsNoMore(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	leaver, stayer := s.origin(), s.origin()
	s.web(leaver.address)
	slow := make(chan answer)
	go func() { slow <- ask(s.entrance, webBackend, "/hold") }()
	<-leaver.held
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, "ws://"+s.entrance+"/echo", &websocket.DialOptions{Host: webBackend}) //nolint:bodyclose // Dial does.
	testbed.Must(t, err)
	defer socket.CloseNow() //nolint:errcheck // The test is over.

	s.web(stayer.address)
	s.waitForHealth(leaver.address, models.HealthLeaving)
	s.register("default", testbed.Service{Name: "other"}, stayer.address)
	s.serves(backendOf("default", "other"), stayer.address)
	if bodies := s.tally(s.entrance, webBackend, 20); bodies[stayer.address] != 20 {
		t.Errorf("requests went to %v", bodies)
	}
	close(leaver.release)
	if got := <-slow; got.body != leaver.address {
		t.Errorf("the request in flight: %v", got)
	}
	testbed.Must(t, socket.Write(ctx, websocket.MessageText, []byte("still here")))
	if _, echo, err := socket.Read(ctx); string(echo) != "still here" {
		t.Errorf("the WebSocket gave %q, %v", echo, err)
	}
}

func TestAFailedConnectIsRetriedElsewhere(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	dying, living := s.origin(), s.origin()
	s.register("default", testbed.Service{Name: "web", Tags: []string{"haproxy.check=off"}}, dying.address, living.address)
	s.serves(webBackend, dying.address, living.address)
	dying.Close()
	if bodies := s.tally(s.entrance, webBackend, 20); bodies[living.address] != 20 {
		t.Errorf("requests went to %v", bodies)
	}
}

func TestAKnownJobVersionIsNotReadAgain(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	relay := s.startRelay()
	s.start()
	job := appJob("web", 3, testbed.Service{Name: "web", Checks: testbed.HTTPCheck("/health", time.Second)})
	s.nomad.Run(job)
	before := s.converges(webBackend, "default", "web", 3)
	// A slow first read is given up and made again, so the count may be above one by now.
	unreloaded, readsBefore := s.noReload(), relay.jobReads.Load()

	s.nomad.Call(http.MethodPost, "/v1/allocation/"+s.nomad.Allocations("default", "web")[0].ID+"/stop", nil, nil)
	s.eventually("the allocation is replaced", func() error {
		registered, _ := s.nomad.Registered("default", "web")
		return same(slices.ContainsFunc(registered, func(address string) bool { return before[address] == "" }), true)
	})
	s.converges(webBackend, "default", "web", 3)
	if reads := relay.jobReads.Load(); readsBefore == 0 || reads != readsBefore {
		t.Errorf("the job was read %d times for its first allocations, and %d more for a replacement", readsBefore, reads-readsBefore)
	}
	unreloaded()
}

func TestACheckOnAnotherPort(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	// The app listens on "http" alone. The service is an origin that fails every check of its own.
	service := s.origin()
	service.only.Store(new(func(*http.Request) bool { return false }))
	job := appJob("web", 1, testbed.Service{})
	job.Services = testbed.At(testbed.Service{Name: "web", Checks: testbed.HTTPCheck("/health", time.Second)}, service.address)
	job.Services[0].Checks[0].PortLabel = "http"
	s.nomad.Run(job)
	s.serves(webBackend, service.address)
	if file := testbed.ReadFile(t, s.haproxy.BackendsFile); !strings.Contains(file, service.address+" check port ") || service.checks.Load() != 0 {
		t.Errorf("%d checks on the service's port, with\n%s", service.checks.Load(), file)
	}
}

func TestARegistrationThatOutlivesItsAllocationServesOnlyIfItsNodeIsDown(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	relay := s.startRelay()
	s.start("--sweep-interval", "1s")
	address := s.origin().address
	s.web(address)
	// Nomad leaves registrations behind when it loses a node, which a single agent
	// can't. So the relay changes what it says of the allocation.
	report := func(status string) {
		relay.rewrite.Store(new(func(body string) string {
			return strings.ReplaceAll(body, `"ClientStatus":"running"`, `"ClientStatus":"`+status+`"`)
		}))
	}
	report("lost")
	s.waitForProblem("calls the node of its instances down")
	s.serves(webBackend, address)
	report("failed")
	s.serves(webBackend)
	s.waitForProblem("lost or finished")
	if registered, err := s.nomad.Registered("default", "web"); len(registered) != 1 {
		t.Fatalf("Nomad has %v (%v), so nothing was left behind", registered, err)
	}
	relay.rewrite.Store(nil)
	s.serves(webBackend, address)
}

func TestAVersionThatNeverPassesCausesNoReload(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	good, broken := s.origin(), s.origin()
	broken.sick.Store(true)
	service := testbed.Service{Name: "web", Checks: testbed.HTTPCheck("/health", time.Second)}
	s.register("default", service, good.address)
	s.serves(webBackend, good.address)
	unreloaded := s.noReload()
	service.Tags = []string{"haproxy.backup", "haproxy.timeout.server=7s"}
	s.nomad.Run(testbed.Job{ID: "next", Services: testbed.At(service, broken.address)})
	s.waitForChecks(broken, 5)
	unreloaded()
	broken.sick.Store(false)
	s.serves(webBackend, good.address, broken.address)
}
