package planner

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
)

// Limits on what one service may ask for.
const (
	maxRoutes    = 256
	maxTagSlots  = 1000
	maxValueSize = 8192
	maxWeight    = 256
	// DefaultWeight leaves room to scale weights both ways.
	DefaultWeight = 128
)

// rawTags holds the untrusted values of our keys.
type rawTags map[string][]string

// collect picks our keys from "key=value" pairs.
func collect(prefix string, pairs []string) rawTags {
	var raw rawTags
	for _, pair := range pairs {
		key, value, hasValue := strings.Cut(pair, "=")
		key, ours := strings.CutPrefix(strings.ToLower(strings.TrimSpace(key)), prefix+".")
		if !ours {
			continue
		}
		if !hasValue {
			value = "true"
		}
		if raw == nil {
			raw = rawTags{}
		}
		key = canonical(strings.TrimSpace(key))
		raw[key] = append(raw[key], strings.TrimSpace(value))
	}
	return raw
}

// dotted makes ".", "_" and "-" one.
func dotted(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "_", "."), "-", ".")
}

func canonical(key string) string {
	if key = dotted(key); key == "strip.path" || key == "send.proxy" {
		return strings.Replace(key, ".", "-", 1)
	}
	return key
}

// collectMeta takes "haproxy_mode" for "haproxy.mode", as HCL allows no dot in a service's meta keys.
func collectMeta(prefix string, meta map[string]string) rawTags {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		pairs = append(pairs, dotted(key)+"="+meta[key])
	}
	return collect(dotted(prefix), pairs)
}

