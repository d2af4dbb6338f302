package dataplane

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

const (
	shortTimeout = 10 * time.Second
	longTimeout  = 90 * time.Second
	shortReply   = 1 << 20
	longReply    = haproxycfg.MaxFileSize
)

// client makes single requests to the API.
type client struct {
	http           *http.Client
	base           string
	user, password string
	// fixed is the version that the URL names, if any.
	fixed    dialect
	detected atomic.Int32
}

func newClient(options Options) (*client, error) {
	// No error quotes the URL, which may hold a password.
	address, err := url.Parse(options.URL)
	switch {
	case err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https":
		return nil, errors.New("the Data Plane API's URL must look like http://host:5555 or https://host:5555")
	case address.User != nil || address.RawQuery != "" || address.Fragment != "":
		return nil, errors.New("the Data Plane API's URL must hold no credentials, query or fragment")
	case options.CAFile != "" && address.Scheme != "https":
		return nil, errors.New("a CA file for the Data Plane API needs an https URL")
	}
	roots, err := readRoots(options.CAFile)
	if err != nil {
		return nil, err
	}
	c := &client{user: options.User, password: options.Password, http: &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: shortTimeout}).DialContext,
			TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			TLSHandshakeTimeout: shortTimeout,
			MaxIdleConnsPerHost: 4,
			// This is shorter than the API's own idle timeout, so that no write is sent on a
			// connection that the API is closing.
			IdleConnTimeout: 5 * time.Second,
		},
	}}
	c.base, c.fixed = cutDialect(strings.TrimRight(address.String(), "/"))
	return c, nil
}

func readRoots(caFile string) (*x509.CertPool, error) {
	if caFile == "" {
		return nil, nil
	}
	data, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("reading the Data Plane API's CA file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	return roots, nil
}

// request is one call. Its path lies under /services/haproxy/ and is escaped.
type request struct {
	method, path string
	query        url.Values
	contentType  string
	body         []byte
	actions      string
	// long marks a call whose time or reply grows with the configuration.
	long bool
}

func (r request) with(key, value string) request {
	query := url.Values{key: {value}}
	for k, v := range r.query {
		query[k] = v
	}
	r.query = query
	return r
}

func (r request) withText(text string) request {
	r.contentType, r.body = "text/plain", []byte(text)
	return r
}

func withJSON[Body any](r request, body Body) request {
	r.contentType = "application/json"
	r.body, _ = json.Marshal(body) // Models hold nothing that JSON can't.
	return r
}

// do sends a request and returns the body of a successful reply.
func (c *client) do(ctx context.Context, r request) ([]byte, error) {
	d, err := c.dialect(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := c.send(ctx, d, r)
	if hasStatus(err, http.StatusNotFound) && (r.path == versionPath || r.path == infoPath) {
		// Every version serves these paths, so a 404 means that the API was upgraded or downgraded. Detect its version again.
		c.detected.Store(0)
	}
	return reply, err
}

func (c *client) send(ctx context.Context, d dialect, r request) ([]byte, error) {
	timeout, limit := shortTimeout, int64(shortReply)
	if r.long {
		timeout, limit = longTimeout, longReply
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	target := fmt.Sprintf("%s/v%d/services/haproxy/%s", c.base, d, r.path)
	req, err := http.NewRequestWithContext(bounded, cmp.Or(r.method, http.MethodGet), target, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = r.query.Encode()
	req.SetBasicAuth(c.user, c.password)
	if r.contentType != "" {
		req.Header.Set("Content-Type", r.contentType)
	}
	if r.actions != "" {
		req.Header.Set("X-Runtime-Actions", r.actions)
	}

	response, err := c.http.Do(req)
	var body []byte
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(io.LimitReader(response.Body, limit+1))
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("%w: Data Plane API: %s", plan.ErrUnavailable, c.redact(err.Error()))
	case response.StatusCode/100 != 2:
		return nil, c.refusal(req.Method+" "+req.URL.Path, response.StatusCode, body)
	case int64(len(body)) > limit:
		return nil, fmt.Errorf("the Data Plane API's reply to %s is larger than %d MiB", r.path, limit>>20)
	}
	return body, nil
}

// fetch sends a request and decodes its reply.
func fetch[Reply any](ctx context.Context, c *client, r request) (Reply, error) {
	var reply Reply
	body, err := c.do(ctx, r)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("the Data Plane API's reply to %s: %w", r.path, err)
	}
	return reply, nil
}
