package certs

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

const accountKey = "account"

// account is the ACME account, which all replicas share.
type account struct {
	Authority
	store store
	// registering lets one order register, while the others wait for its result.
	registering sync.Mutex
}

// openAccount opens the account in the shared store. If the store has none, it first stores this replica's own account key
// there, or else a new key.
func (m *Manager) openAccount(ctx context.Context) (opened *account, thumbprint string, err error) {
	_, fresh, keyErr := newKey()
	own, err := m.local.update(ctx, accountKey, unchanged)
	if err = errors.Join(keyErr, err); err != nil {
		return nil, "", err
	}
	if own.PEM != "" {
		fresh = own.PEM
	}
	shared, err := m.shared.update(ctx, accountKey, func(r *record) bool {
		if r.PEM != "" {
			return false
		}
		*r = record{PEM: fresh}
		return true
	})
	if errors.Is(err, client.ErrDenied) {
		err = fmt.Errorf("%w: the token needs the policy in deploy/policy-acme.hcl", err)
	}
	if err == nil && own.PEM != shared.PEM {
		_, err = m.local.update(ctx, accountKey, func(r *record) bool { *r = shared; return true })
	}
	if err == nil {
		thumbprint, err = m.options.ACME.Client.Thumbprint(shared.PEM)
	}
	if err != nil {
		return nil, "", err
	}
	ca, err := m.options.ACME.Client.Open(m.options.ACME, shared.PEM)
	if err != nil {
		return nil, "", err
	}
	return &account{Authority: ca, store: m.shared}, thumbprint, nil
}

// url returns the account's URL from the store. It registers the account if the store has no URL, or if the stored URL equals
// refused, a URL that the CA does not know.
func (a *account) url(ctx context.Context, refused string) (string, error) {
	a.registering.Lock()
	defer a.registering.Unlock()
	stored, err := a.store.update(ctx, accountKey, unchanged)
	if err != nil || stored.URL != "" && stored.URL != refused {
		return stored.URL, err
	}
	url, err := a.Register(ctx)
	if err != nil {
		return "", err
	}
	_, err = a.store.update(ctx, accountKey, func(r *record) bool {
		r.URL = url
		return r.PEM != ""
	})
	return url, err
}

// obtain orders a certificate for a new key, and returns the chain and the key as PEM. It fills in the request's CSR and
// AccountURL.
func (a *account) obtain(ctx context.Context, request Request) (string, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return "", err
	}
	if request.CSR, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{request.Host}}, key); err != nil {
		return "", err
	}
	order := func() (chain []byte, err error) {
		if request.AccountURL, err = a.url(ctx, request.AccountURL); err != nil {
			return nil, err
		}
		return a.Obtain(ctx, request)
	}
	chain, err := order()
	if errors.Is(err, ErrUnknownAccount) {
		chain, err = order()
	}
	if err != nil {
		return "", err
	}
	c, err := parse([]byte(string(chain) + "\n" + keyPEM))
	if err != nil {
		return "", &Failure{Cause: fmt.Errorf("the CA's certificate: %w", err), WasPlaced: true}
	}
	return c.pem, nil
}
