package certs

import (
	"os"
	"strings"
	"testing"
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
