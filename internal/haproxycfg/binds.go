package haproxycfg

import (
	"net/netip"
	"strconv"
	"strings"
)

// Bind is one TCP address of a bind line.
type Bind struct {
	// Host is set in place of IP if the line names a host.
	Host string
	IP   netip.Addr
	// FirstPort and LastPort differ for a range.
	FirstPort, LastPort uint16
	// V6Only keeps the IPv6 wildcard from taking IPv4 connections too.
	V6Only bool
}

// ParseBind parses one address of a bind line. It reports false if the address is not TCP over IP, or can't be parsed.
func ParseBind(address string) (Bind, bool) {
	family, rest, hasFamily := strings.Cut(address, "@")
	if !hasFamily {
		family, rest = "", address
	}
	wildcard := netip.IPv4Unspecified()
	switch strings.TrimPrefix(family, "stream+") {
	case "", "ipv4", "tcp", "tcp4", "mptcp", "mptcp4":
	case "ipv6", "tcp6", "mptcp6":
		wildcard = netip.IPv6Unspecified()
	default:
		return Bind{}, false
	}
	colon := strings.LastIndexByte(rest, ':')
	if colon < 0 || rest[0] == '/' || HasVariable(rest) {
		return Bind{}, false
	}
	host := strings.Trim(rest[:colon], "[]")
	first, last, isRange := strings.Cut(rest[colon+1:], "-")
	if !isRange {
		last = first
	}
	firstPort, firstErr := strconv.ParseUint(first, 10, 16)
	lastPort, lastErr := strconv.ParseUint(last, 10, 16)
	bind := Bind{IP: wildcard, FirstPort: uint16(firstPort), LastPort: uint16(lastPort)}
	if ip, err := netip.ParseAddr(host); err == nil {
		bind.IP = ip.Unmap()
	} else if host != "" && host != "*" && host != "0" {
		bind.Host, bind.IP = host, netip.Addr{}
	}
	return bind, firstErr == nil && lastErr == nil
}

// Overlaps reports whether both binds cover some address and port. HAProxy accepts such a pair, and the kernel then divides
// the connections between them or prefers one.
// A bind with a host name is assumed to cover any address.
func (b Bind) Overlaps(other Bind) bool {
	return b.FirstPort <= other.LastPort && other.FirstPort <= b.LastPort && (b.covers(other) || other.covers(b))
}

func (b Bind) covers(other Bind) bool {
	switch {
	case b.Host != "":
		return true
	case b.IP == netip.IPv6Unspecified():
		return !b.V6Only || other.IP.Is6()
	case b.IP == netip.IPv4Unspecified():
		return other.IP.Is4()
	}
	return b.IP == other.IP
}
