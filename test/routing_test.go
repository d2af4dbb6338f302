package test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func newRoutingStack(t *testing.T, flags ...string) *stack {
	s := newStack(t, testbed.NomadOptions{})
	s.flags = append(flags, "--http-bind", s.ingress)
	return s
}

func TestTheOperatorsOwnFrontendRoutesWithTheReleasedLines(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	rules := testbed.ReleasedRoutingLines(s.haproxy.RoutesMap)
	requestRules, useBackend, _ := strings.Cut(rules, "  use_backend")
	s.writeOperatorConfig("\nfrontend own\n  bind " + s.ingress + "\n" + requestRules +
		"  use_backend mine if { path_beg /app/mine }\n  use_backend" + useBackend +
		"\nbackend mine\n  http-request return status 200 content-type text/plain lf-string %[path]\n")
	s.start()
	s.haproxy.Start()
	address := s.origin().address
	s.register("default", tagged("web", "domain=shop.test", "path=/app", "strip-path"), address)
	s.waitForAnswer("shop.test", "/app/x", http.StatusOK, address)
	s.waitForAnswer("shop.test", "/app/mine", http.StatusOK, "/app/mine")
}

func TestAHostHasOneOwner(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  domains:\n    '*.assigned.test': second\n")
	s.start()
	s.nomad.CreateNamespace("second")
	first, second := s.origin().address, s.origin().address
	// The rival's job is the older one, so nothing but its claim favours the owner.
	s.register("second", tagged("rival", "domain=*.shop.test"), second)
	s.waitForAnswer("www.shop.test", "/", http.StatusOK, second)
	owner := s.register("default", tagged("owner", "domain=shop.test,a.assigned.test,b.shop.test", "path=/app"), first)
	s.waitForAnswer("shop.test", "/app", http.StatusOK, first)
	s.waitForProblem("default/owner", "assigned a.assigned.test to namespace second")
	s.waitForProblem("default/owner", "b.shop.test lies under *.shop.test")

	s.register("second", tagged("rival", "domain=shop.test,a.assigned.test,*.test", "path=/app/admin", "path=/"), second)
	s.waitForAnswer("a.assigned.test", "/", http.StatusOK, second)
	keepsIt := func(status int) {
		t.Helper()
		s.waitForProblem("second/rival", "shop.test belongs to namespace default")
		s.waitForAnswer("shop.test", "/app/admin", status, "")
		s.waitForAnswer("shop.test", "/elsewhere", http.StatusNotFound, "")
		if got := ask(s.ingress, "shop.test", "/app/admin"); got.body == second {
			t.Fatal("the rival got the host")
		}
	}
	keepsIt(http.StatusOK)
	s.nomad.StopJob(owner)
	keepsIt(http.StatusServiceUnavailable)
	s.daemon.Stop()
	s.start()
	keepsIt(http.StatusServiceUnavailable)
	s.register("default", tagged("owner"), first)
	keepsIt(http.StatusNotFound)
}

func TestHTTPSAndTCPFrontends(t *testing.T) {
	ca, certs := testbed.NewCA(t), testbed.Dir(t)
	cert, key := ca.Issue("shop.test")
	testbed.WriteFile(t, filepath.Join(certs, "shop.pem"), testbed.ReadFile(t, cert)+testbed.ReadFile(t, key))
	secure, plain := testbed.Loopback(testbed.Port(t)), testbed.Loopback(testbed.Port(t))
	s := newRoutingStack(t, "--https-bind", secure, "--cert-dir", certs)
	s.configure(fmt.Sprintf("haproxy_nomad:\n  tcp:\n    - {bind: %q, service: default/raw}\n", plain))
	s.start()
	address := s.origin().address
	s.register("default", tagged("web", "domain=shop.test"), address)
	if got := s.waitForAnswer("shop.test", "/", http.StatusOK, address).header.Get("Seen-Scheme"); got != "http" {
		t.Errorf("X-Forwarded-Proto is %q", got)
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Config("client").RootCAs, ServerName: "shop.test"}}}
	defer client.CloseIdleConnections()
	if got := send(client, "https://"+secure, "shop.test", nil); got.body != address || got.header.Get("Seen-Scheme") != "https" {
		t.Errorf("over TLS: %v", got)
	}

	s.register("default", tagged("raw", "mode=TCP"), s.startGreeter())
	s.eventually("the port leads to the service", func() error { return same(readGreeting(plain), greeting) })
}

// share makes requests and gives the percentage that a version answers.
func (s *stack) share(host, version string) (percent int) {
	const requests = 400
	count := 0
	for body, n := range s.tally(s.ingress, host, requests) {
		if strings.HasPrefix(body, version+" ") {
			count += n
		}
	}
	return 100 * count / requests
}

