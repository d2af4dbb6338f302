package test

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const traefikStatic = `
global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints:
  web: {address: "%s", asDefault: true, forwardedHeaders: {trustedIPs: [127.0.0.9/32]}}
  webSecure: {address: "%s", asDefault: true}
  inner: {address: "%s"}
  db: {address: "%s"}
  raw: {address: "%s"}
providers:
  providersThrottleDuration: 0s
  file: {filename: dynamic.toml}
  nomad:
    endpoint: {address: "%s"}
    exposedByDefault: false
    refreshInterval: 200ms
    defaultRule: "Host(` + "`{{ .Name }}.apps.test`" + `)"
`

const traefikDynamic = `
[http.middlewares.office.ipAllowList]
sourceRange = ["127.0.0.6/32"]
[http.middlewares.marked.headers.customResponseHeaders]
X-Mark = "file"
[http.middlewares.secured.chain]
middlewares = ["office", "marked"]
[http.middlewares.cut.stripPrefix]
prefixes = ["/cut"]
[http.middlewares.up.redirectScheme]
scheme = "https"
permanent = true
[http.serversTransports.lax]
insecureSkipVerify = true
[http.middlewares.sso.forwardAuth]
address = "%s/verify"
authResponseHeaders = ["Remote-User"]
`

// duel is the real Traefik and the daemon in front of one Nomad. The daemon runs on the config that migrate prints.
type duel struct {
	*stack
	services []testbed.Service
	// theirs and ours are the addresses of the entrypoints.
	theirs, ours map[string]string
	auth         string
}

func newDuel(t *testing.T) *duel {
	testbed.OptionalProgram(t, "TRAEFIK_BIN", "traefik")
	d := &duel{stack: newStack(t, testbed.NomadOptions{}), theirs: map[string]string{}, ours: map[string]string{}}
	for _, name := range []string{"", "webSecure", "inner", "db", "raw"} {
		d.theirs[name], d.ours[name] = d.listener(), d.listener()
	}
	d.auth = d.authService().URL
	return d
}

func (d *duel) add(name string, tags ...string) {
	d.services = append(d.services, testbed.At(traefikTagged(name, tags...), d.origin().address)...)
}

// begin returns what migrate printed.
func (d *duel) begin() string {
	d.nomad.Run(testbed.Job{ID: "all", Services: d.services})
	last := d.services[len(d.services)-1].Name
	d.eventually("the services are registered", func() error {
		registered, err := d.nomad.Registered("default", last)
		return errors.Join(err, same(len(registered) > 0, true))
	})
	dir := testbed.Dir(d)
	static, dynamic := filepath.Join(dir, "traefik.yaml"), filepath.Join(dir, "dynamic.toml")
	testbed.WriteFile(d, static, fmt.Sprintf(traefikStatic, d.theirs[""], d.theirs["webSecure"], d.theirs["inner"], d.theirs["db"], d.theirs["raw"], d.nomad.Address))
	testbed.WriteFile(d, dynamic, fmt.Sprintf(traefikDynamic, d.auth))
	cmd := exec.Command(testbed.Program(d, "TRAEFIK_BIN", "traefik"), "--configfile", static)
	cmd.Dir, cmd.Env = dir, testbed.Environment()
	testbed.Start(d, cmd)

	printed, status := d.finish(d.command("migrate", static, dynamic))
	if status != 0 {
		d.Fatal(printed)
	}
	config := strings.Replace(printed, d.nomad.Address, d.nomad.Address+"\n      id: "+sourceID, 1)
	for name, address := range d.theirs {
		config = strings.Replace(config, address, d.ours[name], 1)
	}
	testbed.WriteFile(d, d.configFile, config)
	d.start()
	d.waitForProbe("/readyz")
	return printed
}

// outcomes gives what a visit comes to with each proxy. Its field "to" names the entrypoint.
func (d *duel) outcomes(v visit) (theirs, ours string) {
	describe := func(addresses map[string]string) string {
		v := v
		if v.to = addresses[v.to]; strings.HasPrefix(v.url, "https") {
			v.tls = &tls.Config{InsecureSkipVerify: true}
		}
		got := d.try(v)
		text := strconv.Itoa(got.status)
		if got.status == http.StatusOK {
			text += " " + got.body
		}
		for _, name := range []string{
			"Location", "Seen-URI", "Seen-For", "Seen-Scheme", "Got-X-Forwarded-Host", "Got-X-Forwarded-Port", "Got-X-Forwarded-Prefix", "Got-X-Real-Ip", "Got-Authorization",
			"Got-X-Replaced-Path", "Got-Remote-User", "Got-X-Mark", "X-Mark", "X-Frame-Options", "Strict-Transport-Security", "Www-Authenticate", "Content-Encoding", "Access-Control-Allow-Origin",
		} {
			if values := got.header.Values(name); len(values) > 0 {
				text += fmt.Sprintf(" %s=%q", name, values)
			}
		}
		return text
	}
	return describe(d.theirs), describe(d.ours)
}

