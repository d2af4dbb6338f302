package targettest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// routed serves the backends "web" and "api" behind a routing frontend.
func (b *bench) routed() (url, web, api string) {
	b.boot("")
	config := configOf(
		newBackend("api", noCheck(), b.origin("api").slot(plan.Serving)),
		newBackend("web", noCheck(), b.origin("web").slot(plan.Serving)))
	config.Frontends = []plan.Frontend{{Name: "nomad-http", Bind: b.freeAddress(), RoutesMap: b.surroundings().RoutesMap}}
	b.reload(config)
	return "http://" + config.Frontends[0].Bind, config.Backends[1].Name, config.Backends[0].Name
}

func (b *bench) setRoutes(routes ...plan.Route) {
	b.Helper()
	b.must(b.target.SetRoutes(b.Context(), b.worker, routes))
}

func routesMatch(b *bench) {
	url, web, api := b.routed()
	b.must(answers(url, "example.com", "404"))
	routes := []plan.Route{
		{Host: "*.example.com", Backend: web},
		{Host: "closed.example.com"},
		{Host: "example.com", Backend: web},
		{Host: "example.com", Path: "/api", Backend: api},
		{Host: "example.com", Path: "/v2/api", Backend: api, Strip: true},
		{Host: "gone.example.org", Backend: api, Held: true},
		{Host: "own.example.com", Backend: api},
	}
	b.setRoutes(routes...)
	expectRouting := func() {
		b.Helper()
		for _, c := range []struct{ host, path, want string }{
			{"example.com", "/", "web /"},
			{"EXAMPLE.com:8080", "/x", "web /x"},
			{"example.com", "/api", "api /api"},
			{"example.com", "/api/x", "api /api/x"},
			{"example.com", "/apiary", "web /apiary"},
			{"example.com", "/v2/api", "api /"},
			{"example.com", "/v2/api/x/y?q=1", "api /x/y?q=1"},
			{"any.example.com", "/", "web /"},
			{"own.example.com", "/", "api /"},
			{"closed.example.com", "/", "404"},
			{"too.deep.example.com", "/", "404"},
			{"gone.example.org", "/", "404"},
		} {
			b.must(answers(url+c.path, c.host, c.want))
		}
	}
	expectRouting()

	if _, stored := b.restart(); !slices.Equal(stored, routes) {
		b.Errorf("stored routes: %v, want %v", stored, routes)
	}
	b.reloadFromOutside()
	expectRouting()
}

func routesChange(b *bench) {
	url, web, api := b.routed()
	defer b.expectNoReload()()
	stays := plan.Route{Host: "stays.example.com", Backend: web}
	b.setRoutes(stays)

	stop := b.hammer(url, stays.Host, "web /")
	for round, backend := range []string{web, api, web} {
		routes := []plan.Route{{Host: "moves.example.com", Backend: backend}, stays}
		// More than fits in one runtime command.
		for i := range 110 * (round % 2) {
			routes = append(routes, plan.Route{Host: fmt.Sprintf("%d.example.com", i), Path: "/" + strings.Repeat("x", 120), Backend: api})
		}
		b.setRoutes(routes...)
		b.must(answers(url, "moves.example.com", backend[len(backend)-3:]+" /"))
		path, want := "/"+strings.Repeat("x", 120), "404"
		if round == 1 {
			want = "api " + path
		}
		b.must(answers(url+path, "0.example.com", want))
		b.must(answers(url+path, "109.example.com", want))
	}
	b.must(stop())

	b.setRoutes()
	b.must(answers(url, stays.Host, "404"))
	if _, stored := b.restart(); len(stored) > 0 {
		b.Errorf("stored routes: %v, want none", stored)
	}
}

func routesForOperator(b *bench) {
	b.boot("")
	web := newBackend("web", noCheck(), b.origin("web").slot(plan.Serving))
	b.serve(web)
	// No frontend has loaded the map yet.
	b.setRoutes(plan.Route{Host: "first.example.com", Backend: web.Name})

	address := b.freeAddress()
	frontend := "\nfrontend mine\n  bind " + address + "\n" + testbed.ReleasedRoutingLines(b.surroundings().RoutesMap)
	testbed.WriteFile(b, b.haproxy.ConfigFile, testbed.ReadFile(b, b.haproxy.ConfigFile)+frontend)
	b.reloadFromOutside()
	b.must(answers("http://"+address, "first.example.com", "web /"))

	b.setRoutes(plan.Route{Host: "second.example.com", Backend: web.Name})
	b.must(answers("http://"+address, "second.example.com", "web /"))
	b.must(answers("http://"+address, "first.example.com", "503"))
}

func routesAreRepaired(b *bench) {
	url, web, _ := b.routed()
	route := plan.Route{Host: "example.com", Backend: web}
	b.setRoutes(route)
	b.haproxy.Command("clear map " + b.surroundings().RoutesMap)
	b.must(answers(url, route.Host, "404"))
	b.setRoutes(route)
	b.must(answers(url, route.Host, "web /"))
}
