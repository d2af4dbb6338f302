package reconcile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// danglingReferences finds the operator's settings that name something that is not there.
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
		for _, pattern := range from.Policy.UnmatchablePatterns() {
			note(models.SeverityWarning, "%q in an allowlist or denylist matches nothing: write it as namespace/service", pattern)
		}
	}
	for _, port := range r.ingress.TCP {
		if !slices.ContainsFunc(frontends, func(f plan.Frontend) bool { return f.Bind == port.Bind }) && !r.hasServiceFor(port) {
			note(models.SeverityWarning, "TCP port %s stays closed until its source has the service %s", port.Bind, port.Service)
		}
	}
	slices.SortFunc(problems, func(a, b models.Problem) int { return strings.Compare(a.Message, b.Message) })
	return slices.Compact(problems)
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
