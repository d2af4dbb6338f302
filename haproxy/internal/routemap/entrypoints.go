package routemap

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
)

// An entrypoint looks up "@name:host:" and the path, ended by "?", by longest prefix. The value
// is the backend, or these fields with colons between them. One entry holds a route
// and its restrictions, so that they can only change together.
const (
	FieldBackend = iota + 1
	FieldStrip
	FieldPolicies
	FieldAllow
	FieldChain
	FieldRedirect
	FieldFlags
	fieldPriority
)

// The letters of FieldFlags.
const (
	FlagCompress = "c"
	// FlagForeign marks a route from Traefik's tags.
	FlagForeign = "f"
	flagTCP     = "t"
	flagPrefix  = "p"
	// flagTwin marks the second entry of a path that matches by segments.
	flagTwin = "2"
)

const (
	// EntrypointPrefix starts the key of a route on an entrypoint.
	EntrypointPrefix = "@"
	// AllowPrefix starts the keys of an allow-list: its id, the length of an address in hex digits, and the digits of a network.
	AllowPrefix = "allow:"
)

func entrypointLines(route plan.Route) []string {
	key := EntrypointPrefix + route.Entrypoint + ":" + route.Host + ":" + route.Path
	switch {
	case route.Match == plan.MatchExact:
		return []string{key + "? " + entrypointValue(route, "")}
	case route.Match == plan.MatchPrefix:
		return []string{key + " " + entrypointValue(route, flagPrefix)}
	case route.Path == "":
		return []string{key + " " + entrypointValue(route, "")}
	}
	return []string{key + "/ " + entrypointValue(route, ""), key + "? " + entrypointValue(route, flagTwin)}
}

func entrypointValue(route plan.Route, flags string) string {
	when := func(condition bool, text string) string {
		if condition {
			return text
		}
		return ""
	}
	fields := []string{
		when(route.Strip, strings.TrimSuffix(route.Path, "/")), when(route.Policies != "", ","+route.Policies+","), "", route.Chain, route.Redirect,
		flags + when(route.Compress, FlagCompress) + when(route.Priority > 0, FlagForeign) + when(route.TCP, flagTCP),
		when(route.Priority > 0, strconv.Itoa(route.Priority)),
	}
	if route.Allow != "" {
		fields[FieldAllow-2] = edge.Digest(route.Allow)
	}
	value := when(route.Backend == "" || route.Refusal != "", none) + route.Backend
	if !slices.ContainsFunc(fields, func(field string) bool { return field != "" }) {
		return value
	}
	for _, field := range fields {
		value += ":" + cmp.Or(field, none)
	}
	return value
}

func (r *reader) readEntrypoint(key, value string) bool {
	parts, fields := strings.SplitN(key[len(EntrypointPrefix):], ":", 3), strings.Split(value, ":")
	if len(parts) != 3 || parts[0] == "" || parts[1] == "" || len(fields) != 1 && len(fields) != fieldPriority {
		return false
	}
	field := func(number int) string {
		if number > len(fields) || fields[number-1] == none {
			return ""
		}
		return fields[number-1]
	}
	flagged := func(flag string) bool { return strings.Contains(field(FieldFlags), flag) }
	route := plan.Route{
		Entrypoint: parts[0], Host: parts[1], Path: parts[2], Backend: strings.TrimPrefix(field(FieldBackend), none), Strip: field(FieldStrip) != "",
		Policies: strings.Trim(field(FieldPolicies), ","), Allow: field(FieldAllow), Chain: field(FieldChain), Redirect: field(FieldRedirect),
		Compress: flagged(FlagCompress), TCP: flagged(flagTCP),
	}
	if route.Backend != field(FieldBackend) {
		route.Refusal = edge.StoredRefusal
	}
	switch path, exact := strings.CutSuffix(route.Path, "?"); {
	case flagged(flagTwin):
		return true
	case exact:
		route.Path, route.Match = path, plan.MatchExact
	case flagged(flagPrefix):
		route.Match = plan.MatchPrefix
	default:
		route.Path = strings.TrimSuffix(path, "/")
	}
	var err error
	route.Priority, err = strconv.Atoi(cmp.Or(field(fieldPriority), "0"))
	r.routes = append(r.routes, route)
	return err == nil
}

// allowLines gives an allow-list as prefixes of an address in hex. In the routes map,
// it changes in the same step as its route.
func allowLines(list string) (lines []string) {
	key, seen := AllowPrefix+edge.Digest(list)+":", map[string]bool{}
	for _, network := range edge.Networks(list) {
		forms := []netip.Prefix{network}
		if network.Addr().Is4() {
			// A listener on [::] sees IPv4 clients so.
			forms = append(forms, netip.PrefixFrom(netip.AddrFrom16(network.Addr().As16()), 96+network.Bits()))
		}
		for _, form := range forms {
			digits, whole := fmt.Sprintf("%X", form.Addr().AsSlice()), form.Bits()/4
			prefixes := []string{digits[:whole]}
			if loose := (4 - form.Bits()%4) % 4; loose > 0 {
				first, _ := strconv.ParseUint(digits[whole:whole+1], 16, 8)
				prefixes = nil
				for digit := range uint64(1) << loose {
					prefixes = append(prefixes, fmt.Sprintf("%s%X", digits[:whole], first|digit))
				}
			}
			for _, prefix := range prefixes {
				if entry := fmt.Sprintf("%s%d:%s", key, len(digits), prefix); !seen[entry] {
					seen[entry], lines = true, append(lines, entry+" "+network.String())
				}
			}
		}
	}
	return lines
}
