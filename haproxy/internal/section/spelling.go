package section

import (
	"fmt"
	"net/http"

	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

const (
	// backslash matches a backslash in a regular expression that is a converter's argument.
	backslash = `\\x5c`
	// oddPath holds for a path that a server may normalise to another: one with "%", "//", "/./", ";" or a backslash.
	oddPath = ` { path -m sub % // /./ ; '\' }`
)

// reading is one way in which servers normalise a path.
type reading struct {
	// name starts the names of its variables.
	name string
	// when is the condition for the paths that this reading may change.
	when string
	// tidy is the converters that normalise the path. They only ever shorten it, so they can't overflow a buffer.
	tidy string
}

func readings() []reading {
	const (
		decodeSeparators = "regsub(%2e,.,gi),regsub(%2f,/,gi),regsub(%3b,;,gi)"
		dropParameters   = "regsub(;[^/]*,,g)"
		collapse         = "regsub(/[./]*/,/,g)"
	)
	return []reading{
		{name: "plain", when: oddPath, tidy: decodeSeparators + "," + dropParameters + "," + collapse},
		// Servlet containers drop parameters before they decode, and servers on Windows take a backslash for a slash.
		{
			name: "other", when: ` { path -m sub -i ; %5c '\' }`,
			tidy: dropParameters + "," + decodeSeparators + ",regsub(%5c,/,gi),regsub(" + backslash + ",/,g)," + collapse,
		},
	}
}

// longestReading is how many bytes of a path are kept for a reading. No route's path is longer, even
// with every character escaped.
const longestReading = 1024

// readAs adds the rules that set the variable "<name>_path" to the path as normalised by r. They apply only if r.when holds.
func (s *Section) readAs(r reading) {
	start := fmt.Sprintf("bytes(0,%d)", longestReading)
	const (
		// Decoding would fail at a "%" that starts no escape, and some servers stop reading at a null byte. So the path is cut there.
		cut = "regsub(%00.*,),regsub(%[0-9a-f]?[^0-9a-f].*,,i),regsub(%[0-9a-f]?$,,i)"
		// decode decodes all escapes but convention.KeptEscapes, which it protects by escaping their "%" first.
		decode = `regsub(\"%(` + convention.KeptEscapes + `)\",%25\\1,gi),url_dec`
	)
	plainPath := r.name + "_path"
	s.Set(plainPath, "path,"+r.tidy+","+start+","+cut+","+decode, rules.Has("entry")+r.when)
	// If the variable could not be set, as with a limit on the size of variables, refuse rather than skip the test.
	s.Deny(http.StatusBadRequest, rules.Has("entry")+r.when+rules.Not(rules.Has(plainPath)))
}

// refuseOtherSpellings adds the rules that answer 400 if the normalised path matches a different route than the path as sent.
// Both routes may lead to the same server, so an odd spelling could bypass the other route's restrictions.
// The request is refused only if the other route is closed, has different restrictions, or may give way to a route with
// conditions, or if the request's own route is ranked.
func (s *Section) refuseOtherSpellings(routesMap string, r reading, hasConditions bool) {
	plainPath, plainRoute := r.name+"_path", r.name+"_route"
	isOdd := rules.Has(plainPath)
	s.readAs(r)
	s.lookUp(routesMap, plainRoute, plainPath, isOdd)

	// These fields are the frontend's list, the allow-list and the backend's list.
	restrictions := fmt.Sprintf(",field(%d,:,%d)", routemap.FieldFrontendList, routemap.FieldBackendList-routemap.FieldFrontendList+1)
	s.Set("restrictions", rules.Value("route")+restrictions, isOdd)
	plainRestrictions := rules.Value(plainRoute) + restrictions

	isOtherRoute := rules.Not(rules.Equals(rules.Value(plainRoute), "route"))
	otherIsClosed := rules.Is(plainRoute, "reg ^-[^:]") + isOtherRoute
	otherRestricts := rules.Test(plainRestrictions, "reg [^:-]") + rules.Not(rules.Equals(plainRestrictions, "restrictions"))
	// A ranked route comes from Traefik's tags. Traefik would have given the
	// request to the other route, so refuse even if that route is open.
	isRanked := isOdd + rules.Is("flags", "sub "+routemap.FlagRanked) + isOtherRoute
	s.Deny(http.StatusBadRequest, otherIsClosed+" ||"+otherRestricts+" ||"+isRanked)
	if hasConditions {
		flags := fmt.Sprintf("%s,field(%d,:)", rules.Value(plainRoute), routemap.FieldFlags)
		s.Deny(http.StatusBadRequest, isOdd+rules.Test(flags, "sub "+routemap.FlagChoices)+isOtherRoute)
	}
}
