// Package certs keeps HAProxy's certificates: those in the operator's folder, and those that it orders by ACME.
package certs

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// certificate is a chain with its key.
type certificate struct {
	// pem has no empty line, which would end a command to HAProxy.
	pem  string
	leaf *x509.Certificate
	// fingerprint is the one that HAProxy shows.
	fingerprint string
	// origin is the path of the operator's file that it came from. It is empty for an ordered certificate.
	origin string
	// obtainedAt and inherited come from the certificate's record. Without a record, obtainedAt is the certificate's NotBefore.
	obtainedAt time.Time
	inherited  bool
}

// parse reads a chain and its key from PEM, in which the key may come anywhere. Its errors never quote the data.
func parse(data []byte) (*certificate, error) {
	var clean bytes.Buffer
	data = bytes.ReplaceAll(data, []byte("\ufeff"), nil)
	blocks := 0
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		clean.Write(pem.EncodeToMemory(block))
		blocks++
	}
	switch {
	case blocks == 0:
		return nil, errors.New("it holds no complete PEM block")
	case blocks != bytes.Count(data, []byte("-----BEGIN")):
		return nil, errors.New("it is cut short or damaged")
	}
	pair, err := tls.X509KeyPair(clean.Bytes(), clean.Bytes())
	if err != nil {
		return nil, err
	}
	for _, der := range pair.Certificate {
		// OpenSSL takes some old CA certificates that Go can't parse, so those pass unchecked.
		if link, err := x509.ParseCertificate(der); err == nil {
			if err := checkStrength(link, link.Equal(pair.Leaf)); err != nil {
				return nil, err
			}
		}
	}
	fingerprint := fmt.Sprintf("%X", sha1.Sum(pair.Leaf.Raw))
	return &certificate{pem: clean.String(), leaf: pair.Leaf, fingerprint: fingerprint, obtainedAt: pair.Leaf.NotBefore}, nil
}

// checkStrength refuses a certificate of a chain that OpenSSL would refuse at its usual security level. HAProxy notices that
// only when a listener uses the file, and then fails to reload or start.
func checkStrength(link *x509.Certificate, isLeaf bool) error {
	subject := "its"
	if !isLeaf {
		subject = fmt.Sprintf("its chain has %.80q, whose", link.Subject.CommonName)
	}
	if key, isRSA := link.PublicKey.(*rsa.PublicKey); isRSA && key.N.BitLen() < 2048 {
		return fmt.Errorf("%s RSA key has fewer than 2048 bits", subject)
	}
	weak := []x509.SignatureAlgorithm{x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1, x509.DSAWithSHA1}
	// Nobody relies on the signature of a self-signed certificate.
	if slices.Contains(weak, link.SignatureAlgorithm) && !bytes.Equal(link.RawSubject, link.RawIssuer) {
		return fmt.Errorf("%s signature is %s, which is too weak", subject, link.SignatureAlgorithm)
	}
	return nil
}

// hostName matches the host names and wildcards that a client can ask for. Such a name is also safe to write into HAProxy's
// crt-list.
var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_][a-z0-9_.-]{0,252}$`)

// hosts returns the names for which clients accept the certificate. The common name counts only if there are no DNS names.
func (c *certificate) hosts() (hosts []string) {
	names := c.leaf.DNSNames
	if len(names) == 0 {
		names = []string{c.leaf.Subject.CommonName}
	}
	for _, name := range names {
		if name = strings.ToLower(name); hostName.MatchString(name) && !slices.Contains(hosts, name) {
			hosts = append(hosts, name)
		}
	}
	return hosts
}

// keyType is a type of key. HAProxy serves a client the lowest-numbered type that the client supports.
type keyType int

const (
	ecdsaKey keyType = iota
	rsaKey
	otherKey
)

func (c *certificate) keyType() keyType {
	switch c.leaf.PublicKeyAlgorithm {
	case x509.ECDSA:
		return ecdsaKey
	case x509.RSA:
		return rsaKey
	default:
		return otherKey
	}
}

// source names the certificate in a message to the operator.
func (c *certificate) source() string { return cmp.Or(c.origin, "the ordered certificate") }

// isNewerThan reports whether c was obtained after other. It is true if other is nil.
func (c *certificate) isNewerThan(other *certificate) bool {
	return other == nil || c.obtainedAt.After(other.obtainedAt)
}

func (c *certificate) isValid(now time.Time) bool {
	return !c.expired(now) && !now.Before(c.leaf.NotBefore)
}

func (c *certificate) expired(now time.Time) bool { return now.After(c.leaf.NotAfter) }

// invalidity says why clients refuse the certificate at that time, or returns "" if it is valid.
func (c *certificate) invalidity(now time.Time) string {
	switch {
	case c.expired(now):
		return "expired on " + c.leaf.NotAfter.Format(time.DateOnly)
	case now.Before(c.leaf.NotBefore):
		return "is not valid until " + c.leaf.NotBefore.Format(time.RFC3339)
	}
	return ""
}

// lastPart returns the time at which only 1/n of the certificate's lifetime is left.
func (c *certificate) lastPart(n time.Duration) time.Time {
	return c.leaf.NotAfter.Add(-c.lifetime() / n)
}

func (c *certificate) lifetime() time.Duration { return c.leaf.NotAfter.Sub(c.leaf.NotBefore) }

func newKey() (*ecdsa.PrivateKey, string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), err
}

const standInHost = "haproxy-nomad.invalid"

// standIn makes a self-signed certificate. It is the default certificate while the operator has no file, since HAProxy can't
// listen for TLS without one.
func standIn() (*certificate, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: standInHost}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(10, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	return parse(append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM...))
}
