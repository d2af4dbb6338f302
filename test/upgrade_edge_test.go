package test

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// releasedEdge holds what release 93008f6 wrote for the config and the jobs of newRichEdge,
// with the stand-ins of richEdge.standIns for paths and ports. The files never change.
const releasedEdge = "testdata/released-93008f6"

const richEdgeConfig = `haproxy_nomad:
  entrypoints:
    web:    {bind: "127.0.0.1:8080", trusted_proxies: [127.0.0.9], policies: [stamp]}
    inner:  {bind: "127.0.0.1:8081", default: false, policies: [office]}
    secure: {bind: "127.0.0.1:8443", default: false, tls: true}
    db:     {bind: "127.0.0.1:5433", mode: tcp}
  policies:
    stamp:   {response_headers: {X-Edge: web}}
    office:  {allow: [127.0.0.6/31]}
    staff:   {basic_auth: {users_file: staff.users, realm: staff}}
    sso:     {forward_auth: {service: auth/login, path: /verify, copy_headers: [Remote-User]}}
    remote:  {forward_auth: {url: "http://127.0.0.1:9003/verify", copy_headers: [Remote-User]}}
    limited: {rate_limit: {requests: 3, per: 1h}}
    shared:  {cors: {origins: ["https://app.test"], credentials: true}}
    zip:     {compress: true}
    keyed:   {request_headers: {X-Key: sesame}, response_headers: {X-Keyed: "yes"}}
    own:     {haproxy: ["http-request deny deny_status 410 if { path /tea }", "http-response set-header X-Own yes"]}
  namespace_policies: {staging: [office]}
`

// bobsLine has the password "secret", as annsLine does.
const (
	bobsLine  = "bob:$2a$04$/YkOhFt.112QfnCJDbGgUu33y0RPnIzSzCpYQPxdzzgh7y927emPm"
	bobsLogin = "Authorization: Basic Ym9iOnNlY3JldA=="
)

// richEdge is a stack with each kind of entrypoint, policy and middleware that release 93008f6 had.
type richEdge struct {
	*stack
	inner, secure, db   string
	app, database, auth string
	// authority is the ACME directory, at which nothing listens.
	authority   string
	databaseTLS *tls.Config
	relaySocket string
}

// newRichEdge runs the jobs. It starts neither HAProxy nor the daemon.
func newRichEdge(t *testing.T) *richEdge {
	s, ca := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{})), testbed.NewCA(t)
	database := s.unstartedOrigin("127.0.0.1")
	database.TLS = ca.Config("db.test")
	database.StartTLS()
	e := &richEdge{
		stack: s, inner: s.listener(), secure: s.listener(), db: s.listener(), authority: "https://" + s.listener() + "/dir",
		app: s.origin().address, database: database.address, auth: s.authService().Listener.Addr().String(),
		databaseTLS: ca.Config("client"), relaySocket: rand.Text(),
	}
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "staff.users"), annsLine+"\n")
	s.nomad.CreateNamespace("auth")
	s.nomad.CreateNamespace("staging")
	e.run("auth", testbed.At(tagged("login", "enable"), e.auth))
	e.run("staging", testbed.At(tagged("next", "domain=next.test"), e.app))
	services := testbed.At(tagged("database", "sni=db.test", "allow=127.0.0.6"), e.database)
	for _, service := range []testbed.Service{
		tagged("open", "domain=open.test"),
		tagged("admin", "route=open.test/admin", "policies=office,staff"),
		tagged("jobs", "domain=jobs.test", "entrypoints=inner"),
		tagged("shop", "domain=shop.test", "entrypoints=secure"),
		tagged("near", "domain=near.test", "allow=127.0.0.6"),
		tagged("office", "domain=office.test", "policies=office"),
		tagged("staff", "domain=staff.test", "policies=staff"),
		tagged("sso", "domain=sso.test", "policies=sso"),
		tagged("remote", "domain=remote.test", "policies=remote"),
		tagged("limited", "domain=limited.test", "policies=limited"),
		tagged("api", "domain=api.test", "policies=shared,keyed,own"),
		tagged("zip", "domain=zip.test", "policies=zip"),
		traefikTagged("marked", "r.marked.rule=Host('marked.test')", "r.marked.middlewares=mark,office@file", "m.mark.headers.customresponseheaders.X-Mark=tag"),
		traefikTagged("borrower", "r.borrower.rule=Host('borrower.test')", "r.borrower.middlewares=mark"),
		traefikTagged("members", "r.members.rule=Host('members.test')", "r.members.middlewares=members", "m.members.basicauth.users="+bobsLine),
		traefikTagged("packed", "r.packed.rule=Host('packed.test')", "r.packed.middlewares=pack", "m.pack.compress=true"),
		traefikTagged("listed", "r.listed.rule=Host('listed.test') && PathPrefix('/v1')", "r.listed.middlewares=list,cut",
			"m.list.ipallowlist.sourcerange=127.0.0.6/32", "m.cut.stripprefix.prefixes=/v1"),
	} {
		services = append(services, testbed.At(service, e.app)...)
	}
	e.run("default", services)
	return e
}

