package routemap

import (
	"fmt"
	"net/netip"
	"strconv"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// AllowPrefix starts the keys of an allow-list. They go on with its id, the length of an address in hex digits, and the digits of a network.
const AllowPrefix = "allow:"

// allowID is how an entry names its allow-list.
func allowID(list string) string {
	if list == "" {
		return ""
	}
	return convention.Digest(list)
}

// allowLines gives an allow-list as prefixes of an address in hex. Being in the
// routes map, the list changes in the same step as its route.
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
					seen[key], lines = true, append(lines, key+" "+network.String())
				}
			}
		}
	}
	return lines
}

// hexPrefixes gives what the addresses of a network start with. Where it ends inside a digit, there are several.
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
