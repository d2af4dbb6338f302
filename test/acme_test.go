package test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// newPebble makes a CA that sends its challenges to the stack's --http-bind.
func (s *stack) newPebble(options testbed.PebbleOptions) *testbed.Pebble {
	testbed.OptionalProgram(s, "PEBBLE_BIN", "pebble")
	options.HTTPPort = int(netip.MustParseAddrPort(s.ingress).Port())
	return testbed.NewPebble(s, options)
}

// useACME returns the address of --https-bind.
func (s *stack) useACME(ca *testbed.Pebble) string {
	secure := s.listener()
	s.flags = append(s.flags, "--http-bind", s.ingress, "--https-bind", secure)
	s.flags = append(s.flags, ca.DaemonFlags()...)
	return secure
}

// dnsHook writes a hook that sets records in Pebble's DNS server, after some lines of shell.
func (s *stack) dnsHook(ca *testbed.Pebble, first string) string {
	path := filepath.Join(testbed.Dir(s), "hook")
	testbed.WriteFile(s, path, first+`
[ "$1" = present ] && action=set-txt || action=clear-txt
curl -sf --noproxy '*' -d "{\"host\": \"$2\", \"value\": \"$3\"}" `+ca.DNSControl+`/$action
`)
	return "sh " + path
}

func TestOneTagGetsACertificate(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	const hmac = "zWNDZM6eQGHWpSRTPal5eIUYFTu7EajVIoguysqZ9wG44nMEtx3MUAsUDkMTQ12W"
	ca := s.newPebble(testbed.PebbleOptions{Refuses: []string{"refused.test"}, AccountKeys: map[string]string{"team": hmac}})
	trust, secure, app := ca.Start(), s.useACME(ca), s.origin().address
	s.configure("haproxy_nomad:\n  domains: {taken.test: others}\n")
	s.start("--https-redirect", "--acme-eab-key-id", "team", "--acme-eab-hmac", hmac, "--acme-dns-hook", s.dnsHook(ca, ""))
	s.register("default", tagged("refused", "domain=refused.test"), app)
	s.register("default", tagged("thief", "domain=taken.test"), app)
	s.register("default", tagged("wild", "domain=*.apps.test"), app)
	s.register("default", tagged("squatter", "domain=web.test", "path=/.well-known/acme-challenge"), app)
	job := s.register("default", tagged("web", "domain=web.test", "allow=127.0.0.6"), app)
	web := visit{to: secure, tls: trust, from: "127.0.0.6", url: "https://web.test", status: 200}
	s.await(web, visit{to: secure, tls: trust, url: "https://any.apps.test", status: 200})
	s.waitForProblem("default/refused", "refused.test has no certificate", "rejectedIdentifier")
	s.check(visit{to: secure, tls: trust, url: "https://stranger.test"},
		visit{to: secure, tls: &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}, url: "https://web.test"})

	s.nomad.StopJob(job)
	s.await(visit{to: secure, tls: trust, from: "127.0.0.6", url: "https://web.test", status: 503})
	firstLog := s.daemon.Log()
	s.daemon.Kill()
	s.start()
	s.nomad.Run(job)
	s.await(web)
	unreloaded := s.noReload()
	s.register("default", tagged("web", "domain=web.test,new.test"), app)
	s.await(visit{to: secure, tls: trust, url: "https://new.test", status: 200})
	unreloaded()
	if err := same(ca.Orders(), 3); err != nil {
		t.Errorf("orders: %v", err)
	}

	status, _ := json.Marshal(s.status())
	metrics := s.rest(http.MethodGet, "/metrics", "", http.StatusOK)
	if all := firstLog + s.daemon.Log() + string(status) + metrics; strings.Contains(all, "PRIVATE KEY") || strings.Contains(all, hmac) {
		t.Error("a key is in the log, the status or the metrics")
	}
	s.expectSoon(s.command("status"), 0, "Certificates", "web.test", "Pebble Intermediate")
	if !strings.Contains(metrics, `certificate_expiry_timestamp_seconds{host="web.test"`) {
		t.Errorf("no expiry in the metrics:\n%s", metrics)
	}
	keys := 0
	for _, folder := range []string{s.stateDir, s.haproxy.Dir} {
		testbed.Must(t, filepath.Walk(folder, func(path string, info fs.FileInfo, _ error) error {
			// A temporary file may have gone meanwhile.
			if info == nil || !info.Mode().IsRegular() {
				return nil
			}
			if data, _ := os.ReadFile(path); strings.Contains(string(data), "PRIVATE KEY") {
				keys++
				return same(path+info.Mode().String(), path+"-rw-------")
			}
			return nil
		}))
	}
	if keys == 0 {
		t.Error("no key was found")
	}
	s.daemon.Stop()
	s.register("default", tagged("next", "domain=next.test"), app)
	s.waitForRegistrations("default", "next", 1)
	if output, _ := s.finish(s.command("plan")); !strings.Contains(output, "Would order a certificate for next.test") || strings.Contains(output, "certificate for web.test") {
		t.Errorf("plan said:\n%s", output)
	}
}