func (e *richEdge) run(namespace string, services []testbed.Service) {
	e.nomad.Run(testbed.Job{ID: "all", Namespace: namespace, Services: services})
	for _, service := range services {
		e.waitForRegistrations(namespace, service.Name, 1)
	}
}

// standIns maps each portable text in the fixtures to what it is in this test.
func (e *richEdge) standIns() map[string]string {
	// The release names the backend of a forward_auth.url, and the folder of a CA's records, by this digest.
	digest := func(text string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(text))) }
	return map[string]string{
		"/etc/haproxy": e.haproxy.Dir, "/var/lib/haproxy-nomad": e.stateDir, strings.Repeat("S", 26): e.relaySocket,
		"127.0.0.1:8080": e.ingress, "127.0.0.1:8081": e.inner, "127.0.0.1:8443": e.secure, "127.0.0.1:5433": e.db,
		"127.0.0.1:9001": e.app, "127.0.0.1:9002": e.database, "127.0.0.1:9003": e.auth,
		digest("http127.0.0.1:9003"): digest("http" + e.auth), digest("https://127.0.0.1:14000/dir"): digest(e.authority),
	}
}

// replaceInRecords replaces texts in a file of the release's, also inside the base64 of its records.
func replaceInRecords(t *testing.T, text string, replacer *strings.Replacer) string {
	// All of them are JSON objects, so that they start alike.
	return replacer.Replace(regexp.MustCompile(`=ey[\w-]+`).ReplaceAllStringFunc(text, func(word string) string {
		decoded, err := base64.RawURLEncoding.DecodeString(word[1:])
		testbed.Must(t, err)
		return "=" + base64.RawURLEncoding.EncodeToString([]byte(replacer.Replace(string(decoded))))
	}))
}

func (e *richEdge) configureFor(nomadAddress string) {
	e.configure(portableText(e.standIns()).Replace(richEdgeConfig), "address: "+nomadAddress, "traefik_tags: true", "server_slots_base: 2")
}

// restore puts the release's files in place, with the modes that it gave them.
func (e *richEdge) restore() {
	local, fixtures := portableText(e.standIns()), os.DirFS(releasedEdge)
	modes := map[string]fs.FileMode{"nomad.map": 0o644, ".nomad.map.relay": 0o640, ".nomad.map.lua": 0o644}
	for from, to := range map[string]string{"haproxy": e.haproxy.Dir, "state": e.stateDir} {
		testbed.Must(e, fs.WalkDir(fixtures, from, func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			path := to + local.Replace(strings.TrimPrefix(name, from))
			if entry.IsDir() {
				return os.MkdirAll(path, 0o700)
			}
			text := testbed.ReadFile(e, filepath.Join(releasedEdge, name))
			testbed.WriteFile(e, path, replaceInRecords(e.T, text, local))
			return os.Chmod(path, cmp.Or(modes[entry.Name()], 0o600))
		}))
	}
}

