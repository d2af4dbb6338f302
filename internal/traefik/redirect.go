package traefik

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

func readRedirectScheme(f *fields) policy.Redirect {
	r := policy.Redirect{Scheme: strings.ToLower(f.text("scheme")), Permanent: f.flag("permanent")}
	usualPort := 443
	switch r.Scheme {
	case "https":
		r.FromScheme = "http"
	case "http":
		r.FromScheme, usualPort = "https", 80
	default:
		f.fail("scheme must be http or https")
	}
	if port := f.number("port", 1, math.MaxUint16); port != 0 && port != usualPort {
		r.Port = strconv.Itoa(port)
	}
	return r
}

// hostToHost matches a regular expression that looks at the scheme and the host alone, and captures or leaves the rest.
var hostToHost = regexp.MustCompile(`^\^?(https?|https\?|\(https\?\)|\(\?:https\?\)|\((\?:)?(http\|https|https\|http)\)):(//|\\/\\/)` +
	`(\((\?:)?www\\?\.\)\??)?([A-Za-z0-9.-]|\\[.-]){0,253}` +
	`(((\\?/\??)?\(\.[*+]\)|\(\\?/\.\*\)\??)\$?|(\\?/)?)$`)

const onlyHostToHost = "redirectregex is supported only from host to host, as in ^https?://www\\.example\\.com/(.*) to https://example.com/${1}"

// redirects works out what a redirectregex does to each of a router's hosts.
func (m Middleware) redirects(hosts []string) (redirects []policy.Policy, err error) {
	pattern, err := regexp.Compile(m.regex)
	if err != nil {
		return nil, err
	}
	// No host or replacement can hold this path by chance.
	const sample = "/\x00?\x01"
	for _, host := range hosts {
		if host == "" || host[0] == '*' {
			return nil, errors.New("redirectregex needs a router that names its hosts")
		}
		for _, scheme := range []string{"http", "https"} {
			from := scheme + "://" + host + sample
			to := pattern.ReplaceAllString(from, m.replacement)
			if to == from {
				continue
			}
			site, keepsPath := strings.CutSuffix(to, sample)
			toScheme, toHost, _ := strings.Cut(site, "://")
			if _, err := options.ParseCheckHost(toHost); err != nil || !keepsPath || toScheme != "http" && toScheme != "https" {
				return nil, errors.New(onlyHostToHost)
			}
			redirect, _ := policy.Find[policy.Redirect](m.Policy)
			redirect.FromScheme, redirect.FromHost, redirect.Scheme, redirect.Host = scheme, host, toScheme, toHost
			redirects = append(redirects, m.With(redirect))
		}
	}
	return redirects, nil
}