func TestAPrivateHostIsProvedByDNS(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	ca := s.newPebble(testbed.PebbleOptions{})
	trust, inner, calls := ca.Start(), s.listener(), filepath.Join(testbed.Dir(t), "calls")
	s.useACME(ca)
	s.configure("haproxy_nomad:\n  entrypoints: {inner: {bind: '" + inner + "', tls: true, default: false}}\n")
	s.start("--acme-dns-hook", s.dnsHook(ca, `echo "$1 $2" >> `+calls))
	s.register("default", tagged("wiki", "domain=private.test", "entrypoints=inner"), s.origin().address)
	s.await(visit{to: inner, tls: trust, url: "https://private.test", status: 200})
	if text := testbed.ReadFile(t, calls); !strings.HasPrefix(text, "present _acme-challenge.private.test") {
		t.Errorf("the hook was called with %q", text)
	}
}

func TestACAThatIsDownAndRenewalUnderLoad(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	ca := s.newPebble(testbed.PebbleOptions{Validity: 36 * time.Second})
	secure := s.useACME(ca)
	// Neither must a source that can't be reached hold up the others' certificates.
	s.configure("    - {name: away, address: 'http://" + closedPort + "'}\n")
	s.start()
	s.register("default", tagged("web", "domain=web.test"), s.origin().address)
	s.waitForProblem("default/web", "web.test has no certificate", "connection refused")
	quotas, _ := filepath.Glob(filepath.Join(s.stateDir, "acme", "*", "orders-*.json"))
	if len(quotas) != 1 || strings.Contains(testbed.ReadFile(t, quotas[0]), "orders") {
		t.Errorf("an order that never reached the CA is counted in %v", quotas)
	}
	s.waitForAnswer("web.test", "/", http.StatusOK, "")

	trust := ca.Start()
	trust.ServerName = "web.test"
	s.await(visit{to: secure, tls: trust, url: "https://web.test", status: 200})
	first, err := servedSerial(secure, "web.test")
	testbed.Must(t, err)
	unreloaded := s.noReload()
	load := s.startLoadWith("https://"+secure+"/", "web.test", func() *http.Transport { return &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true} })
	s.eventually("the certificate is renewed", func() error {
		serial, err := servedSerial(secure, "web.test")
		return errors.Join(err, same(serial != first, true))
	})
	load.lostNothing()
	unreloaded()
}

