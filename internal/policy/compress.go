package policy

import (
	"slices"

	native "github.com/haproxytech/client-native/v5/models"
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
	if b.Retired {
		return
	}
	b.Needs.Compression = &native.Compression{Algorithms: []string{"gzip"}, Types: []string{
		"text/html", "text/plain", "text/css", "text/csv", "text/xml", "text/javascript", "image/svg+xml",
		"application/json", "application/javascript", "application/xml", "application/wasm",
	}}
}

// Compresses reports whether one of the policies does.
func Compresses(policies []Policy) bool {
	return slices.ContainsFunc(policies, func(p Policy) bool {
		_, has := Find[Compress](p)
		return has
	})
}
