package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Middleware is one that tags define.
type Middleware struct {
	edge.Step
	// Chain names those that a chain stands for.
	Chain []string
	// regex and replacement are those of redirectregex, whose steps depend on the router's hosts.
	regex, replacement string
	// Fault says why it can't be used.
	Fault string
}

// Middlewares are by name. That of a TCP one ends in " (TCP)".
type Middlewares map[string]Middleware

// Add takes in more definitions. A name that has two different ones can't be used.
func (all Middlewares) Add(more Middlewares) {
	for name, m := range more {
		if known, exists := all[name]; exists && !reflect.DeepEqual(known, m) {
			m = Middleware{Fault: "the namespace's services define it in different ways"}
		}
		all[name] = m
	}
}

// Middlewares gives those that the tags define.
func (c *Config) Middlewares(locate Locate) Middlewares {
	all := Middlewares{}
	for at, values := range c.middlewares {
		m, err := readMiddleware(at, newFields(values), locate)
		if err != nil {
			m = Middleware{Fault: err.Error()}
		}
		m.Name = at.name
		all[at.String()] = m
	}
	return all
}

func readMiddleware(at element, all *fields, locate Locate) (m Middleware, err error) {
	kind, _, _ := strings.Cut(slices.Min(slices.Collect(maps.Keys(all.values))), ".")
	all.only(kind, "true", "")
	f := newFields(all.under(kind + "."))
	switch {
	case len(all.values) > 0:
		return m, errors.New("it is of more than one kind, or lacks its options")
	case kind == "ipallowlist" || kind == "ipwhitelist":
		f.only("ipstrategy.depth", "0")
		f.only("rejectstatuscode", "403")
		if m.Allow = f.list("sourcerange"); len(m.Allow) == 0 {
			f.fail("sourcerange is missing")
		}
	case at.tcp:
		return m, fmt.Errorf("%.40s is not supported: a TCP router can have only ipallowlist", kind)
	case kind == "stripprefix":
		f.only("forceslash", "true", "false")
		m.StripPrefixes = readPaths(f, "prefixes")
	case kind == "addprefix":
		m.AddPrefix = strings.Join(readPaths(f, "prefix"), "")
	case kind == "redirectscheme":
		m.Redirect = readRedirectScheme(f)
	case kind == "redirectregex":
		m.regex, m.replacement, m.Redirect = f.text("regex"), f.text("replacement"), &edge.Redirect{Permanent: f.flag("permanent")}
		if !hostToHost.MatchString(m.regex) {
			f.fail(onlyHostToHost)
		}
	case kind == "headers":
		readHeaders(f, &m.Step)
	case kind == "basicauth":
		readBasicAuth(f, &m.Step)
	case kind == "forwardauth":
		readForwardAuth(f, &m.Step, locate)
	case kind == "ratelimit":
		m.RateLimit = readRateLimit(f)
	case kind == "compress":
		// These change only which replies are made smaller.
		f.under("")
		m.Compress = true
	case kind == "chain":
		if m.Chain = f.list("middlewares"); len(m.Chain) == 0 {
			f.fail("middlewares is missing")
		}
	case kind == "retry":
		return m, errors.New("retry is not supported: remove it, since a connection that fails is tried again on another instance anyway")
	default:
		return m, fmt.Errorf("%.40s is not supported: have the operator define a policy, and use that as name@file", kind)
	}
	m.Policy, err = edge.CheckPolicy(m.Policy)
	return m, cmp.Or(f.err(), err)
}

func readPaths(f *fields, key string) []string {
	const most = 16
	paths := f.list(key)
	if len(paths) == 0 || len(paths) > most || slices.ContainsFunc(paths, func(path string) bool { return !plainPath.MatchString(path) }) {
		f.fail("%s must be 1 to %d paths of letters, digits and ._~@+-/", key, most)
	}
	return paths
}

// cheapHash matches the hashes that HAProxy can check for each request without holding up other services.
var cheapHash = regexp.MustCompile(`:\$([156]\$[^=]*|2[aby]\$(0.|10)\$.*)$`)

func readBasicAuth(f *fields, step *edge.Step) {
	realm := regexp.MustCompile(`[^A-Za-z0-9_.-]`).ReplaceAllString(cmp.Or(f.text("realm"), "traefik"), "-")
	step.BasicAuth = &models.BasicAuth{Users: f.list("users"), Realm: realm[:min(len(realm), 64)]}
	step.UserHeader, step.HidesPassword = f.text("headerfield"), f.flag("removeheader")
	if err := edge.CheckHeaderName(cmp.Or(step.UserHeader, "none")); err != nil {
		f.fail("headerfield: %w", err)
	}
	if slices.ContainsFunc(step.BasicAuth.Users, func(user string) bool { return !cheapHash.MatchString(user) }) {
		f.fail("HAProxy can't check one of its hashes, or not quickly: make it with `htpasswd -B`, at a cost of 10 or less")
	}
}

func readForwardAuth(f *fields, step *edge.Step, locate Locate) {
	// An entrypoint has already replaced the forwarded headers that it does not trust.
	f.flag("trustforwardheader")
	f.text("maxresponsebodysize")
	// It matters only to forwardbody, which is refused.
	f.text("maxbodysize")
	f.only("forwardbody", "false")
	step.ForwardAuth = &models.ForwardAuth{URL: f.text("address"), CopyHeaders: f.list("authresponseheaders")}
	if strings.HasPrefix(step.ForwardAuth.URL, "http://") {
		f.under("tls.")
	}
	if address, err := url.Parse(step.ForwardAuth.URL); err == nil && address.Host != "" {
		ip, err := locate(address.Hostname())
		if err != nil {
			f.fail("address: %w", err)
		}
		step.AuthIP = ip.String()
	}
}

// readRateLimit gives a window with the same burst and the same lasting rate as Traefik's bucket.
func readRateLimit(f *fields) *models.RateLimit {
	// HAProxy counts a lone request for two windows, so a window of one would halve the rate.
	const most, leastBurst = 1_000_000, 2
	average, burst, period := f.number("average", 0, most), max(f.number("burst", 0, most), leastBurst), cmp.Or(f.duration("period"), time.Second)
	if average == 0 {
		return nil
	}
	each := max(period/time.Duration(average), 1)
	per := time.Duration(min(max(float64(each)*float64(burst), float64(10*time.Millisecond)), float64(24*time.Hour)))
	return &models.RateLimit{Requests: int64(max(per/each, 1)), Per: per.Round(time.Millisecond)}
}