func TestReplicasShareCertificates(t *testing.T) {
	t.Parallel()
	nomad := testbed.StartNomad(t, testbed.NomadOptions{ACL: true})
	for _, name := range []string{"policy", "policy-acme"} {
		nomad.Call(http.MethodPost, "/v1/acl/policy/"+name, map[string]string{"Name": name, "Rules": testbed.ReadFile(t, "../deploy/"+name+".hcl")}, nil)
	}
	newToken := func() (token aclToken) {
		nomad.Call(http.MethodPost, "/v1/acl/token", struct {
			Type     string
			Policies []string
		}{"client", []string{"policy", "policy-acme"}}, &token)
		return token
	}
	token := newToken()

	replicas := []*stack{stackOn(t, nomad), stackOn(t, nomad), stackOn(t, nomad)}
	ca, marks := replicas[0].newPebble(testbed.PebbleOptions{}), testbed.Dir(t)
	trust, app := ca.Start(), replicas[0].origin().address
	var secure []string
	for i, s := range replicas {
		s.haproxy.Start()
		s.configure("", "secret_id: "+token.SecretID)
		secure = append(secure, s.useACME(ca))
		// The first to set a record says who it is, and hangs.
		s.start("--acme-storage", "nomad", "--acme-dns-hook", s.dnsHook(ca, fmt.Sprintf("mkdir %[1]s/first 2>/dev/null && touch %[1]s/%d && sleep 600", marks, i)))
	}
	s := replicas[0]
	served := func(host string, orders int, among ...int) {
		t.Helper()
		for _, i := range among {
			s.await(visit{to: secure[i], tls: trust, url: "https://" + host, status: 200})
		}
		if err := same(ca.Orders(), orders); err != nil {
			t.Fatalf("orders after %s: %v", host, err)
		}
	}
	s.register("default", tagged("web", "domain=web.test"), app)
	served("web.test", 1, 0, 1, 2)

	// The CA asks the first replica's HAProxy, whose daemon can't have made the order.
	s.daemon.Stop()
	s.register("default", tagged("other", "domain=other.test"), app)
	served("other.test", 2, 1, 2)
	s.start()
	served("other.test", 2, 0)

	// The orders that follow need the store, which must then use the new token.
	revoked := token.AccessorID
	token = newToken()
	for _, r := range replicas {
		r.configure("", "secret_id: "+token.SecretID)
		r.daemon.Signal(syscall.SIGHUP)
		r.daemon.WaitForLog("re-read the configuration")
	}
	nomad.Call(http.MethodDelete, "/v1/acl/token/"+revoked, nil, nil)

	s.register("default", tagged("wild", "domain=*.apps.test"), app)
	var dying int
	s.eventually("a replica is in mid-order", func() error {
		found, _ := filepath.Glob(filepath.Join(marks, "[0-2]"))
		_, err := fmt.Sscan(filepath.Base(strings.Join(found, "")), &dying)
		return err
	})
	replicas[dying].daemon.Kill()
	served("a.apps.test", 4, (dying+1)%3, (dying+2)%3)
	replicas[dying].start()
	served("a.apps.test", 4, dying)

	nomad.StopJobs()
	nomad.Stop()
	s.daemon.Stop()
	testbed.Must(t, os.RemoveAll(strings.TrimSuffix(s.haproxy.BackendsFile, ".cfg")+"-certs"))
	s.start()
	s.haproxy.Reload()
	s.eventually("the local copy is served", func() error {
		config := trust.Clone()
		config.ServerName = "other.test"
		conn, err := tls.Dial("tcp", secure[0], config)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

func TestCertificatesOutlastADamagedRecordAndAMoveToNomad(t *testing.T) {
	t.Parallel()
	nomad := testbed.StartNomad(t, testbed.NomadOptions{})
	s, second := stackOn(t, nomad), stackOn(t, nomad)
	ca := s.newPebble(testbed.PebbleOptions{Refuses: []string{"refused.test"}})
	trust, secure := ca.Start(), s.useACME(ca)
	s.haproxy.Start()
	s.start("--https-redirect")
	job := s.register("default", tagged("web", "domain=web.test,refused.test"), s.origin().address)
	web := visit{to: secure, tls: trust, url: "https://web.test", status: 200}
	s.await(web)
	s.waitForProblem("refused.test has no certificate")
	s.expectSoon(s.command("explain", "web.test"), 0, "Served", "Pebble")
	s.expectSoon(s.command("explain", "nowhere.test"), 1, "404")

	s.daemon.Stop()
	records, _ := filepath.Glob(filepath.Join(s.stateDir, "acme", "*", "host-*.json"))
	contents := map[string]string{}
	for _, path := range records {
		contents[path] = testbed.ReadFile(t, path)
		testbed.WriteFile(t, path, "{")
	}
	s.start()
	s.waitForProblem("default/web", "refused.test has no certificate", "is damaged")
	s.check(web)

	s.daemon.Stop()
	for path, content := range contents {
		testbed.WriteFile(t, path, content)
	}
	s.start("--acme-storage", "nomad")
	s.waitForProblem("refused.test has no certificate", "rejectedIdentifier")
	web.to = second.useACME(ca)
	second.haproxy.Start()
	second.start("--acme-storage", "nomad")
	s.await(web)
	testbed.Must(t, same(ca.Orders(), 1))

	s.nomad.StopJob(job)
	s.waitForProblem("default/web", "no instance")
	s.expect(s.command("release", "web.test"), 0)
	s.eventually("its expiry is no longer watched", func() error {
		return same(strings.Contains(s.rest(http.MethodGet, "/metrics", "", http.StatusOK), `host="web.test"`), false)
	})
}
