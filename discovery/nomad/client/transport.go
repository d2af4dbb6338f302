package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

// Together these stay well below the 100 connections that Nomad allows one address.
const (
	maxConnections      = 10
	maxAsideConnections = 40
)

// agent is the way to one Nomad agent.
type agent struct {
	address, base string
	// aside carries what may last long: streams, and questions to nodes.
	reads, aside *http.Client
}

func newAgent(config Config) (*agent, error) {
	reads, base, err := newTransport(config)
	if err != nil {
		return nil, err
	}
	aside := reads.Clone()
	aside.MaxConnsPerHost = maxAsideConnections
	// A redirect would carry the token to another host.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &agent{config.Address, base, &http.Client{Transport: reads, CheckRedirect: stay}, &http.Client{Transport: aside, CheckRedirect: stay}}, nil
}

func (a *agent) forReads() *http.Client   { return a.reads }
func (a *agent) forStreams() *http.Client { return a.aside }

func (a *agent) closeIdle() {
	a.reads.CloseIdleConnections()
	a.aside.CloseIdleConnections()
}

// newTransport returns the transport for a config, and the start of its URLs.
func newTransport(config Config) (*http.Transport, string, error) {
	address, err := url.Parse(config.Address)
	if err != nil {
		return nil, "", fmt.Errorf("the Nomad address: %w", err)
	}
	dialer := &net.Dialer{Timeout: config.Timeout, KeepAlive: 15 * time.Second}
	transport := &http.Transport{
		DialContext:         dialer.DialContext,
		MaxConnsPerHost:     maxConnections,
		MaxIdleConnsPerHost: maxConnections,
		IdleConnTimeout:     90 * time.Second,
		// Setting up gzip costs Nomad a millisecond for each reply, which is four times the read itself.
		DisableCompression: true,
	}
	switch {
	case address.Scheme == "unix" && address.Path != "":
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", address.Path)
		}
		return transport, "http://localhost", nil
	case address.Scheme == "http" && address.Host != "":
	case address.Scheme == "https" && address.Host != "":
		transport.DialTLSContext = func(ctx context.Context, network, target string) (net.Conn, error) {
			settings, err := loadTLS(config, address.Hostname())
			if err != nil {
				return nil, err
			}
			return (&tls.Dialer{NetDialer: dialer, Config: settings}).DialContext(ctx, network, target)
		}
	default:
		return nil, "", fmt.Errorf("the Nomad address %q must be http://host, https://host or unix:///path", config.Address)
	}
	return transport, address.Scheme + "://" + address.Host, nil
}

func loadTLS(config Config, host string) (*tls.Config, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cmp.Or(config.TLSServerName, host), InsecureSkipVerify: config.SkipVerify}
	if config.CAFile != "" {
		pem, err := readCAs(config.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading the CA: %w", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", config.CAFile)
		}
	}
	if config.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate %s: %w", config.CertFile, err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return settings, nil
}

// readCAs gives a file's content, or that of all files under a folder.
func readCAs(path string) (pem []byte, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return os.ReadFile(path)
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, _ fs.DirEntry, err error) error {
		// What can't be read as a file, such as a folder or a dead link, holds no CA.
		content, _ := os.ReadFile(filepath.Join(path, name))
		pem = append(append(pem, content...), '\n')
		return err
	})
	return pem, err
}
