package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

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

// failingStore fails while isDown is set.
type failingStore struct {
	diskStore
	isDown bool
}

func (s *failingStore) update(ctx context.Context, key string, edit func(*record) bool) (record, error) {
	if s.isDown {
		return record{}, errors.New("no leader")
	}
	return s.diskStore.update(ctx, key, edit)
}

func TestSharingGoesOnAfterAFailure(t *testing.T) {
	m, shared, ca := openFolder(t, nil), &failingStore{diskStore: diskStore{folder: t.TempDir()}, isDown: true}, testbed.NewCA(t)
	m.shared, m.options.ACME.Nomad, m.hasUnshared = shared, new(client.Client), true
	for _, host := range []string{"a.test", "b.test"} {
		pair := ca.Sign(&x509.Certificate{DNSNames: []string{host}}, testbed.ECDSAKey(t))
		issued, err := parse([]byte(pair.Certificate + pair.Key))
		testbed.Must(t, err)
		m.issued[host] = issued
	}
	m.share(t.Context())
	if local, err := m.local.all(t.Context()); len(local) != 2 {
		t.Errorf("this replica has stored %d of 2 (%v)", len(local), err)
	}
	shared.isDown, m.shareAfter = false, time.Time{}
	m.share(t.Context())
	if all, err := shared.all(t.Context()); len(all) != 2 {
		t.Errorf("%d of 2 are shared (%v)", len(all), err)
	}
}
