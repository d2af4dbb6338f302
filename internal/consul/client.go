// Package consul speaks the part of Consul's HTTP API that tells where Nomad's jobs have registered. It uses the standard library only.
package consul

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/agentconn"
)

const (
	// maxConnections is far below the 100 or more that Consul allows one address.
	maxConnections = 6
	// timeout outlasts the 7 s that Consul takes to report that it has no leader.
	timeout      = 10 * time.Second
	maxReplySize = 128 << 20
)

// Rights holds the ACL rules that a token needs, for use in messages.
const Rights = `service_prefix "" { policy = "read" } and node_prefix "" { policy = "read" }`

// ErrDenied means that Consul does not know the token. A known token that lacks rights gets no error: Consul silently leaves
// out what the token may not read.
var ErrDenied = errors.New("Consul refuses the token") //nolint:staticcheck // Consul is a name.

// Config says how to reach an agent.
type Config struct {
	// Address is http://host:port, https://host:port or unix:///path.
	Address          string
	Token, TokenFile string
	// HTTPAuth is "user:password" for a proxy in front of Consul.
	HTTPAuth string
	TLS      agentconn.TLS
}

// Client calls one Consul agent. It is safe for concurrent use.
type Client struct {
	config Config
	base   string
	http   *http.Client
}

// New returns a client. It validates the address, but reads no file and sends no request.
func New(config Config) (*Client, error) {
	transport, base, err := agentconn.NewTransport(config.Address, config.TLS, timeout, maxConnections)
	if err != nil {
		return nil, fmt.Errorf("the Consul address: %w", err)
	}
	return &Client{config, base, agentconn.NewClient(transport)}, nil
}

// Address returns the address of the agent.
func (c *Client) Address() string { return c.config.Address }

// CheckFiles returns an error if the token file or a TLS file in the config can't be used at this moment.
func (c *Client) CheckFiles() error {
	_, tokenErr := agentconn.Token(c.config.Token, c.config.TokenFile)
	_, tlsErr := c.config.TLS.Load("")
	return errors.Join(tokenErr, tlsErr)
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Blocking makes a query wait until Consul's index passes Index, for at most Wait. The zero value does not wait.
type Blocking struct {
	Index uint64
	Wait  time.Duration
}

// Services returns each service name with the tags of all its instances, and Consul's index.
func (c *Client) Services(ctx context.Context, blocking Blocking) (map[string][]string, uint64, error) {
	return get[map[string][]string](ctx, c, "/v1/catalog/services", blocking)
}

// CriticalChecks returns the critical checks of all services and nodes, and Consul's index.
func (c *Client) CriticalChecks(ctx context.Context, blocking Blocking) ([]Check, uint64, error) {
	return get[[]Check](ctx, c, "/v1/health/state/critical", blocking)
}

// Instances returns all instances of a service name, healthy or not.
func (c *Client) Instances(ctx context.Context, name string) ([]Instance, error) {
	instances, _, err := get[[]Instance](ctx, c, "/v1/health/service/"+url.PathEscape(name), Blocking{})
	// Consul ignores the case of a name, and Nomad does not.
	return slices.DeleteFunc(instances, func(i Instance) bool { return i.Service.Name != name }), err
}

// ShowsNode reports whether a node is in Consul's catalog and the token may read it. It asks for the node's checks, since every
// node with an agent has at least one.
func (c *Client) ShowsNode(ctx context.Context, name string) (bool, error) {
	checks, _, err := get[[]Check](ctx, c, "/v1/health/node/"+url.PathEscape(name), Blocking{})
	return len(checks) > 0, err
}

func get[T any](ctx context.Context, c *Client, path string, blocking Blocking) (result T, index uint64, err error) {
	if blocking.Index > 0 {
		path += fmt.Sprintf("?index=%d&wait=%dms", blocking.Index, blocking.Wait.Milliseconds())
	}
	// Consul adds up to a sixteenth of the wait as jitter.
	ctx, cancel := context.WithTimeout(ctx, timeout+blocking.Wait+blocking.Wait/16)
	defer cancel()
	reply, err := c.open(ctx, path)
	if err != nil {
		return result, 0, err
	}
	defer reply.Body.Close()
	if index, err = strconv.ParseUint(reply.Header.Get("X-Consul-Index"), 10, 64); err != nil {
		return result, 0, fmt.Errorf("the reply from %s has no X-Consul-Index, so it is not Consul's", c.config.Address)
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReplySize))
	if err == nil {
		err = json.Unmarshal(body, &result)
	}
	if err != nil {
		return result, 0, fmt.Errorf("reading Consul's reply, of at most %d MiB: %w", maxReplySize>>20, err)
	}
	return result, index, nil
}

// open returns a reply with status 200, whose body the caller closes.
func (c *Client) open(ctx context.Context, path string) (*http.Response, error) {
	token, err := agentconn.Token(c.config.Token, c.config.TokenFile)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+path, nil)
	if err != nil {
		return nil, err
	}
	password := agentconn.SetHeaders(request, "X-Consul-Token", token, c.config.HTTPAuth)
	reply, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("reaching Consul at %s: %w", c.config.Address, errors.Unwrap(err))
	}
	if reply.StatusCode == http.StatusOK {
		return reply, nil
	}
	defer reply.Body.Close()
	message := agentconn.ErrorText(reply, token, password)
	if reply.StatusCode == http.StatusForbidden || reply.StatusCode == http.StatusUnauthorized {
		return nil, fmt.Errorf("%w: %s", ErrDenied, message)
	}
	return nil, fmt.Errorf("Consul answered %d: %s", reply.StatusCode, message) //nolint:staticcheck // Consul is a name.
}
