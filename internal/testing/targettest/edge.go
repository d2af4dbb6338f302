package targettest

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// edgeBench is a bench with entrypoints, which it plans as the loop would.
type edgeBench struct {
	*bench
	// client makes requests to the entrypoint "web".
	client  *rig.Rig
	defined models.Edge
	certDir string
	// app is the instance of each backend.
	app string
}

// service is a backend and the rules of its tags.
type service struct {
	backend *plan.Backend
	rules   []route.Rule
}

func (b *bench) bootEdge(policies map[string]models.Policy) *edgeBench {
	b.boot("")
	e := &edgeBench{bench: b, client: &rig.Rig{T: b.T, HAProxy: b.haproxy, Ingress: b.freeAddress()}}
	e.defined = models.Edge{Policies: policies, Entrypoints: []models.Entrypoint{{Name: "web", Bind: []string{e.client.Ingress}}}}
	e.app = e.client.Origin().Address
	return e
}

func servingAt(address string) plan.Slot {
	return plan.Slot{State: plan.Serving, Address: netip.MustParseAddrPort(address), Weight: usualWeight}
}

// service gives one with the host NAME.test.
func (e *edgeBench) service(name string, access route.Access) service {
	return service{newBackend(name, noCheck(), servingAt(e.app)), []route.Rule{{Key: route.Key{Host: name + ".test"}, Access: access}}}
}

func picking(policies ...string) route.Access { return route.Access{Policies: policies} }

func (e *edgeBench) plan(services ...service) (plan.Config, []plan.Route) {
	e.Helper()
	around := e.surroundings()
	site := edge.NewSite(e.defined, around, func(auth *policy.ForwardAuth) {
		if auth.Service != "" {
			auth.Backend = convention.BackendPrefix + strings.ReplaceAll(auth.Service, "/", "-")
		}
	})
	var backends []*plan.Backend
	var entries []route.Entry
	for _, s := range services {
		backend := *s.backend
		expanded := site.Expand(s.rules, backend.Owner.Namespace, backend.Owner.Service)
		for _, list := range expanded.Lists {
			backend.Lists = append(backend.Lists, list.Stored())
		}
		for _, entry := range expanded.Entries {
			entry.Backend = backend.Name
			entries = append(entries, entry)
		}
		backends = append(backends, &backend)
	}
	config := configOf(backends...)
	listening := edge.Listening{CertDir: e.certDir, Thumbprint: "print", Conditions: map[string][]condition.Set{}}
	for _, entry := range entries {
		if !entry.When.IsZero() {
			// The loop would work out the choices. Here a route with conditions has a host to itself.
			listening.Conditions[entry.Entrypoint] = append(listening.Conditions[entry.Entrypoint], entry.When)
			entries = append(entries, route.Entry{Key: route.Key{Entrypoint: entry.Entrypoint + route.ChoicesSuffix, Host: entry.Host}, Backend: entry.When.ID() + route.ChoiceEnd})
		}
	}
	config.Frontends = site.Frontends(listening, around)
	slices.SortFunc(config.Frontends, func(a, b plan.Frontend) int { return cmp.Compare(a.Name, b.Name) })
	return config, route.NewTable(entries).Plan()
}

// serveEdge puts services into service, and returns their config.
func (e *edgeBench) serveEdge(services ...service) plan.Config {
	e.Helper()
	config, routes := e.plan(services...)
	e.must(e.target.Check(e.Context(), config))
	e.must(e.target.SetRoutes(e.Context(), "", routes))
	e.reload(config)
	e.settle()
	return config
}

// expectAtRest demands that a restarted daemon finds what it stored, and nothing to repair.
func (e *edgeBench) expectAtRest(config plan.Config) {
	e.Helper()
	e.expectStored(config)
	e.surroundings()
	differences, err := e.target.(plan.Differ).Diff(e.Context(), config)
	e.must(err)
	for _, d := range differences {
		e.Errorf("%s is stored as\n%s\nand planned as\n%s", d.Section, d.Stored, d.Planned)
	}
}

