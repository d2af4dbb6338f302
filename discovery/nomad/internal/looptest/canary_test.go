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
	stable, next := s.Addresses(2), s.Origin().Address
	old := s.deploy(canaryJob(), stable...)
	s.AnswersOnly("shop.test", stable...)
	traffic := s.StartLoad(s.Ingress, "shop.test")
	canary := s.deployCanaries(canaryJob("domain=canary.test"), next)
	s.AnswersOnly("canary.test", next)
	s.AnswersOnly("shop.test", stable...)
	canary.promote()
	old.end(stable[0])
	s.AnswersOnly("shop.test", stable[1], next)
	old.end()
	s.AnswersOnly("shop.test", next)
	traffic.LostNothing()
	if !slices.ContainsFunc(s.routes(), func(r plan.Route) bool { return r.Host == "shop.test" && r.Backend == rig.WebBackend }) {
		t.Errorf("the routes are %v", s.routes())
	}
}

func TestACanaryCanNeitherCloseNorOpenItsServicesRoute(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  entrypoints: {internal: {bind: '" + s.Listener() + "', default: false}}\n")
	s.start()
	stable := s.Origin().Address
	s.deploy(canaryJob(), stable)
	s.AnswersOnly("shop.test", stable)
	defer s.KeepVisiting(visit{URL: "http://shop.test"}, 200)()
	for tag, reason := range map[string]string{"polices=office": "would close its service's routes", "entrypoints=internal": "fewer entrypoints"} {
		canary := s.deployCanaries(canaryJob(tag), s.Origin().Address)
		s.WaitForProblem("default/web", reason)
		testbed.Must(t, rig.Same(s.Tally(s.Ingress, "shop.test", 400)[stable], 400))
		canary.end()
	}
}

func TestACanarysOwnDomainHasTheRestrictionsOfItsJob(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(rig.OfficePolicy)
	s.start()
	job := canaryJob("domain=next.test")
	job.Services[0].Tags = append(job.Services[0].Tags, "haproxy.policies=office")
	s.deploy(job, s.Origin().Address)
	s.Await(visit{URL: "http://shop.test", From: "127.0.0.6", Status: 200})
	defer s.KeepVisiting(visit{URL: "http://next.test"}, 404, 403, 503)()
	s.deployCanaries(job, s.Origin().Address)
	s.Await(visit{URL: "http://next.test", From: "127.0.0.6", Status: 200}, visit{URL: "http://next.test", Status: 403})
}
