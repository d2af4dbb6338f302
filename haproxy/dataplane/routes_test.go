package dataplane

import (
	"slices"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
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
