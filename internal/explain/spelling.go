package explain

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

var (
	keptEscape    = regexp.MustCompile(`(?i)%(` + convention.KeptEscapes + `)`)
	parentSegment = regexp.MustCompile(`(?i)` + convention.ParentSegment)
	parameter     = regexp.MustCompile(`;[^/]*`)
	backslash     = regexp.MustCompile(`(?i)\\|%5c`)
	emptyStep     = regexp.MustCompile(`/[./]*/`)
)

// readings returns the paths to which servers may normalise a path. It mirrors section.readings, by which an entrypoint works
// out the same paths.
func readings(path string) []string {
	withSlashes := backslash.ReplaceAllString(parameter.ReplaceAllString(path, ""), "/")
	// The second reading has already lost its parameters, before decoding. So a semicolon that was escaped starts no parameter
	// there.
	return []string{plainPath(path, true), plainPath(withSlashes, false)}
}

// plainPath decodes and normalises a path, as an entrypoint does before it looks up the route a second time.
func plainPath(path string, dropsParameters bool) string {
	// The path comes from a parsed URL, so each of its escapes is whole.
	path, _ = url.PathUnescape(keptEscape.ReplaceAllString(path, "%25$1"))
	if dropsParameters {
		path = parameter.ReplaceAllString(path, "")
	}
	path = emptyStep.ReplaceAllString(path, "/")
	path, _, _ = strings.Cut(path, "\x00")
	// In the routes map, "?" marks the end of a path.
	path, _, _ = strings.Cut(path, "?")
	return path
}

// refusedReading reports whether the entrypoint refuses the request because a normalised reading of its path has another route.
// If so, it also returns that reading.
func (w *way) refusedReading(entrypoint string, found *route.Entry) (reading string, isRefused bool) {
	for _, reading := range readings(w.path) {
		if isOtherRoute(w.lookUp(entrypoint, reading), found) || !slices.Equal(w.choicesAt(entrypoint, reading), w.choicesAt(entrypoint, w.path)) {
			return reading, true
		}
	}
	return "", false
}

func isOtherRoute(other, found *route.Entry) bool {
	if other == nil || found == nil || other == found {
		return false
	}
	isRestricted := other.Lists != route.Lists{} || other.Allow != nil
	restrictsOtherwise := isRestricted && (other.Lists != found.Lists || other.Allow.String() != found.Allow.String())
	return other.Closed != nil || restrictsOtherwise || found.Ranked
}

// choicesAt returns the sets of conditions that are tried for a path.
func (w *way) choicesAt(entrypoint, path string) (sets []condition.Set) {
	for _, e := range w.Routes.Choices(route.Request{Entrypoint: entrypoint, Host: w.host, Path: path}) {
		sets = append(sets, e.When)
	}
	return sets
}
