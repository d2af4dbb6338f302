package policy

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// MaxBody is the most bytes that a request's body may have.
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
	b.Deny(http.StatusRequestEntityTooLarge, fmt.Sprintf("%s { req.hdr_val(content-length) gt %d }", b.When, m))
	// HAProxy can't count a body as it passes, so one of unknown length is refused.
	unsized := b.When + " !{ req.hdr(content-length) -m found }"
	b.Request(unsized, native.HTTPRequestRule{Type: "wait-for-body", WaitTime: options.Millis(30 * time.Second), WaitAtLeast: new(int64(1))})
	b.AnswerText(http.StatusLengthRequired, `"Send a Content-Length."`, unsized+" { req.body_len gt 0 }")
}
