package testbed

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"math/big"
	"net"
	"path/filepath"
	"time"
)

// CA is a private certificate authority.
type CA struct {
	t           T
	certificate *x509.Certificate
	key         crypto.Signer
	// File holds its certificate.
	File string
}

// NewCA makes a CA.
func NewCA(t T) *CA {
	t.Helper()
	ca := &CA{t: t}
	ca.File, _ = ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA " + rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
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

// sign writes a certificate with a new ECDSA key.
func (ca *CA) sign(template *x509.Certificate) (certFile, keyFile string) {
	ca.t.Helper()
	pair, dir := ca.Sign(template, ECDSAKey(ca.t)), Dir(ca.t)
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	WriteFile(ca.t, certFile, pair.Certificate)
	WriteFile(ca.t, keyFile, pair.Key)
	return certFile, keyFile
}

// Pair is a certificate and its key, as PEM.
type Pair struct {
	Certificate, Key string
	Leaf             *x509.Certificate
}

// Sign issues a certificate, which by default is valid for a day. The first one is the CA's own.
func (ca *CA) Sign(template *x509.Certificate, key crypto.Signer) Pair {
	ca.t.Helper()
	template.NotBefore, template.NotAfter = cmp.Or(template.NotBefore, time.Now().Add(-time.Hour)), cmp.Or(template.NotAfter, time.Now().Add(24*time.Hour))
	if ca.key == nil {
		ca.certificate, ca.key = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, key.Public(), ca.key)
	Must(ca.t, err)
	leaf, err := x509.ParseCertificate(der)
	Must(ca.t, err)
	if ca.certificate == template {
		ca.certificate = leaf
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(ca.t, err)
	return Pair{pemOf("CERTIFICATE", der), pemOf("PRIVATE KEY", keyDER), leaf}
}

// Subordinate makes a CA under this one. Its File holds only its own certificate.
func (ca *CA) Subordinate(template *x509.Certificate) *CA {
	ca.t.Helper()
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign|x509.KeyUsageCRLSign
	below := &CA{t: ca.t, key: ECDSAKey(ca.t), File: filepath.Join(Dir(ca.t), "ca.pem")}
	pair := ca.Sign(template, below.key)
	below.certificate = pair.Leaf
	WriteFile(ca.t, below.File, pair.Certificate)
	return below
}

// Certificate is the CA's own.
func (ca *CA) Certificate() *x509.Certificate { return ca.certificate }

// RevocationList gives a CRL as PEM.
func (ca *CA) RevocationList(revoked ...*x509.Certificate) string {
	ca.t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(time.Now().UnixNano()), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
	for _, c := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, x509.RevocationListEntry{SerialNumber: c.SerialNumber, RevocationTime: time.Now()})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, ca.certificate, ca.key)
	Must(ca.t, err)
	return pemOf("X509 CRL", der)
}

// ECDSAKey makes a key.
func ECDSAKey(t T) crypto.Signer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	return key
}

// RSAKey makes a key, which is slow.
func RSAKey(t T) crypto.Signer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	return key
}

func pemOf(blockType string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}))
}

// TraefikStore gives an acme.json with one resolver.
func TraefikStore(t T, account string, pairs ...Pair) string {
	var stored []map[string]any
	for _, pair := range pairs {
		stored = append(stored, map[string]any{
			"domain": map[string]string{"main": pair.Leaf.DNSNames[0]}, "certificate": []byte(pair.Certificate), "key": []byte(pair.Key), "Store": "default",
		})
	}
	text, err := json.MarshalIndent(map[string]map[string]any{
		"le": {"Account": map[string]any{"Registration": map[string]string{"uri": account}}, "Certificates": stored}, "unused": {"Account": nil, "Certificates": nil},
	}, "", "  ")
	Must(t, err)
	return string(text)
}
