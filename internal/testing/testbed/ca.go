package testbed

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"time"
)

// CA is a private certificate authority.
type CA struct {
	t           T
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	// File holds its certificate.
	File string
}

// NewCA makes a CA.
func NewCA(t T) *CA {
	t.Helper()
	ca := &CA{t: t}
	ca.File, _ = ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA " + rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	return ca
}

// Issue writes a certificate for a name and for 127.0.0.1, good for servers and clients.
func (ca *CA) Issue(name string) (certFile, keyFile string) {
	ca.t.Helper()
	return ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

// IssueExpired is Issue for a certificate that ended a minute ago.
func (ca *CA) IssueExpired(name string) (certFile, keyFile string) {
	ca.t.Helper()
	return ca.sign(&x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(-time.Minute)})
}

// IssueFor is Issue for several names, from one time to another.
func (ca *CA) IssueFor(from, until time.Time, names ...string) (certFile, keyFile string) {
	ca.t.Helper()
	return ca.sign(&x509.Certificate{DNSNames: names, NotBefore: from, NotAfter: until})
}

// Config trusts the CA and presents a new certificate for a name.
func (ca *CA) Config(name string) *tls.Config {
	ca.t.Helper()
	pair, err := tls.LoadX509KeyPair(ca.Issue(name))
	Must(ca.t, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AddCert(ca.certificate)
	return config
}

// sign makes the CA's own certificate the first time.
func (ca *CA) sign(template *x509.Certificate) (certFile, keyFile string) {
	ca.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(ca.t, err)
	template.NotBefore, template.NotAfter = cmp.Or(template.NotBefore, time.Now().Add(-time.Hour)), cmp.Or(template.NotAfter, time.Now().Add(24*time.Hour))
	if ca.key == nil {
		ca.certificate, ca.key = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, &key.PublicKey, ca.key)
	Must(ca.t, err)
	if ca.key == key {
		ca.certificate, err = x509.ParseCertificate(der)
		Must(ca.t, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(ca.t, err)
	dir := Dir(ca.t)
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	WriteFile(ca.t, certFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	WriteFile(ca.t, keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
	return certFile, keyFile
}
