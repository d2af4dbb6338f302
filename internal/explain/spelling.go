package explain

import (
	"net/url"
	"regexp"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

var (
	// plainEscape is the escape of a character that a route's path can have as it is, or of ";".
	plainEscape = regexp.MustCompile(`(?i)%(2[b-f]|3[0-9b]|4[0-9a-f]|5[0-9af]|6[1-9a-f]|7[0-9ae])`)
	parameter   = regexp.MustCompile(`;[^/]*`)
	emptyStep   = regexp.MustCompile(`/[./]*/`)
)

// plainPath decodes and tidies a path, as an entrypoint does for its second look at the routes.
func plainPath(path string) string {
	path = plainEscape.ReplaceAllStringFunc(path, func(escape string) string {
		character, _ := url.PathUnescape(escape)
		return character
	})
	return emptyStep.ReplaceAllString(parameter.ReplaceAllString(path, ""), "/")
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
