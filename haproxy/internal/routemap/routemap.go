// Package routemap is the stored form of the routes: an HAProxy map.
package routemap

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// The map's format version and other metadata are entries, not comments, since a map that is saved from a running worker loses
// its comments. No request can match these entries: their keys have a colon, and a looked-up host has none.
const (
	formatKey = "haproxy-nomad:format"
	// The lowest version that can hold everything is written, so that no release drops what it does not know.
	// edgeVersion adds entrypoints and restrictions, listsVersion the versions of lists of policies, and conditionsVersion conditions.
	plainVersion, edgeVersion, listsVersion, conditionsVersion = "1", "2", "3", "4"
	heldPrefix                                                 = "held:"
	ownerPrefix                                                = "owner:"
)

// None stands for an empty field. Before a backend, it marks a route that is closed.
const None = "-"

// storedRefusal stands for the reason of a closed route, which the map does not keep.
const storedRefusal = "it had no route when the map was stored"

func versionFor(routes []plan.Route) string {
	switch {
	case slices.ContainsFunc(routes, hasConditions):
		return conditionsVersion
	case slices.ContainsFunc(routes, namesVersions):
		return listsVersion
	case slices.ContainsFunc(routes, func(r plan.Route) bool { return r.Entrypoint != "" || r.Refusal != "" || r.Service != "" }):
		return edgeVersion
	}
	return plainVersion
}

// Lines gives the entries of the routes map, each as "key value".
func Lines(routes []plan.Route) []string {
	lines := append(make([]string, 0, len(routes)+1), formatKey+" "+versionFor(routes))
	written := map[string]bool{}
	once := func(key string) bool {
		first := !written[key]
		written[key] = true
		return first
	}
	choices := choicePathsOf(routes)
	for _, entry := range routes {
		if hasConditions(entry) {
			var definition string
			if entry, definition = shortened(entry); once(definition) {
				lines = append(lines, definition)
			}
		}
		switch {
		case entry.Held:
			lines = append(lines, heldPrefix+entry.Host+" "+entry.Backend)
		case entry.Entrypoint != "":
			if entry.Allow != "" && once(entry.Allow) {
				lines = append(lines, allowLines(entry.Allow)...)
			}
			lines = append(lines, entrypointLines(entry, choices.flagsOf(entry))...)
		case entry.Backend == "" || entry.Refusal != "":
			lines = append(lines, closedLine(entry))
		default:
			// The closing slash keeps /api from matching /apiary.
			line := entry.Host + entry.Path + "/ " + entry.Backend
			if entry.Strip {
				line += ":" + entry.Path
			}
			lines = append(lines, line)
			if entry.Service != "" && once(entry.Backend) {
				lines = append(lines, ownerPrefix+entry.Backend+"/ "+entry.Namespace+"/"+entry.Service)
			}
		}
	}
	return lines
}

// ClosedByHand gives the map's lines for the routes that are closed on the operator's own, hand-written frontends.
func ClosedByHand(routes []plan.Route) (lines []string) {
	for _, entry := range routes {
		if entry.Entrypoint == "" && entry.Refusal != "" {
			lines = append(lines, closedLine(entry))
		}
	}
	return lines
}

func closedLine(entry plan.Route) string {
	return entry.Host + entry.Path + "/ " + None + entry.Backend
}

// IsDefinition reports whether a key is part of an allow-list or a set of conditions, which routes refer to.
func IsDefinition(key string) bool {
	return strings.HasPrefix(key, AllowPrefix) || strings.HasPrefix(key, conditionPrefix)
}

// Text gives the content of the routes map.
func Text(routes []plan.Route) string { return strings.Join(Lines(routes), "\n") + "\n" }

// reader gathers the entries of a map.
type reader struct {
	routes     []plan.Route
	owners     map[string]string
	networks   map[string][]netip.Prefix
	conditions map[string]string
	versioned  bool
}

// Read parses the content of the routes map. Empty content has no routes.
func Read(text string) ([]plan.Route, error) {
	r := reader{owners: map[string]string{}, networks: map[string][]netip.Prefix{}, conditions: map[string]string{}}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		words := strings.Fields(line)
		switch {
		case len(words) == 0 || words[0][0] == '#':
		case len(words) == 2 && words[0] == formatKey:
			r.versioned = true
			if !slices.Contains([]string{plainVersion, edgeVersion, listsVersion, conditionsVersion}, words[1]) {
				return nil, fmt.Errorf("it has format %q and this release reads formats up to %s: upgrade haproxy-nomad", words[1], conditionsVersion)
			}
		case len(words) != 2 || !convention.IsSafeWord(words[0]+words[1]) || !r.read(words[0], words[1]):
			return nil, fmt.Errorf("line %d is not a route", i+1)
		}
	}
	if len(r.routes) > 0 && !r.versioned {
		return nil, fmt.Errorf("it lacks the entry %s, so it is not a map of ours", formatKey)
	}
	for i := range r.routes {
		found := &r.routes[i]
		if !r.lengthen(found) {
			return nil, fmt.Errorf("the conditions of a route for %s are missing or damaged", found.Host)
		}
		if found.Allow != "" {
			found.Allow = route.NewAllowList(r.networks[found.Allow]).String()
		}
		if found.Entrypoint == "" && !found.Held {
			found.Namespace, found.Service, _ = strings.Cut(r.owners[found.Backend], "/")
		}
	}
	return r.routes, nil
}

func (r *reader) read(key, value string) (ok bool) {
	if host, held := strings.CutPrefix(key, heldPrefix); held {
		r.routes = append(r.routes, plan.Route{Host: host, Backend: value, Held: true})
		return host != ""
	}
	if backend, isOwner := strings.CutPrefix(key, ownerPrefix); isOwner {
		r.owners[strings.TrimSuffix(backend, "/")] = value
		return true
	}
	if id, isCondition := strings.CutPrefix(key, conditionPrefix); isCondition {
		r.conditions[id] = value
		return true
	}
	if rest, isNetwork := strings.CutPrefix(key, AllowPrefix); isNetwork {
		id, _, _ := strings.Cut(rest, ":")
		network, err := netip.ParsePrefix(value)
		r.networks[id] = append(r.networks[id], network)
		return err == nil
	}
	if strings.HasPrefix(key, EntrypointPrefix) {
		return r.readEntrypoint(key, value)
	}
	slash := strings.IndexByte(key, '/')
	if slash < 1 || !strings.HasSuffix(key, "/") {
		return false
	}
	entry := plan.Route{Host: key[:slash], Path: key[slash : len(key)-1]}
	backend, refused := strings.CutPrefix(value, None)
	switch {
	case !refused:
		entry.Backend, _, entry.Strip = strings.Cut(value, ":")
		ok = entry.Backend != ""
	case backend != "":
		entry.Backend, entry.Refusal = backend, storedRefusal
		ok = true
	default:
		// None alone keeps a host from matching a wildcard route, and is valid only for a whole host.
		ok = entry.Path == ""
	}
	r.routes = append(r.routes, entry)
	return ok
}
