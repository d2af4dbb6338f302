package certs

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/crtlist"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.RunSeeded(m) }

// terminator is a Manager with a real HAProxy.
type terminator struct {
	*Manager
	t       *testing.T
	haproxy *testbed.HAProxy
	address string
	ca      *testbed.CA
	keys    map[x509.PublicKeyAlgorithm]crypto.Signer
	// files holds the operator's certificates, by file.
	files  map[string]*x509.Certificate
	issued int
}

func newTerminator(t *testing.T) *terminator {
	h := testbed.NewHAProxy(t)
	served := filepath.Join(h.Dir, "certs")
	address := testbed.Loopback(testbed.Port(t))
	testbed.WriteFile(t, h.ConfigFile, testbed.BaseConfig+"frontend secure\n  bind "+address+" ssl crt-list "+crtlist.PathOf(served)+"\n")
	target, err := native.New(native.Options{ConfigFile: h.ConfigFile, BackendsFile: h.BackendsFile, MasterSocket: h.MasterSocket, HAProxyBin: h.Binary, StateDir: t.TempDir()})
	testbed.Must(t, err)
	m, err := Open(t.Context(), Options{Folder: t.TempDir(), Served: served, StateDir: t.TempDir(), HAProxy: target, Log: silent()})
	testbed.Must(t, err)
	h.Start()
	return &terminator{
		Manager: m, t: t, haproxy: h, address: address, ca: testbed.NewCA(t), files: map[string]*x509.Certificate{},
		keys: map[x509.PublicKeyAlgorithm]crypto.Signer{x509.RSA: testbed.RSAKey(t), x509.ECDSA: testbed.ECDSAKey(t)},
	}
}

// write adds a file whose certificate ends in so many days. No two end at the same time, so a status names one.
func (s *terminator) write(file string, key x509.PublicKeyAlgorithm, days int, names ...string) {
	s.issued++
	end := time.Now().Truncate(day).Add(time.Duration(days)*day + time.Duration(s.issued)*time.Second)
	pair := s.ca.Sign(&x509.Certificate{DNSNames: names, NotBefore: end.Add(-90 * day), NotAfter: end}, s.keys[key])
	testbed.WriteFile(s.t, filepath.Join(s.options.Folder, file), pair.Certificate+pair.Key)
	s.files[file] = pair.Leaf
}

func (s *terminator) remove(file string) {
	testbed.Must(s.t, os.RemoveAll(filepath.Join(s.options.Folder, file)))
	delete(s.files, file)
}

// shake gives the certificate that a client gets. With onlyRSA it is one that can't verify ECDSA.
func (s *terminator) shake(host string, onlyRSA bool) (*x509.Certificate, error) {
	config := &tls.Config{ServerName: host, InsecureSkipVerify: true}
	if onlyRSA {
		config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
	}
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: testbed.Patience}, "tcp", s.address, config)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}

// best applies the manual's rule to the files. It gives the one that lasts longest for each type of key.
func (s *terminator) best(host string) map[x509.PublicKeyAlgorithm]*x509.Certificate {
	best, bestRank := map[x509.PublicKeyAlgorithm]*x509.Certificate{}, 0
	for _, c := range s.files {
		if c.VerifyHostname(host) != nil {
			continue
		}
		rank := 1
		if slices.Contains(c.DNSNames, host) {
			rank++
		}
		if now := time.Now(); now.After(c.NotBefore) && now.Before(c.NotAfter) {
			rank += 2
		}
		if rank > bestRank {
			clear(best)
			bestRank = rank
		}
		if other := best[c.PublicKeyAlgorithm]; rank == bestRank && (other == nil || c.NotAfter.After(other.NotAfter)) {
			best[c.PublicKeyAlgorithm] = c
		}
	}
	return best
}

