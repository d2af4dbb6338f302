package routemap

import (
	"fmt"
	"net/netip"
	"strconv"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// AllowPrefix starts the keys of an allow-list. A key is "allow:<id>:<length>:<digits>". length is that of
// a whole address in hex digits, 8 or 32. digits is what the network's addresses start with, in hex.
const AllowPrefix = "allow:"

// allowID is how an entry names its allow-list.
func allowID(list string) string {
	if list == "" {
		return ""
	}
	return convention.Digest(list)
}

// allowLines returns the map entries of an allow-list, whose keys hold address prefixes in hex. The list is part of the routes
// map, so it changes in the same step as its route.
func allowLines(list string) (lines []string) {
	seen := map[string]bool{}
	start := AllowPrefix + allowID(list)
	for _, network := range route.ParseAllowList(list).Networks() {
		forms := []netip.Prefix{network}
		if network.Addr().Is4() {
			// A listener on [::] sees an IPv4 client as ::ffff:a.b.c.d.
			forms = append(forms, netip.PrefixFrom(netip.AddrFrom16(network.Addr().As16()), 96+network.Bits()))
		}
		for _, form := range forms {
			for _, prefix := range hexPrefixes(form) {
				key := fmt.Sprintf("%s:%d:%s", start, form.Addr().BitLen()/4, prefix)
				if !seen[key] {
					seen[key] = true
					lines = append(lines, key+" "+network.String())
				}
			}
		}
	}
	return lines
}

// hexPrefixes gives the hex digits that a network's addresses start with. If the prefix
// length is no multiple of 4, there are several: 10.0.0.0/7 gives "0A" and "0B".
func hexPrefixes(network netip.Prefix) (prefixes []string) {
	digits, whole := fmt.Sprintf("%X", network.Addr().AsSlice()), network.Bits()/4
	if network.Bits()%4 == 0 {
		return []string{digits[:whole]}
	}
	lowest, _ := strconv.ParseUint(digits[whole:whole+1], 16, 8)
	freeBits := 4 - network.Bits()%4
	for offset := range uint64(1) << freeBits {
		prefixes = append(prefixes, fmt.Sprintf("%s%X", digits[:whole], lowest|offset))
	}
	return prefixes
}
