package looptest

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

func TestLookupAgreesWithHAProxy(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
			s := newRoutingStack(t)
			s.configure("haproxy_nomad:\n  domains: {'*': default}\n", "traefik_tags: true")
			instances := map[string]string{}
			for i := range 14 {
				name, path := fmt.Sprint("app", i), pick("/a", "/a/b", "/ab", "/c")
				service := rig.Tagged(name, pick("domain=a.test", "domain=*.test", "route=a.test"+path, "route=*.test"+path, "route=b.test"+path, "path="+path))
				if random.IntN(2) == 0 {
					rule := pick("Host('a.test') && ", "Host('b.test') && ", "") + pick("Path", "PathPrefix") + "('" + path + pick("", "/") + "')"
					service = rig.TraefikTagged(name, "r."+name+".rule="+rule, "r."+name+".priority="+pick("0", "1", "1000"))
				}
				address := s.Origin().Address
				instances[rig.BackendOf("default", name)] = address
				s.register("default", service, address)
			}
			s.start()
			s.waitUntilReady()
			for backend, address := range instances {
				s.Serves(backend, address)
			}

			table := route.TableOf(s.routes())
			for _, host := range []string{"a.test", "b.test", "c.test", "x.a.test", "other.example"} {
				for _, path := range []string{"/", "/a", "/a/", "/a/b", "/a/b/", "/a/bc", "/ab", "/ab/c", "/abc", "/c", "/c/", "/d"} {
					want := visit{URL: "http://" + host + path, Status: http.StatusNotFound}
					if e := table.Lookup(route.Request{Entrypoint: "http", Host: host, Path: path}); e != nil && e.Serves() {
						want.Status, want.Body = http.StatusOK, instances[e.Backend]
					}
					s.Check(want)
				}
			}
		})
	}
}
