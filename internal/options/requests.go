package options

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// CheckRequest is one request of an HTTP check.
type CheckRequest struct {
	Method, Path string
	Host         string `json:",omitempty"`
	// Header holds names and values. The values and the body are any printable text.
	Header [][2]string `json:",omitempty"`
	Body   string      `json:",omitempty"`
}

// WithRequests returns check as an HTTP check that makes the given requests. There must be at least one request.
func WithRequests(check plan.Check, requests []CheckRequest) plan.Check {
	first := requests[0]
	check.Kind, check.Method, check.Path, check.Host, check.Requests = plan.CheckHTTP, first.Method, first.Path, first.Host, ""
	if len(requests) > 1 || first.Header != nil || first.Body != "" {
		// Strings and lists of them always encode.
		encoded, _ := json.Marshal(requests)
		check.Requests = base64.RawURLEncoding.EncodeToString(encoded)
	}
	return check
}

// RequestsOf lists the requests of an HTTP check.
func RequestsOf(check plan.Check) []CheckRequest {
	if requests, err := decodeRequests(check.Requests); err == nil {
		return requests
	}
	return []CheckRequest{{Method: check.Method, Path: check.Path, Host: check.Host}}
}

func decodeRequests(text string) (requests []CheckRequest, err error) {
	encoded, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(encoded, &requests); err != nil {
		return nil, err
	}
	for _, r := range requests {
		words := r.Method + r.Path + r.Host
		for _, header := range r.Header {
			words += header[0]
		}
		if !convention.IsSafeWord(words) {
			return nil, errors.New("a request holds a character that we never write")
		}
	}
	return requests, nil
}

var plainText = regexp.MustCompile(`^[A-Za-z0-9_./:-]+$`)

// LogFormat returns an HAProxy log-format string that expands to exactly this text. The result is one word, and needs no
// quotes.
func LogFormat(text string) string {
	if plainText.MatchString(text) {
		return text
	}
	return "%[str(" + strings.ReplaceAll(url.QueryEscape(text), "+", "%20") + "),url_dec]"
}
