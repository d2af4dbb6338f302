package testbed

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/acme"
)

// Pebble is an ACME server with a DNS server of its own, in which every name is 127.0.0.1.
type Pebble struct {
	*Process
	t  T
	ca *CA
	// Directory is its URL, and CAFile verifies that. DNSControl is the URL at which TXT records are set.
	Directory, CAFile, DNSControl string
	// DNS is the address of its DNS server.
	DNS                             string
	program, management, configFile string
}

// PebbleOptions configure a Pebble.
type PebbleOptions struct {
	// HTTPPort is where it looks for the answers to its challenges.
	HTTPPort int
	Validity time.Duration
	Refuses  []string
	// AccountKeys, if any, make external account binding a must.
	AccountKeys map[string]string
	// Profiles, if any, are lifetimes by name. They take the Pebble of NEW_PEBBLE_BIN, which also gives advice on renewals.
	Profiles map[string]time.Duration
	// Resolver, if set, is asked in place of its own DNS server.
	Resolver string
}

// NewPebble starts only the DNS server.
func NewPebble(t T, options PebbleOptions) *Pebble {
	t.Helper()
	listen, control := Loopback(Port(t)), Loopback(Port(t))
	p := &Pebble{
		t: t, ca: NewCA(t), Directory: "https://" + listen + "/dir", DNSControl: "http://" + control,
		management: Loopback(Port(t)), DNS: Loopback(Port(t)), configFile: filepath.Join(Dir(t), "pebble.json"),
	}
	p.CAFile = p.ca.File
	p.program = Program(t, "PEBBLE_BIN", "pebble")
	profiles := map[string]map[string]int{}
	for name, lifetime := range options.Profiles {
		profiles[name] = map[string]int{"validityPeriod": int(lifetime.Seconds())}
		p.program = Program(t, "NEW_PEBBLE_BIN", "pebble-2.10")
	}
	certificate, key := p.ca.Issue("localhost")
	config, err := json.Marshal(map[string]map[string]any{"pebble": {
		"listenAddress": listen, "managementListenAddress": p.management, "certificate": certificate, "privateKey": key,
		"httpPort": options.HTTPPort, "tlsPort": Port(t), "certificateValidityPeriod": int(options.Validity.Seconds()), "domainBlocklist": options.Refuses,
		"externalAccountBindingRequired": len(options.AccountKeys) > 0, "externalAccountMACKeys": options.AccountKeys,
		"profiles": profiles, "retryAfter": map[string]int{"authz": 1, "order": 1},
	}})
	Must(t, err)
	WriteFile(t, p.configFile, string(config))
	if options.Resolver != "" {
		p.DNS = options.Resolver
		return p
	}
	Start(t, exec.Command(Program(t, "PEBBLE_BIN", "pebble")+"-challtestsrv",
		"-defaultIPv4", "127.0.0.1", "-defaultIPv6", "", "-dns01", p.DNS, "-http01", "", "-https01", "", "-tlsalpn01", "", "-management", control))
	Eventually(t, "the DNS server answers", func() error { _, err := p.get(p.DNSControl); return err })
	return p
}

// Start starts the ACME server, and returns what trusts its certificates.
func (p *Pebble) Start() *tls.Config {
	p.t.Helper()
	cmd := exec.Command(p.program, "-config", p.configFile, "-dnsserver", p.DNS)
	cmd.Env = Environment("PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0", "PEBBLE_AUTHZREUSE=0")
	p.Process = Start(p.t, cmd)
	trust := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	Eventually(p.t, "Pebble answers", func() error {
		root, err := p.get("https://" + p.management + "/roots/0")
		if err != nil || !trust.RootCAs.AppendCertsFromPEM(root) {
			return fmt.Errorf("no root certificate: %w", err)
		}
		_, err = p.get(p.Directory)
		return err
	})
	return trust
}

func (p *Pebble) get(url string) ([]byte, error) {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: p.ca.Config("client"), DisableKeepAlives: true}, Timeout: Patience}
	reply, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	return io.ReadAll(reply.Body)
}

// Orders counts the orders that it has taken.
func (p *Pebble) Orders() int { return strings.Count(p.Log(), "Added order ") }

// DaemonFlags make the daemon order from it. They also keep the daemon's own look-ups on this machine.
func (p *Pebble) DaemonFlags() []string {
	return []string{"--acme-email", "ops@example.com", "--acme-directory", p.Directory, "--acme-ca-file", p.CAFile, "--acme-resolvers", p.DNS}
}

// Point has a host lead to an address.
func (p *Pebble) Point(host, ip string) {
	p.t.Helper()
	for _, action := range []string{"clear-a", "add-a"} {
		reply, err := http.Post(p.DNSControl+"/"+action, "application/json", strings.NewReader(fmt.Sprintf(`{"host": %q, "addresses": [%q]}`, host+".", ip)))
		Must(p.t, err)
		Must(p.t, reply.Body.Close())
	}
}

// Revoke revokes a certificate by its own key, as whoever has found that key would.
func (p *Pebble) Revoke(pair tls.Certificate) {
	p.t.Helper()
	client := acme.Client{DirectoryURL: p.Directory, HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: p.ca.Config("client"), DisableKeepAlives: true}}}
	key, _ := pair.PrivateKey.(crypto.Signer)
	client.Key = key
	Must(p.t, client.RevokeCert(context.Background(), key, pair.Certificate[0], acme.CRLReasonKeyCompromise))
}
