// Package routemap is the stored form of the routes: an HAProxy map.
package routemap

import (
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// The map's bookkeeping is made of entries, since a map saved from the runtime
// loses its comments. No request can match them: a looked-up host has no colon.
const (
	formatKey     = "haproxy-nomad:format"
	formatVersion = "1"
	heldPrefix    = "held:"
	noBackend     = "-"
)

// Lines gives the entries of the routes map, each as "key value".
func Lines(routes []plan.Route) []string {
	lines := append(make([]string, 0, len(routes)+1), formatKey+" "+formatVersion)
	for _, route := range routes {
		switch {
		case route.Held:
			lines = append(lines, heldPrefix+route.Host+" "+route.Backend)
		case route.Backend == "":
			lines = append(lines, route.Host+"/ "+noBackend)
		default:
			// The closing slash keeps /api from matching /apiary.
			line := route.Host + route.Path + "/ " + route.Backend
			if route.Strip {
				line += ":" + route.Path
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// Text gives the content of the routes map.
func Text(routes []plan.Route) string { return strings.Join(Lines(routes), "\n") + "\n" }

// Read parses the content of the routes map. Empty content has no routes.
func Read(text string) ([]plan.Route, error) {
	var routes []plan.Route
	versioned := false
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		words := strings.Fields(line)
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		if len(words) != 2 || !convention.IsSafeWord(words[0]+words[1]) {
			return nil, fmt.Errorf("line %d is not a route", i+1)
		}
		key, value := words[0], words[1]
		if key == formatKey {
			if value != formatVersion {
				return nil, fmt.Errorf("it has format %q and this release reads format %s: upgrade haproxy-nomad", value, formatVersion)
			}
			versioned = true
			continue
		}
		route, ok := readRoute(key, value)
		if !ok {
			return nil, fmt.Errorf("line %d is not a route", i+1)
		}
		routes = append(routes, route)
	}
	if len(routes) > 0 && !versioned {
		return nil, fmt.Errorf("it lacks the entry %s, so it is not a map of ours", formatKey)
	}
	return routes, nil
}

func readRoute(key, value string) (plan.Route, bool) {
	if host, held := strings.CutPrefix(key, heldPrefix); held {
		return plan.Route{Host: host, Backend: value, Held: true}, host != ""
	}
	slash := strings.IndexByte(key, '/')
	if slash < 1 || !strings.HasSuffix(key, "/") {
		return plan.Route{}, false
	}
	route := plan.Route{Host: key[:slash], Path: key[slash : len(key)-1]}
	if value == noBackend {
		return route, route.Path == ""
	}
	route.Backend, _, route.Strip = strings.Cut(value, ":")
	return route, route.Backend != ""
}
