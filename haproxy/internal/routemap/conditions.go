package routemap

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// A key names a set of conditions by its id, and one entry with conditionPrefix holds the set itself.
const conditionPrefix = "if:"

func hasConditions(r plan.Route) bool { return strings.Contains(r.Entrypoint, route.ConditionInfix) }

// shortened gives a route with the id of its conditions in its entrypoint, and the line that defines that id.
func shortened(r plan.Route) (short plan.Route, definition string) {
	// The route was made from a set.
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

// choicePaths holds the paths at which there are conditions to try, for each host that a request for them may be routed by.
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

// flagsOf marks a route if some of its requests have conditions to try. All others cost a frontend nothing.
func (c choicePaths) flagsOf(r plan.Route) string {
	overlaps := func(path string) bool { return strings.HasPrefix(path, r.Path) || strings.HasPrefix(r.Path, path) }
	return when(slices.ContainsFunc(c[hostOn{r.Entrypoint, r.Host}], overlaps), FlagChoices)
}
