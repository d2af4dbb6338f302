package route

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
)

// A look-up in the routes map finds only one entry for a host and a path. So routes with conditions are kept in separate
// tables within the map, one table for each set of conditions. A further table, the table of choices, lists the sets to
// try for a request, in order.
//
// A Target sees each of these tables as an entrypoint. Their names have a dot, which no real entrypoint's name has.
const (
	// ChoicesSuffix follows an entrypoint's name to name its table of choices.
	ChoicesSuffix = ".choices"
	// ConditionInfix stands between an entrypoint's name and a set of conditions.
	ConditionInfix = ".if."
	// ChoiceEnd follows each id in an entry of the table of choices. Such an entry's Backend is a list
	// of ids of condition sets.
	ChoiceEnd = "."
)

// IsChoices reports whether an entrypoint's name is that of a table of choices.
func IsChoices(entrypoint string) bool { return strings.HasSuffix(entrypoint, ChoicesSuffix) }

// tableName returns the value for plan.Route.Entrypoint: the entrypoint's name, followed by the key's
// conditions if it has any.
func (k Key) tableName() string {
	if k.When.IsZero() {
		return k.Entrypoint
	}
	return k.Entrypoint + ConditionInfix + k.When.Word()
}

// SplitTableName splits plan.Route.Entrypoint into the entrypoint's name and the route's conditions.
func SplitTableName(name string) (entrypoint string, when condition.Set, err error) {
	entrypoint, word, hasConditions := strings.Cut(name, ConditionInfix)
	if hasConditions {
		when, err = condition.Parse(word)
	}
	return entrypoint, when, err
}

// Choices returns the entries with conditions that a request is tried against, in order. They all come before the entry that
// Lookup finds for the request.
func (t Table) Choices(request Request) (entries []*Entry) {
	choices := t.Lookup(Request{Entrypoint: request.Entrypoint + ChoicesSuffix, Host: request.Host, Path: request.Path})
	if choices == nil {
		return nil
	}
	// An entry without conditions for a narrower host hides the choices of a broader one.
	hosts := []string{request.Host, WildcardOf(request.Host), plan.AnyHost}
	if plain := t.Lookup(request); plain != nil && slices.Index(hosts, plain.Host) < slices.Index(hosts, choices.Host) {
		return nil
	}
	for id := range strings.SplitSeq(choices.Backend, ChoiceEnd) {
		if at := slices.IndexFunc(t, func(e Entry) bool { return !e.When.IsZero() && e.When.ID() == id }); at >= 0 {
			request.When = t[at].When
			entries = append(entries, t.Lookup(request))
		}
	}
	return entries
}
