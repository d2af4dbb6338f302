package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func refusedOrder(t *testing.T, store store, host Host) (asked bool, result record) {
	t.Helper()
	err := order{host: host, store: store, limitsDomains: true, keep: func(_ string, r record) { result = r }, obtain: func(context.Context, Host) (string, error) {
		asked = true
		return "", errors.New("refused")
	}}.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return asked, result
}

func TestAFailingHostIsTriedFiveTimesInAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, tries := &diskStore{folder: t.TempDir()}, 0
		for range time.Hour / (5 * time.Second) {
			if asked, _ := refusedOrder(t, store, Host{Name: "a.test"}); asked {
				tries++
			}
			time.Sleep(5 * time.Second)
		}
		if tries != 5 {
			t.Errorf("%d tries", tries)
		}
	})
}

func TestEachNamespaceHasItsOwnCap(t *testing.T) {
	store := &diskStore{folder: t.TempDir()}
	for i := range ordersPerNamespace + 2 {
		asked, r := refusedOrder(t, store, Host{Name: fmt.Sprint(i, ".test"), Namespace: "greedy"})
		if asked != (i < ordersPerNamespace) || !asked && !strings.Contains(r.LastError, "namespace greedy has made") {
			t.Fatalf("order %d: asked %v, %+v", i, asked, r)
		}
	}
	if asked, _ := refusedOrder(t, store, Host{Name: "a.test", Namespace: "modest"}); !asked {
		t.Error("another namespace was held up")
	}
}

func TestANamespaceLeavesOthersSomeOfADomainsCertificates(t *testing.T) {
	store := &diskStore{folder: t.TempDir()}
	for i := range hostsPerDomain + 1 {
		if asked, r := refusedOrder(t, store, Host{Name: fmt.Sprint("h", i, ".apps.example.co.uk"), Namespace: "greedy"}); asked != (i < hostsPerDomain) {
			t.Fatalf("order %d: asked %v, %+v", i, asked, r)
		}
	}
	for _, host := range []Host{{Name: "a.example.co.uk", Namespace: "modest"}, {Name: "a.other.co.uk", Namespace: "greedy"}} {
		if asked, r := refusedOrder(t, store, host); !asked {
			t.Errorf("%s was held up: %+v", host.Name, r)
		}
	}
}

func TestARecordThatCannotBeReadIsKept(t *testing.T) {
	for text, want := range map[string]string{`{"version":2}`: "upgrade", `{"version":1,"pem":"SECRET`: "damaged"} {
		store := &diskStore{folder: t.TempDir()}
		if err := os.WriteFile(store.path(accountKey), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := store.update(t.Context(), accountKey, func(*record) bool { return true })
		if after, _ := os.ReadFile(store.path(accountKey)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") || string(after) != text {
			t.Errorf("%s: %v, and it is now %s", text, err, after)
		}
	}
}

func TestAWildcardThatIsBeingRenewedStillCoversItsHosts(t *testing.T) {
	now, hosts := time.Now(), []Host{{Name: "*.apps.test"}, {Name: "a.apps.test"}}
	for daysLeft, want := range map[int]int{60: 0, 20: 1, 5: 2} {
		leaf := &x509.Certificate{NotBefore: now.AddDate(0, 0, daysLeft-90), NotAfter: now.AddDate(0, 0, daysLeft)}
		m := Manager{options: Options{ACME: ACME{Email: "me@example.com", DNSHook: "hook"}}, issued: map[string]*certificate{"*.apps.test": {leaf: leaf}}}
		if due := m.Due(hosts); len(due) != want {
			t.Errorf("with %d days left, %v are due", daysLeft, due)
		}
	}
}
