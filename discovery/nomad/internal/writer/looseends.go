package writer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// looseEnds finds the operator's settings that name something that is not there.
func (w *Writer) looseEnds() (problems []models.Problem) {
	note := func(severity models.Severity, format string, args ...any) {
		problems = append(problems, models.Problem{Severity: severity, Message: fmt.Sprintf(format, args...)})
	}
	for key, s := range w.services {
		if s.main != nil && w.sourceOf(key) == nil && w.surroundings.Referenced[s.main.name()] {
			note(models.SeverityError, "your HAProxy configuration uses backend %s, which loses its servers because no source is named %q any more: restore that name, or use the new backend",
				s.main.name(), key.sourceName)
		}
	}
	for _, from := range w.sources {
		for _, pattern := range from.Policy.HopelessPatterns() {
			note(models.SeverityWarning, "%q in an allowlist or denylist matches nothing: write it as namespace/service", pattern)
		}
	}
	for _, port := range w.ingress.TCP {
		if !slices.ContainsFunc(w.store.frontends, func(f plan.Frontend) bool { return f.Bind == port.Bind }) && !w.hasServiceFor(port) {
			note(models.SeverityWarning, "TCP port %s stays closed until its source has the service %s", port.Bind, port.Service)
		}
	}
	slices.SortFunc(problems, func(a, b models.Problem) int { return strings.Compare(a.Message, b.Message) })
	return slices.Compact(problems)
}

func (w *Writer) hasServiceFor(port TCPPort) bool {
	for id, from := range w.sources {
		key := serviceKey{id, from.Policy.SourceName, port.Service}
		if s := w.services[key]; port.leadsTo(key) && s != nil && s.main != nil {
			return true
		}
	}
	return false
}

// logLooseEnds speaks once after each change of the settings, when the sources have been read.
func (w *Writer) logLooseEnds() {
	if !w.reconfigured || !w.allSwept() {
		return
	}
	w.reconfigured = false
	for _, problem := range w.looseEnds() {
		if problem.Severity == models.SeverityError {
			w.log.Error(problem.Message)
		} else {
			w.log.Warn(problem.Message)
		}
	}
}
