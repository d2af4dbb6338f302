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
func (s *Section) runLists(section policy.Section, lists []plan.List) {
	s.needs = policy.Render(&s.Rules, section, lists)
	s.lists = lists
}

// frontendSection describes a frontend to the policies that it runs.
func frontendSection(name string, l edge.Listener) policy.Section {
	return policy.Section{Name: name, Tenant: "entrypoint " + l.RoutesOf(), Variable: frontendListVariable, VersionPrefix: routemap.VersionPrefix}
}

// runBackendLists gives an HTTP backend the rules of its routes.
func (s *Section) runBackendLists(b *plan.Backend) {
	section := policy.Section{Name: b.Name, Tenant: "namespace " + b.Owner.Namespace, IsBackend: true, Variable: backendListVariable}
	policy.RefuseOtherLists(&s.Rules, section, b.Lists)
	if len(b.Lists) == 0 {
		return
	}
	s.redirectOrForbid("")
	s.runLists(section, b.Lists)
	s.Backend.Compression = s.needs.Compression
}

// redirectOrForbid sends the entry's redirect, or 403 to a client that is not on the entry's allow-list.
// The frontend has set the variables for both. The rules go in the section that runs the
// operator's policies, so that the policies' response headers are added to these replies too.
func (s *Section) redirectOrForbid(when string) {
	location := rules.Format(rules.Scheme) + "://" + rules.Format(rules.Value("redirect")) + rules.Format(rules.Value("port")) + "%[pathq]"
	s.Redirect(location, true, rules.Has("redirect")+when)
	s.Deny(http.StatusForbidden, rules.Has("forbidden")+when)
}
