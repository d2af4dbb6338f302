package certs

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// LetsEncrypt is the default directory.
const LetsEncrypt = certmagic.LetsEncryptProductionCA

// ACME says where certificates are ordered. It is off without an Email.
type ACME struct {
	Email, Directory, CAFile, DNSHook string
	// KeyID and HMAC bind the account to one that the operator has with the CA.
	KeyID, HMAC string
	// Nomad, if set, shares the store among replicas, in the Variables of Namespace.
	Nomad     *client.Client
	Namespace string
}

// authority orders from the CA with one account.
type authority struct {
	thumbprint string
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

func (a ACME) roots() (*x509.CertPool, error) {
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

func newAuthority(options ACME, folder, keyPEM string) (*authority, error) {
	account, thumbprint, err := parseAccount(keyPEM)
	roots, rootsErr := options.roots()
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
	a := &authority{thumbprint: thumbprint, decoy: decoy, byHTTP: certmagic.NewACMEIssuer(config, template)}
	if options.DNSHook != "" {
		template.DNS01Solver = dnsHook(options.DNSHook)
		a.byDNS = certmagic.NewACMEIssuer(config, template)
	}
	return a, nil
}

// obtain returns a new chain and key. A host that fails HTTP-01 may be private, so DNS-01 is tried next.
func (a *authority) obtain(ctx context.Context, host Host) (keyAndChain string, err error) {
	if a.byDNS == nil || !host.Private && !host.isWildcard() {
		if keyAndChain, err = issue(ctx, a.byHTTP, host.Name); err == nil || a.byDNS == nil {
			return keyAndChain, err
		}
	}
	keyAndChain, byDNS := issue(ctx, a.byDNS, host.Name)
	if byDNS == nil {
		return keyAndChain, nil
	}
	return "", errors.Join(err, byDNS)
}

func issue(ctx context.Context, issuer *certmagic.ACMEIssuer, host string) (string, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return "", err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{host}}, key)
	if err != nil {
		return "", err
	}
	request, err := x509.ParseCertificateRequest(der)
	if err = errors.Join(err, issuer.PreCheck(ctx, []string{host}, false)); err != nil {
		return "", err
	}
	issued, err := issuer.Issue(ctx, request)
	if err != nil {
		return "", err
	}
	c, err := parse([]byte(string(issued.Certificate) + "\n" + keyPEM))
	if err != nil {
		return "", fmt.Errorf("the CA's certificate: %w", err)
	}
	return c.pem, nil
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
