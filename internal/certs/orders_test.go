package certs

import (
	"crypto/x509"
	"slices"
	"testing"
	"time"
)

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

func TestOnlyWhatACAWouldIssueIsOrdered(t *testing.T) {
	public := []string{"example.com", "a.b.example.co.uk", "me.duckdns.org", "*.example.com", "xn--bcher-kva.de"}
	private := []string{"wiki", "wiki.local", "wiki.internal", "web.service.consul", "nas.home.arpa", "a_b.example.com", "co.uk", "*.com"}
	addresses := []string{"192.0.2.1", "2001:db8::1"}
	var hosts []Host
	for _, name := range slices.Concat(public, private, addresses) {
		hosts = append(hosts, Host{Name: name})
	}
	for directory, want := range map[string][]string{LetsEncrypt: public, "https://ca.example.com/acme": slices.Concat(public, private)} {
		options := ACME{Email: "me@example.com", DNSHook: "hook", Directory: directory}
		m := Manager{options: Options{ACME: options}, hasPublicCA: options.isPublicCA()}
		var got []string
		for _, host := range m.Due(hosts) {
			got = append(got, host.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("from %s, %v are ordered", directory, got)
		}
	}
}