// compare holds the rule, the status and a handshake against one another.
func (s *terminator) compare(host string) error {
	best := s.best(host)
	want := best[x509.ECDSA]
	if want == nil {
		want = best[x509.RSA]
	}
	statuses, _ := s.Status()
	var shown time.Time
	_, parent, _ := strings.Cut(host, ".")
	// A wildcard sorts first, so the host's own status overrides it.
	for _, status := range statuses {
		if status.Host == host || status.Host == "*."+parent {
			shown = status.NotAfter
		}
	}
	got, err := s.shake(host, false)
	switch {
	case err != nil || want == nil && shown.IsZero():
		return err
	case want == nil || !got.Equal(want) || !shown.Equal(want.NotAfter):
		return fmt.Errorf("%s gets %v until %v, the status says %v, and the rule gives %d", host, got.DNSNames, got.NotAfter, shown, len(best))
	case best[x509.RSA] == nil:
		return nil
	}
	if got, err = s.shake(host, true); err != nil || !got.Equal(best[x509.RSA]) {
		return fmt.Errorf("a client of %s that needs RSA does not get the best such certificate: %w", host, err)
	}
	return nil
}

func TestStatusAndHandshakeAgreeOnTheBestCertificate(t *testing.T) {
	t.Parallel()
	s := newTerminator(t)
	names := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a.x.test", "b.x.test", "*.x.test", "x.test", "*.a.x.test"}), 1, 3, rapid.ID)
	keys := rapid.SampledFrom([]x509.PublicKeyAlgorithm{x509.RSA, x509.ECDSA})
	// The first two have expired, and the last is not valid yet.
	days := rapid.SampledFrom([]int{-9, -2, 5, 20, 60, 100})
	rapid.Check(t, func(r *rapid.T) {
		check := func() {
			for _, host := range []string{"a.x.test", "b.x.test", "c.x.test", "x.test", "c.a.x.test"} {
				if err := s.compare(host); err != nil {
					r.Fatalf("%v\n%s", err, testbed.ReadFile(t, s.served.list()))
				}
			}
		}
		refresh := func() {
			if err := s.refresh(t.Context()); err != nil {
				r.Fatal(err)
			}
		}
		for file := range s.files {
			s.remove(file)
		}
		refresh()
		for range rapid.IntRange(1, 6).Draw(r, "steps") {
			// No name is used twice, since a file that has gone bad keeps its last good content.
			place := rapid.StringMatching(`[a-e]`).Draw(r, "place")
			files := slices.Sorted(maps.Keys(s.files))
			if at := slices.IndexFunc(files, func(file string) bool { return strings.HasPrefix(file, place) }); at >= 0 {
				s.remove(files[at])
			} else {
				s.write(fmt.Sprint(place, s.issued, ".pem"), keys.Draw(r, "key"), days.Draw(r, "days"), names.Draw(r, "names")...)
			}
			refresh()
			check()
		}
		if rapid.Bool().Draw(r, "reload") {
			s.reload()
			check()
		}
	})
}

func (s *terminator) reload() {
	s.haproxy.Reload()
	testbed.Eventually(s.t, "the old worker has gone", func() error {
		if procs, err := s.haproxy.Master("show proc"); err != nil || strings.Count(procs, " worker ") != 1 {
			return fmt.Errorf("%s: %w", procs, err)
		}
		return nil
	})
}

func TestAHostsOwnFileAndARenewalWin(t *testing.T) {
	t.Parallel()
	s := newTerminator(t)
	s.write("a-wildcard.pem", x509.ECDSA, -2, "*.x.test")
	s.write("b-own.pem", x509.RSA, 5, "a.x.test")
	for _, step := range []func(){
		func() {},
		func() { s.write("a-wildcard.pem", x509.ECDSA, 60, "*.x.test") },
		func() { s.write("c-renewal.pem", x509.RSA, 20, "a.x.test") },
		func() { s.write("b-own.pem", x509.ECDSA, 5, "a.x.test") },
		s.reload,
	} {
		step()
		testbed.Must(t, s.refresh(t.Context()))
		testbed.Must(t, s.compare("a.x.test"))
		testbed.Must(t, s.compare("b.x.test"))
	}
}