// visits has, for each route, a request that it lets in and each kind that it keeps out.
func (e *richEdge) visits() []visit {
	const office = "127.0.0.6"
	ann, session := headers(annsLogin), headers("Cookie: session=good", "Remote-User: root")
	gzip, gzipped := headers("Accept-Encoding: gzip"), headers("Content-Encoding: gzip")
	trust := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	trust.RootCAs.AppendCertsFromPEM([]byte(testbed.ReadFile(e, filepath.Join(releasedEdge, "acme-root.pem"))))
	return []visit{
		{url: "http://open.test/", status: 200, body: e.app, wants: headers("X-Edge: web")},
		{url: "http://open.test/admin", from: office, sends: ann, status: 200},
		{url: "http://open.test/admin", from: office, status: 401},
		{url: "http://open.test/admin", sends: ann, status: 403},
		{url: "http://open.test/%61dmin", status: 400},
		{to: e.inner, url: "http://jobs.test/", from: office, status: 200},
		{to: e.inner, url: "http://jobs.test/", status: 403},
		{url: "http://jobs.test/", from: office, status: 404},
		{to: e.secure, tls: trust, url: "https://shop.test/", status: 200},
		{url: "http://next.test/", from: office, status: 200},
		{url: "http://next.test/", status: 403},
		{url: "http://near.test/", from: office, status: 200},
		{url: "http://near.test/", status: 403},
		{url: "http://office.test/", from: "127.0.0.9", sends: headers("X-Forwarded-For: " + office), status: 200},
		{url: "http://office.test/", sends: headers("X-Forwarded-For: " + office), status: 403},
		{url: "http://staff.test/", sends: ann, status: 200},
		{url: "http://staff.test/", status: 401},
		{url: "http://sso.test/", sends: session, status: 200, wants: headers("Got-Remote-User: ann")},
		{url: "http://sso.test/", status: 302},
		{url: "http://remote.test/", sends: session, status: 200, wants: headers("Got-Remote-User: ann")},
		{url: "http://remote.test/", status: 302},
		{url: "http://api.test/", sends: headers("Origin: https://app.test"), status: 200,
			wants: headers("Access-Control-Allow-Origin: https://app.test", "Got-X-Key: sesame", "X-Keyed: yes", "X-Own: yes")},
		{url: "http://api.test/", sends: headers("Origin: https://other.test"), status: 200, wants: headers("Access-Control-Allow-Origin: ")},
		{url: "http://api.test/tea", status: 410},
		{url: "http://zip.test/large", sends: gzip, status: 200, wants: gzipped},
		{url: "http://marked.test/", from: office, status: 200, wants: headers("X-Mark: tag")},
		{url: "http://marked.test/", status: 403},
		{url: "http://borrower.test/", status: 200, wants: headers("X-Mark: tag")},
		{url: "http://members.test/", sends: headers(bobsLogin), status: 200},
		{url: "http://members.test/", status: 401},
		{url: "http://packed.test/large", sends: gzip, status: 200, wants: gzipped},
		{url: "http://listed.test/v1/x", from: office, status: 200, wants: headers("Seen-URI: /x")},
		{url: "http://listed.test/v1/x", status: 403},
		{to: e.db, tls: e.databaseTLS, url: "https://db.test/", from: office, status: 200, body: e.database},
		{to: e.db, tls: e.databaseTLS, url: "https://db.test/"},
	}
}

func (e *richEdge) startPatrol() *rig.Patrol {
	var visits []rig.Visit
	for _, v := range e.visits() {
		if slices.Contains(v.sends, "Accept-Encoding: gzip") {
			// An old worker of release 93008f6 does not compress the reply to a request that it hands over.
			v.wants = nil
		}
		visits = append(visits, v.shared())
	}
	return e.rig().StartPatrol(visits...)
}

// upgrade runs HAProxy on the release's files, and then the daemon, under a patrol of all routes.
// meanwhile is called once the daemon runs, and must leave Nomad in its reach.
func (e *richEdge) upgrade(meanwhile func(*rig.Patrol)) {
	e.restore()
	e.haproxy.Start()
	e.await(e.visits()...)
	allowed, refused := visit{url: "http://limited.test/", status: 200}, visit{url: "http://limited.test/", status: 429}
	e.check(allowed, allowed, allowed, refused)
	e.haproxy.WaitForPeers()
	p := e.startPatrol()

	e.start("--acme-email", "ops@example.com", "--acme-directory", e.authority, "--acme-resolvers", closedPort)
	meanwhile(p)
	e.waitForProbe("/readyz")
	e.eventually("plan has nothing left to change", func() error {
		output, _ := e.finish(e.command("plan"))
		return same(strings.TrimSpace(output), "No changes.")
	})
	e.waitForNoProblem()
	p.Stop()
	e.check(e.visits()...)

	// Each rate limit has a table of its own now, so its counts start anew. The limit itself holds.
	e.waitForOneWorker()
	e.check(allowed, allowed, allowed, refused)

	// What is stored now must serve as well as what runs.
	e.daemon.Stop()
	e.haproxy.Stop()
	e.haproxy.Start()
	e.await(e.visits()...)
}

func TestAnUpgradeOfARichEdgeLosesNoRequestAndOpensNoRoute(t *testing.T) {
	t.Parallel()
	e := newRichEdge(t)
	e.configureFor(e.nomad.Address)
	e.upgrade(func(*rig.Patrol) {})
}

func TestAnUpgradeOfARichEdgeWhileNomadIsAway(t *testing.T) {
	t.Parallel()
	e := newRichEdge(t)
	relay := e.startRelay()
	relay.status.Store(http.StatusBadGateway)
	e.configureFor(relay.server.URL)
	e.upgrade(func(p *rig.Patrol) {
		for range 2 {
			e.waitForErrors(2)
			p.Run()
			e.haproxy.WaitForPeers()
			e.haproxy.Reload()
			p.Run()
		}
		relay.status.Store(0)
	})
}
