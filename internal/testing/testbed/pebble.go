package testbed

import (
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
)

// Pebble is an ACME server with a DNS server of its own, in which every name is 127.0.0.1.
type Pebble struct {
	*Process
	t  T
	ca *CA
	// Directory is its URL, and CAFile verifies that. DNSControl is the URL at which TXT records are set.
	Directory, CAFile, DNSControl string
	management, dns, configFile   string
}

// PebbleOptions configure a Pebble.
type PebbleOptions struct {
	// HTTPPort is where it looks for the answers to its challenges.
	HTTPPort int
	Validity time.Duration
	Refuses  []string
	// AccountKeys, if any, make external account binding a must.
	AccountKeys map[string]string
}

// NewPebble starts only the DNS server.
func NewPebble(t T, options PebbleOptions) *Pebble {
	t.Helper()
	listen, control := Loopback(Port(t)), Loopback(Port(t))
	p := &Pebble{
		t: t, ca: NewCA(t), Directory: "https://" + listen + "/dir", DNSControl: "http://" + control,
		management: Loopback(Port(t)), dns: Loopback(Port(t)), configFile: filepath.Join(Dir(t), "pebble.json"),
	}
	p.CAFile = p.ca.File
	certificate, key := p.ca.Issue("localhost")
	config, err := json.Marshal(map[string]map[string]any{"pebble": {
		"listenAddress": listen, "managementListenAddress": p.management, "certificate": certificate, "privateKey": key,
		"httpPort": options.HTTPPort, "tlsPort": Port(t), "certificateValidityPeriod": int(options.Validity.Seconds()), "domainBlocklist": options.Refuses,
		"externalAccountBindingRequired": len(options.AccountKeys) > 0, "externalAccountMACKeys": options.AccountKeys,
	}})
	Must(t, err)
	WriteFile(t, p.configFile, string(config))
	Start(t, exec.Command(Program(t, "PEBBLE_BIN", "pebble")+"-challtestsrv",
		"-defaultIPv4", "127.0.0.1", "-defaultIPv6", "", "-dns01", p.dns, "-http01", "", "-https01", "", "-tlsalpn01", "", "-management", control))
	Eventually(t, "the DNS server answers", func() error { _, err := p.get(p.DNSControl); return err })
	return p
}

// Start starts the ACME server, and returns what trusts its certificates.
func (p *Pebble) Start() *tls.Config {
	p.t.Helper()
	cmd := exec.Command(Program(p.t, "PEBBLE_BIN", "pebble"), "-config", p.configFile, "-dnsserver", p.dns)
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
