package looptest

import (
	"maps"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// storedRules counts the rules of each stored frontend, and of the backend of default/web.
func (s *stack) storedRules() map[string]int {
	counts := map[string]int{}
	for _, section := range haproxycfg.Scan(testbed.ReadFile(s, s.HAProxy.BackendsFile)) {
		for _, words := range section.Lines {
			isRule := strings.HasPrefix(words[0], "http-") || strings.HasPrefix(words[0], "tcp-") || words[0] == "acl" || words[0] == "use_backend"
			if isRule && (section.Kind == "frontend" || section.Name == rig.WebBackend) {
				counts[section.Name]++
			}
		}
	}
	return counts
}

func TestPoliciesThatNoRouteUsesAddNoRule(t *testing.T) {
	s := newRoutingStack(t)
	const picked = "picked: {response_headers: {X-Picked: here}}"
	s.configurePolicies(picked)
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=picked"), s.Origin().Address)
	s.start()
	web := visit{URL: "http://web.test", Status: 200, Wants: rig.Headers("X-Picked: here")}
	s.Await(web)
	before := s.storedRules()
	if len(before) == 0 {
		t.Fatal("no rule is stored")
	}

	s.writeUsers(rig.AnnsLine)
	s.configurePolicies(picked,
		"office: {allow: [127.0.0.6]}", "limited: {rate_limit: {requests: 5, per: 1s}}", "shared: {cors: {origins: ['https://app.test']}}",
		"staff: {basic_auth: {users_file: staff.users}}", "sso: {forward_auth: {url: '"+s.AuthService().URL+"'}}", "small: {max_body: 1MB}",
		"asked: {request_headers: {X-Asked: a}}", "told: {response_headers: {X-Told: b}}", "own: {haproxy: ['http-request deny if { path /x }']}", "zip: {compress: true}",
	)
	s.serveNewcomer()
	s.Check(web)
	if after := s.storedRules(); !maps.Equal(before, after) {
		t.Errorf("the sections had %v rules, and now have %v", before, after)
	}
}
