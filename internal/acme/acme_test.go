package acme

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func open(t *testing.T, options certs.ACME) *authority {
	_, keyFile := testbed.NewCA(t).Issue("account")
	opened, err := Client{}.Open(options, testbed.ReadFile(t, keyFile))
	testbed.Must(t, err)
	t.Cleanup(opened.Close)
	return opened.(*authority)
}

// startFakeCA plays what Pebble can't be made to do. It passes the requests for accounts and orders to handlers by their paths.
func startFakeCA(t *testing.T, handlers map[string]http.HandlerFunc) certs.ACME {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Replay-Nonce", "nonce")
		if r.URL.Path == "/directory" {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"newNonce": "http://%[1]s/nonce", "newAccount": "http://%[1]s/account", "newOrder": "http://%[1]s/order"}`, r.Host)
		} else if handler := handlers[r.URL.Path]; handler != nil {
			handler(w, r)
		}
	}))
	t.Cleanup(server.Close)
	// The library keeps each directory for as long as the process runs, so a port that is used again needs another URL.
	return certs.ACME{Directory: fmt.Sprint(server.URL, "/directory?", time.Now().UnixNano()), Email: "ops@example.com"}
}

func refuse(w http.ResponseWriter, status int, kind, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"type": "urn:ietf:params:acme:error:%s", "status": %d, "detail": %q}`, kind, status, detail)
}

func TestRetryAfterIsHeeded(t *testing.T) {
	const link = "https://ca.test/unpause?jwt="
	inTwoHours := time.Now().Add(2 * time.Hour)
	for _, c := range []struct {
		status       int
		header       string
		want         time.Time
		wantRequests int32
	}{
		{http.StatusTooManyRequests, "7200", inTwoHours, 2},
		{http.StatusTooManyRequests, inTwoHours.UTC().Format(http.TimeFormat), inTwoHours, 2},
		{http.StatusTooManyRequests, "999999999", time.Now().Add(maxRetryAfter), 2},
		{http.StatusTooManyRequests, "soon", time.Time{}, 2},
		// A CA that is unavailable is so for every host.
		{http.StatusServiceUnavailable, "7200", inTwoHours, 1},
	} {
		var requests atomic.Int32
		ca := open(t, startFakeCA(t, map[string]http.HandlerFunc{"/order": func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Retry-After", c.header)
			refuse(w, c.status, "rateLimited", link+strings.Repeat("a", 700)+"z")
		}}))
		for _, host := range []string{"a.test", "b.test"} {
			_, err := ca.Obtain(t.Context(), certs.Request{AccountURL: "account", Host: host})
			failure, _ := errors.AsType[*certs.Failure](err)
			if failure == nil || failure.WasPlaced || failure.RetryAfter.Sub(c.want).Abs() > 10*time.Minute {
				t.Fatalf("%d with %q: got %#v, want a wait until %v", c.status, c.header, failure, c.want)
			}
			if c.status == http.StatusTooManyRequests && !strings.Contains(err.Error(), "aaz") {
				t.Errorf("the link is cut in %q", err)
			}
		}
		if requests.Load() != c.wantRequests {
			t.Errorf("%d with %q: the CA got %d requests, want %d", c.status, c.header, requests.Load(), c.wantRequests)
		}
	}
}

func TestABindingKeyIsUsedOnce(t *testing.T) {
	var bindings atomic.Int32
	options := startFakeCA(t, map[string]http.HandlerFunc{"/account": func(w http.ResponseWriter, r *http.Request) {
		isBinding := strings.Contains(payloadOf(t, r), "externalAccountBinding")
		switch {
		case isBinding && bindings.Add(1) > 1:
			refuse(w, http.StatusForbidden, "unauthorized", "the key has been used")
		case bindings.Load() == 0:
			refuse(w, http.StatusBadRequest, "accountDoesNotExist", "no such account")
		default:
			w.Header().Set("Location", "the account")
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"status": "valid"}`)
		}
	}})
	options.KeyID, options.HMAC = "team", strings.Repeat("a", 44)
	ca := open(t, options)
	for range 2 {
		if url, err := ca.Register(t.Context()); err != nil || url != "the account" || bindings.Load() != 1 {
			t.Errorf("got %q, %v, after %d uses of the key", url, err, bindings.Load())
		}
	}
}

func payloadOf(t *testing.T, r *http.Request) string {
	var signed struct{ Payload string }
	err := json.NewDecoder(r.Body).Decode(&signed)
	payload, decodeErr := base64.RawURLEncoding.DecodeString(signed.Payload)
	if err = errors.Join(err, decodeErr); err != nil {
		t.Error(err)
	}
	return string(payload)
}

// startResolver leads every name to 127.0.0.1.
func startResolver(t *testing.T) netip.AddrPort {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	testbed.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		reply := new(dns.Msg).SetReply(question)
		reply.RecursionAvailable = true
		if asked := question.Question[0]; asked.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: asked.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(127, 0, 0, 1)}}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = dns.ActivateAndServe(nil, conn, handler) }()
	return netip.MustParseAddrPort(conn.LocalAddr().String())
}

func TestAProbeWantsOurOwnAnswerAndFollowsNoStrangeRedirect(t *testing.T) {
	ca := open(t, certs.ACME{Resolvers: []netip.AddrPort{startResolver(t)}})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch token := path.Base(r.URL.Path); r.Host {
		case "ours.test":
			fmt.Fprint(w, token+"."+ca.thumbprint)
		case "theirs.test":
			fmt.Fprint(w, token+".another-account")
		case "redirected.test":
			http.Redirect(w, r, "http://ours.test:"+ca.probePort+r.URL.Path, http.StatusFound)
		default:
			t.Errorf("a request for %s", r.Host)
		}
	}))
	defer server.Close()
	ca.probePort = server.URL[strings.LastIndex(server.URL, ":")+1:]
	for host, want := range map[string]bool{"ours.test": true, "theirs.test": false, "redirected.test": false} {
		if got := ca.IsReached(t.Context(), host); got != want {
			t.Errorf("%s is reached: %t, want %t", host, got, want)
		}
	}
}

func TestAProbeIsNotSentToAMetadataService(t *testing.T) {
	for address, isRefused := range map[string]bool{
		"169.254.169.254:80": true, "[::ffff:169.254.169.254]:80": true, "[fe80::1]:80": true, "192.0.2.1:80": false, "10.0.0.1:443": false,
	} {
		if err := refuseLinkLocal("tcp", address, nil); (err != nil) != isRefused {
			t.Errorf("%s: %v", address, err)
		}
	}
}
