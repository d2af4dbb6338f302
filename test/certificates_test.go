package test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// servedSerial gives the serial number of the certificate that a listener shows for a name.
func servedSerial(address, name string) (string, error) {
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: testbed.Patience}, "tcp", address, &tls.Config{ServerName: name, InsecureSkipVerify: true})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0].SerialNumber.String(), nil
}

// keyPair is a certificate and its key, as PEM.
type keyPair struct{ certificate, key, serial string }

func (s *stack) keyPair(certFile, keyFile string) keyPair {
	pair := keyPair{certificate: testbed.ReadFile(s, certFile), key: testbed.ReadFile(s, keyFile)}
	block, _ := pem.Decode([]byte(pair.certificate))
	parsed, err := x509.ParseCertificate(block.Bytes)
	testbed.Must(s, err)
	pair.serial = parsed.SerialNumber.String()
	return pair
}

func TestTheCertificateFolderIsWatched(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	secure, folder, ca := s.listener(), testbed.Dir(t), testbed.NewCA(t)
	write := func(path, content string) {
		testbed.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, path)), 0o700))
		testbed.WriteFile(t, filepath.Join(folder, path), content)
	}
	want := map[string]keyPair{}
	issue := func(name string) keyPair {
		want[name] = s.keyPair(ca.Issue(name))
		return want[name]
	}
	allServed := func() {
		t.Helper()
		for name, pair := range want {
			s.eventually(name+" has its certificate", func() error {
				serial, err := servedSerial(secure, name)
				return errors.Join(err, same(serial, pair.serial))
			})
		}
	}
	certbot := func(generation string) {
		pair := issue("certbot.test")
		testbed.Must(t, os.MkdirAll(filepath.Join(folder, "live/certbot.test"), 0o700))
		for name, content := range map[string]string{"fullchain": pair.certificate, "cert": pair.certificate, "privkey": pair.key} {
			write("archive/certbot.test/"+name+generation+".pem", content)
			link := filepath.Join(folder, "live/certbot.test", name+".pem")
			testbed.Must(t, errors.Join(os.RemoveAll(link), os.Symlink("../../archive/certbot.test/"+name+generation+".pem", link)))
		}
	}

	s.start("--https-bind", secure, "--cert-dir", folder)
	s.register("default", tagged("web", "domain=a.test"), s.origin().address)
	s.waitForProblem("default/web", "a.test has no certificate")
	s.await(visit{to: secure, tls: &tls.Config{InsecureSkipVerify: true}, url: "https://a.test", status: 200})
	unreloaded := s.noReload()

	a, windows, lego := issue("a.test"), issue("windows.test"), issue("lego.test")
	want["unknown.test"] = a
	write("a.pem", a.certificate+a.key)
	write("windows.PEM", "\ufeff"+strings.ReplaceAll(windows.key+"\n"+windows.certificate, "\n", "\r\n"))
	write("certificates/lego.test.crt", lego.certificate)
	write("certificates/lego.test.key", lego.key)
	write("certificates/lego.test.issuer.crt", testbed.ReadFile(t, ca.File))
	write("certificates/lego.test.json", "{}")
	certbot("1")
	allServed()
	s.waitForNoProblem()

	other, expired := s.keyPair(ca.Issue("a.test")), s.keyPair(ca.IssueExpired("a.test"))
	for reason, content := range map[string]string{
		"cut short": other.key + other.certificate + other.certificate[:200], "does not match": other.certificate + a.key,
		"expired": expired.certificate + expired.key, "no complete PEM": "",
	} {
		write("a.pem", content)
		s.waitForProblem("a.pem", reason)
		allServed()
	}
	certbot("2")
	allServed()
	unreloaded()

	// The last good one also outlasts a reload and a restart.
	s.haproxy.Reload()
	s.daemon.Kill()
	s.start()
	s.waitForProblem("a.pem")
	allServed()

	unreloaded = s.noReload()
	write("a.pem", other.certificate+other.key)
	testbed.Must(t, os.RemoveAll(filepath.Join(folder, "certificates")))
	want["a.test"], want["unknown.test"], want["lego.test"] = other, other, other
	allServed()
	s.waitForNoProblem()
	unreloaded()
}

