package models

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-openapi/validate"
)

const maxPort = 65535

// A last label of digits alone is a mistyped IP address or a stray port.
var hostName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[0-9]*[a-z_-][a-z0-9_-]*\.?$`)

// address is a parsed Nomad.Address: a socket, or a scheme and a host.
type address struct {
	socket string
	scheme string
	host   string
	port   int64 // 0 if the address has none
}

// Endpoint returns where Nomad listens, as http://host:port, https://host:port
// or unix:///path. Its errors are those of Validate for address and port.
func (n Nomad) Endpoint() (string, error) {
	if err := cmp.Or(required("address", n.Address != ""), within("port", n.Port, maxPort)); err != nil {
		return "", err
	}
	a, err := parseAddress(n.Address, "secret_id")
	if err != nil {
		return "", malformed("address", err.Error())
	}
	if a.socket != "" {
		return "unix://" + a.socket, nil
	}
	port := cloneOr(n.Port, cmp.Or(a.port, defaultPort))
	if a.port != 0 && a.port != *port {
		return "", malformed("port", fmt.Sprintf("is %d, but the address has port %d: give only one of them", *port, a.port))
	}
	return a.scheme + "://" + net.JoinHostPort(a.host, strconv.FormatInt(*port, 10)), nil
}

// FallbackEndpoints returns the fallback addresses of a valid source, in the form that Endpoint returns. An address without a
// port gets the source's port.
func (n Nomad) FallbackEndpoints() (endpoints []string) {
	for _, fallback := range n.FallbackAddresses {
		other := Nomad{Address: fallback}
		if a, _ := parseAddress(fallback, "secret_id"); a.port == 0 {
			other.Port = n.WithDefaults().Port
		}
		endpoint, _ := other.Endpoint()
		endpoints = append(endpoints, endpoint)
	}
	return endpoints
}

func (n Nomad) validateFallbacks() error {
	const field = "fallback_addresses"
	tooMany := first(validate.MaxItems(field, body, int64(len(n.FallbackAddresses)), maxFallbacks))
	return cmp.Or(tooMany, list(field, n.FallbackAddresses, func(name, entry string) error {
		if _, err := parseAddress(entry, "secret_id"); err != nil {
			return malformed(name, err.Error())
		}
		return atMost(name, entry, maxText)
	}))
}

// parseAddress parses the address of an agent. Its errors never quote text, which may hold a password by mistake. tokenField
// names the field that they suggest for a token.
func parseAddress(text, tokenField string) (address, error) {
	if strings.ContainsFunc(text, isBlankOrControl) {
		return address{}, errors.New("should have no white space or control characters")
	}
	if strings.ContainsAny(text, "?#") {
		return address{}, errors.New("should have no query or fragment")
	}
	if path, short := strings.CutPrefix(text, "unix:/"); short && !strings.HasPrefix(path, "/") {
		text = "unix:///" + path
	}
	scheme, rest, found := strings.Cut(text, "://")
	if !found {
		scheme, rest = "http", text
	}
	scheme, rest = strings.ToLower(scheme), strings.TrimRight(rest, "/")
	switch {
	case scheme == "unix" && strings.HasPrefix(rest, "/"):
		return address{socket: rest}, nil
	case scheme == "unix":
		return address{}, errors.New("should have an absolute path, as in unix:///run/nomad.sock")
	case scheme != "http" && scheme != "https":
		return address{}, errors.New("should start with http://, https:// or unix://, or be a bare host")
	case strings.Contains(rest, "@"):
		return address{}, errors.New("should have no user or password: the token goes in " + tokenField)
	case strings.Contains(rest, "/"):
		return address{}, errors.New("should have no path")
	}
	host, port, err := parseHostPort(strings.ToLower(rest))
	return address{scheme: scheme, host: host, port: port}, err
}

func parseHostPort(text string) (string, int64, error) {
	host, port := text, uint64(0)
	if name, digits, err := net.SplitHostPort(text); err == nil {
		host = name
		if port, err = strconv.ParseUint(digits, 10, 16); err != nil || port == 0 {
			return "", 0, fmt.Errorf("should have a port from 1 to %d after the colon", maxPort)
		}
	} else if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		host = text[1 : len(text)-1]
	}
	if ip, err := netip.ParseAddr(host); err == nil && ip.Zone() == "" {
		return ip.String(), int64(port), nil
	}
	if !hostName.MatchString(host) {
		return "", 0, errors.New("should have a host name or an IP address, as in http://127.0.0.1:4646")
	}
	return host, int64(port), nil
}