// overlay merges layers; a key of a later one replaces that of an earlier one.
func overlay(layers ...rawTags) rawTags {
	merged := rawTags{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

// tags are one instance's settings, parsed. Zero values were not given.
type tags struct {
	enable  *bool
	domains []string
	paths   []string
	strip   bool

	mode          plan.Mode
	balance       string
	slots         int
	maxConn       int
	serverTimeout time.Duration
	tunnelTimeout time.Duration
	cookie        string

	weight *int
	canary *int
	link   plan.Link

	checkOff      bool
	checkPath     string
	checkHost     string
	checkInterval time.Duration
}

func tagKeys() []string {
	return []string{
		"enable", "domain", "path", "strip-path", "mode", "balance", "slots", "maxconn",
		"timeout.server", "timeout.tunnel", "cookie", "weight", "backup", "canary",
		"check", "check.path", "check.host", "check.interval", "ssl", "proto", "send-proxy",
	}
}

var errUnknownKey = errors.New("unknown key")

// parseTags returns the keys that parsed, a warning for each unknown key, and
// the bad values as an error.
func parseTags(raw rawTags, prefix, caFile string) (parsed tags, warnings []string, err error) {
	var faults []string
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		values := raw[key]
		for _, value := range values {
			err := parsed.set(key, value, caFile)
			if errors.Is(err, errUnknownKey) {
				warning := fmt.Sprintf("unknown key %.80q", prefix+"."+key)
				if nearest := suggest.Nearest(key, tagKeys()); nearest != "" {
					warning += fmt.Sprintf("; did you mean %s.%s?", prefix, nearest)
				}
				warnings = append(warnings, warning)
				break
			}
			if err == nil && key != "domain" && key != "path" && !strings.EqualFold(value, values[0]) {
				err = fmt.Errorf("it is also given as %.80q", values[0])
			}
			if err != nil {
				faults = append(faults, fmt.Sprintf("%s.%s=%.80q: %v", prefix, key, value, err))
				break
			}
		}
	}
	if len(faults) > 0 {
		return parsed, warnings, errors.New(strings.Join(faults, "; "))
	}
	if err := parsed.consistent(); err != nil {
		return parsed, warnings, fmt.Errorf("%s.%w", prefix, err)
	}
	return parsed, warnings, nil
}

func (t *tags) consistent() error {
	switch {
	case len(t.paths) > 0 && len(t.domains) == 0:
		return errors.New("path needs a domain")
	case len(t.domains)*max(len(t.paths), 1) > maxRoutes:
		return fmt.Errorf("domain and path make more than %d routes", maxRoutes)
	case t.mode == plan.ModeTCP && t.needsHTTP():
		return errors.New("mode=tcp does not go with domain, cookie, proto=h2 or balance=uri")
	}
	return nil
}

func (t *tags) needsHTTP() bool {
	return len(t.domains) > 0 || t.cookie != "" || t.link.H2 || t.balance == "uri"
}

var (
	domainPattern = regexp.MustCompile(`^(\*\.)?([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?\.){0,16}[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	pathPattern   = regexp.MustCompile(`^(/[A-Za-z0-9._~%@+-]+)*$`)
	cookiePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$`)
	checkPath     = regexp.MustCompile(`^/[A-Za-z0-9._~/?&=%:+,@-]{0,255}$`)
	checkHost     = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}(:[0-9]{1,5})?$`)
)

func (t *tags) set(key, value, caFile string) (err error) {
	if len(value) > maxValueSize {
		value = ""
	}
	word := strings.ToLower(value)
	switch key {
	case "enable":
		t.enable, err = optional(parseBool(word))
	case "domain":
		t.domains, err = appendList(t.domains, word, parseDomain)
	case "path":
		t.paths, err = appendList(t.paths, value, parsePath)
	case "strip-path":
		t.strip, err = parseBool(word)
	case "mode":
		t.mode, err = oneOf(word, plan.ModeHTTP, plan.ModeTCP)
	case "balance":
		t.balance, err = oneOf(word, "roundrobin", "leastconn", "random", "source", "uri", "first", "static-rr", "inherit")
	case "slots":
		t.slots, err = parseInt(word, 1, maxTagSlots)
	case "maxconn":
		t.maxConn, err = parseInt(word, 1, 1_000_000)
	case "timeout.server":
		t.serverTimeout, err = parseDuration(word, time.Millisecond, 576*time.Hour)
	case "timeout.tunnel":
		t.tunnelTimeout, err = parseDuration(word, time.Millisecond, 576*time.Hour)
	case "cookie":
		t.cookie, err = parseCookie(value)
	case "weight":
		t.weight, err = optional(parseInt(word, 0, maxWeight))
	case "canary":
		t.canary, err = optional(parseInt(strings.TrimSpace(strings.TrimSuffix(word, "%")), 0, 100))
	case "backup":
		t.link.Backup, err = parseBool(word)
	case "check":
		var on bool
		on, err = parseBool(word)
		t.checkOff = err == nil && !on
	case "check.path":
		t.checkPath, err = matching(value, checkPath, "a path such as /health")
	case "check.host":
		t.checkHost, err = matching(value, checkHost, "a host name")
	case "check.interval":
		t.checkInterval, err = parseDuration(word, minCheckInterval, time.Hour)
	case "ssl":
		t.link.TLS, t.link.CAFile, err = parseSSL(word, caFile)
	case "proto":
		word, err = oneOf(word, "h2", "h1")
		t.link.H2 = word == "h2"
	case "send-proxy":
		t.link.ProxyProtocol, err = parseSendProxy(word)
	default:
		return errUnknownKey
	}
	return err
}

func optional[T any](value T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return &value, nil
}

func parseBool(word string) (bool, error) {
	switch word {
	case "true", "on", "yes", "1":
		return true, nil
	case "false", "off", "no", "0":
		return false, nil
	}
	return false, errors.New("expected true or false")
}

func oneOf[T ~string](word string, choices ...T) (T, error) {
	if !slices.Contains(choices, T(word)) {
		return "", fmt.Errorf("expected one of %v", choices)
	}
	return T(word), nil
}

func parseInt(word string, least, most int) (int, error) {
	n, err := strconv.Atoi(word)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("expected a whole number from %d to %d", least, most)
	}
	return n, nil
}

// parseDuration wants a unit: a bare number is milliseconds to HAProxy and seconds to most people.
func parseDuration(word string, least, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(word, " ", ""))
	if err != nil || d < least || d > most {
		return 0, fmt.Errorf("expected a time with a unit, such as 30s, from %s to %s", least, most)
	}
	return d.Truncate(time.Millisecond), nil
}

func matching(value string, pattern *regexp.Regexp, expected string) (string, error) {
	if !pattern.MatchString(value) {
		return "", errors.New("expected " + expected)
	}
	return value, nil
}

func appendList(list []string, value string, parse func(string) (string, error)) ([]string, error) {
	for item := range strings.SplitSeq(strings.TrimSuffix(value, ","), ",") {
		parsed, err := parse(strings.TrimSpace(item))
		if err != nil {
			return list, err
		}
		if !slices.Contains(list, parsed) && len(list) <= maxRoutes {
			list = append(list, parsed)
		}
	}
	return list, nil
}

func parseDomain(word string) (string, error) {
	return matching(strings.TrimSuffix(word, "."), domainPattern, "a host name such as shop.example.com or *.example.com, without scheme or port")
}

func parsePath(value string) (string, error) {
	const expected = "a path such as /api, of at most 255 letters, digits and ._~%@+-/"
	if !strings.HasPrefix(value, "/") || len(value) > 255 {
		return "", errors.New("expected " + expected)
	}
	return matching(strings.TrimSuffix(value, "/"), pathPattern, expected)
}

func parseCookie(value string) (string, error) {
	if on, err := parseBool(strings.ToLower(value)); err == nil {
		if on {
			return "SERVERID", nil
		}
		return "", nil
	}
	return matching(value, cookiePattern, "true, or a cookie name of letters, digits and _.-")
}

func parseSSL(word, caFile string) (tls bool, verifyWith string, err error) {
	on, err := parseBool(word)
	switch {
	case word == "noverify":
		return true, "", nil
	case word != "verify" && err != nil:
		return false, "", errors.New("expected verify, noverify or false")
	case word != "verify" && !on:
		return false, "", nil
	case caFile == "":
		return false, "", errors.New("the operator has named no CA to verify with (--backend-ca-file)")
	}
	return true, caFile, nil
}

func parseSendProxy(word string) (int, error) {
	on, err := parseBool(word)
	switch {
	case word == "v2" || word == "2":
		return 2, nil
	case word == "v1" || on:
		return 1, nil
	case err != nil:
		return 0, errors.New("expected true, v1, v2 or false")
	}
	return 0, nil
}
