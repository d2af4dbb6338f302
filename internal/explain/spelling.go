package explain

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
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

// isOtherSpelling reports whether an entrypoint refuses the path as another spelling of one that has another route.
func (w *way) isOtherSpelling(entrypoint string, found *route.Entry) bool {
	other := w.lookUp(entrypoint, plainPath(w.path))
	if other == nil || other == found {
		return false
	}
	isRestricted := other.Lists != route.Lists{} || other.Allow != nil
	restrictsOtherwise := isRestricted && (other.Lists != found.Lists || other.Allow.String() != found.Allow.String())
	return other.Closed != nil || restrictsOtherwise || found.Ranked
}
