// Package client speaks the part of Nomad's HTTP API that service discovery
// needs. It uses the standard library only.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	// MaxReplySize bounds one reply. A list of 10,000 services is 400 KB.
	MaxReplySize = 128 << 20
	// MaxLineSize bounds one line of the event stream. 200 services make 100 KB.
	MaxLineSize = 64 << 20

	// defaultTimeout outlasts the 5 s that Nomad takes to report that it has no leader.
	defaultTimeout = 10 * time.Second
	maxErrorSize   = 512
)

// Config says how to reach Nomad. Files are read anew for each request or
// connection, so they can be replaced at any time.
type Config struct {
	// Address is http://host:port, https://host:port or unix:///path.
	Address string
	Region  string

	Token     string
	TokenFile string

	CAFile        string
	CertFile      string
	KeyFile       string
	TLSServerName string

	// Timeout bounds each call, on top of the wait of a blocking query. Zero means 10 s.
	Timeout time.Duration
}

// Client calls one Nomad agent over at most ten connections. It is safe for concurrent use.
type Client struct {
	config Config
	base   string
	http   *http.Client
}

// New checks the address. It reads no file and sends nothing.
func New(config Config) (*Client, error) {
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	transport, base, err := newTransport(config)
	if err != nil {
		return nil, err
	}
	return &Client{config: config, base: base, http: &http.Client{
		Transport: transport,
		// A redirect would carry the token to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// CheckFiles reports whether the files that the config names can be used now.
func (c *Client) CheckFiles() error {
	_, tokenErr := c.token()
	_, tlsErr := loadTLS(c.config, "")
	return errors.Join(tokenErr, tlsErr)
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Blocking makes a query wait until Nomad's index passes Index, for at most
// Wait. The zero value does not wait.
type Blocking struct {
	Index uint64
	Wait  time.Duration
}

type replyMeta struct {
	index     uint64
	nextToken string
}

func (c *Client) token() (string, error) {
	if c.config.TokenFile == "" {
		return c.config.Token, nil
	}
	data, err := os.ReadFile(c.config.TokenFile)
	if err != nil {
		return "", fmt.Errorf("reading the token: %w", err)
	}
	words := strings.Fields(strings.TrimPrefix(string(data), "\ufeff"))
	if len(words) != 1 {
		return "", fmt.Errorf("%s must hold a token and nothing else", c.config.TokenFile)
	}
	return words[0], nil
}

// open returns a reply with status 200, whose body the caller closes.
func (c *Client) open(ctx context.Context, path string, query url.Values) (*http.Response, error) {
	token, err := c.token()
	if err != nil {
		return nil, err
	}
	if c.config.Region != "" {
		query.Set("region", c.config.Region)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "haproxy-nomad")
	if token != "" {
		request.Header.Set("X-Nomad-Token", token)
	}
	reply, err := c.http.Do(request)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		return nil, fmt.Errorf("reaching Nomad at %s: %w", c.config.Address, err)
	}
	if reply.StatusCode != http.StatusOK {
		defer reply.Body.Close()
		// The status says enough when the body can't be read.
		body, _ := io.ReadAll(io.LimitReader(reply.Body, int64(maxErrorSize+len(token))))
		return nil, &StatusError{Code: reply.StatusCode, Message: quotable(string(body), token)}
	}
	return reply, nil
}

func get[T any](ctx context.Context, c *Client, path string, query url.Values, blocking Blocking) (T, replyMeta, error) {
	var result T
	if blocking.Index > 0 && blocking.Wait > 0 {
		query.Set("index", strconv.FormatUint(blocking.Index, 10))
		query.Set("wait", strconv.FormatInt(blocking.Wait.Milliseconds(), 10)+"ms")
	}
	// Nomad adds up to a sixteenth of the wait as jitter.
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout+blocking.Wait+blocking.Wait/16)
	defer cancel()
	reply, err := c.open(ctx, path, query)
	if err != nil {
		return result, replyMeta{}, err
	}
	defer reply.Body.Close()

	meta := replyMeta{nextToken: reply.Header.Get("X-Nomad-NextToken")}
	if meta.index, err = strconv.ParseUint(reply.Header.Get("X-Nomad-Index"), 10, 64); err != nil {
		return result, meta, fmt.Errorf("%w: no X-Nomad-Index header from %s", ErrBadReply, c.config.Address)
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, MaxReplySize+1))
	if err != nil {
		return result, meta, fmt.Errorf("reading Nomad's reply: %w", err)
	}
	if len(body) > MaxReplySize {
		return result, meta, fmt.Errorf("%w: larger than %d MiB", ErrBadReply, MaxReplySize>>20)
	}
	if err := json.Unmarshal(body, &result); err != nil {
		return result, meta, fmt.Errorf("%w: %w", ErrBadReply, err)
	}
	return result, meta, nil
}
