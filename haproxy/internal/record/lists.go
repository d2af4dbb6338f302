package record

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// The keys of the options that name a section's current and retired lists of policies. Each value is
// ListIDs, separated by commas.
const (
	listsKey   = "_lists"
	retiredKey = "_retired"
)

// ListID names a list's definition, which is stored apart from the record.
func ListID(list plan.List) string { return convention.Digest(list.Definition) }

func withListIDs(carried options.Carried, lists []plan.List) options.Carried {
	var current, retired []string
	for _, list := range lists {
		if list.Retired {
			retired = append(retired, ListID(list))
		} else {
			current = append(current, ListID(list))
		}
	}
	return carried.With(listsKey, strings.Join(current, ",")).With(retiredKey, strings.Join(retired, ","))
}

// takeLists is the inverse of withListIDs. It leaves out a list that has no
// definition, so the section refuses the requests whose entry names that list.
func takeLists(carried options.Carried, defined map[string]plan.List) (rest options.Carried, lists []plan.List) {
	for _, key := range []string{listsKey, retiredKey} {
		for id := range strings.SplitSeq(carried.Get(key), ",") {
			if list, has := defined[id]; has {
				list.Retired = key == retiredKey
				lists = append(lists, list)
			}
		}
		carried = carried.With(key, "")
	}
	return carried, lists
}

// legacyChains reads the lists that a backend's record of format 2 holds.
func legacyChains(word string) (lists []plan.List, err error) {
	var chains map[string]json.RawMessage
	if err := decodeLegacy(word, &chains); err != nil {
		return nil, err
	}
	for _, version := range slices.Sorted(maps.Keys(chains)) {
		list, err := policy.ParseLegacyChain(version, chains[version])
		if err != nil {
			return nil, fmt.Errorf("its middlewares are damaged: %w", err)
		}
		lists = append(lists, list.Stored())
	}
	return lists, nil
}

// legacyPolicies reads the list that a frontend's record of format 2 holds. The list is returned as retired, since the
// frontends that we plan never have such a list.
func legacyPolicies(word string) ([]plan.List, error) {
	var listener map[string]json.RawMessage
	if err := decodeLegacy(word, &listener); err != nil || listener["policies"] == nil {
		return nil, err
	}
	list, err := policy.ParseLegacyPolicies(listener["policies"])
	if err != nil {
		return nil, fmt.Errorf("its policies are damaged: %w", err)
	}
	stored := list.Stored()
	stored.Retired = true
	return []plan.List{stored}, nil
}

// decodeLegacy reads a JSON object in base64, which may be empty.
func decodeLegacy(word string, object *map[string]json.RawMessage) error {
	if word == "" {
		return nil
	}
	encoded, err := base64.RawURLEncoding.DecodeString(word)
	if err == nil {
		err = json.Unmarshal(encoded, object)
	}
	if err != nil {
		return fmt.Errorf("its description is damaged: %w", err)
	}
	return nil
}
