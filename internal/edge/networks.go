package edge

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// Nobody is the allow-list that is left when two have no client in common.
const Nobody = "none"

// Intersect gives the networks that two allow-lists share. Each has commas, and an empty one allows all.
func Intersect(a, b string) string {
	if a == "" || b == "" || a == b {
		return cmp.Or(a, b)
	}
	var shared []string
	others := Networks(b)
	for _, x := range Networks(a) {
		for _, y := range others {
			if x.Overlaps(y) {
				shared = append(shared, slices.MaxFunc([]netip.Prefix{x, y}, func(p, q netip.Prefix) int { return p.Bits() - q.Bits() }).String())
			}
		}
	}
	return cmp.Or(List(shared), Nobody)
}

// Networks parses an allow-list.
func Networks(list string) (networks []netip.Prefix) {
	for word := range strings.SplitSeq(list, ",") {
		if network, err := netip.ParsePrefix(word); err == nil {
			networks = append(networks, network)
		}
	}
	return networks
}

// List gives words in one order, without repeats, and with commas.
func List(words ...[]string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(slices.Concat(words...)))), ",")
}

// Words is the inverse of List.
func Words(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}
