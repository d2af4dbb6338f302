package dataplane

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
)

func TestNoRequestFallsThroughWhileEntriesChange(t *testing.T) {
	entries := []mapEntry{
		{"1", "haproxy-nomad:format", "1"}, {"2", "old.org/api/", "b"}, {"3", "x.old.org/", "-"}, {"4", "*.old.org/", "a"},
		{"5", "moves.org/", "a"}, {"6", "stays.org/", "a"}, {"7", "old.org/", "a"},
	}
	routes := []plan.Route{
		{Host: "*.new.org", Backend: "a"}, {Host: "moves.org", Backend: "b"}, {Host: "new.org", Backend: "a"},
		{Host: "new.org", Path: "/api/v1", Backend: "b"}, {Host: "stays.org", Backend: "a"}, {Host: "xy.new.org"},
	}
	var got []string
	for _, call := range v2.mapCalls(entries, routes) {
		got = append(got, call.method+" "+call.path[len("runtime/maps_entries"):]+string(call.body))
	}
	want := []string{
		`POST {"key":"new.org/api/v1/","value":"b"}`,
		`POST {"key":"xy.new.org/","value":"-"}`,
		`PUT /%235{"value":"b"}`,
		`POST {"key":"new.org/","value":"a"}`,
		`POST {"key":"*.new.org/","value":"a"}`,
		"DELETE /%234", "DELETE /%237", "DELETE /%233", "DELETE /%232",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestAnAllowListIsThereForAsLongAsARouteNamesIt(t *testing.T) {
	routeFor := func(network string) []plan.Route {
		return []plan.Route{{Entrypoint: "websecure", Host: "admin.example.com", Path: "/a/rather/long/path", Backend: "a", Allow: network}}
	}
	var entries []mapEntry
	for i, line := range routemap.Lines(routeFor("192.0.2.1/32")) {
		key, value, _ := strings.Cut(line, " ")
		entries = append(entries, mapEntry{ID: strconv.Itoa(i), Key: key, Value: value})
	}
	var got []string
	for _, call := range v2.mapCalls(entries, routeFor("192.0.2.2/32")) {
		got = append(got, call.method)
	}
	if want := []string{"POST", "PUT", "DELETE"}; !slices.Equal(slices.Compact(slices.Clone(got)), want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
