package routemap

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// conditionPrefix starts the key of the entry that defines a set of conditions. Routes' keys name the set only by its id.
const conditionPrefix = "if:"

func hasConditions(r plan.Route) bool { return strings.Contains(r.Entrypoint, route.ConditionInfix) }

// shortened replaces the conditions in a route's Entrypoint by their id. It also returns the map line that defines that id.
func shortened(r plan.Route) (short plan.Route, definition string) {
	// The name was built from a valid set, so parsing can't fail.
	entrypoint, when, _ := route.SplitTableName(r.Entrypoint)
	r.Entrypoint = entrypoint + route.ConditionInfix + when.ID()
	return r, conditionPrefix + when.ID() + " " + when.Word()
}

// lengthen is the inverse of shortened.
func (r *reader) lengthen(found *plan.Route) (ok bool) {
	entrypoint, id, isShort := strings.Cut(found.Entrypoint, route.ConditionInfix)
	if !isShort {
		return true
	}
	found.Entrypoint = entrypoint + route.ConditionInfix + r.conditions[id]
	when, err := condition.Parse(r.conditions[id])
	return err == nil && !when.IsZero()
}

type hostOn struct{ entrypoint, host string }

// choicePaths holds the paths that have routes with conditions, by entrypoint and host. Each path is listed under its own
// host, that host's wildcard and plan.AnyHost, since a request for it may first match a route of any of the three.
type choicePaths map[hostOn][]string

func choicePathsOf(routes []plan.Route) choicePaths {
	paths := choicePaths{}
	for _, r := range routes {
		if entrypoint, isChoice := strings.CutSuffix(r.Entrypoint, route.ChoicesSuffix); isChoice && r.Backend != "" {
			for _, host := range []string{r.Host, route.WildcardOf(r.Host), plan.AnyHost} {
				paths[hostOn{entrypoint, host}] = append(paths[hostOn{entrypoint, host}], r.Path)
			}
		}
	}
	return paths
}

// flagsOf returns FlagChoices if some of a route's requests may have to be tried against conditions, and otherwise "". A
// frontend skips the rules for conditions for a route without the flag.
func (c choicePaths) flagsOf(r plan.Route) string {
	overlaps := func(path string) bool { return strings.HasPrefix(path, r.Path) || strings.HasPrefix(r.Path, path) }
	return when(slices.ContainsFunc(c[hostOn{r.Entrypoint, r.Host}], overlaps), FlagChoices)
}
