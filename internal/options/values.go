package options

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// The parsers of single values. Each result is safe in a config line, a runtime command and a map.

var (
	domainPattern = regexp.MustCompile(`^(\*\.)?([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?\.){0,16}[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	pathPattern   = regexp.MustCompile(`^(/[A-Za-z0-9._~%@+-]+)*$`)
	cookiePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$`)
	checkPath     = regexp.MustCompile(`^/[A-Za-z0-9._~/?&=%:+,@-]{0,255}$`)
	checkHost     = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}(:[0-9]{1,5})?$`)
)

func optional[T any](value T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return &value, nil
}

// ParseBool parses a boolean such as true, on, yes or 1. word must be in lower case.
func ParseBool(word string) (bool, error) {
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

// ParseInt parses a whole number from least to most.
func ParseInt(word string, least, most int) (int, error) {
	n, err := strconv.Atoi(word)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("expected a whole number from %d to %d", least, most)
	}
	return n, nil
}

// ParseDuration parses a duration from least to most. It requires a unit, since a bare number means milliseconds to HAProxy and
// seconds to most people.
func ParseDuration(word string, least, most time.Duration) (time.Duration, error) {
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

// addToList parses comma-separated items, and appends those that the list does not have yet.
func addToList[T comparable](list *[]T, value string, parse func(string) (T, error)) error {
	for item := range strings.SplitSeq(strings.TrimSuffix(value, ","), ",") {
		parsed, err := parse(strings.TrimSpace(item))
		if err != nil {
			return err
		}
		if slices.Contains(*list, parsed) {
			continue
		}
		if len(*list) == MaxListed {
			return fmt.Errorf("the list has more than %d entries", MaxListed)
		}
		*list = append(*list, parsed)
	}
	return nil
}

// ParseDomain validates a host, which may start with "*.", and returns it without a trailing dot. word must be in lower case.
func ParseDomain(word string) (string, error) {
	if strings.ContainsFunc(word, func(r rune) bool { return r > unicode.MaxASCII }) {
		return "", errors.New("expected a host name in ASCII: write an international one in its xn-- form")
	}
	return matching(strings.TrimSuffix(word, "."), domainPattern, "a host name such as shop.example.com or *.example.com, without scheme or port")
}

// ParsePath validates a route's path, and returns it without a trailing slash.
func ParsePath(value string) (string, error) {
	const expected = "a path such as /api, of at most 255 letters, digits and ._~%@+-/"
	if !strings.HasPrefix(value, "/") || len(value) > 255 {
		return "", errors.New("expected " + expected)
	}
	return matching(strings.TrimSuffix(value, "/"), pathPattern, expected)
}

// ParseCookie parses the tag "cookie". It returns the cookie's name, or "" if the value turns the cookie off.
func ParseCookie(value string) (string, error) {
	if on, err := ParseBool(strings.ToLower(value)); err == nil {
		if on {
			return "SERVERID", nil
		}
		return "", nil
	}
	return matching(value, cookiePattern, "true, or a cookie name of letters, digits and _.-")
}

var cookieAttribute = regexp.MustCompile(`^(secure|samesite=(lax|strict|none)|max-age=[0-9]{1,9})$`)

func carryCookieAttributes(value string) (string, error) {
	var attributes []string
	err := addToList(&attributes, strings.ToLower(value), func(word string) (string, error) {
		return matching(word, cookieAttribute, "Secure, SameSite=Lax, SameSite=Strict, SameSite=None or Max-Age=seconds")
	})
	// Two values of one attribute pass, since stored backends may have them. A browser takes the last.
	if len(attributes) > 3 {
		err = errors.New("expected each attribute once")
	}
	return strings.Join(attributes, ","), err
}

func parseSSL(word, caFile string) (tls bool, verifyWith string, err error) {
	on, err := ParseBool(word)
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
	on, err := ParseBool(word)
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

// ParseCheckPath validates the path of an HTTP check, which may have a query.
func ParseCheckPath(value string) (string, error) {
	return matching(value, checkPath, "a path such as /health")
}

// ParseCheckHost validates the Host header of an HTTP check.
func ParseCheckHost(value string) (string, error) { return matching(value, checkHost, "a host name") }

func parseTimeout(word string) (time.Duration, error) {
	return ParseDuration(word, time.Millisecond, maxTimeout)
}

func carryTimeout(value string) (string, error) {
	timeout, err := parseTimeout(strings.ToLower(value))
	if err != nil {
		return "", err
	}
	return timeout.String(), nil
}

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)

// ParseName validates the name of an entrypoint or a policy. word must be in lower case.
func ParseName(word string) (string, error) {
	return matching(word, namePattern, "a name of at most 64 lower-case letters, digits, - and _")
}

// ParseNetwork parses a CIDR, or a single address.
func ParseNetwork(word string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(word)
	if ip, ipErr := netip.ParseAddr(word); ipErr == nil && ip.Zone() == "" {
		network, err = ip.Unmap().Prefix(ip.Unmap().BitLen())
	}
	if err != nil {
		return network, errors.New("expected an address, or a network such as 203.0.113.0/24")
	}
	return network.Masked(), nil
}

// parsePair parses "host/path". If the host is missing or "*", the route is for any host.
func parsePair(value string) (route HostPath, err error) {
	host, path, _ := strings.Cut(value, "/")
	if route.Host = plan.AnyHost; value == "" || host != "" && host != plan.AnyHost {
		route.Host, err = ParseDomain(strings.ToLower(host))
	}
	if err == nil {
		route.Path, err = ParsePath("/" + path)
	}
	return route, err
}
