package policy

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// lengthUnknown holds for a request that may have a body of any size.
const lengthUnknown = " !{ req.hdr(content-length) -m found }"

// MaxBody is the most bytes that a request's body may have. It refuses a body of unknown length, which HAProxy's rules can't count.
type MaxBody int64

// Check implements Kind.
func (m MaxBody) Check() error {
	if m <= 0 {
		return errors.New("max_body must be above 0")
	}
	return nil
}

// Traits implements Kind.
func (MaxBody) Traits() Traits {
	return Traits{Key: "max_body", Summary: "body limit", Effect: ChangesRequest, Public: true}
}

// Render implements Kind.
func (m MaxBody) Render(b *Builder) {
	m.refuseDeclared(b)
	unsized := b.When + lengthUnknown
	b.Request(unsized, native.HTTPRequestRule{Type: "wait-for-body", WaitTime: options.Millis(30 * time.Second), WaitAtLeast: new(int64(1))})
	b.AnswerText(http.StatusLengthRequired, `"Send a Content-Length."`, unsized+" { req.body_len gt 0 }")
}

func (m MaxBody) refuseDeclared(b *Builder) {
	b.Deny(http.StatusRequestEntityTooLarge, fmt.Sprintf("%s { req.hdr_val(content-length) gt %d }", b.When, m))
}

// CountedBody takes the place of MaxBody on a Target that can run a Lua filter. The filter counts a body of unknown length
// as it passes. No config key sets this kind.
type CountedBody int64

// Check implements Kind.
func (c CountedBody) Check() error { return MaxBody(c).Check() }

// Traits implements Kind.
func (CountedBody) Traits() Traits {
	traits := MaxBody(0).Traits()
	traits.Key = "counted_body"
	return traits
}

// Render implements Kind. The variable "body_limit" passes the limit to the filter. If a route has several limits, the
// variable keeps the lowest.
func (c CountedBody) Render(b *Builder) {
	MaxBody(c).refuseDeclared(b)
	hasLower := rules.Is("body_limit", fmt.Sprint("int lt ", c))
	b.Set("body_limit", fmt.Sprintf("int(%d)", c), b.When+lengthUnknown+rules.Not(hasLower))
	b.Needs.BodyCounter = true
}
