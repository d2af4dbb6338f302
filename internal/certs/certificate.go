// Package certs keeps HAProxy's certificates: those in the operator's folder, and those that it orders by ACME.
package certs

import (
	"bytes"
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
	return &certificate{pem: clean.String(), leaf: pair.Leaf, fingerprint: fmt.Sprintf("%X", sha1.Sum(pair.Leaf.Raw))}, nil
}

// hosts are the names that HAProxy serves it for.
func (c *certificate) hosts() (hosts []string) {
	for _, name := range append(slices.Clone(c.leaf.DNSNames), c.leaf.Subject.CommonName) {
		if name = strings.ToLower(name); name != "" && !slices.Contains(hosts, name) {
			hosts = append(hosts, name)
		}
	}
	return hosts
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
	return c.leaf.NotAfter.Add(-c.leaf.NotAfter.Sub(c.leaf.NotBefore) / n)
}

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
