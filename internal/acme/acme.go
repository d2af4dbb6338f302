// Package acme is the client of an ACME CA. It is separate from package certs, so that a host which embeds the provider links
// the ACME and DNS libraries only if it wants them.
package acme

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"os"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/dns01"
)

const (
	userAgent      = "haproxy-nomad"
	requestTimeout = time.Minute
)

// Client implements certs.Client.
type Client struct{}

// Thumbprint implements certs.Client.
func (Client) Thumbprint(keyPEM string) (string, error) {
	_, thumbprint, err := parseAccount(keyPEM)
	return thumbprint, err
}

// CheckDNS implements certs.Client.
func (Client) CheckDNS(options certs.ACME) error {
	_, err := solverOf(options)
	return err
}

// solverOf returns the solver for DNS-01 challenges, or nil if DNS-01 is not set up.
func solverOf(options certs.ACME) (solver dns01.Solver, err error) {
	switch {
	case options.DNSHook != "":
		solver = dns01.Hook(options.DNSHook)
	case options.DNSProvider != "":
		solver, err = dns01.New(options.DNSProvider, options.Resolvers, os.Getenv)
	}
	return solver, err
}

// authority implements certs.Authority.
type authority struct {
	options    certs.ACME
	client     *acme.Client
	key        crypto.Signer
	thumbprint string
	// solver is nil if solverFault is set, or if DNS-01 is not set up.
	solver      dns01.Solver
	solverFault error
	// probePort is where a CA sends its HTTP challenge.
	probePort string
}

func parseAccount(keyPEM string) (account acme.Account, thumbprint string, err error) {
	block, _ := pem.Decode([]byte(keyPEM))
	if block == nil {
		return account, "", errors.New("the ACME account has no key")
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if account.PrivateKey, _ = key.(crypto.Signer); err != nil || account.PrivateKey == nil {
		return account, "", errors.New("the ACME account's key is damaged")
	}
	thumbprint, err = account.Thumbprint()
	return account, thumbprint, err
}

// Open implements certs.Client.
func (Client) Open(options certs.ACME, keyPEM string) (certs.Authority, error) {
	account, thumbprint, err := parseAccount(keyPEM)
	roots, rootsErr := options.Roots()
	if err = errors.Join(err, rootsErr); err != nil {
		return nil, err
	}
	transport := &patientTransport{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, IdleConnTimeout: time.Minute,
	}}
	a := &authority{
		options: options, key: account.PrivateKey, thumbprint: thumbprint, probePort: "80",
		client: &acme.Client{Directory: options.Directory, UserAgent: userAgent, HTTPClient: &http.Client{Transport: transport, Timeout: requestTimeout}},
	}
	// A fault in the solver does not fail Open, since HTTP-01 works without it.
	a.solver, a.solverFault = solverOf(options)
	return a, nil
}

func (a *authority) Close() { a.client.HTTPClient.CloseIdleConnections() }

// Register looks for an existing account before it creates one, since a CA may accept an external account binding only once.
func (a *authority) Register(ctx context.Context) (string, error) {
	ctx, told := withRetryAfter(ctx)
	account, err := a.client.GetAccount(ctx, acme.Account{PrivateKey: a.key})
	if isProblem(err, acme.ProblemTypeAccountDoesNotExist) {
		account, err = a.newAccount(ctx)
	}
	if err != nil {
		return "", &certs.Failure{Cause: err, RetryAfter: *told}
	}
	return account.Location, nil
}

func (a *authority) newAccount(ctx context.Context) (acme.Account, error) {
	account := acme.Account{PrivateKey: a.key, Contact: []string{"mailto:" + a.options.Email}, TermsOfServiceAgreed: true}
	if a.options.KeyID != "" {
		if err := account.SetExternalAccountBinding(ctx, a.client, acme.EAB{KeyID: a.options.KeyID, MACKey: a.options.HMAC}); err != nil {
			return account, err
		}
	}
	account, err := a.client.NewAccount(ctx, account)
	if err == nil {
		return account, nil
	}
	// Another replica may have used the binding key a moment ago.
	if existing, lookupErr := a.client.GetAccount(ctx, acme.Account{PrivateKey: a.key}); lookupErr == nil {
		return existing, nil
	}
	return account, err
}

func isProblem(err error, problemType string) bool {
	problem, is := errors.AsType[acme.Problem](err)
	return is && problem.Type == problemType
}
