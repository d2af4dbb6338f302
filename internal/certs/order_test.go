package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const day = 24 * time.Hour

// desk places orders with a CA that is a function.
type desk struct {
	t     *testing.T
	store store
	ca    *testbed.CA
	acme  ACME
	// failure is what the CA answers. If it is nil, a certificate with that lifetime is issued.
	failure  error
	lifetime time.Duration
	requests []Request
	records  map[string]record
}

func newDesk(t *testing.T, failure error) *desk {
	return &desk{t: t, store: &diskStore{folder: t.TempDir()}, ca: testbed.NewCA(t), failure: failure, lifetime: 90 * day, records: map[string]record{}}
}

func notReached() error {
	return &Failure{Cause: errors.New("not reached"), WasPlaced: true, WasNotReached: true}
}

// order runs one order, and reports whether the CA was asked.
func (d *desk) order(host Host) (wasAsked bool, result record) {
	d.t.Helper()
	before := len(d.requests)
	testbed.Must(d.t, order{
		host: host, current: d.records[host.Name].certificate(), acme: d.acme, store: d.store, limitsDomains: true, obtain: d.obtain,
		keep: func(_ string, r record) { d.records[host.Name] = r },
	}.run(d.t.Context()))
	return len(d.requests) > before, d.records[host.Name]
}

func (d *desk) obtain(_ context.Context, request Request) (string, error) {
	d.requests = append(d.requests, request)
	if d.failure != nil {
		return "", d.failure
	}
	pair := d.ca.Sign(&x509.Certificate{DNSNames: []string{request.Host}, NotBefore: time.Now(), NotAfter: time.Now().Add(d.lifetime)}, testbed.ECDSAKey(d.t))
	return pair.Certificate + pair.Key, nil
}

// keepOrdering counts the times that the CA is asked in a span of time.
func (d *desk) keepOrdering(span, step time.Duration, hosts ...Host) (asked int) {
	before := len(d.requests)
	for range span / step {
		for _, host := range hosts {
			d.order(host)
		}
		time.Sleep(step)
	}
	return len(d.requests) - before
}

func TestAFailingHostIsTriedFiveTimesInAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, notReached())
		d.acme.DNSHook = "hook"
		d.keepOrdering(time.Hour, 5*time.Second, Host{Name: "a.test"})
		var byDNS []bool
		for _, request := range d.requests {
			byDNS = append(byDNS, request.ByDNS)
		}
		// Each try is one validation, so the two challenges take turns.
		if !slices.Equal(byDNS, []bool{false, true, false, true, false}) {
			t.Errorf("the tries were by DNS: %v", byDNS)
		}
	})
}

func TestEachNamespaceHasItsOwnCap(t *testing.T) {
	d := newDesk(t, notReached())
	for i := range ordersPerNamespace + 2 {
		asked, r := d.order(Host{Name: fmt.Sprint(i, ".test"), Namespace: "greedy"})
		if asked != (i < ordersPerNamespace) || !asked && !strings.Contains(r.LastError, "namespace greedy has made") {
			t.Fatalf("order %d: asked %v, %+v", i, asked, r)
		}
	}
	if asked, _ := d.order(Host{Name: "a.test", Namespace: "modest"}); !asked {
		t.Error("another namespace was held up")
	}
}

func TestANamespaceLeavesOthersSomeOfADomainsCertificates(t *testing.T) {
	d := newDesk(t, nil)
	for i := range hostsPerDomain + 1 {
		if asked, r := d.order(Host{Name: fmt.Sprint("h", i, ".apps.example.co.uk"), Namespace: "greedy"}); asked != (i < hostsPerDomain) {
			t.Fatalf("order %d: asked %v, %+v", i, asked, r)
		}
	}
	for _, host := range []Host{{Name: "a.example.co.uk", Namespace: "modest"}, {Name: "a.other.co.uk", Namespace: "greedy"}} {
		if asked, r := d.order(host); !asked {
			t.Errorf("%s was held up: %+v", host.Name, r)
		}
	}
}

