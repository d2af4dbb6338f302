package certs

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

// LetsEncrypt is the default directory.
const LetsEncrypt = "https://acme-v02.api.letsencrypt.org/directory"

// ACME says where certificates are ordered. It is off without an Email.
type ACME struct {
	// Client is needed with an Email.
	Client                            Client
	Email, Directory, CAFile, DNSHook string
	// KeyID and HMAC bind the account to one that the operator has with the CA.
	KeyID, HMAC string
	// Nomad, if set, shares the store among replicas, in the Variables of Namespace.
	Nomad     *client.Client
	Namespace string
}

// Client speaks ACME. Package acme has the only one.
type Client interface {
	// Thumbprint gives that of an account's key.
	Thumbprint(keyPEM string) (string, error)
	// Open gives the CA for an account. It may keep files in folder.
	Open(options ACME, folder, keyPEM string) (Authority, error)
	// IsPublicName reports whether a public CA could issue a certificate for a host.
	IsPublicName(host string) bool
}

// Authority is a CA, for one account.
type Authority interface {
	// Obtain returns a new chain, as PEM.
	Obtain(ctx context.Context, host Host, request *x509.CertificateRequest) ([]byte, error)
	Close() error
}

// Roots gives the pool of CAFile, or nil for the system's.
func (a ACME) Roots() (*x509.CertPool, error) {
	if a.CAFile == "" {
		return nil, nil
	}
	data, err := os.ReadFile(a.CAFile)
	roots := x509.NewCertPool()
	if err == nil && !roots.AppendCertsFromPEM(data) {
		err = fmt.Errorf("%s holds no certificate", a.CAFile)
	}
	return roots, err
}

// obtain returns a new chain with its new key.
func obtain(ctx context.Context, ca Authority, host Host) (string, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return "", err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{host.Name}}, key)
	if err != nil {
		return "", err
	}
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return "", err
	}
	chain, err := ca.Obtain(ctx, host, request)
	if err != nil {
		return "", err
	}
	c, err := parse([]byte(string(chain) + "\n" + keyPEM))
	if err != nil {
		return "", fmt.Errorf("the CA's certificate: %w", err)
	}
	return c.pem, nil
}
