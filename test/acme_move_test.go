package test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// A CA's challenge and our own probe go to port 80, and a zone's servers are asked on port 53. So these tests have a network of their own.

func TestAHostIsOrderedAsSoonAsDNSMoves(t *testing.T) {
	testbed.OptionalProgram(t, "PEBBLE_BIN", "pebble")
	if !inOwnNetwork(t) {
		return
	}
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.ingress = "127.0.0.1:80"
	ca := s.newPebble(testbed.PebbleOptions{})
	trust, secure := ca.Start(), s.useACME(ca)
	ca.Point("moving.test", "127.0.0.2")
	s.start("--start-haproxy")
	s.register("default", tagged("web", "domain=moving.test"), s.origin().address)
	s.waitForProblem("moving.test has no certificate", "127.0.0.2")
	// After the third failure the wait is 10 minutes, which this test does not have.
	for range 2 {
		s.expect(s.command("renew", "moving.test"), 1, "127.0.0.2")
	}
	failed := ca.Orders()

	ca.Point("moving.test", "127.0.0.1")
	s.await(visit{to: secure, tls: trust, url: "https://moving.test", status: 200})
	testbed.Must(t, same(ca.Orders(), failed+1))
}

func TestRFC2136GetsAWildcardWithNoScript(t *testing.T) {
	testbed.OptionalProgram(t, "KNOTD_BIN", "knotd")
	testbed.OptionalProgram(t, "PEBBLE_BIN", "pebble")
	if !inOwnNetwork(t) {
		return
	}
	knot := testbed.StartKnot(t, 53, map[string]string{"example.test": "_acme-challenge.apps CNAME apps.challenges.example.test."})
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	ca := s.newPebble(testbed.PebbleOptions{Resolver: knot.Address.String()})
	trust, secure := ca.Start(), s.useACME(ca)
	run := s.command("run", "--start-haproxy", "--acme-dns", "rfc2136")
	run.Env = append(run.Env, "RFC2136_NAMESERVER=127.0.0.1", "RFC2136_TSIG_KEY="+testbed.KnotKey, "RFC2136_TSIG_SECRET="+testbed.KnotSecret, "RFC2136_TSIG_ALGORITHM=hmac-sha256")
	s.startCommand(run)
	s.register("default", tagged("web", "domain=*.apps.example.test,apps.example.test,www.example.test,www.foreign.test"), s.origin().address)
	for _, host := range []string{"any.apps", "apps", "www"} {
		s.await(visit{to: secure, tls: trust, url: "https://" + host + ".example.test", status: 200})
	}
	s.waitForProblem("www.foreign.test has no certificate", "finding the zone")
	if left := append(knot.TXT("apps.challenges.example.test."), knot.TXT("_acme-challenge.www.example.test.")...); len(left) > 0 {
		t.Errorf("the zone still has %q", left)
	}
	if status, _ := json.Marshal(s.status()); strings.Contains(s.daemon.Log()+string(status), testbed.KnotSecret) {
		t.Error("the secret is in the log or the status")
	}
}

func servedLeaf(address, name string) (*x509.Certificate, error) {
	conn, err := tls.Dial("tcp", address, &tls.Config{ServerName: name, InsecureSkipVerify: true})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}

// awaitLeaf waits until a host's certificate is one that is wanted.
func (s *stack) awaitLeaf(address, name, what string, isWanted func(*x509.Certificate) bool) (leaf *x509.Certificate) {
	s.Helper()
	s.eventually(name+" has "+what, func() (err error) {
		if leaf, err = servedLeaf(address, name); err == nil && !isWanted(leaf) {
			err = errors.New("it has one from " + leaf.Issuer.CommonName + " until " + leaf.NotAfter.String())
		}
		return err
	})
	return leaf
}

func isFromPebble(leaf *x509.Certificate) bool {
	return strings.HasPrefix(leaf.Issuer.CommonName, "Pebble")
}

func TestTraefiksCertificatesAreServedAndThenRenewedByUs(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	ca, earlier := s.newPebble(testbed.PebbleOptions{}), testbed.NewCA(t)
	secure, folder := s.useACME(ca), testbed.Dir(t)
	const day = 24 * time.Hour
	var stored []testbed.Pair
	for host, age := range map[string]time.Duration{"fresh.test": day, "due.test": 80 * day} {
		issued := time.Now().Add(-age)
		stored = append(stored, earlier.Sign(&x509.Certificate{DNSNames: []string{host}, NotBefore: issued, NotAfter: issued.Add(90 * day)}, testbed.ECDSAKey(t)))
	}
	store := filepath.Join(folder, "acme.json")
	testbed.WriteFile(t, store, testbed.TraefikStore(t, "", stored...))
	s.start("--cert-dir", folder)
	s.register("default", tagged("web", "domain=fresh.test,due.test"), s.origin().address)
	inherited := func(host string) visit {
		return visit{to: secure, tls: earlier.Config("client"), url: "https://" + host, status: 200}
	}
	s.await(inherited("fresh.test"), inherited("due.test"))

	// With Traefik, its file goes.
	s.daemon.Stop()
	testbed.Must(t, os.Remove(store))
	ca.Start()
	s.start()
	s.awaitLeaf(secure, "due.test", "a renewal", isFromPebble)
	s.check(inherited("fresh.test"))
	testbed.Must(t, same(ca.Orders(), 1))
}

