package policy

import (
	"fmt"
	"maps"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// RequestHeaders sets headers of a request. An empty value removes the header.
type RequestHeaders map[string]string

// Check implements Kind.
func (h RequestHeaders) Check() error { return checkHeaders(h) }

// Traits implements Kind.
func (RequestHeaders) Traits() Traits {
	return Traits{Key: "request_headers", Summary: "headers", Effect: ChangesRequest}
}

// Render implements Kind.
func (h RequestHeaders) Render(b *Builder) {
	for _, name := range slices.Sorted(maps.Keys(h)) {
		b.SetHeader(name, headerFormat(h[name]), b.When)
	}
}

// ResponseHeaders sets headers of a reply. An empty value removes the header.
type ResponseHeaders map[string]string

// Check implements Kind.
func (h ResponseHeaders) Check() error { return checkHeaders(h) }

// Traits implements Kind.
func (ResponseHeaders) Traits() Traits {
	return Traits{Key: "response_headers", Summary: "headers", Effect: ChangesReply, Public: true}
}

// Render implements Kind.
func (h ResponseHeaders) Render(b *Builder) {
	when := b.OnReply()
	for _, name := range slices.Sorted(maps.Keys(h)) {
		b.SetReplyHeader(name, headerFormat(h[name]), when)
	}
}

// HSTS is the value of Strict-Transport-Security, which is sent only over HTTPS.
type HSTS string

const hstsHeader = "Strict-Transport-Security"

// Check implements Kind.
func (h HSTS) Check() error { return checkHeaders(map[string]string{hstsHeader: string(h)}) }

// Traits implements Kind.
func (HSTS) Traits() Traits {
	return Traits{Key: "hsts", Summary: "headers", Effect: ChangesReply, Public: true}
}

// Render implements Kind.
func (h HSTS) Render(b *Builder) {
	b.Set(b.Own("scheme"), rules.Scheme, b.When)
	b.SetReplyHeader(hstsHeader, headerFormat(string(h)), b.When+rules.Is(b.Own("scheme"), "str https"))
}

func headerFormat(value string) string {
	if value == "" {
		return ""
	}
	return options.LogFormat(value)
}

func checkHeaders(headers map[string]string) error {
	if len(headers) > 2*maxListed {
		return fmt.Errorf("more than %d headers", 2*maxListed)
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if value := headers[name]; len(value) > maxHeaderValue || !printable.MatchString(value) {
			return fmt.Errorf("the value of %.60q must be at most %d printable ASCII characters", name, maxHeaderValue)
		}
		if err := checkHeaderName(name); err != nil {
			return err
		}
	}
	return nil
}
