// Package acme orders certificates from a CA. It is apart from package certs, so that a host which embeds the
// provider links its libraries only if it wants them.
package acme

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"

	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Client implements certs.Client.
type Client struct{}

// Thumbprint implements certs.Client.
func (Client) Thumbprint(keyPEM string) (string, error) {
	_, thumbprint, err := parseAccount(keyPEM)
	return thumbprint, err
}

// IsPublicName implements certs.Client.
func (Client) IsPublicName(host string) bool {
	return certmagic.SubjectQualifiesForPublicCert(host) && strings.Contains(host, ".")
}

// authority orders from the CA with one account.
type authority struct {
	// byDNS is nil without a hook.
	byHTTP, byDNS *certmagic.ACMEIssuer
	decoy         net.Listener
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
func (Client) Open(options certs.ACME, folder, keyPEM string) (certs.Authority, error) {
	account, thumbprint, err := parseAccount(keyPEM)
	roots, rootsErr := options.Roots()
	if err = errors.Join(err, rootsErr); err != nil {
		return nil, err
	}
	// HAProxy answers the challenges. certmagic would listen for them too, unless it finds its port served.
	decoy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := decoy.Accept(); err == nil; conn, err = decoy.Accept() {
			conn.Close()
		}
	}()
	// This storage holds only the account's URL, which the CA gives again to whoever has the key.
	config := &certmagic.Config{Storage: &certmagic.FileStorage{Path: filepath.Join(folder, "account-"+thumbprint)}, Logger: zap.NewNop()}
	template := certmagic.ACMEIssuer{
		CA: options.Directory, Email: options.Email, Agreed: true, TrustedRoots: roots, Logger: config.Logger,
		DisableTLSALPNChallenge: true, DisableDistributedSolvers: true, ListenHost: "127.0.0.1", AltHTTPPort: decoy.Addr().(*net.TCPAddr).Port,
		NewAccountFunc: func(_ context.Context, _ *certmagic.ACMEIssuer, fresh acme.Account) (acme.Account, error) {
			fresh.PrivateKey = account.PrivateKey
			return fresh, nil
		},
	}
	if options.KeyID != "" {
		template.ExternalAccount = &acme.EAB{KeyID: options.KeyID, MACKey: options.HMAC}
	}
	a := &authority{decoy: decoy, byHTTP: certmagic.NewACMEIssuer(config, template)}
	if options.DNSHook != "" {
		template.DNS01Solver = dnsHook(options.DNSHook)
		a.byDNS = certmagic.NewACMEIssuer(config, template)
	}
	return a, nil
}

func (a *authority) Close() error { return a.decoy.Close() }

// Obtain tries DNS-01 after HTTP-01, since a host that fails that may be private.
func (a *authority) Obtain(ctx context.Context, host certs.Host, request *x509.CertificateRequest) (chain []byte, err error) {
	if a.byDNS == nil || !host.Private && !host.IsWildcard() {
		if chain, err = issue(ctx, a.byHTTP, request); err == nil || a.byDNS == nil {
			return chain, err
		}
	}
	chain, byDNS := issue(ctx, a.byDNS, request)
	if byDNS == nil {
		return chain, nil
	}
	return nil, errors.Join(err, byDNS)
}

func issue(ctx context.Context, issuer *certmagic.ACMEIssuer, request *x509.CertificateRequest) ([]byte, error) {
	if err := issuer.PreCheck(ctx, request.DNSNames, false); err != nil {
		return nil, err
	}
	issued, err := issuer.Issue(ctx, request)
	if err != nil {
		return nil, err
	}
	return issued.Certificate, nil
}

// dnsHook is the operator's command. It returns once the record is published.
type dnsHook string

func (h dnsHook) Present(ctx context.Context, c acme.Challenge) error {
	return h.run(ctx, "present", c)
}

func (h dnsHook) CleanUp(ctx context.Context, c acme.Challenge) error {
	return h.run(context.WithoutCancel(ctx), "cleanup", c)
}

func (h dnsHook) run(ctx context.Context, action string, c acme.Challenge) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	// The host and the value are arguments, never shell text.
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", string(h)+` "$@"`, "sh", action, c.DNS01TXTRecordName()+".", c.DNS01KeyAuthorization())
	cmd.Env, cmd.WaitDelay = convention.WithoutSecrets(os.Environ()), time.Second
	// Its output may hold the DNS provider's secrets, so it goes to the operator and not into status.
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("--acme-dns-hook %s: %w", action, err)
	}
	return nil
}