func (e *edgeBench) addTLS(entrypoint models.Entrypoint) (bind string, trust *tls.Config) {
	ca, bind := testbed.NewCA(e), e.freeAddress()
	e.certDir = filepath.Join(e.haproxy.Dir, "certs")
	e.client.WriteCertificate(ca, filepath.Join(e.certDir, "app.pem"), "app.test")
	entrypoint.Bind, entrypoint.TLS = []string{bind}, true
	e.defined.Entrypoints = append(e.defined.Entrypoints, entrypoint)
	return bind, ca.Config("client")
}

func entrypointsServe(b *bench) {
	e := b.bootEdge(map[string]models.Policy{"hsts": {ResponseHeaders: map[string]string{"Strict-Transport-Security": "max-age=1"}}})
	secure, trust := e.addTLS(models.Entrypoint{Name: "secure", TrustedProxies: []string{"127.0.0.9"}, Policies: []string{"hsts"}})
	e.defined.Entrypoints[0].RedirectTo, e.defined.Entrypoints[0].HealthPath = "secure", "/up"
	config := e.serveEdge(e.service("app", route.Access{}))
	forged := rig.Headers("X-Forwarded-For: 192.0.2.1")
	e.client.Await(
		rig.Visit{URL: "http://app.test/a", Status: http.StatusMovedPermanently},
		rig.Visit{URL: "http://any.test/up", Status: http.StatusOK},
		rig.Visit{URL: "http://any.test/.well-known/acme-challenge/token", Status: http.StatusOK, Body: "token.print"},
		rig.Visit{To: secure, TLS: trust, URL: "https://app.test", Sends: forged, Status: http.StatusOK,
			Wants: rig.Headers("Got-X-Real-Ip: 127.0.0.1", "Strict-Transport-Security: max-age=1")},
		rig.Visit{To: secure, TLS: trust, URL: "https://app.test", From: "127.0.0.9", Sends: forged, Status: http.StatusOK, Wants: rig.Headers("Got-X-Real-Ip: 192.0.2.1")},
		rig.Visit{To: secure, TLS: trust, URL: "https://app.test/a/%2e%2e/b", Status: http.StatusBadRequest},
	)
	e.expectAtRest(config)
}

func namesRouteTCP(b *bench) {
	e := b.bootEdge(nil)
	secure, trust := e.addTLS(models.Entrypoint{Name: "streams", TCP: true})
	app := e.service("app", route.Access{Allow: route.ParseAllowList("127.0.0.6/32")})
	app.rules[0].TCP, app.backend.Settings.Mode, app.backend.Settings.ForceMode = true, plan.ModeTCP, true
	config := e.serveEdge(app)
	admitted := rig.Visit{To: secure, TLS: trust, URL: "https://app.test", From: "127.0.0.6", Status: http.StatusOK}
	e.client.Await(admitted)
	if admitted.From = "127.0.0.7"; e.client.Try(admitted).Err == nil {
		e.Error("a stranger has got a connection")
	}
	e.expectAtRest(config)
}

func portIsShared(b *bench) {
	e := b.bootEdge(nil)
	secure, trust := e.addTLS(models.Entrypoint{Name: "secure"})
	app := e.service("app", route.Access{})
	e.serveEdge(app)
	ca, own := testbed.NewCA(e), e.client.UnstartedOrigin("127.0.0.1")
	own.TLS = ca.Config("own.test")
	own.StartTLS()
	passed := service{newBackend("own", noCheck(), servingAt(own.Address)), e.service("own", route.Access{}).rules}
	passed.rules[0].TCP, passed.backend.Settings.Mode, passed.backend.Settings.ForceMode = true, plan.ModeTCP, true
	https := rig.Visit{To: secure, TLS: trust, URL: "https://app.test", From: "127.0.0.6", Status: http.StatusOK, Wants: rig.Headers("Got-X-Real-Ip: 127.0.0.6")}

	unshared := e.defined.Entrypoints
	e.defined.Entrypoints = append(slices.Clone(unshared), models.Entrypoint{Name: "streams", Bind: []string{secure}, TCP: true})
	config := e.serveEdge(app, passed)
	e.client.Await(rig.Visit{To: secure, TLS: ca.Config("client"), URL: "https://own.test", Status: http.StatusOK, Body: own.Address}, https)
	e.expectAtRest(config)

	e.defined.Entrypoints = unshared
	config = e.serveEdge(app)
	e.client.Await(https)
	e.expectAtRest(config)
}

