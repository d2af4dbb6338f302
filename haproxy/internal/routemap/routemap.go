// Package routemap is the stored form of the routes: an HAProxy map.
package routemap

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
)

// The map's bookkeeping is made of entries, since a map saved from the runtime
// loses its comments. No request can match them: a looked-up host has no colon.
const (
	formatKey = "haproxy-nomad:format"
	// plainVersion is written while it can hold everything. The other has entrypoints and
	// restrictions, which a release that knows only the first must not drop.
	plainVersion, edgeVersion = "1", "2"
	heldPrefix                = "held:"
	ownerPrefix               = "owner:"
	none                      = "-"
)

// Lines gives the entries of the routes map, each as "key value".
func Lines(routes []plan.Route) []string {
	lines := append(make([]string, 0, len(routes)+1), formatKey+" "+plainVersion)
	written := map[string]bool{}
	once := func(key string) bool {
		first := !written[key]
		written[key] = true
		return first
	}
	for _, route := range routes {
		if route.Entrypoint != "" || route.Refusal != "" || route.Service != "" {
			lines[0] = formatKey + " " + edgeVersion
		}
		switch {
		case route.Held:
			lines = append(lines, heldPrefix+route.Host+" "+route.Backend)
		case route.Entrypoint != "":
			if route.Allow != "" && once(route.Allow) {
				lines = append(lines, allowLines(route.Allow)...)
			}
			lines = append(lines, entrypointLines(route)...)
		case route.Backend == "" || route.Refusal != "":
			lines = append(lines, closedLine(route))
		default:
			// The closing slash keeps /api from matching /apiary.
			line := route.Host + route.Path + "/ " + route.Backend
			if route.Strip {
				line += ":" + route.Path
			}
			lines = append(lines, line)
			if route.Service != "" && once(route.Backend) {
				lines = append(lines, ownerPrefix+route.Backend+"/ "+route.Namespace+"/"+route.Service)
			}
		}
	}
	return lines
}

// ClosedByHand gives the entries that keep the operator's own frontends from a route.
func ClosedByHand(routes []plan.Route) (lines []string) {
	for _, route := range routes {
		if route.Entrypoint == "" && route.Refusal != "" {
			lines = append(lines, closedLine(route))
		}
	}
	return lines
}

func closedLine(route plan.Route) string {
	return route.Host + route.Path + "/ " + none + route.Backend
}

// Text gives the content of the routes map.
func Text(routes []plan.Route) string { return strings.Join(Lines(routes), "\n") + "\n" }

// reader gathers the entries of a map.
type reader struct {
	routes    []plan.Route
	owners    map[string]string
	networks  map[string][]string
	versioned bool
}

// Read parses the content of the routes map. Empty content has no routes.
func Read(text string) ([]plan.Route, error) {
	r := reader{owners: map[string]string{}, networks: map[string][]string{}}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		words := strings.Fields(line)
		switch {
		case len(words) == 0 || words[0][0] == '#':
		case len(words) == 2 && words[0] == formatKey:
			if r.versioned = true; words[1] != plainVersion && words[1] != edgeVersion {
				return nil, fmt.Errorf("it has format %q and this release reads formats up to %s: upgrade haproxy-nomad", words[1], edgeVersion)
			}
		case len(words) != 2 || !convention.IsSafeWord(words[0]+words[1]) || !r.read(words[0], words[1]):
			return nil, fmt.Errorf("line %d is not a route", i+1)
		}
	}
	if len(r.routes) > 0 && !r.versioned {
		return nil, fmt.Errorf("it lacks the entry %s, so it is not a map of ours", formatKey)
	}
	for i := range r.routes {
		route := &r.routes[i]
		if route.Allow != "" {
			route.Allow = cmp.Or(edge.List(r.networks[route.Allow]), edge.Nobody)
		}
		if route.Entrypoint == "" && !route.Held {
			route.Namespace, route.Service, _ = strings.Cut(r.owners[route.Backend], "/")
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
	if rest, isNetwork := strings.CutPrefix(key, AllowPrefix); isNetwork {
		id, _, _ := strings.Cut(rest, ":")
		r.networks[id] = append(r.networks[id], value)
		return len(edge.Networks(value)) == 1
	}
	if strings.HasPrefix(key, EntrypointPrefix) {
		return r.readEntrypoint(key, value)
	}
	slash := strings.IndexByte(key, '/')
	if slash < 1 || !strings.HasSuffix(key, "/") {
		return false
	}
	route := plan.Route{Host: key[:slash], Path: key[slash : len(key)-1]}
	if backend, refused := strings.CutPrefix(value, none); !refused {
		route.Backend, _, route.Strip = strings.Cut(value, ":")
		ok = route.Backend != ""
	} else if ok = backend != "" || route.Path == ""; backend != "" {
		route.Backend, route.Refusal = backend, edge.StoredRefusal
	}
	r.routes = append(r.routes, route)
	return ok
}
