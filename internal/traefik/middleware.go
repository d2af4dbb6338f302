package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// failuresToEject is the value of the tag eject for every circuit breaker, whatever threshold its expression has.
const failuresToEject = "5"

// Middleware is a middleware that Traefik's tags define.
type Middleware struct {
	policy.Policy
	// Chain is set in a middleware of the kind chain, and names its parts.
	Chain []string
	// Ejects marks a circuit breaker, which becomes the tag eject on its router's service.
	Ejects bool
	// Fault says why it can't be used.
	Fault string
}

// Middlewares returns the middlewares that the tags define. One that can't be used has its Fault set.
func (c *Config) Middlewares(locate Locate) Middlewares {
	all := Middlewares{}
	for at, values := range c.middlewares {
		m, err := readMiddleware(at, newFields(values), locate)
		if err != nil {
			m = Middleware{Fault: err.Error()}
		}
		m.Name = at.name
		all[at.key()] = m
	}
	return all
}

func (m *Middleware) add(kind policy.Kind) { m.Policy = m.With(kind) }

func readMiddleware(at element, all *fields, locate Locate) (m Middleware, err error) {
	kind, _, _ := strings.Cut(slices.Min(slices.Collect(maps.Keys(all.values))), ".")
	all.only(kind, "true", "")
	f := newFields(all.under(kind + "."))
	switch {
	case len(all.values) > 0:
		return m, errors.New("it is of more than one kind, or lacks its options")
	case kind == "ipallowlist" || kind == "ipwhitelist":
		m.add(readAllowList(f))
	case at.tcp:
		return m, fmt.Errorf("%.40s is not supported: a TCP router can have only ipallowlist", kind)
	case kind == "stripprefix":
		f.only("forceslash", "true", "false")
		m.add(policy.StripPrefix(f.list("prefixes")))
	case kind == "addprefix":
		m.add(policy.AddPrefix(strings.Join(f.list("prefix"), "")))
	case kind == "redirectscheme":
		m.add(readRedirectScheme(f))
	case kind == "redirectregex":
		m.add(policy.RedirectRegex{Regex: f.text("regex"), Replacement: f.text("replacement"), Permanent: f.flag("permanent")})
	case kind == "replacepath":
		m.add(policy.ReplacePath{Replacement: f.text("path")})
	case kind == "replacepathregex":
		replace := policy.ReplacePath{Regex: f.text("regex"), Replacement: f.text("replacement")}
		if m.add(replace); replace.Regex == "" {
			f.fail("regex is missing")
		}
	case kind == "headers":
		readHeaders(f, &m)
	case kind == "basicauth":
		m.add(readBasicAuth(f))
	case kind == "forwardauth":
		m.add(readForwardAuth(f, locate))
	case kind == "ratelimit":
		if limit, limits := readRateLimit(f); limits {
			m.add(limit)
		}
	case kind == "compress":
		// Its options only choose which replies are compressed, so they are ignored.
		f.under("")
		m.add(policy.Compress(true))
	case kind == "chain":
		if m.Chain = f.list("middlewares"); len(m.Chain) == 0 {
			f.fail("middlewares is missing")
		}
	case kind == "retry":
		// The options are ignored. Traefik retries only when an instance can't be reached, and every backend of ours does that
		// anyway.
		f.number("attempts", 0, math.MaxInt)
		f.duration("initialinterval")
	case kind == "circuitbreaker":
		// Only a breaker that counts errors has a counterpart here. We eject no instance for slow replies.
		expression := f.take("expression")
		m.Ejects = strings.Contains(expression, "NetworkErrorRatio") || strings.Contains(expression, "ResponseCodeRatio")
		f.under("")
	case kind == "buffering":
		return m, errors.New("buffering is not supported: to limit a body, have the operator define a max_body policy, and use that as name@file")
	case kind == "stripprefixregex":
		return m, errors.New("stripprefixregex is not supported: use replacepathregex")
	default:
		return m, fmt.Errorf("%.40s is not supported, and no policy does the same: the router must do without it", kind)
	}
	return m, cmp.Or(f.err(), m.Check())
}

func readAllowList(f *fields) policy.Allow {
	f.only("ipstrategy.depth", "0")
	f.only("rejectstatuscode", "403")
	networks, err := policy.ParseNetworks("sourcerange", f.list("sourcerange"))
	switch {
	case err != nil:
		f.fail("%w", err)
	case len(networks) == 0:
		f.fail("sourcerange is missing")
	}
	return networks
}

var notInRealm = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

func readBasicAuth(f *fields) policy.BasicAuth {
	realm := notInRealm.ReplaceAllString(cmp.Or(f.text("realm"), "traefik"), "-")
	auth := policy.BasicAuth{
		BasicAuth:  models.BasicAuth{Users: f.list("users"), Realm: realm[:min(len(realm), 64)]},
		UserHeader: f.text("headerfield"), HidesPassword: f.flag("removeheader"),
	}
	users := auth.Userlist()
	for _, user := range users.Users {
		if hashTime, supported := policy.HashTime(user.Hash); !supported || hashTime > policy.MaxJobHashTime {
			f.fail("HAProxy can't check one of its hashes, or not quickly: make it with `htpasswd -B`, at a cost of 10 or less")
		}
	}
	if users.LoadTime() > policy.MaxNamespaceHashTime {
		f.fail("HAProxy would take more than %s to hash its users' passwords at each reload: use fewer users, or a lower cost", policy.MaxNamespaceHashTime)
	}
	return auth
}

func readForwardAuth(f *fields, locate Locate) (auth policy.ForwardAuth) {
	// An entrypoint has already replaced the forwarded headers that it does not trust.
	f.flag("trustforwardheader")
	f.text("maxresponsebodysize")
	// The next key matters only with forwardbody, which is refused.
	f.text("maxbodysize")
	f.only("forwardbody", "false")
	auth.URL, auth.CopyHeaders = f.text("address"), f.list("authresponseheaders")
	auth.CopyCookies, auth.ResolvesLocation = f.list("addauthcookiestoresponse"), !f.flag("preservelocationheader")
	if expression := f.text("authresponseheadersregex"); expression != "" {
		var err error
		if auth.HeaderPatterns, err = parseNamePatterns(expression); err != nil {
			f.fail("authresponseheadersregex=%.80q: %w", expression, err)
		}
	}
	if strings.HasPrefix(auth.URL, "http://") {
		f.under("tls.")
	}
	if address, err := url.Parse(auth.URL); err == nil && address.Host != "" {
		ip, err := locate(address.Hostname())
		if err != nil {
			f.fail("address: %w", err)
		}
		auth.IP = ip.String()
	}
	return auth
}

// readRateLimit converts Traefik's token bucket to a window with the same burst and the same long-term rate. limits is false
// for an average of 0, which limits nothing.
func readRateLimit(f *fields) (limit policy.RateLimit, limits bool) {
	// HAProxy still counts a single request during the next window, so a limit of one request per window would halve the rate.
	const most, leastBurst = 1_000_000, 2
	average, burst, period := f.number("average", 0, most), max(f.number("burst", 0, most), leastBurst), cmp.Or(f.duration("period"), time.Second)
	if average == 0 {
		return limit, false
	}
	perRequest := max(period/time.Duration(average), 1)
	window := time.Duration(min(max(float64(perRequest)*float64(burst), float64(10*time.Millisecond)), float64(24*time.Hour)))
	return policy.RateLimit{Requests: int64(max(window/perRequest, 1)), Per: window.Round(time.Millisecond)}, true
}