func policiesHold(b *bench) {
	e := b.bootEdge(map[string]models.Policy{
		"allow": {Allow: []string{"127.0.0.6"}},
		"login": {BasicAuth: &models.BasicAuth{Users: []string{rig.AnnsLine, "b@example.test" + strings.TrimPrefix(rig.AnnsLine, "ann")}}},
		"rate":  {RateLimit: &models.RateLimit{Requests: 2, Per: time.Hour}},
		"cors":  {CORS: &models.CORS{Origins: []string{"https://a.test"}, Credentials: true}},
		"body":  {MaxBody: 4},
		"headers": {
			RequestHeaders: map[string]string{"X-Note": `100% "#{x}" $HOME %[src] \n`}, ResponseHeaders: map[string]string{"X-Mark": "a b"},
		},
		"lines": {HAProxy: []string{"http-request deny deny_status 410 if { path /gone }"}},
		"small": {Compress: true},
	})
	var services []service
	for name := range e.defined.Policies {
		services = append(services, e.service(name, picking(name)))
	}
	rewriting := policy.Policy{Name: "own", Kinds: policy.Kinds{policy.StripPrefix{"/a"}, policy.AddPrefix("/b")}}
	config := e.serveEdge(append(services, e.service("middleware", route.Access{Middlewares: []policy.Policy{rewriting}}))...)
	limited := rig.Visit{URL: "http://rate.test", Status: http.StatusOK}
	e.client.Await(rig.Visit{URL: "http://allow.test", From: "127.0.0.6", Status: http.StatusOK})
	e.client.Check(
		rig.Visit{URL: "http://allow.test", Status: http.StatusForbidden},
		rig.Visit{URL: "http://login.test", Status: http.StatusUnauthorized},
		rig.Visit{URL: "http://login.test", Sends: rig.Headers(rig.AnnsLogin), Status: http.StatusOK},
		limited, limited, rig.Visit{URL: limited.URL, Status: http.StatusTooManyRequests},
		rig.Visit{URL: "http://cors.test", Method: http.MethodOptions, Sends: rig.Headers("Origin: https://a.test", "Access-Control-Request-Method: PUT"),
			Status: http.StatusNoContent, Wants: rig.Headers("Access-Control-Allow-Credentials: true")},
		rig.Visit{URL: "http://body.test", Method: http.MethodPost, Upload: strings.NewReader("12345"), Status: http.StatusRequestEntityTooLarge},
		rig.Visit{URL: "http://headers.test", Status: http.StatusOK, Wants: rig.Headers(`Got-X-Note: 100% "#{x}" $HOME %[src] \n`, "X-Mark: a b")},
		rig.Visit{URL: "http://lines.test/gone", Status: http.StatusGone},
		rig.Visit{URL: "http://small.test/large", Sends: rig.Headers("Accept-Encoding: gzip"), Status: http.StatusOK, Wants: rig.Headers("Content-Encoding: gzip")},
		rig.Visit{URL: "http://middleware.test/a/c", Status: http.StatusOK, Wants: rig.Headers("Seen-URI: /b/c")},
	)
	e.expectAtRest(config)
}

// globalLineFor gives the line that the Target asks of the operator for a kind of policy, or "".
func (b *bench) globalLineFor(kind string) string {
	_, rest, _ := strings.Cut(b.surroundings().Lacks[kind], "`")
	line, _, _ := strings.Cut(rest, "`")
	return line
}

// loadScript adds the line that a Target asks the operator for.
func (e *edgeBench) loadScript(line string) {
	testbed.WriteFile(e, e.haproxy.ConfigFile, strings.Replace(testbed.ReadFile(e, e.haproxy.ConfigFile), "global\n", "global\n  "+line+"\n", 1))
	testbed.Eventually(e, "the Target has seen the line", func() error {
		e.restart()
		return rig.Same(e.globalLineFor("forward_auth"), "")
	})
}

