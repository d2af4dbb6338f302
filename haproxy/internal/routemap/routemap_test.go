package routemap

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// The file in testdata is format 1 as it was released. It never changes.
func format1(t testing.TB) (text string, routes []plan.Route) {
	data, err := os.ReadFile("testdata/format1.map")
	if err != nil {
		t.Fatal(err)
	}
	const name = "nomad-backend-prod-shop-web"
	return string(data), []plan.Route{
		{Host: "*.a.test", Backend: name}, {Host: "b.a.test"}, {Host: "b.a.test", Path: "/api", Strip: true, Backend: name},
		{Host: "old.test", Backend: name, Held: true},
	}
}

func TestFormat1IsReadWholeHoweverItWasSaved(t *testing.T) {
	text, want := format1(t)
	for name, saved := range map[string]string{
		"as written": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"),
		"a byte-order mark": "\ufeff" + text, "blank lines": strings.ReplaceAll(text, "\n", "\n \n"),
	} {
		if got, err := Read(saved); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestSomeoneElsesMapIsRefused(t *testing.T) {
	if _, err := Read("a.test/ mine\n"); err == nil {
		t.Error("it was taken for ours")
	}
}

func FuzzRead(f *testing.F) {
	text, _ := format1(f)
	f.Add(text)
	f.Fuzz(func(t *testing.T, text string) {
		routes, err := Read(text)
		if err != nil {
			return
		}
		if again, err := Read(Text(routes)); err != nil || !slices.Equal(again, routes) {
			t.Errorf("%v reads back as %v (%v)", routes, again, err)
		}
	})
}
