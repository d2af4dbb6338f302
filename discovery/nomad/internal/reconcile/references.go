package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// danglingReferences finds the operator's settings that name something that is not there, or work against us.
func (r *registry) danglingReferences(frontends []plan.Frontend) (problems []models.Problem) {
	note := func(severity models.Severity, format string, args ...any) {
		problems = append(problems, models.Problem{Severity: severity, Message: fmt.Sprintf(format, args...)})
	}
	for key, s := range r.services {
		if !s.retireAt.IsZero() && r.allRead() && r.hiddenFromSources(s) {
			note(models.SeverityWarning, "the backends of source %q in namespace %q keep their last servers: that source is gone, and no other's token may read the namespace",
				key.sourceName, key.Namespace)
		}
		if s.main() != nil && r.sourceOf(key) == nil && r.surroundings.Referenced[s.main().name()] {
			note(models.SeverityError, "your HAProxy configuration uses backend %s, which loses its servers because no source is named %q any more: restore that name, or use the new backend",
				s.main().name(), key.sourceName)
		}
	}
	for _, from := range r.sources {
		for _, warning := range r.surroundings.Inherited[r.defaultsOf(from)].Warnings {
			note(models.SeverityWarning, "our backends inherit a line of your defaults section: %s. Move it, or name other defaults in the source", warning)
		}
		for _, pattern := range from.Policy.UnmatchablePatterns() {
			note(models.SeverityWarning, "%q in an allowlist or denylist matches nothing: write it as namespace/service", pattern)
		}
	}
	if room, lost := r.surroundings.ClientRoom, r.ledger.total.Checks/2; room != nil && lost > *room/4 {
		note(models.SeverityWarning, "health checks take file descriptors that leave HAProxy room for about %d connections instead of %d: raise its limit (LimitNOFILE)", max(0, *room-lost), *room)
	}
	for _, e := range r.ingress.Edge.Entrypoints {
		if r.surveyed && r.surroundings.Lacks == nil && !slices.Contains(r.ingress.PassesHeaders, e.Name) {
			note(models.SeverityError, "entrypoint %s is not written: this Target has no entrypoints", e.Name)
		}
	}
	for name, p := range r.ingress.Edge.Policies {
		if err := r.site().Enforceable(p); err != nil {
			note(models.SeverityError, "a route with policy %s is refused: %v", name, err)
		}
		if auth := p.ForwardAuth; auth != nil && auth.Service != "" && r.allRead() &&
			r.backendOf(func(key serviceKey) bool { return key.String() == auth.Service }, (*entry).name) == "" {
			note(models.SeverityWarning, "policy %s lets nobody in until there is a service %s", name, auth.Service)
		}
	}
	for _, name := range r.unknownBackends() {
		note(models.SeverityWarning, "your HAProxy configuration uses backend %s, which no service has yet", name)
	}
	for _, port := range r.ingress.TCP {
		if !slices.ContainsFunc(frontends, func(f plan.Frontend) bool { return f.Bind == port.Bind }) && !r.hasServiceFor(port) {
			note(models.SeverityWarning, "TCP port %s stays closed until its source has the service %s, with an instance that is not left out", port.Bind, port.Service)
		}
	}
	slices.SortFunc(problems, func(a, b models.Problem) int { return strings.Compare(a.Message, b.Message) })
	return slices.Compact(problems)
}

// unknownBackends lists the names that the operator's lines use in vain.
func (r *registry) unknownBackends() []string {
	if len(r.surroundings.Referenced) == 0 || !r.allRead() {
		return nil
	}
	names := maps.Clone(r.surroundings.Referenced)
	for e := range r.entries() {
		delete(names, e.name())
	}
	maps.DeleteFunc(names, func(name string, _ bool) bool { return r.surroundings.Proxies[name] || strings.HasSuffix(name, "-") })
	return slices.Collect(maps.Keys(names))
}

func (r *registry) hasServiceFor(port TCPPort) bool {
	for id, from := range r.sources {
		key := serviceKey{id, from.Policy.SourceName, port.Service}
		if s := r.services[key]; port.leadsTo(key) && s != nil && s.main() != nil {
			return true
		}
	}
	return false
}

// logDanglingReferences logs them once after each change of the settings, when the sources have been read.
func (r *registry) logDanglingReferences(frontends []plan.Frontend) {
	if !r.reconfigured || !r.allSwept() {
		return
	}
	r.reconfigured = false
	for _, problem := range r.danglingReferences(frontends) {
		if problem.Severity == models.SeverityError {
			r.journal.log.Error(problem.Message)
		} else {
			r.journal.log.Warn(problem.Message)
		}
	}
}
