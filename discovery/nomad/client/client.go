// Package client speaks the part of Nomad's HTTP API that service discovery
// needs. It uses the standard library only.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/agentconn"
)

const (
	// MaxReplySize bounds one reply. A list of 10,000 services is 400 KB.
	MaxReplySize = 128 << 20
	// MaxLineSize bounds one line of the event stream. 200 services make 100 KB.
	MaxLineSize = 64 << 20

	// defaultTimeout outlasts the 5 s that Nomad takes to report that it has no leader.
	defaultTimeout = 10 * time.Second
)

// Config says how to reach Nomad. Files are read anew for each request or
// connection, so they can be replaced at any time.
type Config struct {
	// Address is http://host:port, https://host:port or unix:///path.
	Address string
	Region  string

	Token     string
	TokenFile string

	// CAFile may also be a folder of such files.
	CAFile        string
	CertFile      string
	KeyFile       string
	TLSServerName string
	// SkipVerify accepts any certificate.
	SkipVerify bool
	// HTTPAuth is "user:password" for a proxy in front of Nomad.
	HTTPAuth string

	// Timeout bounds each call, on top of the wait of a blocking query. Zero means 10 s.
	Timeout time.Duration
}

// Client calls one Nomad agent at a time. Ordinary reads share ten connections. Event streams and other calls that may take
// long use a separate pool. It is safe for concurrent use.
type Client struct {
	config Config
	// failover is a pointer so that Client is comparable and safe to copy, which its public API promises.
	*failover
}

// failover holds the agents of one cluster, and which of them is in use.
type failover struct {
	agents []*agent
	tenure atomic.Pointer[tenure]
	// choosing is held while reconsider looks for an agent that works.
	choosing sync.Mutex
}

// New returns a client for one agent. It validates the address, but reads no file and sends no request.
func New(config Config) (*Client, error) { return NewWithFallbacks(config, nil) }

// NewWithFallbacks is like New, but takes the addresses of further agents of the same cluster. The client switches to another
// agent when a request gets no reply. While KeepWatch runs, it also switches away from an agent that hangs.
func NewWithFallbacks(config Config, fallbacks []string) (*Client, error) {
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	c := &Client{config: config, failover: &failover{}}
	for _, address := range append([]string{config.Address}, fallbacks...) {
		config.Address = address
		a, err := newAgent(config)
		if err != nil {
			return nil, err
		}
		c.agents = append(c.agents, a)
	}
	c.tenure.Store(newTenure(c.agents[0], ""))
	return c, nil
}

// CheckFiles returns an error if the token file or a TLS file in the config can't be used at this moment.
func (c *Client) CheckFiles() error {
	_, tokenErr := c.token()
	_, tlsErr := c.config.tls().Load("")
	return errors.Join(tokenErr, tlsErr)
}

// Close drops the idle connections.
func (c *Client) Close() {
	for _, a := range c.agents {
		a.closeIdle()
	}
}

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
	return agentconn.Token(c.config.Token, c.config.TokenFile)
}

// open sends a GET request to agent a, using the HTTP client over. Any status but 200 is an error. The caller closes the body.
func (c *Client) open(ctx context.Context, a *agent, over *http.Client, path string, query url.Values) (*http.Response, error) {
	return c.send(ctx, a, over, http.MethodGet, path, query, nil)
}

func (c *Client) send(ctx context.Context, a *agent, over *http.Client, method, path string, query url.Values, body []byte) (*http.Response, error) {
	token, err := c.token()
	if err != nil {
		return nil, err
	}
	if c.config.Region != "" {
		query.Set("region", c.config.Region)
	}
	request, err := http.NewRequestWithContext(ctx, method, a.base+path+"?"+query.Encode(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	password := agentconn.SetHeaders(request, "X-Nomad-Token", token, c.config.HTTPAuth)
	reply, err := over.Do(request)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		return nil, fmt.Errorf("reaching Nomad at %s: %w", a.address, err)
	}
	if reply.StatusCode != http.StatusOK {
		defer reply.Body.Close()
		return nil, &StatusError{Code: reply.StatusCode, Message: agentconn.ErrorText(reply, token, password)}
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
	reply, err := c.openAnywhere(ctx, (*agent).forReads, path, query)
	if err != nil {
		return result, replyMeta{}, err
	}
	defer reply.Body.Close()

	meta := replyMeta{nextToken: reply.Header.Get("X-Nomad-NextToken")}
	if meta.index, err = strconv.ParseUint(reply.Header.Get("X-Nomad-Index"), 10, 64); err != nil {
		return result, meta, fmt.Errorf("%w: no X-Nomad-Index header from %s", ErrBadReply, c.Address())
	}
	result, err = decode[T](reply.Body)
	return result, meta, err
}

// getAside sends a GET request on the aside pool, for an endpoint whose reply has no index. If a is nil, it asks the agent in
// use. It does not fail over to another agent.
func getAside[T any](ctx context.Context, c *Client, a *agent, path string, query url.Values) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	a = cmp.Or(a, c.tenure.Load().agent)
	reply, err := c.open(ctx, a, a.aside, path, query)
	if err != nil {
		return result, err
	}
	defer reply.Body.Close()
	return decode[T](reply.Body)
}

func decode[T any](reply io.Reader) (result T, err error) {
	body, err := io.ReadAll(io.LimitReader(reply, MaxReplySize+1))
	if err != nil {
		return result, fmt.Errorf("reading Nomad's reply: %w", err)
	}
	if len(body) > MaxReplySize {
		return result, fmt.Errorf("%w: larger than %d MiB", ErrBadReply, MaxReplySize>>20)
	}
	if err := json.Unmarshal(body, &result); err != nil {
		return result, fmt.Errorf("%w: %w", ErrBadReply, err)
	}
	return result, nil
}
