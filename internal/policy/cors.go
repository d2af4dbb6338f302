package policy

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// CORS lets pages from other origins call a service, and answers their preflights.
type CORS models.CORS

var (
	originPattern = regexp.MustCompile(`^(\*|[a-z][a-z0-9+.-]*://[A-Za-z0-9_.-]+(:[0-9]+)?)$`)
	nameOrStar    = regexp.MustCompile(headerName.String() + `|^\*$`)
)

// Check implements Kind.
func (c CORS) Check() error {
	switch {
	case len(c.Origins) == 0:
		return errors.New("cors needs origins")
	case c.Credentials && slices.Contains(c.Origins, "*"):
		return errors.New(`cors can't allow credentials for the origin "*"`)
	}
	return cmp.Or(
		allMatch("origins", originPattern, c.Origins...),
		allMatch("methods", nameOrStar, c.Methods...),
		allMatch("headers", nameOrStar, c.Headers...),
		allMatch("expose", nameOrStar, c.Expose...))
}

// Traits implements Kind.
func (CORS) Traits() Traits {
	return Traits{Key: "cors", Summary: "CORS", Effect: ChangesReply, Public: true}
}

// Render implements Kind. If a route has several CORS policies, only one sets the reply's
// headers: the last that lists the request's origin, or else the first that allows "*".
// The variable "cors" records which one that is.
func (c CORS) Render(b *Builder) {
	const hasOrigin = " { req.fhdr(origin) -m found }"
	matches := b.When + rules.Test("req.fhdr(origin)", "str "+strings.Join(c.Origins, " "))
	origin := "req.fhdr(origin)"
	if slices.Contains(c.Origins, "*") {
		matches = b.When + hasOrigin + rules.Not(rules.Has("cors"))
		origin = "str(*)"
	}
	b.Set("origin", origin, matches)
	b.Set("cors", "str("+b.Own("step")+")", matches)

	preflight := b.When + " { method OPTIONS }" + hasOrigin + " { req.fhdr(access-control-request-method) -m found }"
	b.Set("methods", "req.fhdr(access-control-request-method)", preflight)
	b.Set("headers", "req.fhdr(access-control-request-headers)", preflight)
	// The preflight is answered after all CORS policies, since a later one may list this origin.
	b.AtEndOfStage(func() { b.Answer(http.StatusNoContent, preflight) })

	b.After(b.When, native.HTTPAfterResponseRule{Type: "add-header", HdrName: "Vary", HdrFormat: "Origin"})
	c.setHeaders(b, b.When+rules.Is("cors", "str "+b.Own("step")))
}

func (c CORS) setHeaders(b *Builder, chosen string) {
	// Without a list of its own, the policy allows what the preflight has asked for.
	listOr := func(words []string, asked string) string {
		if len(words) == 0 {
			return rules.Format(rules.Value(asked))
		}
		return options.LogFormat(strings.Join(words, ","))
	}
	preflight := chosen + rules.Has("methods")
	b.SetReplyHeader("Access-Control-Allow-Origin", rules.Format(rules.Value("origin")), chosen)
	b.SetReplyHeader("Access-Control-Allow-Methods", listOr(c.Methods, "methods"), preflight)
	b.SetReplyHeader("Access-Control-Allow-Headers", listOr(c.Headers, "headers"), chosen+rules.Has("headers"))
	if c.MaxAge > 0 {
		b.SetReplyHeader("Access-Control-Max-Age", strconv.Itoa(int(c.MaxAge.Seconds())), preflight)
	}
	if c.Credentials {
		b.SetReplyHeader("Access-Control-Allow-Credentials", "true", chosen)
	}
	if len(c.Expose) > 0 {
		b.SetReplyHeader("Access-Control-Expose-Headers", options.LogFormat(strings.Join(c.Expose, ",")), chosen)
	}
}
