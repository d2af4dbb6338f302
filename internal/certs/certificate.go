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
	// origin is the operator's file, or empty.
	origin string
	// obtainedAt and inherited are those of its record. Without one, it was obtained at the start of its life.
	obtainedAt time.Time
	inherited  bool
}

// parse takes PEM blocks in any order. No error quotes them.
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
	if key, isRSA := pair.PrivateKey.(*rsa.PrivateKey); isRSA && key.N.BitLen() < 2048 {
		return nil, errors.New("its RSA key has fewer than 2048 bits")
	}
	fingerprint := fmt.Sprintf("%X", sha1.Sum(pair.Leaf.Raw))
	return &certificate{pem: clean.String(), leaf: pair.Leaf, fingerprint: fingerprint, obtainedAt: pair.Leaf.NotBefore}, nil
}

// hostName matches what a client can ask for. Such a name is also safe in HAProxy's list.
var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_][a-z0-9_.-]{0,252}$`)

// hosts are the names for which clients take it. They heed the common name only if there is no other.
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

// keyType is a type of key. HAProxy gives a client the lowest that it supports.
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

// source names it for the operator.
func (c *certificate) source() string { return cmp.Or(c.origin, "the ordered certificate") }

// isNewerThan takes nil for no certificate.
func (c *certificate) isNewerThan(other *certificate) bool {
	return other == nil || c.obtainedAt.After(other.obtainedAt)
}

func (c *certificate) isValid(now time.Time) bool {
	return !c.expired(now) && !now.Before(c.leaf.NotBefore)
}

func (c *certificate) expired(now time.Time) bool { return now.After(c.leaf.NotAfter) }

// invalidity says why clients refuse it now, or gives "".
func (c *certificate) invalidity(now time.Time) string {
	switch {
	case c.expired(now):
		return "expired on " + c.leaf.NotAfter.Format(time.DateOnly)
	case now.Before(c.leaf.NotBefore):
		return "is not valid until " + c.leaf.NotBefore.Format(time.RFC3339)
	}
	return ""
}

// lastPart is when only 1/n of its life is left.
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

// standIn is served while there is no other, since HAProxy can't listen without a certificate.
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