// agree waits until both proxies treat each visit alike, and with its status if it has one.
func (d *duel) agree(visits ...visit) {
	d.Helper()
	d.eventually("both proxies agree", func() (err error) {
		for _, v := range visits {
			if theirs, ours := d.outcomes(v); theirs != ours || v.status != 0 && !strings.HasPrefix(ours, strconv.Itoa(v.status)) {
				err = errors.Join(err, fmt.Errorf("%s %s %q, want %d:\n  Traefik: %s\n  we:      %s", v.method, v.url, v.sends, v.status, theirs, ours))
			}
		}
		return err
	})
}

func TestTraefiksTagsMeanTheSame(t *testing.T) {
	d := newDuel(t)
	d.add("plain")
	d.add("cased", "Traefik.HTTP.Routers.Cased.Rule=ignored", "traefik.HTTP.Routers.cased.Rule=Host('Cased.test')")
	d.add("two", "r.two-a.rule=Host('two.test') || Host('deux.test') && Path('/x')", "r.two-b.rule=Host('two.test') && PathPrefix('/inner')", "r.two-b.entrypoints=inner")
	d.add("api", "r.api.rule=Host('two.test') && PathPrefix('/api')", "r.api.priority=100", "r.api.middlewares=strip,add@nomad", "m.strip.stripprefix.prefixes=/api/v1,/api", "m.add.addprefix.prefix=/v2")
	d.add("borrower", "r.borrower.rule=Host('borrower.test')", "r.borrower.middlewares=add,strip")
	d.add("hostless", "r.hostless.rule=PathPrefix('/shared/by/all/hosts')")
	d.add("secure", "r.secure-http.rule=Host('secure.test')", "r.secure-http.middlewares=up", "m.up.redirectscheme.scheme=https", "m.up.redirectscheme.permanent=true",
		"r.secure.rule=Host('secure.test')", "r.secure.entrypoints=webSecure", "r.secure.tls=true", "r.secure.middlewares=safe",
		"m.safe.headers.stsSeconds=60", "m.safe.headers.stsIncludeSubdomains=true", "m.safe.headers.frameDeny=true", "m.safe.headers.customRequestHeaders.X-Mark=a \"b\" %[c] #d",
		"m.safe.headers.accessControlAllowOriginList=https://app.test")
	d.add("pair", "r.pair-http.rule=Host('pair.test')", "r.pair-http.middlewares=up", "r.pair-http.service=noop@internal", "r.pair.rule=Host('pair.test')", "r.pair.tls=true",
		"r.slash-http.rule=Host('slash.test') && PathPrefix('/')", "r.slash-http.middlewares=up", "r.slash.rule=Host('slash.test')", "r.slash.tls=true", "r.slash.middlewares=add")
	d.add("www", "r.www.rule=Host('www.site.test') || Host('site.test')", "r.www.middlewares=apex", `m.apex.redirectregex.regex=^https?://www\.(.+)`, "m.apex.redirectregex.replacement=https://$1")
	d.add("admin", "r.admin.rule=Host('admin.test')", "r.admin.middlewares=both", "m.both.chain.middlewares=near,login", "m.near.ipwhitelist.sourcerange=127.0.0.6, 127.0.0.7/32",
		"m.login.basicauth.users="+annsBcrypt(t), "m.login.basicauth.removeheader=true", "m.login.basicauth.headerfield=Remote-User")
	d.add("wiki", "r.wiki.rule=Host('wiki.test')", "r.wiki.middlewares=ask", "m.ask.forwardauth.address="+d.auth+"/verify", "m.ask.forwardauth.authResponseHeaders=Remote-User")
	d.add("filed", "r.filed.rule=Host('filed.test')", "r.filed.middlewares=secured@file,cut@file,sso@file")
	d.add("upped", "r.upped.rule=Host('upped.test')", "r.upped.middlewares=up@file")
	d.add("blocked", "r.blocked.rule=Host('blocked.test') || Host('blocked.test:8080') || Host('port.test:8080')",
		"r.block.rule=Host('blocked.test') && PathPrefix('/admin')", "r.block.priority=200", "r.block.service=noop@internal",
		"r.moved.rule=Host('moved.test')", "r.moved.service=noop@internal", "r.moved.middlewares=move",
		"m.move.redirectregex.regex=^(http|https)://moved.test", "m.move.redirectregex.replacement=https://blocked.test",
		"r.rest.rule=HostRegexp('.+') && PathPrefix('/for/every/host')", "r.rest.priority=1")
	lax := d.unstartedOrigin("127.0.0.1")
	lax.StartTLS()
	d.services = append(d.services, testbed.At(traefikTagged("lax", "r.lax.rule=Host('lax.test')",
		"s.lax.loadbalancer.server.scheme=https", "s.lax.loadbalancer.serverstransport=lax@file"), lax.address)...)
	d.add("lines", "r.lines.rule=Host('lines.test',) &&\n  PathPrefix('/lines')", "r.lines.middlewares=near,\n  add", "description=two\nlines")
	d.add("packed", "r.packed.rule=Host('packed.test')", "r.packed.middlewares=gzip", "m.gzip.compress=true")
	d.add("limited", "r.limited.rule=Host('limited.test')", "r.limited.middlewares=slow", "m.slow.ratelimit.average=1", "m.slow.ratelimit.period=1h", "m.slow.ratelimit.burst=3")
	_, otherPort, _ := net.SplitHostPort(d.origin().address)
	d.add("ports", "r.ports-a.rule=Host('a.ports.test')", "r.ports-a.service=pa", "r.ports-b.rule=Host('b.ports.test')", "r.ports-b.service=pb",
		"s.pa.loadbalancer.server.port="+otherPort, "s.pb.loadbalancer.healthcheck.path=/health", "s.pb.loadbalancer.sticky.cookie.name=stay", "s.pb.loadbalancer.sticky.cookie.secure=true")
	d.add("shop", "r.shop.rule=Host('shop.test')")
	d.add("shop", "traefik.nomad.canary=true", "r.shop-canary.rule=Host('canary.shop.test')")
	d.services = append(d.services, testbed.At(testbed.Service{Name: "shop", Tags: []string{"canary"}}, d.origin().address)...)
	d.add("raw", "traefik.tcp.routers.raw.rule=HostSNI('*')", "traefik.tcp.routers.raw.entrypoints=raw", "traefik.tcp.routers.raw.middlewares=near",
		"traefik.tcp.middlewares.near.ipallowlist.sourcerange=127.0.0.6")
	sealed := d.unstartedOrigin("127.0.0.1")
	sealed.StartTLS()
	d.services = append(d.services, testbed.At(traefikTagged("sealed",
		"traefik.tcp.routers.sealed.rule=HostSNI('sealed.test')", "traefik.tcp.routers.sealed.entrypoints=db", "traefik.tcp.routers.sealed.tls.passthrough=true"), sealed.address)...)
	d.add("cloud", "r.cloud.rule=Host('cloud.test')", "r.cloud.middlewares=dav,again,trip", "m.dav.redirectregex.regex=http://(.*)/.well-known/(?:card|cal)dav",
		"m.dav.redirectregex.replacement=https://$1/remote.php/dav", "m.again.retry.attempts=3", "m.trip.circuitbreaker.expression=NetworkErrorRatio() > 0.5",
		"r.fixed.rule=Host('cloud.test') && ClientIP('127.0.0.6') && Method('POST')", "r.fixed.middlewares=fix", "m.fix.replacepath.path=/fixed",
		`r.versions.rule=HostRegexp('^v[0-9]+\.cloud\.test$') && PathRegexp('\.(css|js)$')`, "r.versions.middlewares=assets",
		"m.assets.replacepathregex.regex=^/([^/]+)/(.*)", "m.assets.replacepathregex.replacement=/assets/$2/$1")
	if printed := d.begin(); !strings.Contains(printed, "# 23 of 23 services work as they are.") {
		t.Errorf("migrate printed:\n%s", printed)
	}

	forged := headers("X-Forwarded-For: 198.51.100.1", "X-Forwarded-Proto: https", "X-Forwarded-Host: evil", "X-Forwarded-Port: 1", "X-Real-Ip: 198.51.100.1")
	visits := []visit{
		{url: "http://plain.apps.test:8080/a?b", sends: forged, status: 200}, {url: "http://plain.apps.test/", from: "127.0.0.9", sends: forged, status: 200},
		{url: "http://CASED.test/", status: 200}, {url: "http://deux.test/x", status: 200}, {url: "http://deux.test/x/", status: 404},
		{to: "inner", url: "http://two.test/innermost", status: 200}, {to: "inner", url: "http://two.test/", status: 404},
		{url: "http://borrower.test/api/x", status: 200}, {url: "http://two.test/shared/by/all/hosts", status: 200}, {url: "http://nobody.test/shared/by/all/hosts2", status: 200},
		{url: "http://secure.test/a?b", status: 301}, {url: "http://secure.test:8080/", method: "POST", status: 308},
		{to: "webSecure", url: "https://secure.test/", sends: headers("Origin: https://app.test"), status: 200},
		{url: "http://pair.test/", status: 301}, {to: "webSecure", url: "https://pair.test/", status: 200}, {to: "webSecure", url: "https://slash.test/x", status: 200},
		{url: "http://www.site.test/a?b", status: 302}, {url: "http://site.test/", status: 200},
		{url: "http://admin.test/", sends: headers(annsLogin), status: 403}, {url: "http://admin.test/", from: "127.0.0.7", status: 401},
		{url: "http://admin.test/", from: "127.0.0.6", sends: headers(annsLogin, "Remote-User: root"), status: 200},
		{url: "http://wiki.test/a?b", status: 302}, {url: "http://wiki.test/", sends: headers("Cookie: session=good", "Remote-User: root"), status: 200},
		{url: "http://filed.test/cut/x", from: "127.0.0.6", sends: headers("Cookie: session=good"), status: 200}, {url: "http://filed.test/x", from: "127.0.0.6", status: 302},
		{url: "http://upped.test/", status: 301}, {url: "http://upped.test/", method: "POST", status: 308}, {url: "http://lax.test/", status: 200},
		{url: "http://blocked.test:8080/", status: 200}, {url: "http://port.test:8080/", status: 404}, {url: "http://blocked.test/admin", status: 418},
		{url: "http://moved.test/a?b", status: 302}, {url: "http://nobody.test/for/every/host", status: 200},
		{url: "http://lines.test/lines", status: 403}, {url: "http://lines.test/lines", from: "127.0.0.6", status: 200},
		{url: "http://packed.test/", status: 200}, {url: "http://a.ports.test/", status: 200}, {url: "http://b.ports.test/", status: 200},
		{url: "http://canary.shop.test/", status: 200}, {to: "db", url: "https://sealed.test/", status: 200},
		{url: "http://cloud.test/.well-known/caldav?a", status: 302}, {url: "http://cloud.test/a?b", method: "POST", from: "127.0.0.6", status: 200},
		{url: "http://cloud.test/a", method: "POST", status: 200}, {url: "http://v12.cloud.test/x/y.css?z", status: 200},
		{url: "http://v12.cloud.test/x/y.html", status: 404}, {url: "http://www.cloud.test/y.js", status: 404},
		{to: "raw", url: "http://any/", from: "127.0.0.6", status: 200}, {to: "raw", url: "http://any/"},
	}
	for _, path := range []string{"/", "/api", "/api/", "/apiary", "/api/v1", "/api/v1/x?y=%2F", "/api/a%20b", "/API"} {
		visits = append(visits, visit{url: "http://two.test" + path, status: 200})
	}
	d.agree(append(visits, slices.Repeat([]visit{{url: "http://shop.test/", status: 200}}, 6)...)...)

	for _, web := range []string{d.theirs[""], d.ours[""]} {
		d.check(visit{to: web, url: "http://filed.test/", status: 403},
			visit{to: web, url: "http://packed.test/large", sends: headers("Accept-Encoding: gzip"), status: 200, wants: headers("Content-Encoding: gzip")})
		if cookie := d.try(visit{to: web, url: "http://b.ports.test/"}).header.Get("Set-Cookie"); !strings.HasPrefix(cookie, "stay=") || !strings.Contains(cookie, "Secure") {
			t.Errorf("the cookie is %q", cookie)
		}
	}
	d.check(visit{to: d.ours[""], url: "http://filed.test/cut../x", from: "127.0.0.6", sends: headers("Cookie: session=good"), status: 400})

	const burstOfThree = "200 200 200 429"
	testbed.Must(t, same(d.fourStatuses(visit{to: d.ours[""], url: "http://limited.test/"}), burstOfThree))
	// Traefik forgets its counts whenever it rebuilds its routers, which a refresh may cause. So each try is a new client.
	client := netip.MustParseAddr("127.0.8.0")
	d.eventually("Traefik allows the same burst", func() error {
		client = client.Next()
		return same(d.fourStatuses(visit{to: d.theirs[""], url: "http://limited.test/", from: client.String()}), burstOfThree)
	})
}

