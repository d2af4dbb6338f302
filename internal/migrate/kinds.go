package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

var (
	errNeedsLines = errors.New("write it as a policy's haproxy lines")
	errTwoOfAKind = errors.New("it has two middlewares of one kind, and a policy can have one")
)

// addMiddleware adds what a middleware does to one of the operator's policies.
func addMiddleware(config *models.Policy, middleware policy.Policy) error {
	for _, kind := range middleware.Kinds {
		if err := addKind(config, kind); err != nil {
			return err
		}
	}
	return nil
}

func addKind(config *models.Policy, kind policy.Kind) error {
	switch kind := kind.(type) {
	case policy.Allow:
		if len(config.Allow) > 0 {
			return errTwoOfAKind
		}
		for _, network := range kind {
			config.Allow = append(config.Allow, network.String())
		}
	case policy.BasicAuth:
		if kind.UserHeader != "" {
			return errNeedsLines
		}
		if kind.HidesPassword {
			config.RequestHeaders = joined(config.RequestHeaders, map[string]string{"authorization": ""})
		}
		return setOnce(&config.BasicAuth, kind.BasicAuth)
	case policy.ForwardAuth:
		if len(kind.HeaderPatterns) > 0 {
			return errors.New("a policy has no authResponseHeadersRegex: list those headers in authResponseHeaders")
		}
		return setOnce(&config.ForwardAuth, kind.ForwardAuth)
	case policy.RateLimit:
		return setOnce(&config.RateLimit, models.RateLimit(kind))
	case policy.RedirectRegex:
		return setOnce(&config.RedirectRegex, models.Rewrite(kind))
	case policy.ReplacePath:
		return setOnce(&config.ReplacePath, models.Rewrite(kind))
	case policy.CORS:
		config.CORS = cmp.Or(config.CORS, new(models.CORS(kind)))
	case policy.Compress:
		config.Compress = true
	case policy.RequestHeaders:
		config.RequestHeaders = joined(config.RequestHeaders, kind)
	case policy.ResponseHeaders:
		config.ResponseHeaders = joined(config.ResponseHeaders, kind)
	case policy.HSTS:
		config.ResponseHeaders = joined(config.ResponseHeaders, map[string]string{"strict-transport-security": string(kind)})
	default:
		lines := linesOf(kind)
		if lines == nil {
			return errNeedsLines
		}
		config.HAProxy = append(config.HAProxy, lines...)
	}
	return nil
}

func setOnce[T any](field **T, value T) error {
	if *field != nil {
		return errTwoOfAKind
	}
	*field = &value
	return nil
}

func joined(a, b map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

// linesOf gives HAProxy's lines for a kind that the config file has no key for, or nil.
func linesOf(kind policy.Kind) []string {
	switch kind := kind.(type) {
	case policy.StripPrefix:
		if len(kind) > 1 {
			return nil
		}
		pattern := strings.NewReplacer(".", "[.]", "+", "[+]").Replace(kind[0])
		return []string{
			// Stripping "/api" from "/api../x" would leave the route.
			fmt.Sprintf("http-request deny deny_status 400 if { path_reg -i ^%s([.]|%%(25)*2e)([.]|%%(25)*2e) }", pattern),
			fmt.Sprintf("http-request set-header X-Forwarded-Prefix %s if { path_beg %[1]s }", kind[0]),
			fmt.Sprintf(`http-request replace-path ^%s/?(.*) /\1`, pattern),
		}
	case policy.AddPrefix:
		return []string{"http-request set-path " + string(kind) + "%[path]"}
	case policy.Redirect:
		forGet, forOthers := http.StatusFound, http.StatusTemporaryRedirect
		if kind.Permanent {
			forGet, forOthers = http.StatusMovedPermanently, http.StatusPermanentRedirect
		}
		line := func(code int) string {
			return fmt.Sprintf("http-request redirect location %s://%%[req.hdr(host),field(1,:)]%s%%[pathq] code %d if { req.hdr(x-forwarded-proto) -m str %s }",
				kind.Scheme, strings.TrimSuffix(":"+kind.Port, ":"), code, kind.FromScheme)
		}
		return []string{line(forGet) + " { method GET }", line(forOthers)}
	}
	return nil
}

// misordered returns the names of two middlewares that a policy would run in the opposite order to the chain, if that may
// matter. Otherwise both names are empty.
func misordered(chain []policy.Policy) (first, second string) {
	for i, earlier := range chain {
		for _, later := range chain[i+1:] {
			// Order 0 is exempt: it does no harm to apply an allow-list or a rate limit sooner.
			if orderOf(later) > 0 && orderOf(later) < orderOf(earlier) {
				return earlier.Name, later.Name
			}
		}
	}
	return "", ""
}

// orderOf returns the position at which a policy runs a middleware's kind, or -1 if the middleware leaves the request alone.
func orderOf(middleware policy.Policy) int {
	for _, kind := range middleware.Kinds {
		switch kind.(type) {
		case policy.Allow, policy.RateLimit:
			return 0
		case policy.CORS:
			return 1
		case policy.BasicAuth:
			return 2
		case policy.ForwardAuth:
			return 3
		case policy.RequestHeaders:
			return 4
		case policy.StripPrefix, policy.AddPrefix, policy.Redirect:
			return 5
		case policy.ReplacePath:
			return 6
		case policy.RedirectRegex:
			return 7
		}
	}
	return -1
}
