// Package agentconn holds what the Nomad and Consul clients share: connecting to an agent, reading its token, and keeping that
// token out of errors. It uses the standard library only. Files are read anew for each request or connection, so they can be
// replaced at any time.
package agentconn

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"
)

// TLS holds the settings for verifying an agent's certificate, and the client certificate that we present to it.
type TLS struct {
	// CAFile may also be a folder of such files.
	CAFile, CertFile, KeyFile, ServerName string
	SkipVerify                            bool
}

// NewTransport returns the transport for an agent's address, and the base URL for requests over that transport.
func NewTransport(address string, settings TLS, timeout time.Duration, maxConnections int) (*http.Transport, string, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, "", err
	}
	dialer := &net.Dialer{Timeout: timeout, KeepAlive: 15 * time.Second}
	transport := &http.Transport{
		DialContext:         dialer.DialContext,
		MaxConnsPerHost:     maxConnections,
		MaxIdleConnsPerHost: maxConnections,
		IdleConnTimeout:     90 * time.Second,
		// Setting up gzip costs an agent a millisecond for each reply, which is four times the read itself.
		DisableCompression: true,
	}
	switch {
	case parsed.Scheme == "unix" && parsed.Path != "":
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", parsed.Path)
		}
		return transport, "http://localhost", nil
	case parsed.Scheme == "http" && parsed.Host != "":
	case parsed.Scheme == "https" && parsed.Host != "":
		transport.DialTLSContext = func(ctx context.Context, network, target string) (net.Conn, error) {
			config, err := settings.Load(parsed.Hostname())
			if err != nil {
				return nil, err
			}
			return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, network, target)
		}
	default:
		return nil, "", errors.New("it must be http://host, https://host or unix:///path")
	}
	return transport, parsed.Scheme + "://" + parsed.Host, nil
}

// NewClient returns an HTTP client that follows no redirect, since a redirect could carry the token to another host.
func NewClient(transport *http.Transport) *http.Client {
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// Load reads the CA and the client certificate, and returns the TLS config for a connection to host.
func (t TLS) Load(host string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cmp.Or(t.ServerName, host), InsecureSkipVerify: t.SkipVerify}
	if t.CAFile != "" {
		pem, err := readCAs(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading the CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate %s: %w", t.CertFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// readCAs returns the content of a file, or the joined content of all files under a folder.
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

// Token returns the token that it reads from file. If file is "", it returns given.
func Token(given, file string) (string, error) {
	if file == "" {
		return given, nil
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("reading the token: %w", err)
	}
	words := strings.Fields(strings.TrimPrefix(string(data), "\ufeff"))
	if len(words) != 1 {
		return "", fmt.Errorf("%s must hold a token and nothing else", file)
	}
	return words[0], nil
}

// MaxQuoteSize bounds what an error quotes of a reply.
const MaxQuoteSize = 512

// Quotable makes text from an agent safe to quote in an error: it masks the secrets, and reduces the text to one short line.
func Quotable(text string, secrets ...string) string {
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "<token>")
		}
	}
	text = strings.ToValidUTF8(text[:min(len(text), MaxQuoteSize)], "")
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

// SetHeaders sets a request's User-Agent and credentials. httpAuth is "user:password". Both token and httpAuth may be empty.
// It returns the password, which the caller must keep out of its error messages.
func SetHeaders(request *http.Request, tokenHeader, token, httpAuth string) (password string) {
	request.Header.Set("User-Agent", "haproxy-nomad")
	if token != "" {
		request.Header.Set(tokenHeader, token)
	}
	user, password, _ := strings.Cut(httpAuth, ":")
	if user != "" {
		request.SetBasicAuth(user, password)
	}
	return password
}

// ErrorText reads the start of an error reply's body, and makes it safe to quote in a message.
func ErrorText(reply *http.Response, token, password string) string {
	// Read far more than is quoted. A secret that the read cuts in two would not be recognised, and masking shortens the text.
	const readLimit = 64 << 10
	// The status says enough when the body can't be read.
	body, _ := io.ReadAll(io.LimitReader(reply.Body, readLimit))
	return Quotable(string(body), token, password)
}
