package looptest

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// policyStep is a policy, less its braces. Each lets in welcomeVisit.
type policyStep struct{ name, keys string }

func (s *stack) policySteps() []policyStep {
	s.writeUsers(rig.AnnsBcrypt(s.T))
	auth := s.AuthService().Listener.Addr().String()
	s.register("auth", testbed.Service{Name: "login"}, auth)
	return []policyStep{
		{"keyed", "request_headers: {X-Key: sesame}"},
		{"office", "allow: [127.0.0.6]"},
		{"staff", "basic_auth: {users_file: staff.users}"},
		{"remote", "forward_auth: {url: 'http://" + auth + "/'}"},
		{"sso", "forward_auth: {service: auth/login, path: /}"},
		{"limited", "rate_limit: {requests: 1000000, per: 1s}"},
		{"zip", "compress: true"},
	}
}

// definedAs gives the step as a policy of some name, which marks each reply with the step's own name.
func (p policyStep) definedAs(name string) string {
	return name + ": {" + p.keys + ", response_headers: {X-Step: " + p.name + "}}"
}

// welcomeVisit passes every policyStep.
func welcomeVisit(host string, wants ...string) visit {
	return visit{URL: "http://" + host, From: "127.0.0.6", Sends: rig.Headers(rig.AnnsLogin, "Cookie: session=good"), Status: 200, Wants: wants}
}

// registerPickers runs a service for each way to pick a policy, and returns their hosts.
func (s *stack) registerPickers(policy, app string) (hosts []string) {
	s.register("default", rig.Tagged("web", "domain=web.test", "policies="+policy), app)
	s.register("default", withMiddlewares("alone", policy+"@file"), app)
	s.register("default", withMiddlewares("mixed", "mark,"+policy+"@file", "m.mark.headers.customresponseheaders.X-Mark=tag"), app)
	return []string{"web.test", "alone.test", "mixed.test"}
}

func (s *stack) patrolHosts(hosts []string) *rig.Patrol {
	var visits []visit
	for _, host := range hosts {
		visits = append(visits, welcomeVisit(host))
	}
	s.Await(visits...)
	return s.StartPatrol(visits...)
}

func (s *stack) awaitStep(hosts []string, step policyStep) {
	s.Helper()
	for _, host := range hosts {
		s.Await(welcomeVisit(host, "X-Step: "+step.name))
	}
}

func TestPickingAnotherPolicyLosesNoRequestThatBothAllow(t *testing.T) {
	s := newRoutingStack(t)
	app, steps := s.Origin().Address, s.policySteps()
	policies := []string{"first: {max_body: 1MB}"}
	for _, step := range steps {
		policies = append(policies, step.definedAs(step.name))
	}
	s.configurePolicies(policies...)
	hosts := s.registerPickers("first", app)
	s.register("default", rig.Routed("web", "web.test"), app)
	s.start()
	patrol := s.patrolHosts(hosts)
	for _, step := range steps {
		s.registerPickers(step.name, app)
		s.awaitStep(hosts, step)
		patrol.Run()
	}
	patrol.Stop()
}

func TestChangingAPolicyLosesNoRequestThatBothVersionsAllow(t *testing.T) {
	s := newRoutingStack(t)
	steps := s.policySteps()
	s.configurePolicies("picked: {max_body: 1MB}")
	hosts := s.registerPickers("picked", s.Origin().Address)
	s.start()
	patrol := s.patrolHosts(hosts)
	for _, step := range steps {
		s.configurePolicies(step.definedAs("picked"))
		s.awaitStep(hosts, step)
		patrol.Run()
	}
	patrol.Stop()
}
