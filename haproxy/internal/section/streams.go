package section

import (
	"github.com/haproxytech/client-native/v5/config-parser/common"
	"github.com/haproxytech/client-native/v5/config-parser/types"
	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// This file has the lines that keep HAProxy transparent: without them, an app or a client would notice that there is a proxy.

// passOnAtOnce has a backend send each piece of a stream as it comes, and tell the app when its client has left.
func passOnAtOnce(b *models.Backend) {
	b.HTTPNoDelay, b.Abortonclose = options.Enabled, options.Enabled
}

// repeatSafeRequests makes HAProxy retry a request if the app closes the connection without a reply, as an app may do with an
// idle connection. HAProxy would retry any method, so retries are switched off for all but GET, HEAD and OPTIONS.
// With the tag retries, a timeout or a 5xx is retried too. Without that tag, a retry-on line in the operator's
// defaults is left to apply.
func (s *Section) repeatSafeRequests(carried options.Carried) {
	switch {
	case carried.Has(options.Retries):
		s.Backend.RetryOn = "all-retryable-errors"
	case carried.Undoes("retry-on"):
		return
	default:
		s.Backend.RetryOn = "conn-failure empty-response"
	}
	s.Request("!{ method GET HEAD OPTIONS }", models.HTTPRequestRule{Type: "disable-l7-retry"})
}

// spareQuietStreams gives a gRPC or Connect stream the timeout of a tunnel. Such a request stays unfinished while both sides
// may send, and a newer HAProxy takes its silence for a stalled upload.
func (s *Section) spareQuietStreams(carried options.Carried) {
	if timeout := carried.Get(options.StreamTimeout); timeout != "" {
		s.Request("{ fc_http_major 2 } { req.fhdr(content-type) -m beg application/grpc application/connect }",
			models.HTTPRequestRule{Type: "set-timeout", TimeoutType: "client", Timeout: timeout})
	}
}

// filterLine is a filter that client-native has no model of.
type filterLine string

func (filterLine) Parse([]string, string) error { return nil }

func (f filterLine) Result() common.ReturnResultLine {
	return common.ReturnResultLine{Data: "filter " + string(f)}
}

// putFilters adds the Lua filter that counts bodies, if the section needs it.
// It adds the compression filter too. Once a section has any other filter, HAProxy compresses only if the compression filter
// is listed, and the section may inherit compression from the operator's defaults.
func (s *Section) putFilters(parser Parser) error {
	if !s.needs.BodyCounter {
		return nil
	}
	return parser.Set(s.Kind, s.Name, "filter", []types.Filter{filterLine("compression"), filterLine("lua.nomad_body_limit")})
}
