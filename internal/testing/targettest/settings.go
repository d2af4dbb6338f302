package targettest

import (
	"net/netip"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

func roundTrip(b *bench) {
	b.boot("")
	if config, routes := b.restart(); len(config.Backends)+len(config.Frontends)+len(routes) > 0 {
		b.Fatalf("a first Load gave %s%v", describe(config), routes)
	}
	web := b.origin("web")
	caFile, certDir := b.certificates(b.tlsOrigin("secure"))

	full := newBackend("full", plan.Check{
		Kind: plan.CheckHTTP, Method: "HEAD", Path: "/health?deep=1&x=%20", Host: "check.example.com:8080",
		Interval: 7 * time.Second, Timeout: 1500 * time.Millisecond, Direct: true, TLS: true,
	}, freeSlot(),
		plan.Slot{State: plan.Held, Address: netip.MustParseAddrPort("[::1]:8080"), Weight: 256, CheckPort: 8081},
		plan.Slot{State: plan.Serving, Address: web.address, Weight: 0})
	full.Owner.SourceName, full.Owner.Canary = "my-nomad", true
	full.Settings.ForceMode, full.Settings.MaxConn, full.Settings.Cookie = true, 25, "sticky"
	full.Settings.ServerTimeout, full.Settings.TunnelTimeout = 90*time.Second, time.Hour

	links := newBackend("links", httpCheck(healthPath))
	for _, link := range []plan.Link{
		{}, {Backup: true}, {TLS: true}, {TLS: true, CAFile: caFile}, {H2: true}, {TLS: true, H2: true}, {ProxyProtocol: 1}, {ProxyProtocol: 2},
	} {
		links.Slots = append(links.Slots, plan.Slot{Weight: 1, Link: link})
	}

	stream := newBackend("stream", plan.Check{Kind: plan.CheckTCP, Interval: time.Second, Timeout: time.Second}, web.slot(plan.Serving))
	stream.Settings.Defaults, stream.Settings.Mode = "stream", plan.ModeTCP

	backends := []*plan.Backend{full, links, stream}
	for _, balance := range []plan.Balance{"", "static-rr", "leastconn", "first", "random", "source", "uri"} {
		backend := newBackend("balance-"+string(balance), noCheck(), freeSlot())
		backend.Settings.Balance = balance
		backends = append(backends, backend)
	}
	config := configOf(backends...)
	routesMap := b.surroundings().RoutesMap
	config.Frontends = []plan.Frontend{
		{Name: "nomad-http", Bind: b.freeAddress(), RoutesMap: routesMap},
		{Name: "nomad-https", Bind: b.freeAddress(), RoutesMap: routesMap, CertDir: certDir},
		{Name: "nomad-tcp", Bind: b.freeAddress(), Backend: stream.Name},
	}
	b.must(b.target.Check(b.Context(), config))
	b.reload(config)
	b.expectStored(config)
	for _, backend := range backends {
		b.observe(backend)
	}
	for _, backend := range backends[3:] {
		if want := string(backend.Settings.Balance); want != "" && want != "random" {
			b.expectStat(backend.Name, "BACKEND", "algo", want)
		}
	}
	b.expectStat(full.Name, plan.SlotName(0), "slim", "25")
	b.expectStat(stream.Name, "BACKEND", "mode", "tcp")

	defer b.expectNoWrite()()
	b.must(b.target.Save(b.Context(), config))
}

// expectStat compares one column of "show stat".
func (b *bench) expectStat(proxy, server, column, want string) {
	b.Helper()
	var columns []string
	for line := range strings.Lines(b.haproxy.Command("show stat")) {
		fields := strings.Split(line, ",")
		if columns == nil {
			columns = fields
		}
		for i, name := range columns {
			if name == column && len(fields) > i && fields[0] == proxy && fields[1] == server {
				if fields[i] != want {
					b.Errorf("%s of %s/%s is %q, want %q", column, proxy, server, fields[i], want)
				}
				return
			}
		}
	}
	b.Errorf("HAProxy reports no %s for %s/%s", column, proxy, server)
}

func settingsTakeEffect(b *bench) {
	b.boot("")
	web, spare, checked, secure := b.origin("web"), b.origin("spare"), b.origin("checked"), b.tlsOrigin("secure")
	caFile, _ := b.certificates(secure)
	linked := func(service string, address netip.AddrPort, check plan.Check, link plan.Link) *plan.Backend {
		return newBackend(service, check, plan.Slot{State: plan.Serving, Address: address, Weight: 1, Link: link})
	}
	h2c := linked("h2c", web.address, noCheck(), plan.Link{H2: true})
	h2 := linked("h2", secure.address, httpCheck(healthPath), plan.Link{TLS: true, H2: true, CAFile: caFile})
	proxy1 := linked("proxy1", b.proxyOrigin(), noCheck(), plan.Link{ProxyProtocol: 1})
	proxy2 := linked("proxy2", b.proxyOrigin(), noCheck(), plan.Link{ProxyProtocol: 2})
	backup := linked("backup", spare.address, noCheck(), plan.Link{Backup: true})
	backup.Slots = append(backup.Slots, web.slot(plan.Serving))

	// Its traffic would be TLS, and its checks are not.
	direct := linked("direct", checked.address, httpCheck(healthPath+"?deep=1"), plan.Link{TLS: true})
	direct.Settings.Check.Method, direct.Settings.Check.Host, direct.Settings.Check.Direct = "HEAD", "check.example.com", true

	sticky := linked("sticky", web.address, noCheck(), plan.Link{})
	sticky.Settings.Cookie = "visit"
	impatient := linked("impatient", web.address, noCheck(), plan.Link{})
	impatient.Settings.ServerTimeout = 50 * time.Millisecond

	b.serve(h2c, h2, proxy1, proxy2, backup, direct, sticky, impatient)
	front := "http://" + b.entrance
	b.must(answers(front+protocolPath, h2c.Name, "HTTP/2.0 tls=false forwarded=,"))
	b.awaitChecks(secure, 2)
	b.awaitAt(front+protocolPath, h2.Name, "HTTP/2.0 tls=true forwarded=,")
	b.expect(proxy1, "v1")
	b.expect(proxy2, "v2")
	for range 3 {
		b.expect(backup, "web /")
	}
	b.awaitChecks(checked, 1)
	if got, want := *checked.lastCheck.Load(), "HEAD check.example.com /health?deep=1 HTTP/1.1"; got != want {
		b.Errorf("the check is %q, want %q", got, want)
	}
	_, header, err := fetch(front, sticky.Name)
	b.must(err)
	if cookie := header.Get("Set-Cookie"); !strings.HasPrefix(cookie, "visit=") || !strings.Contains(cookie, "HttpOnly") {
		b.Errorf("the cookie is %q", cookie)
	}
	b.must(answers(front+holdPath, impatient.Name, "504"))
}

func frontendsServe(b *bench) {
	b.boot("")
	origin := b.origin("web")
	_, certDir := b.certificates(b.tlsOrigin("secure"))
	web := newBackend("web", noCheck(), origin.slot(plan.Serving))
	stream := newBackend("stream", noCheck(), origin.slot(plan.Serving))
	stream.Settings.Mode, stream.Settings.ForceMode = plan.ModeTCP, true

	config, routesMap := configOf(web, stream), b.surroundings().RoutesMap
	plain, secure, tcp := b.freeAddress(), b.freeAddress(), b.freeAddress()
	config.Frontends = []plan.Frontend{
		{Name: "nomad-http", Bind: plain, RoutesMap: routesMap},
		{Name: "nomad-https", Bind: secure, RoutesMap: routesMap, CertDir: certDir},
		{Name: "nomad-tcp", Bind: tcp, Backend: stream.Name},
	}
	b.must(b.target.SetRoutes(b.Context(), "", []plan.Route{{Host: "example.com", Backend: web.Name}}))
	b.reload(config)
	b.must(answers("http://"+plain+protocolPath, "example.com", "HTTP/1.1 tls=false forwarded=127.0.0.1,http"))
	b.must(answers("https://"+secure+protocolPath, "example.com", "HTTP/1.1 tls=false forwarded=127.0.0.1,https"))
	b.must(answers("http://"+tcp+"/", "anything", "web /"))
	b.expectStat(stream.Name, "BACKEND", "mode", "tcp")

	config.Frontends = []plan.Frontend{{Name: "nomad-tcp", Bind: b.freeAddress(), Backend: stream.Name}}
	b.reload(config)
	b.must(answers("http://"+config.Frontends[0].Bind+"/", "anything", "web /"))
	b.expectStored(config)
}