func (s *stack) latestDeployment(job string) string {
	var deployment struct{ ID string }
	s.nomad.Call(http.MethodGet, "/v1/job/"+job+"/deployment", nil, &deployment)
	return deployment.ID
}

func (s *stack) promote(job string) {
	s.eventually("the canaries are promoted", func() error {
		id := s.latestDeployment(job)
		return s.nomad.Try(http.MethodPost, "/v1/deployment/promote/"+id, map[string]any{"DeploymentID": id, "All": true}, nil)
	})
}

func canaryJob(count int, canaryTags ...string) testbed.Job {
	service := tagged("web", "enable=true", "domain=shop.test")
	service.CanaryTags, service.Checks = tagged("", canaryTags...).Tags, testbed.HTTPCheck("/health", time.Second)
	job := appJob("web", count, service)
	job.ShutdownDelay, job.Update = time.Second, &testbed.Update{MaxParallel: 1, Canary: 1, MinHealthyTime: 2 * time.Second}
	return job
}

func TestACanaryGetsItsShareAndIsPromotedOrRolledBack(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "exposed_by_default: false")
	s.start()
	job := canaryJob(2, "canary=10")
	s.nomad.Run(job)
	s.waitForVersion(s.ingress, "shop.test", "v1", 2)
	unreloaded := s.noReload()
	hasShare := func(version string, instances int) {
		t.Helper()
		s.converges(webBackend, "default", "web", instances)
		// Round robin is exact over a whole cycle, and no load runs beside this.
		if got := s.share("shop.test", version); got < 8 || got > 12 {
			t.Errorf("the canary got %d%% among %d instances, want 10%%", got, instances)
		}
	}

	job.Env = map[string]string{"VERSION": "bad", "WARMUP": "1s"}
	s.nomad.Run(job)
	hasShare("bad", 3)
	extra := testbed.Job{ID: "extra", Services: testbed.At(tagged("web", "enable=true", "domain=shop.test"), s.addresses(4)...)}
	for i := range extra.Services {
		extra.Services[i].Checks = job.Services[0].Checks
	}
	s.nomad.Run(extra)
	hasShare("bad", 7)
	s.nomad.StopJob(extra)
	hasShare("bad", 3)

	traffic := s.startLoad(s.ingress, "shop.test")
	job.Env = map[string]string{"VERSION": "v1"}
	s.nomad.Run(job)
	s.converges(webBackend, "default", "web", 2)
	s.waitForVersion(s.ingress, "shop.test", "v1", 2)

	job.Env = map[string]string{"VERSION": "v2", "WARMUP": "1s"}
	s.nomad.Run(job)
	s.converges(webBackend, "default", "web", 3)
	s.promote("web")
	s.waitForVersion(s.ingress, "shop.test", "v2", 2)
	traffic.lostNothing()
	unreloaded()
}

func TestACanaryWithADomainOfItsOwn(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	job := canaryJob(1, "domain=canary.test")
	s.nomad.Run(job)
	s.waitForVersion(s.ingress, "shop.test", "v1", 1)
	traffic := s.startLoad(s.ingress, "shop.test")

	job.Env = map[string]string{"VERSION": "v2"}
	s.nomad.Run(job)
	s.waitForVersion(s.ingress, "canary.test", "v2", 1)
	if main, own := s.share("shop.test", "v2"), s.share("canary.test", "v2"); main != 0 || own != 100 {
		t.Errorf("the canary has %d%% of the service's domain and %d%% of its own", main, own)
	}
	s.promote("web")
	s.waitForVersion(s.ingress, "shop.test", "v2", 1)
	s.waitForAnswer("canary.test", "/", http.StatusServiceUnavailable, "")
	traffic.lostNothing()
}

func TestOldAndNewTagsCoexist(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	job := appJob("web", 1, tagged("web", "domain=old.test"))
	job.ShutdownDelay = 2 * time.Second
	s.nomad.Run(job)
	s.waitForAnswer("old.test", "/", http.StatusOK, "")
	traffic := s.startLoad(s.ingress, "old.test")
	s.nomad.Scale(job, 2)
	s.converges(webBackend, "default", "web", 2)
	job = appJob("web", 2, tagged("web", "domain=new.test", "cookie=sticky"))
	// The rollout waits for minutes after the first instance, so both versions run.
	job.Env["VERSION"], job.Update = "2", &testbed.Update{MaxParallel: 1, MinHealthyTime: 4 * time.Minute}
	s.nomad.Run(job)
	s.waitForProblem("disagree on domain, cookie")
	s.eventually("the newer version's settings apply", func() error {
		return same(strings.HasPrefix(ask(s.ingress, "new.test", "/").header.Get("Set-Cookie"), "sticky="), true)
	})
	s.converges(webBackend, "default", "web", 2)
	traffic.lostNothing()
	job.Update = nil
	s.nomad.Run(job)
	s.waitForAnswer("old.test", "/", http.StatusNotFound, "")
}
