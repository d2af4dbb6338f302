package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

// LetsEncrypt is the default directory.
const LetsEncrypt = "https://acme-v02.api.letsencrypt.org/directory"

// ACME says where certificates are ordered. It is off without an Email.
type ACME struct {
	// Client is needed with an Email.
	Client                            Client
	Email, Directory, CAFile, Profile string
	// DNSHook is the operator's command, and DNSProvider the name of a built-in provider. At most one is set.
	DNSHook, DNSProvider string
	// Resolvers, if any, replace the system's.
	Resolvers []netip.AddrPort
	// KeyID and HMAC are for external account binding, which ties the ACME account to the operator's account with the CA.
	KeyID, HMAC string
	// Nomad, if set, shares the store among replicas, in the Variables of Namespace.
	Nomad     *client.Client
	Namespace string
}

// HasDNS reports whether a host can be proved by DNS-01.
func (a ACME) HasDNS() bool { return a.DNSHook != "" || a.DNSProvider != "" }

// Client speaks ACME. Its only implementation is in package acme.
type Client interface {
	// Thumbprint returns the thumbprint of an account's key.
	Thumbprint(keyPEM string) (string, error)
	// CheckDNS returns an error if the DNS provider lacks a setting, such as its credentials. It sends nothing.
	CheckDNS(options ACME) error
	// Open returns the Authority for an account's key. It sends nothing.
	Open(options ACME, keyPEM string) (Authority, error)
}

// Authority is a CA, for one account.
type Authority interface {
	// Register returns the account's URL. It creates the account only if the CA does not know the key.
	Register(ctx context.Context) (url string, err error)
	// Obtain makes one order with one challenge, and returns the chain as PEM. Its error may be a *Failure.
	Obtain(ctx context.Context, request Request) ([]byte, error)
	// Advice asks when a certificate should be renewed (RFC 9773). AskAgainAt may be set along with an error.
	Advice(ctx context.Context, leaf *x509.Certificate) (Advice, error)
	// IsReached reports whether an HTTP challenge for a host, sent from this machine, is answered for this account.
	// The CA hears nothing of it.
	IsReached(ctx context.Context, host string) bool
	Close()
}

// Request is for one host's certificate.
type Request struct {
	AccountURL, Host string
	// CSR is in DER.
	CSR   []byte
	ByDNS bool
	// Replaces is the certificate that is being renewed, or nil.
	Replaces *x509.Certificate
}

// ErrUnknownAccount means that the CA has no account at Request.AccountURL.
var ErrUnknownAccount = errors.New("the CA does not know the account")

// Failure is the error of a failed order, with how far the order got at the CA.
type Failure struct {
	Cause error
	// WasPlaced means that the CA has created the order, which therefore counts against its rate limits.
	WasPlaced bool
	// WasNotReached means that the CA has tried the HTTP challenge, and did not get our answer.
	WasNotReached bool
	// RetryAfter is the time that the CA has named for the next try, or zero.
	RetryAfter time.Time
}

func (f *Failure) Error() string { return f.Cause.Error() }
func (f *Failure) Unwrap() error { return f.Cause }

// Advice is the window in which a CA wants a certificate renewed. It is zero if the CA has none.
type Advice struct {
	Start, End time.Time
	AskAgainAt time.Time
}

// Roots returns the certificates in CAFile as a pool. Without a CAFile it returns nil, which stands for the system's pool.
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

// isPublicCA reports whether Directory lies under the domain of a known public CA. Any other CA may be the operator's own,
// which issues certificates for private names too.
func (a ACME) isPublicCA() bool {
	directory, err := url.Parse(a.Directory)
	domains := []string{"letsencrypt.org", "zerossl.com", "pki.goog", "buypass.com", "buypass.no", "ssl.com", "actalis.com"}
	return err == nil && slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix("."+directory.Hostname(), "."+domain) })
}

// isPublicName reports whether a host lies under a public domain.
func isPublicName(host string) bool {
	host = strings.TrimPrefix(host, "*.")
	suffix, isICANN := publicsuffix.PublicSuffix(host)
	// The public suffix list also has private entries, such as duckdns.org, and these always contain a dot. For a top-level
	// domain that is not in the list, PublicSuffix returns that single label.
	isKnown := isICANN && host != suffix || !isICANN && strings.Contains(suffix, ".")
	isSpecial := strings.HasSuffix(host, ".arpa") || strings.HasSuffix(host, ".onion")
	return isKnown && !isSpecial && !strings.Contains(host, "_")
}
