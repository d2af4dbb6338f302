package section

import (
	"net/http"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// A frontend reads from a route's entry which lists of policies the request must run: one in
// the frontend itself, and one in the backend. Each section refuses a list that it lacks.
const (
	frontendListVariable = "policies"
	backendListVariable  = "chain"
)

// runLists adds the rules of a section's lists, and notes what they need.
func (s *Section) runLists(host policy.Section, lists []plan.List) {
	s.needs = policy.Render(&s.Rules, host, lists)
	s.lists = lists
}

// frontendHost describes a frontend to the policies that it runs.
func frontendHost(name string, l edge.Listener) policy.Section {
	return policy.Section{Name: name, Tenant: "entrypoint " + l.RoutesOf(), Variable: frontendListVariable, VersionPrefix: routemap.VersionPrefix}
}

// runBackendLists gives an HTTP backend the rules of its routes.
func (s *Section) runBackendLists(b *plan.Backend) {
	host := policy.Section{Name: b.Name, Tenant: "namespace " + b.Owner.Namespace, IsBackend: true, Variable: backendListVariable}
	policy.RefuseOtherLists(&s.Rules, host, b.Lists)
	if len(b.Lists) == 0 {
		return
	}
	s.redirectOrForbid("")
	s.runLists(host, b.Lists)
	s.Backend.Compression = s.needs.Compression
}

// redirectOrForbid carries out what the frontend has found in a route's entry. The section
// that runs the operator's policies does this, so that these replies get their headers too.
func (s *Section) redirectOrForbid(when string) {
	location := rules.Format(rules.Scheme) + "://" + rules.Format(rules.Value("redirect")) + rules.Format(rules.Value("port")) + "%[pathq]"
	s.Redirect(location, true, rules.Has("redirect")+when)
	s.Deny(http.StatusForbidden, rules.Has("forbidden")+when)
}
