package route

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
)

// HAProxy finds one entry for a host and a path. So the routes that have conditions lie in tables of their own, one for each set
// of conditions, and a further table says which sets a request is to be tried against, in order. To a Target, each of these tables is
// an entrypoint. No real entrypoint has a dot in its name.
const (
	// ChoicesSuffix ends the name of that further table.
	ChoicesSuffix = ".choices"
	// ConditionInfix stands between an entrypoint's name and a set of conditions.
	ConditionInfix = ".if."
	// ChoiceEnd follows each id in the Backend of an entry among the choices.
	ChoiceEnd = "."
)

// IsChoices reports whether an entrypoint's name is that of a table of choices.
func IsChoices(entrypoint string) bool { return strings.HasSuffix(entrypoint, ChoicesSuffix) }

// tableName gives the entrypoint as plan.Route has it.
func (k Key) tableName() string {
	if k.When.IsZero() {
		return k.Entrypoint
	}
	return k.Entrypoint + ConditionInfix + k.When.Word()
}

// SplitTableName is the inverse of what Entry.Plan does to the entrypoint.
func SplitTableName(name string) (entrypoint string, when condition.Set, err error) {
	entrypoint, word, hasConditions := strings.Cut(name, ConditionInfix)
	if hasConditions {
		when, err = condition.Parse(word)
	}
	return entrypoint, when, err
}

// Choices gives the routes with conditions that a request is tried against, in order, before the one that Lookup finds.
func (t Table) Choices(request Request) (entries []*Entry) {
	choices := t.Lookup(Request{Entrypoint: request.Entrypoint + ChoicesSuffix, Host: request.Host, Path: request.Path})
	// A request that has a route is tried only against the choices of that route's own host.
	if plain := t.Lookup(request); choices == nil || plain != nil && plain.Host != choices.Host {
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