func forwardAuthHolds(b *bench) {
	e := b.bootEdge(map[string]models.Policy{})
	auth := e.client.AuthService()
	e.defined.Policies["by-url"] = models.Policy{ForwardAuth: &models.ForwardAuth{URL: auth.URL, CopyHeaders: []string{"Remote-User"}}}
	e.defined.Policies["by-service"] = models.Policy{ForwardAuth: &models.ForwardAuth{Service: "default/auth", Path: "/"}}
	e.defined.Policies["by-relay"] = models.Policy{ForwardAuth: &models.ForwardAuth{Service: "default/busy", Path: "/"}}
	authSlot := servingAt(auth.Listener.Addr().String())
	services := []service{{backend: newBackend("auth", noCheck(), authSlot)}, {backend: newBackend("busy", noCheck(), authSlot)}}
	services[1].backend.Settings.MaxConn = 5
	for name := range e.defined.Policies {
		services = append(services, e.service(name, picking(name)))
	}
	session := rig.Headers("Cookie: session=good")
	if line := e.globalLineFor("forward_auth"); line != "" {
		e.serveEdge(services...)
		e.client.Await(rig.Visit{URL: "http://by-url.test", Sends: session, Status: http.StatusNotFound})
		e.loadScript(line)
	}
	config := e.serveEdge(services...)
	for name := range e.defined.Policies {
		e.client.Await(rig.Visit{URL: "http://" + name + ".test", Sends: session, Status: http.StatusOK})
		e.client.Check(rig.Visit{URL: "http://" + name + ".test", Status: http.StatusFound, Body: "log in"})
	}
	e.client.Check(rig.Visit{URL: "http://by-url.test", Sends: session, Status: http.StatusOK, Wants: rig.Headers("Got-Remote-User: ann")})
	e.expectAtRest(config)
}

func allowListChanges(b *bench) {
	e := b.bootEdge(nil)
	e.serveEdge(e.service("app", route.Access{}))
	stranger, friend := rig.Visit{URL: "http://app.test", Status: http.StatusOK}, rig.Visit{URL: "http://app.test", From: "127.0.0.6", Status: http.StatusOK}
	e.client.Await(stranger)

	unreloaded, patrol := e.expectNoReload(), e.client.StartPatrol(friend)
	stranger.Status = http.StatusForbidden
	for _, networks := range []string{"127.0.0.6/31", "127.0.0.6/32,192.0.2.0/24"} {
		_, routes := e.plan(e.service("app", route.Access{Allow: route.ParseAllowList(networks)}))
		e.must(e.target.SetRoutes(e.Context(), e.worker, routes))
		e.client.Check(stranger)
	}
	patrol.Stop()
	unreloaded()
	e.reloadFromOutside()
	e.client.Check(stranger, friend)
}

func listsChange(b *bench) {
	marking := func(mark string) map[string]models.Policy {
		return map[string]models.Policy{"mark": {ResponseHeaders: map[string]string{"X-Mark": mark}}}
	}
	marked := func(mark string) rig.Visit {
		return rig.Visit{URL: "http://app.test", Status: http.StatusOK, Wants: rig.Headers("X-Mark: " + mark)}
	}
	e := b.bootEdge(marking("old"))
	app := e.service("app", picking("mark"))
	retired := e.serveEdge(app).Backends[0].Lists[0]
	retired.Retired = true
	e.client.Await(marked("old"))

	patrol := e.client.StartPatrol(rig.Visit{URL: "http://app.test", Status: http.StatusOK})
	e.defined.Policies = marking("new")
	config, routes := e.plan(app)
	config.Backends[0].Lists = append(config.Backends[0].Lists, retired)
	e.reload(config)
	e.client.Check(marked("old"))
	e.must(e.target.SetRoutes(e.Context(), e.worker, routes))
	e.client.Await(marked("new"))
	patrol.Stop()
	e.expectAtRest(config)
}

