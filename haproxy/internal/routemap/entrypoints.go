package routemap

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// An entrypoint looks up "@name:host:path?" in the map, and takes the entry whose key is the longest prefix of that. The
// entry's value is either a backend's name alone, or the fields below, separated by colons.
// One entry holds both a route and its restrictions, so that they can only change together.
const (
	FieldBackend = iota + 1
	FieldStrip
	// FieldFrontendList is VersionPrefix and the version of the frontend's list, which may be empty.
	// In format 2, the field held names of policies instead, as in ",a,b,". A frontend of
	// format 2 reads the newer form as an unknown policy, and so refuses the request.
	FieldFrontendList
	FieldAllow
	FieldBackendList
	FieldRedirect
	FieldFlags
	fieldPriority
	// fieldPolicies is new in format 3. HAProxy does not read it.
	fieldPolicies
)

// The letters of FieldFlags.
const (
	// FlagRanked marks a route that has a priority.
	FlagRanked = "f"
	// FlagChoices marks a route whose requests may go to a route with conditions instead.
	FlagChoices  = "w"
	flagCompress = "c"
	flagTCP      = "t"
	flagPrefix   = "p"
	// A route for "/api" has two entries: "/api/" for the paths under it, and "/api?" for
	// the path itself. flagSecondEntry marks the latter, so that Read gives the route only once.
	flagSecondEntry = "2"
)

const (
	// EntrypointPrefix starts the key of a route on an entrypoint.
	EntrypointPrefix = "@"
	// VersionPrefix starts FieldFrontendList.
	VersionPrefix = "v"
)

// namesVersions reports whether a route needs format 3.
func namesVersions(r plan.Route) bool {
	return r.Chain != "" && route.ParseLists(r).Frontend != policy.ByName
}

func entrypointLines(r plan.Route, flags string) []string {
	key := EntrypointPrefix + r.Entrypoint + ":" + r.Host + ":" + r.Path
	switch {
	case r.Match == plan.MatchExact:
		return []string{key + "? " + entrypointValue(r, flags)}
	case r.Match == plan.MatchPrefix:
		return []string{key + " " + entrypointValue(r, flags+flagPrefix)}
	case r.Path == "":
		return []string{key + " " + entrypointValue(r, flags)}
	}
	return []string{key + "/ " + entrypointValue(r, flags), key + "? " + entrypointValue(r, flags+flagSecondEntry)}
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func entrypointValue(r plan.Route, flags string) string {
	lists, last := route.ParseLists(r), fieldPriority
	fields := [fieldPolicies + 1]string{
		FieldStrip:        when(r.Strip, strings.TrimSuffix(r.Path, "/")),
		FieldFrontendList: when(r.Policies != "", ","+r.Policies+","),
		FieldAllow:        allowID(r.Allow),
		FieldBackendList:  lists.Backend,
		FieldRedirect:     r.Redirect,
		FieldFlags:        flags + when(r.Compress, flagCompress) + when(r.Priority > 0, FlagRanked) + when(r.TCP, flagTCP),
		fieldPriority:     when(r.Priority > 0, strconv.Itoa(r.Priority)),
	}
	if namesVersions(r) {
		fields[FieldFrontendList] = when(lists != route.Lists{}, VersionPrefix+lists.Frontend)
		fields[fieldPolicies], last = r.Policies, fieldPolicies
	}
	value := when(r.Backend == "" || r.Refusal != "", None) + r.Backend
	if fields == [len(fields)]string{} {
		return value
	}
	for _, field := range fields[FieldStrip : last+1] {
		value += ":" + cmp.Or(field, None)
	}
	return value
}

// readEntrypoint parses the entry of a route on an entrypoint. It leaves the allow-list's id in Allow, since the list's
// networks may come later in the map. Read replaces the id at the end.
func (r *reader) readEntrypoint(key, value string) (ok bool) {
	parts, fields := strings.SplitN(key[len(EntrypointPrefix):], ":", 3), strings.Split(value, ":")
	if len(parts) != 3 || parts[0] == "" || parts[1] == "" || !slices.Contains([]int{FieldBackend, fieldPriority, fieldPolicies}, len(fields)) {
		return false
	}
	field := func(number int) string {
		if number > len(fields) || fields[number-1] == None {
			return ""
		}
		return fields[number-1]
	}
	flagged := func(flag string) bool { return strings.Contains(field(FieldFlags), flag) }
	found := plan.Route{
		Entrypoint: parts[0], Host: parts[1], Path: parts[2], Backend: strings.TrimPrefix(field(FieldBackend), None), Strip: field(FieldStrip) != "",
		Policies: strings.Trim(field(FieldFrontendList), ","), Allow: field(FieldAllow), Chain: field(FieldBackendList), Redirect: field(FieldRedirect),
		Compress: flagged(flagCompress), TCP: flagged(flagTCP),
	}
	if len(fields) == fieldPolicies {
		found.Policies = field(fieldPolicies)
		found.Chain = route.Lists{Frontend: strings.TrimPrefix(field(FieldFrontendList), VersionPrefix), Backend: field(FieldBackendList)}.Chain()
	}
	if found.Backend != field(FieldBackend) {
		found.Refusal = storedRefusal
	}
	switch path, exact := strings.CutSuffix(found.Path, "?"); {
	case flagged(flagSecondEntry):
		return true
	case exact:
		found.Path, found.Match = path, plan.MatchExact
	case flagged(flagPrefix):
		found.Match = plan.MatchPrefix
	default:
		found.Path = strings.TrimSuffix(path, "/")
	}
	var err error
	found.Priority, err = strconv.Atoi(cmp.Or(field(fieldPriority), "0"))
	r.routes = append(r.routes, found)
	return err == nil
}