func TestARevokedCertificateIsReplacedAlsoByAShorterOne(t *testing.T) {
	testbed.OptionalProgram(t, "NEW_PEBBLE_BIN", "pebble-2.10")
	s := newStack(t, testbed.NomadOptions{})
	const long, short = 90 * 24 * time.Hour, 6 * 24 * time.Hour
	ca := s.newPebble(testbed.PebbleOptions{Profiles: map[string]time.Duration{"classic": long, "shortlived": short}})
	ca.Start()
	secure := s.useACME(ca)
	s.start("--acme-profile", "classic")
	s.register("default", tagged("web", "domain=web.test"), s.origin().address)
	lasts := func(lifetime time.Duration) func(*x509.Certificate) bool {
		return func(leaf *x509.Certificate) bool {
			return isFromPebble(leaf) && (leaf.NotAfter.Sub(leaf.NotBefore)-lifetime).Abs() < time.Minute
		}
	}
	s.awaitLeaf(secure, "web.test", "a long certificate", lasts(long))

	// The CA's advice holds for hours, but is asked for anew at each start.
	s.daemon.Stop()
	records, _ := filepath.Glob(filepath.Join(s.stateDir, "acme", "*", "host-*.json"))
	var record struct{ PEM string }
	testbed.Must(t, json.Unmarshal([]byte(testbed.ReadFile(t, records[0])), &record))
	pair, err := tls.X509KeyPair([]byte(record.PEM), []byte(record.PEM))
	testbed.Must(t, err)
	ca.Revoke(pair)
	s.start("--acme-profile", "shortlived")
	replacement := s.awaitLeaf(secure, "web.test", "a short certificate", lasts(short))

	s.expect(s.command("renew", "WEB.test."), 0, "web.test")
	s.awaitLeaf(secure, "web.test", "a third certificate", func(leaf *x509.Certificate) bool { return lasts(short)(leaf) && !leaf.Equal(replacement) })
	s.expect(s.command("renew", "stranger.test"), 1, "no route on a TLS entrypoint")
	testbed.Must(t, same(ca.Orders(), 3))
}

func TestAJobAnswersOnlyTheChallengesOfItsOwnUnorderedHosts(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	ca, mail, web, squatter := s.newPebble(testbed.PebbleOptions{}), s.origin(), s.origin(), s.origin()
	trust, secure := ca.Start(), s.useACME(ca)
	s.nomad.CreateNamespace("others")
	s.configure("haproxy_nomad:\n  domains: {taken.test: nobody, '*': default}\n")
	s.start()
	s.register("default", tagged("mail", "domain=mail.test,*.relay.test", "entrypoints=http"), mail.address)
	s.register("default", tagged("web", "domain=web.test,web.relay.test"), web.address)
	challenge := func(host string) string { return "http://" + host + "/.well-known/acme-challenge/token" }
	s.await(visit{url: challenge("mail.test"), status: 200, body: mail.address}, visit{url: challenge("a.relay.test"), status: 200, body: mail.address},
		visit{to: secure, tls: trust, url: "https://web.test", status: 200}, visit{to: secure, tls: trust, url: "https://web.relay.test", status: 200})

	s.register("others", tagged("squatter", "domain=mail.test,web.test,taken.test", "path=/.well-known/acme-challenge", "entrypoints=http"), squatter.address)
	s.register("default", tagged("rest", "path=/", "entrypoints=http"), squatter.address)
	s.await(visit{url: "http://unknown.test/", status: 200, body: squatter.address})
	s.waitForProblem("others/squatter", "mail.test")
	s.check(visit{url: challenge("mail.test"), status: 200, body: mail.address})
	for _, host := range []string{"web.test", "web.relay.test", "taken.test", "unknown.test"} {
		if got := s.try(visit{url: challenge(host)}); got.status != http.StatusOK || !strings.HasPrefix(got.body, "token.") {
			t.Errorf("the challenge of %s is answered with %v", host, got)
		}
	}
}
