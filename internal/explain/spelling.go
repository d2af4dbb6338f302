package explain

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

var (
	keptEscape    = regexp.MustCompile(`(?i)%(` + convention.KeptEscapes + `)`)
	parentSegment = regexp.MustCompile(`(?i)` + convention.ParentSegment)
	parameter     = regexp.MustCompile(`;[^/]*`)
	emptyStep     = regexp.MustCompile(`/[./]*/`)
)

// plainPath decodes and tidies a path, as an entrypoint does for its second look at the routes.
func plainPath(path string) string {
	// The path comes from a parsed URL, so each of its escapes is whole.
	path, _ = url.PathUnescape(keptEscape.ReplaceAllString(path, "%25$1"))
	path = emptyStep.ReplaceAllString(parameter.ReplaceAllString(path, ""), "/")
	path, _, _ = strings.Cut(path, "\x00")
	// In the routes map, "?" marks the end of a path.
	path, _, _ = strings.Cut(path, "?")
	return path
}

// isDisguised reports whether an entrypoint refuses the path as another spelling of one that has another route.
func (w *way) isDisguised(entrypoint string, route *plan.Route) bool {
	other := w.lookUp(entrypoint, plainPath(w.path))
	if other == nil || other == route {
		return false
	}
	restrictions := func(r *plan.Route) [3]string { return [3]string{r.Policies, r.Allow, r.Chain} }
	restrictsOtherwise := restrictions(other) != [3]string{} && restrictions(other) != restrictions(route)
	fromTraefik := route.Priority > 0
	return other.Refusal != "" || restrictsOtherwise || fromTraefik
}
