package routing

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.RunSeeded(m) }

func TestAHostKeepsOneOwner(t *testing.T) {
	entry := rapid.Custom(func(t *rapid.T) route.Entry {
		return route.Entry{Key: route.Key{
			Host: rapid.SampledFrom([]string{"a.test", "b.test", "*.test", "x.a.test", "*.a.test"}).Draw(t, "host"),
			Path: rapid.SampledFrom([]string{"", "/api"}).Draw(t, "path"),
		}}
	})
	rapid.Check(t, func(t *rapid.T) {
		var previous route.Table
		owners := map[string]string{}
		for range 5 {
			claims, namespaceOf := make([]Claim, 4), map[string]string{}
			for i := range claims {
				claims[i] = Claim{
					Backend: fmt.Sprint("backend", i), Namespace: fmt.Sprint("team", i%2), Idle: rapid.Bool().Draw(t, "idle"),
					Entries: rapid.SliceOfNDistinct(entry, 0, 2, func(e route.Entry) route.Key { return e.Key }).Draw(t, "routes"), Since: rapid.Uint64Max(3).Draw(t, "since"),
				}
				namespaceOf[claims[i].Backend] = claims[i].Namespace
			}
			routes := Settle(claims, previous, Rules{}).Table
			for _, r := range routes {
				if namespace := namespaceOf[r.Backend]; namespace != "" && owners[r.Host] == "" {
					owners[r.Host] = namespace
				} else if namespace != "" && owners[r.Host] != namespace {
					t.Fatalf("%s went from %s to %s", r.Host, owners[r.Host], namespace)
				}
			}
			previous = routes
			if again := Settle(claims, routes, Rules{}).Table; !slices.Equal(again.Plan(), routes.Plan()) {
				t.Fatalf("%v, then with no change %v", routes, again)
			}
		}
	})
}
