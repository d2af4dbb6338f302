package policy

import (
	"slices"

	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// Compress makes text replies smaller with gzip. HAProxy does so for a whole section or not at all,
// so routes that compress must not share a backend with routes that don't.
type Compress bool

// Check implements Kind.
func (Compress) Check() error { return nil }

// Traits implements Kind.
func (Compress) Traits() Traits {
	return Traits{Key: "compress", Summary: "compression", Effect: ChangesReply, Public: true, SectionWide: true}
}

// Render implements Kind.
func (Compress) Render(b *Builder) {
	if b.Retired || b.Needs.Compression != nil {
		return
	}
	b.Needs.Compression = &native.Compression{Algorithms: []string{"gzip"}, Types: []string{
		"text/html", "text/plain", "text/css", "text/csv", "text/xml", "text/javascript", "image/svg+xml",
		"application/json", "application/javascript", "application/xml", "application/wasm",
	}}
	keepETags(b)
}

// weakenedMark ends each ETag that was strong before its reply was compressed.
const weakenedMark = "-haproxy-gzip"

// keepETags adds rules so that an app gets its own ETags back in If-Match and If-None-Match.
//
// HAProxy makes the ETag of a compressed reply weak, and a weak ETag fails every If-Match. Removing each "W/" from requests
// would break the apps whose own ETags are weak. So the ETags that HAProxy is about to weaken get weakenedMark, and only
// marked ETags are restored in requests.
func keepETags(b *Builder) {
	hasMark := func(fetch string) string { return rules.Test(fetch, "sub -- "+weakenedMark) }
	b.Mark("revalidates_compressed", hasMark("req.fhdr(if-none-match)"))
	for _, name := range []string{"if-match", "if-none-match"} {
		b.Request(hasMark("req.fhdr("+name+")"), native.HTTPRequestRule{
			Type: "replace-value", HdrName: name, HdrMatch: `'^(?:W/)?"(.*)` + weakenedMark + `"$'`, HdrFormat: `'"\1"'`,
		})
	}
	mark := func(prefix, when string) {
		rule := &native.HTTPResponseRule{Type: "replace-header", HdrName: "etag", HdrMatch: `'^"(.*)"$'`, HdrFormat: `'` + prefix + `"\1` + weakenedMark + `"'`}
		// A frontend and a backend may both compress, so skip an ETag that is marked already.
		rule.Cond, rule.CondTest = rules.If(when + rules.Not(hasMark("res.fhdr(etag)")))
		b.Responses = append(b.Responses, rule)
	}
	mark("", " { res.comp }")
	// A cache accepts a 304 only if it has the same ETag as the cached reply. So a 304 gets the weak, marked form too.
	mark("W/", " { status 304 }"+rules.Has("revalidates_compressed"))
}

// Compresses reports whether any of the policies compresses replies.
func Compresses(policies []Policy) bool {
	return slices.ContainsFunc(policies, func(p Policy) bool {
		_, has := Find[Compress](p)
		return has
	})
}
