package dataplane

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
)

type mapEntry struct {
	ID    string `json:"id,omitempty"`
	Key   string `json:"key,omitempty"`
	Value string `json:"value"`
}

// SetRoutes stores the routes and updates the worker's map to match. The API can't replace a map in one step, so entries
// change one by one, in an order that gives each request either its old route or its new one.
func (t *Target) SetRoutes(ctx context.Context, worker plan.Worker, routes []plan.Route) error {
	if err := t.storeRoutes(ctx, routes); err != nil || worker == "" {
		return err
	}
	err := t.updateMap(ctx, routes)
	// If the worker has been replaced, it may seem to have no such map. So confirm the worker, and report that error first.
	return cmp.Or(t.confirm(ctx, worker), err)
}

func (t *Target) updateMap(ctx context.Context, routes []plan.Route) error {
	// The API takes our map for an unmanaged one if its maps_dir ends in a slash.
	list := request{path: "runtime/maps"}.with("include_unmanaged", "true")
	if loaded, err := t.find(ctx, list, routesFile); loaded == "" || err != nil {
		return ignoreNotFound(err)
	}
	d, err := t.api.dialect(ctx)
	if err != nil {
		return err
	}
	// The second pass only checks the result, since the API does not report every refusal by HAProxy as an error.
	for pass := 0; ; pass++ {
		entries, err := fetch[[]mapEntry](ctx, t.api, d.entries(http.MethodGet, ""))
		if ignoreNotFound(err) != nil {
			return err
		}
		calls := d.mapCalls(entries, routes)
		if len(calls) == 0 {
			return nil
		}
		if pass > 0 {
			return errors.New("HAProxy's worker did not take the new routes")
		}
		for _, call := range calls {
			// After setting a value by id, the API looks the id up as a key and answers 404, although the change was made.
			if _, err := t.api.do(ctx, call); ignoreNotFound(err) != nil {
				return err
			}
		}
	}
}

// ignoreNotFound returns nil for a 404, and any other error unchanged. For a map, the API also answers 404 if it is empty.
func ignoreNotFound(err error) error {
	if hasStatus(err, http.StatusNotFound) {
		return nil
	}
	return err
}

// mapCalls returns the requests that turn the worker's entries into those of routes. They add and change the most
// specific entries first, and then remove the least specific first. So no request falls through to a route that is
// neither its old nor its new one.
// Existing entries are addressed by id, since v3 drops the last slash of a key.
func (d dialect) mapCalls(entries []mapEntry, routes []plan.Route) []request {
	var wanted []mapEntry
	for _, line := range routemap.Lines(routes) {
		key, value, _ := strings.Cut(line, " ")
		wanted = append(wanted, mapEntry{Key: key, Value: value})
	}
	slices.SortStableFunc(wanted, specificFirst)

	present := map[string]mapEntry{}
	for _, entry := range slices.Backward(entries) {
		present[entry.Key] = entry
	}
	var calls []request
	kept := map[string]bool{}
	for _, entry := range wanted {
		old, found := present[entry.Key]
		kept[old.ID] = found
		if !found {
			calls = append(calls, withJSON(d.entries(http.MethodPost, ""), entry))
		} else if old.Value != entry.Value {
			calls = append(calls, withJSON(d.entries(http.MethodPut, "#"+old.ID), mapEntry{Value: entry.Value}))
		}
	}
	for _, entry := range slices.Backward(slices.SortedStableFunc(slices.Values(entries), specificFirst)) {
		if !kept[entry.ID] {
			calls = append(calls, d.entries(http.MethodDelete, "#"+entry.ID))
		}
	}
	return calls
}

// specificFirst puts allow-lists and sets of conditions ahead of all routes, since a route that names a missing one refuses.
func specificFirst(a, b mapEntry) int {
	if isA, isB := routemap.IsDefinition(a.Key), routemap.IsDefinition(b.Key); isA && !isB {
		return -1
	} else if isB && !isA {
		return 1
	}
	return cmp.Or(cmp.Compare(strings.Count(a.Key, "*"), strings.Count(b.Key, "*")), cmp.Compare(len(b.Key), len(a.Key)))
}
