package policy

import (
	"cmp"
	"regexp"

	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// Redirect sends the client to the same path at another scheme, host or port.
// An empty FromScheme or FromHost matches any request. An empty Scheme or Host keeps the request's own.
type Redirect struct {
	FromScheme string `json:"from_scheme,omitempty"`
	FromHost   string `json:"from_host,omitempty"`
	Scheme     string `json:"scheme,omitempty"`
	// Host may hold a port. Port is for a redirect that keeps the host.
	Host      string `json:"host,omitempty"`
	Port      string `json:"port,omitempty"`
	Permanent bool   `json:"permanent,omitempty"`
}

var redirectPart = regexp.MustCompile(`^[A-Za-z0-9_.:-]*$`)

// Check implements Kind.
func (r Redirect) Check() error {
	return allMatch("redirect", redirectPart, r.FromScheme, r.FromHost, r.Scheme, r.Host, r.Port)
}

// Traits implements Kind.
func (Redirect) Traits() Traits {
	return Traits{Key: "redirect", Summary: "redirect", Effect: ChangesRequest, Public: true}
}

// Render implements Kind.
func (r Redirect) Render(b *Builder) {
	when := b.When
	if r.FromScheme != "" {
		when += rules.Test(rules.Scheme, "str "+r.FromScheme)
	}
	if r.FromHost != "" {
		when += rules.Test("req.fhdr(host)", "str "+r.FromHost)
	}
	scheme, host := cmp.Or(r.Scheme, rules.Format(rules.Scheme)), cmp.Or(r.Host, rules.Format(rules.HostName))
	if r.Host == "" && r.Port != "" {
		host += ":" + r.Port
	}
	b.Redirect(scheme+"://"+host+"%[pathq]", r.Permanent, when)
}