// fourStatuses makes a visit four times in a row.
func (d *duel) fourStatuses(v visit) string {
	return fmt.Sprint(d.try(v).status, d.try(v).status, d.try(v).status, d.try(v).status)
}

// Traefik is no measure here: it drops such a service, or not, at random on each refresh.
func TestADisabledInstanceLeavesItsServiceRouted(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	enabled, disabled := s.origin().address, s.origin().address
	s.nomad.Run(testbed.Job{ID: "shop", Services: slices.Concat(
		testbed.At(traefikTagged("shop", "r.shop.rule=Host('shop.test')"), enabled),
		testbed.At(testbed.Service{Name: "shop", Tags: []string{"traefik.enable=false"}}, disabled))})
	s.waitForProblem("default/shop", "not tagged traefik.enable=true")
	s.waitForAnswer("shop.test", "/", http.StatusOK, enabled)
	s.serves(backendOf("default", "shop"), enabled)
}

func TestGeneratedRoutersMeanTheSame(t *testing.T) {
	// Set SEED to try other routers.
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
	testbed.Must(t, err)
	d, random := newDuel(t), rand.New(rand.NewPCG(seed, 0))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	hosts, paths := []string{"a.test", "b.test", "c.test", "d.test"}, []string{"/", "/a", "/a/", "/ab", "/a/b", "/b", "/b/c/d"}
	matcher := func() string { return pick("Path", "PathPrefix", "PathPrefix") + "('" + pick(paths...) + "')" }
	host := func() string { return "Host('" + pick(hosts...) + "')" }
	ranks := map[int]bool{}
	for i := range 12 {
		name := fmt.Sprint("g", i)
		tags := []string{"m.strip.stripprefix.prefixes=/a", "m.add.addprefix.prefix=/b", "m.near.ipallowlist.sourcerange=127.0.0.6", "m.up.redirectscheme.scheme=https",
			"m.mark.headers.customresponseheaders.X-Mark=1"}
		for _, router := range []string{"r." + name + "-x.", "r." + name + "-y."} {
			rule := pick(host(), matcher(), host()+" && "+matcher(), host()+" && "+matcher(), "("+host()+" || "+host()+") && "+matcher(), host()+" && ("+matcher()+" || "+matcher()+")")
			if strings.HasSuffix(router, "-y.") && i%2 == 0 {
				rule = pick(rule, "HostRegexp('^[a-c]\\.test$')") + " && " +
					pick("Header('X-Mark', 'on')", "Method('POST')", "Query('q', '1')", "ClientIP('127.0.0.6')", "PathRegexp('b/?x?$')", "PathRegexp('^/(a|b)/')")
			}
			// Traefik does not say which of two equal priorities wins.
			rank := len(rule)
			for ranks[rank] || rank == 0 || random.IntN(4) == 0 {
				rank = random.IntN(80) - 10
			}
			if ranks[rank], tags = true, append(tags, router+"rule="+rule, router+"entrypoints="+pick("web", "web", "inner", "web,inner")); rank != len(rule) {
				tags = append(tags, router+"priority="+strconv.Itoa(rank))
			}
			if chain := pick("", "", "strip", "add", "strip,add", "add,strip", "near", "mark,near", "near,mark", "up", "near,up"); chain != "" {
				tags = append(tags, router+"middlewares="+chain)
			}
		}
		d.add(name, tags...)
	}
	d.add("ready", "r.ready.rule=Host('ready.test')", "r.ready.priority=1000")
	d.begin()
	visits := []visit{{url: "http://ready.test/", status: 200}}
	for range 400 {
		visits = append(visits, visit{
			to: pick("", "inner"), from: pick("127.0.0.1", "127.0.0.6"), method: pick("GET", "POST"), sends: headers(pick("X-Mark: on", "X-Mark: off")),
			url: "http://" + pick(append(hosts, "other.test")...) + pick(paths...) + pick("", "", "x", "?q=1"),
		})
	}
	d.agree(visits...)
}
