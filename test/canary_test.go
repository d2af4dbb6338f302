package test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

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
	s.waitForNoProblem()
	s.expectSoon(s.command("check"), 0)
	s.expect(s.command("explain", urlOn(s.ingress, "shop.test", "/")), 0, "Served")
	traffic.lostNothing()
}

func TestATraefikCanaryStaysDarkUntilItIsPromoted(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	service := traefikTagged("web", "r.web.rule=Host('shop.test')", "r.web.middlewares=cut", "m.cut.stripprefix.prefixes=/a")
	service.CanaryTags = traefikTagged("web", "traefik.nomad.canary=true", "r.next.rule=Host('next.test')").Tags
	service.Checks = testbed.HTTPCheck("/health", time.Second)
	job := appJob("web", 1, service)
	job.ShutdownDelay, job.Update = 2*time.Second, &testbed.Update{MaxParallel: 1, Canary: 1, MinHealthyTime: time.Second}
	s.nomad.Run(job)
	s.waitForVersion(s.ingress, "shop.test", "v1", 1)
	traffic := s.startLoad(s.ingress, "shop.test")
	job.Env = map[string]string{"VERSION": "v2"}
	s.nomad.Run(job)
	s.waitForVersion(s.ingress, "next.test", "v2", 1)
	if main, own := s.share("shop.test", "v2"), s.share("next.test", "v2"); main != 0 || own != 100 {
		t.Errorf("the canary has %d%% of the service's host and %d%% of its own", main, own)
	}
	s.promote("web")
	s.waitForVersion(s.ingress, "shop.test", "v2", 1)
	traffic.lostNothing()
}