func TestOnlyWhatTheCACountsIsCounted(t *testing.T) {
	d := newDesk(t, errors.New("connection refused"))
	for i := range ordersPerNamespace + 1 {
		if asked, r := d.order(Host{Name: fmt.Sprint("unplaced", i, ".example.com")}); !asked {
			t.Fatalf("orders that were never placed have used up a quota: %s", r.LastError)
		}
	}
	d.failure = notReached()
	for i := range hostsPerDomain + 1 {
		if asked, r := d.order(Host{Name: fmt.Sprint("failed", i, ".example.com")}); !asked {
			t.Fatalf("certificates that were never issued have used up a quota: %s", r.LastError)
		}
	}
}

func TestHostsThatWaitForTheirMoveLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, notReached())
		var waiting []Host
		for i := range 12 {
			waiting = append(waiting, Host{Name: fmt.Sprint("h", i, ".example.com")})
		}
		d.keepOrdering(2*time.Hour, time.Minute, waiting...)
		d.failure = nil
		if _, r := d.order(Host{Name: "new.example.com"}); r.PEM == "" {
			t.Errorf("a new host: %s", r.LastError)
		}
		m := Manager{shared: d.store, options: Options{Log: silent()}, records: map[string]record{}}
		for _, host := range waiting {
			m.endWait(t.Context(), host.Name)
			if _, r := d.order(host); r.PEM == "" {
				t.Errorf("%s has become reachable: %s", host.Name, r.LastError)
			}
		}
	})
}

func TestAHostThatComesAndGoesStaysWithinTheFailuresThatAreAllowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, host := newDesk(t, notReached()), Host{Name: "a.test"}
		m := Manager{shared: d.store, options: Options{Log: silent()}, records: map[string]record{}}
		for range time.Hour / (10 * time.Second) {
			m.endWait(t.Context(), host.Name)
			d.keepOrdering(10*time.Second, 10*time.Second, host)
		}
		if len(d.requests) > 5 {
			t.Errorf("%d tries in an hour", len(d.requests))
		}
	})
}

func TestRetryAfterIsHeededAndItsLinkKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, host := newDesk(t, notReached()), Host{Name: "a.test"}
		d.keepOrdering(time.Minute, time.Minute, host)
		link := "https://ca.example.com/unpause?jwt=" + strings.Repeat("x", 900) + "END"
		d.failure = &Failure{Cause: errors.New("paused: visit " + link), RetryAfter: time.Now().Add(5 * time.Hour)}
		if _, r := d.order(host); !strings.HasSuffix(r.LastError, link) {
			t.Errorf("the error is %q", r.LastError)
		}
		m := Manager{shared: d.store, options: Options{Log: silent()}}
		if m.endWait(t.Context(), host.Name) || d.keepOrdering(5*time.Hour, time.Minute, host) > 0 {
			t.Error("the CA was asked before the time that it had named")
		}
		if asked, _ := d.order(host); !asked {
			t.Error("the CA was not asked after that time")
		}
	})
}

func TestADaysCertificateIsTriedOftenBeforeItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, host := newDesk(t, nil), Host{Name: "a.test"}
		d.lifetime = day
		_, r := d.order(host)
		time.Sleep(time.Until(renewalTime(r.certificate(), advised{})))
		d.failure = notReached()
		if tries := d.keepOrdering(time.Until(r.certificate().leaf.NotAfter), time.Minute, host); tries < 12 {
			t.Errorf("%d tries", tries)
		}
	})
}

func TestARenewalThatEndsSoonerReplacesItsPredecessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, host := newDesk(t, nil), Host{Name: "a.test"}
		_, long := d.order(host)
		time.Sleep(60 * day)
		d.lifetime = 6 * day
		_, short := d.order(host)
		if d.requests[1].Replaces == nil {
			t.Error("the order does not say what it replaces")
		}
		// A replica may hear of them in any order.
		for _, records := range [][]record{{long, short}, {short, long}} {
			m := Manager{records: map[string]record{}, issued: map[string]*certificate{}}
			for _, r := range records {
				m.keep(hostKey(host.Name), r)
			}
			if got := m.issued[host.Name].lifetime(); got != 6*day {
				t.Errorf("the one that lives for %v is served", got)
			}
		}
	})
}

func TestACAThatWantsEachCertificateReplacedAtOnceIsNotFlooded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if orders := newDesk(t, nil).keepOrdering(time.Hour, 5*time.Second, Host{Name: "a.test"}); orders > 6 {
			t.Errorf("%d certificates in an hour", orders)
		}
	})
}
