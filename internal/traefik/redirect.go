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

// hostToHost matches a redirectregex pattern that tests only the scheme and the host, and either captures the rest of the URL
// or leaves it unmatched.
var hostToHost = regexp.MustCompile(`^\^?(https?|https\?|\(https\?\)|\(\?:https\?\)|\((\?:)?(http\|https|https\|http)\)):(//|\\/\\/)` +
	`(\((\?:)?www\\?\.\)\??)?([A-Za-z0-9.-]|\\[.-]){0,253}` +
	`(((\\?/\??)?\(\.[*+]\)|\(\\?/\.\*\)\??)\$?|(\\?/)?)$`)

var errNotHostToHost = errors.New("it does more than lead from one host to another")

// simplified returns the policies that do a middleware's work on a router's hosts. A redirectregex that only leads from one
// host to another becomes plain redirects, which need no regular expression. Any other middleware is returned as it is.
func (m Middleware) simplified(hosts []string) []policy.Policy {
	if rewrite, has := policy.Find[policy.RedirectRegex](m.Policy); has && hostToHost.MatchString(rewrite.Regex) {
		if redirects, err := m.redirects(rewrite, hosts); err == nil {
			return redirects
		}
	}
	return []policy.Policy{m.Policy}
}

// redirects works out what a redirectregex does to each of a router's hosts.
func (m Middleware) redirects(rewrite policy.RedirectRegex, hosts []string) (redirects []policy.Policy, err error) {
	pattern, err := regexp.Compile(rewrite.Regex)
	if err != nil {
		return nil, err
	}
	// No host or replacement can hold this path by chance.
	const sample = "/\x00?\x01"
	for _, host := range hosts {
		if host == "" || host[0] == '*' {
			return nil, errNotHostToHost
		}
		for _, scheme := range []string{"http", "https"} {
			from := scheme + "://" + host + sample
			to := pattern.ReplaceAllString(from, rewrite.Replacement)
			if to == from {
				continue
			}
			site, keepsPath := strings.CutSuffix(to, sample)
			toScheme, toHost, _ := strings.Cut(site, "://")
			if _, err := options.ParseCheckHost(toHost); err != nil || !keepsPath || toScheme != "http" && toScheme != "https" {
				return nil, errNotHostToHost
			}
			redirect := policy.Redirect{FromScheme: scheme, FromHost: host, Scheme: toScheme, Host: toHost, Permanent: rewrite.Permanent}
			redirects = append(redirects, policy.Policy{Name: m.Name, Kinds: policy.Kinds{redirect}})
		}
	}
	return redirects, nil
}
