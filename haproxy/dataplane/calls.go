package dataplane

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
)

// calls lists the requests that make the edits within a transaction. Each
// section names its defaults, since the API sorts those when it writes.
func (d dialect) calls(edits []edit, lastDefaults string) []request {
	var calls []request
	for _, e := range edits {
		collection := "configuration/" + e.kind + "s"
		if e.exists {
			calls = append(calls, request{method: http.MethodDelete, path: join(collection, e.name), long: true})
		}
		var proxy proxyModel
		switch {
		case e.backend != nil:
			proxy = backendModel(e.backend)
		case e.frontend != nil:
			proxy = frontendModel(*e.frontend)
		default:
			continue
		}
		proxy.From = cmp.Or(e.from, lastDefaults)
		if d == v2 {
			calls = append(calls, piecewise(e.kind, proxy)...)
		} else {
			calls = append(calls, create(collection, proxy).with("full_section", "true"))
		}
	}
	return calls
}

func create[M model](path string, body M) request {
	return withJSON(request{method: http.MethodPost, path: path, long: true}, body)
}

// piecewise creates a section on v2, which takes its children one at a time.
func piecewise(kind string, proxy proxyModel) []request {
	children := proxy.childModels
	proxy.childModels = childModels{}
	calls := []request{create("configuration/"+kind+"s", proxy)}
	add := func(r request) { calls = append(calls, r.with("parent_type", kind).with("parent_name", proxy.Name)) }
	for _, bind := range children.Binds {
		add(create("configuration/binds", bind))
	}
	for i, rule := range children.Rules {
		rule.Index = &i
		add(create("configuration/http_request_rules", rule))
	}
	for i, check := range children.Checks {
		check.Index = &i
		add(create("configuration/http_checks", check))
	}
	for i, rule := range children.Switches {
		rule.Index = &i
		calls = append(calls, create("configuration/backend_switching_rules", rule).with("frontend", proxy.Name))
	}
	for _, name := range slices.Sorted(maps.Keys(children.Servers)) {
		add(create("configuration/servers", children.Servers[name]))
	}
	return calls
}
