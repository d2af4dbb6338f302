package looptest

import (
	"slices"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func canaryJob(canaryTags ...string) testbed.Job {
	service := rig.Tagged("web", "enable=true", "domain=shop.test")
	service.CanaryTags, service.Checks = rig.Tagged("", canaryTags...).Tags, testbed.HTTPCheck("/health", time.Second)
	return jobOf(service)
}

func TestAPromotedCanaryTakesOverItsServicesRoute(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	stable, next := s.Origin().Address, s.Origin().Address
	old := s.deploy(canaryJob(), stable)
	s.AnswersOnly("shop.test", stable)
	traffic := s.StartLoad(s.Ingress, "shop.test")
	canary := s.deployCanaries(canaryJob("domain=canary.test"), next)
	s.AnswersOnly("canary.test", next)
	s.AnswersOnly("shop.test", stable)
	canary.promote()
	s.AnswersOnly("shop.test", stable, next)
	old.end()
	s.AnswersOnly("shop.test", next)
	traffic.LostNothing()
	if !slices.ContainsFunc(s.routes(), func(r plan.Route) bool { return r.Host == "shop.test" && r.Backend == rig.WebBackend }) {
		t.Errorf("the routes are %v", s.routes())
	}
}