func oldWorkerHandsOn(b *bench) {
	e := b.bootEdge(nil)
	app := e.service("app", route.Access{})
	e.serveEdge(app)
	e.client.Await(rig.Visit{URL: "http://app.test", Status: http.StatusOK, Body: e.app})
	conn, err := net.Dial("tcp", e.client.Ingress)
	e.must(err)
	defer conn.Close()
	replies := bufio.NewReader(conn)
	ask := func() string {
		_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: app.test\r\n\r\n")
		e.must(err)
		reply, err := http.ReadResponse(replies, nil)
		e.must(err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		e.must(err)
		return string(body)
	}
	e.must(rig.Same(ask(), e.app))

	old, successor := e.haproxy.Worker(), e.client.Origin().Address
	app.backend.Slots = []plan.Slot{servingAt(successor)}
	config, _ := e.plan(app)
	e.reload(config)
	testbed.Eventually(e, "the old worker is stopping", func() error {
		info, _ := e.haproxy.Master("@!" + old + " show info")
		return rig.Same(strings.Contains(info, "Stopping: 1"), true)
	})
	e.must(rig.Same(ask(), successor))
}

func backendGrows(b *bench) {
	b.boot("")
	first, second := b.origin("first"), b.origin("second")
	web := newBackend("web", httpCheck(healthPath), first.slot(plan.Serving))
	var add func(context.Context, plan.Worker, []plan.NewSlot) error
	switch able := b.target.(type) {
	case plan.SlotMaker:
		add, web.Settings.Options = able.MakeSlots, string(options.Carried("").WithFlag(options.Grows, true))
	case plan.SlotAdder:
		add = able.AddSlots
	default:
		b.Skip("the Target grows only by reloads")
	}
	b.serve(web)
	b.await(web, "first /")

	unreloaded, grown := b.expectNoReload(), *web
	grown.Slots = append(slices.Clone(web.Slots), second.slot(plan.Held))
	b.must(add(b.Context(), b.worker, []plan.NewSlot{{Backend: &grown, Index: 1}}))
	web = b.move(b.move(&grown, 1, second.slot(plan.Serving)), 0, freeSlot())
	b.expect(web, "second /")
	running, err := b.target.Observe(b.Context(), b.worker)
	b.must(err)
	_, addsUnchecked := b.target.(plan.SlotAdder)
	if added := running.Backends[web.Name][1]; !added.Up || added.Weight != usualWeight || added.Added != addsUnchecked {
		b.Errorf("Observe gave %+v for the new slot", added)
	}
	b.must(b.target.Save(b.Context(), configOf(web)))
	unreloaded()

	b.reloadFromOutside()
	b.await(web, "second /")
	b.awaitChecks(second, 1)
}

func freeSlotTakesNothing(b *bench) {
	b.boot("")
	web := newBackend("web", noCheck(), freeSlot())
	b.serve(web)
	address := b.observe(web)[0].Address
	// Nothing may be able to listen for it, as our own frontend on port 80 could for 127.0.0.1.
	listener, err := net.Listen("tcp", ":0")
	b.must(err)
	defer listener.Close()
	port := netip.MustParseAddrPort(listener.Addr().String()).Port()
	if conn, err := net.Dial("tcp", netip.AddrPortFrom(address.Addr(), port).String()); err == nil {
		conn.Close()
		b.Errorf("a listener on all addresses gets the connections to %s", address.Addr())
	}
	b.haproxy.Command("set server " + web.Name + "/" + plan.SlotName(0) + " state ready")
	b.expect(web, "503")
}

func refusalNamesCause(b *bench) {
	e := b.bootEdge(nil)
	e.certDir = testbed.Dir(e)
	e.defined.Entrypoints[0].TLS = true
	config, _ := e.plan(e.service("app", route.Access{}))
	unwritten := e.expectNoWrite()
	if err := e.target.Check(e.Context(), config); !errors.Is(err, plan.ErrInvalid) || !strings.Contains(err.Error(), "no SSL certificate") {
		e.Errorf("got %v", err)
	}
	unwritten()
}
