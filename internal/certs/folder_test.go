package certs

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func silent() logrus.FieldLogger {
	log := logrus.New()
	log.SetOutput(io.Discard)
	return log
}

// openFolder gives a Manager without an HAProxy, for a folder with some files.
func openFolder(t *testing.T, files map[string]string) *Manager {
	t.Helper()
	folder := t.TempDir()
	for name, content := range files {
		testbed.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
		testbed.WriteFile(t, filepath.Join(folder, name), content)
	}
	m, err := Open(t.Context(), Options{Folder: folder, Served: filepath.Join(t.TempDir(), "certs"), StateDir: t.TempDir(), Log: silent()})
	testbed.Must(t, err)
	return m
}

func TestEachClientsFolderIsServedWithItsChain(t *testing.T) {
	issuer := testbed.NewCA(t).Subordinate(&x509.Certificate{Subject: pkix.Name{CommonName: "issuer"}})
	pair, above := issuer.Sign(&x509.Certificate{DNSNames: []string{"a.test"}}, testbed.ECDSAKey(t)), testbed.ReadFile(t, issuer.File)
	trial := issuer.Sign(&x509.Certificate{DNSNames: []string{"a.test"}, NotAfter: time.Now().Add(90 * day)}, testbed.ECDSAKey(t))
	leaf := pair.Certificate
	pair.Certificate += above
	acmeSh := func(in string) map[string]string {
		return map[string]string{
			in + "a.test.cer": leaf, in + "a.test.key": pair.Key, in + "fullchain.cer": pair.Certificate, in + "ca.cer": above,
			in + "a.test.conf": "Le_Domain=a.test", in + "a.test.csr": "x", "account.conf": "x", "http.header": "x", "ca/example.com/directory/account.key": trial.Key,
		}
	}
	caddy := func(in string) map[string]string {
		const trusted, staging = "acme-v02.example.com-directory/a.test/a.test", "acme-staging-v02.example.com-directory/a.test/a.test"
		return map[string]string{
			in + trusted + ".crt": pair.Certificate, in + trusted + ".key": pair.Key, in + trusted + ".json": "{}",
			in + staging + ".crt": trial.Certificate, in + staging + ".key": trial.Key, "instance.uuid": "x", "last_clean.json": "{}",
		}
	}
	store := testbed.TraefikStore(t, "https://acme-v02.example.com/1", pair)
	for name, files := range map[string]map[string]string{
		"acme.sh's home": acmeSh("a.test_ecc/"), "one of acme.sh's folders": acmeSh(""),
		"Caddy's data": caddy("certificates/"), "Caddy's certificates": caddy(""),
		"Traefik's store":              {"acme.json": store, "acme-staging.json": testbed.TraefikStore(t, "https://acme-staging-v02.example.com/1", trial)},
		"that store, saved by Notepad": {"acme.JSON": "\ufeff" + strings.ReplaceAll(store, "\n", "\r\n")},
	} {
		m := openFolder(t, files)
		_, problems := m.Status()
		if served := m.serving["a.test"]; len(problems) > 0 || len(served) != 1 || served[0].pem != pair.Certificate+pair.Key {
			t.Errorf("%s: %d are served, with the problems %v", name, len(served), problems)
		}
	}
}

func TestTraefiksStoreOutlastsItsRewriting(t *testing.T) {
	ca := testbed.NewCA(t)
	issue := func(host string) testbed.Pair {
		return ca.Sign(&x509.Certificate{DNSNames: []string{host}}, testbed.ECDSAKey(t))
	}
	a, b := issue("a.test"), issue("b.test")
	whole := testbed.TraefikStore(t, "", a)
	m := openFolder(t, map[string]string{"acme.json": whole})
	b.Key = a.Key
	for reason, content := range map[string]string{"empty": "", "cut short": whole[:len(whole)/2], `"b.test"`: testbed.TraefikStore(t, "", b, a)} {
		testbed.WriteFile(t, filepath.Join(m.options.Folder, "acme.json"), content)
		testbed.Must(t, m.refresh(t.Context()))
		if all, problems := m.Status(); len(all) != 1 || len(problems) != 1 || !strings.Contains(problems[0].Message, reason) {
			t.Errorf("%s: %v, with the problems %v", reason, all, problems)
		}
	}
}

func TestAChainThatOpenSSLWouldRefuseIsNotServed(t *testing.T) {
	ca := testbed.NewCA(t)
	small, err := rsa.GenerateKey(rand.Reader, 1024)
	testbed.Must(t, err)
	leaf := ca.Sign(&x509.Certificate{DNSNames: []string{"a.test"}}, testbed.ECDSAKey(t))
	for reason, link := range map[string]testbed.Pair{
		"fewer than 2048 bits": ca.Sign(&x509.Certificate{Subject: pkix.Name{CommonName: "old"}}, small),
		"too weak":             ca.Sign(&x509.Certificate{Subject: pkix.Name{CommonName: "old"}, SignatureAlgorithm: x509.ECDSAWithSHA1}, testbed.ECDSAKey(t)),
	} {
		m := openFolder(t, map[string]string{"a.pem": leaf.Certificate + link.Certificate + leaf.Key})
		if all, problems := m.Status(); len(all) != 0 || len(problems) != 1 || !strings.Contains(problems[0].Message, reason) {
			t.Errorf("%s: %v, with the problems %v", reason, all, problems)
		}
	}
}

func TestAStartWithUnchangedCertificatesWritesNothing(t *testing.T) {
	pair := testbed.NewCA(t).Sign(&x509.Certificate{DNSNames: []string{"a.test"}}, testbed.ECDSAKey(t))
	m := openFolder(t, map[string]string{"a.pem": pair.Certificate + pair.Key})
	before, err := os.Stat(m.served.list())
	testbed.Must(t, err)
	_, err = Open(t.Context(), m.options)
	testbed.Must(t, err)
	if after, err := os.Stat(m.served.list()); err != nil || !os.SameFile(before, after) {
		t.Errorf("the list was written again (%v)", err)
	}
}

func TestAFileThatCouldNotBeReadIsTriedAgain(t *testing.T) {
	// Root can read any file, so a folder stands for one of another owner.
	var w watched
	unreadable := fileSet{t.TempDir()}
	w.refresh(unreadable, time.Now())
	first := w.fault
	if w.refresh(unreadable, time.Now()); first == nil || errors.Is(w.fault, first) {
		t.Errorf("it was read only once: %v", first)
	}
}

func TestTraefiksStoreMayBeDeletedOnceItIsTakenOver(t *testing.T) {
	pair := testbed.NewCA(t).Sign(&x509.Certificate{DNSNames: []string{"a.test"}}, testbed.ECDSAKey(t))
	m := openFolder(t, nil)
	m.SetFolder(filepath.Join(m.options.Folder, "acme.json"))
	testbed.Must(t, m.refresh(t.Context()))
	if _, problems := m.Status(); len(problems) != 1 {
		t.Errorf("a store that was never there gives %v", problems)
	}
	m.keep(hostKey("a.test"), record{Host: "a.test", PEM: pair.Certificate + pair.Key, Inherited: true})
	testbed.Must(t, m.refresh(t.Context()))
	if _, problems := m.Status(); len(problems) != 0 {
		t.Errorf("got %v", problems)
	}
}