// The first release gave the folder to HAProxy as it was.
func TestAFolderServesWhatHAProxyItselfWouldChoose(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	ours, plain, folder, ca := s.listener(), s.listener(), testbed.Dir(t), testbed.NewCA(t)
	now := time.Now()
	for file, name := range map[string]string{
		"Z-first.pem": "z.test", "a.pem": "a.test", "c-1.pem": "twice.test", "c.pem": "twice.test",
		"no-extension": "bare.test", "w.pem": "*.wild.test", "x.pem": "x.wild.test",
	} {
		// Of two for one name, we would take the one that lasts longer.
		pair := s.keyPair(ca.IssueFor(now.Add(-time.Hour), now.Add(time.Hour), name))
		testbed.WriteFile(t, filepath.Join(folder, file), pair.certificate+pair.key)
	}
	s.writeOperatorConfig("frontend plain\n  bind " + plain + " ssl crt " + folder + "\n")
	s.haproxy.Start()
	s.start("--https-bind", ours, "--cert-dir", folder)
	for _, name := range []string{"", "unknown.test", "z.test", "a.test", "twice.test", "bare.test", "any.wild.test", "x.wild.test"} {
		s.eventually("both serve one certificate for "+name, func() error {
			got, ourErr := servedSerial(ours, name)
			want, plainErr := servedSerial(plain, name)
			return errors.Join(ourErr, plainErr, same(got, want))
		})
	}
}

func TestAValidCertificateIsNeverHeldBackByAnother(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	secure, folder, ca := s.listener(), testbed.Dir(t), testbed.NewCA(t)
	write := func(name string, from, until time.Duration, hosts ...string) (serial string) {
		pair := s.keyPair(ca.IssueFor(time.Now().Add(from), time.Now().Add(until), hosts...))
		testbed.WriteFile(t, filepath.Join(folder, name), pair.certificate+pair.key)
		return pair.serial
	}
	served := func(host, want string) {
		t.Helper()
		s.eventually(host+" has its certificate", func() error {
			serial, err := servedSerial(secure, host)
			return errors.Join(err, same(serial, want))
		})
	}
	const day = 24 * time.Hour
	write("a-ending.pem", -day, 3*time.Second, "shop.test")
	write("a-expired.pem", -day, -time.Hour, "x.wild.test")
	shop, wild := write("shop.pem", -day, day, "shop.test"), write("wild.pem", -day, day, "*.wild.test")
	own := filepath.Join(s.haproxy.Dir, "nomad-certs", "own.pem")
	s.writeCertificate(ca, own, "own.test")
	s.expect(s.command("run", "--https-bind", secure, "--cert-dir", filepath.Dir(own)), 1, "--cert-dir can't be in")
	s.start("--https-bind", secure, "--cert-dir", folder)
	served("shop.test", shop)
	served("x.wild.test", wild)

	write("shop.pem", day, 2*day, "shop.test")
	s.waitForProblem("shop.pem", "not valid until")
	testbed.Must(t, errors.Join(os.Remove(filepath.Join(folder, "wild.pem")), os.Symlink("gone", filepath.Join(folder, "wild.pem"))))
	s.waitForProblem("wild.pem", "no such file")
	var many []string
	for i := range 600 {
		many = append(many, fmt.Sprintf("one-of-many-%d.large.test", i))
	}
	large := write("large.pem", -day, day, many...)
	s.waitForProblem("large.pem", "after the next reload")
	served("z.test", write("z.pem", -day, day, "z.test"))
	served("shop.test", shop)
	served("x.wild.test", wild)
	s.haproxy.Reload()
	served(many[0], large)
	if _, err := os.Stat(own); err != nil {
		t.Errorf("a file that is not the daemon's: %v", err)
	}
}
