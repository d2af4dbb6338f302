package looptest

import (
	"slices"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestJobsAndPortsThatShareANameGetOnlyTheirOwnRoutes(t *testing.T) {
	s := newStack(t)
	s.flags.HTTPBind = s.Ingress
	s.start()
	public, admin, staging, twin, helper := s.Origin(), s.Origin(), s.Origin(), s.Origin(), s.Origin()
	run := func(id string, services ...[]testbed.Service) *version {
		return s.run(testbed.Job{ID: id, Services: slices.Concat(services...)})
	}
	app := run("app", testbed.At(rig.Routed("web", "app.test", "www.test"), public.Address), testbed.At(rig.Routed("web"), admin.Address))
	s.AnswersOnly("app.test", public.Address)
	s.WaitForProblem("default/web", "another group or port")
	app1, www := s.StartLoad(s.Ingress, "app.test"), s.StartLoad(s.Ingress, "www.test")

	run("staging", testbed.At(rig.Routed("web", "staging.test"), staging.Address))
	s.AnswersOnly("staging.test", staging.Address)
	s.AnswersOnly("app.test", public.Address)
	run("twin", testbed.At(rig.Routed("web", "www.test"), twin.Address))
	s.AnswersOnly("www.test", public.Address, twin.Address)
	s.AnswersOnly("app.test", public.Address)
	app1.LostNothing()
	www.LostNothing()

	s.stop()
	unreloaded := s.NoReload()
	s.start()
	run("helper", testbed.At(rig.Routed("web"), helper.Address))
	s.AnswersOnly("app.test", public.Address, helper.Address)
	s.AnswersOnly("staging.test", staging.Address)
	unreloaded()

	app.end()
	s.AnswersOnly("www.test", twin.Address)
	testbed.Must(t, rig.Same(admin.Requests.Load(), 0))
}
