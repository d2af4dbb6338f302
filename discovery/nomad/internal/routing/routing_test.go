package routing

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.RunSeeded(m) }

func TestAHostKeepsOneOwner(t *testing.T) {
	route := rapid.Custom(func(t *rapid.T) plan.Route {
		return plan.Route{
			Host: rapid.SampledFrom([]string{"a.test", "b.test", "*.test", "x.a.test", "*.a.test"}).Draw(t, "host"),
			Path: rapid.SampledFrom([]string{"", "/api"}).Draw(t, "path"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		var previous []plan.Route
		owners := map[string]string{}
		for range 5 {
			claims, namespaceOf := make([]Claim, 4), map[string]string{}
			for i := range claims {
				claims[i] = Claim{
					Backend: fmt.Sprint("backend", i), Namespace: fmt.Sprint("team", i%2), Idle: rapid.Bool().Draw(t, "idle"),
					Routes: rapid.SliceOfNDistinct(route, 0, 2, rapid.ID).Draw(t, "routes"), Since: rapid.Uint64Max(3).Draw(t, "since"),
				}
				namespaceOf[claims[i].Backend] = claims[i].Namespace
			}
			routes := Settle(claims, previous, Rules{}).Routes
			for _, r := range routes {
				if namespace := namespaceOf[r.Backend]; namespace != "" && owners[r.Host] == "" {
					owners[r.Host] = namespace
				} else if namespace != "" && owners[r.Host] != namespace {
					t.Fatalf("%s went from %s to %s", r.Host, owners[r.Host], namespace)
				}
			}
			previous = routes
			if again := Settle(claims, routes, Rules{}).Routes; !slices.Equal(again, routes) {
				t.Fatalf("%v, then with no change %v", routes, again)
			}
		}
	})
}
