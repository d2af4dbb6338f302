package cli

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Query says how to ask a daemon, and how to print its answer.
type Query struct {
	JSON     bool   `help:"Print JSON."`
	User     string `help:"Ask the REST API at --host and --port as this user, not the socket in --state-dir."`
	Password string `help:"That user's password."`
}

// daemonClient reaches the running daemon.
type daemonClient struct {
	http.Client
	base, user, password string
}

func newDaemonClient(setup daemon.Setup, query Query) (*daemonClient, error) {
	transport := &http.Transport{}
	c := &daemonClient{http.Client{Transport: transport, Timeout: 30 * time.Second}, "http://" + setup.RESTAddress(), query.User, query.Password}
	switch {
	case c.user == "":
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", setup.StatusSocket())
		}
	case setup.TLSCertificate != "":
		pem, err := os.ReadFile(setup.TLSCertificate)
		if err != nil {
			return nil, err
		}
		// The client trusts only the daemon's own certificate file.
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
		c.base = "https://" + setup.RESTAddress()
	}
	return c, nil
}

// call returns a reply with status 200, whose body the caller closes.
func (c *daemonClient) call(ctx context.Context, method, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, nil)
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(c.user, c.password)
	reply, err := c.Do(request)
	if dial, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("no daemon answers (%w): is it running, with this --state-dir and as this user? Or pass --user and --password to ask --host and --port", dial)
	} else if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK {
		defer reply.Body.Close()
		// The status says enough when the body can't be read.
		text, _ := io.ReadAll(io.LimitReader(reply.Body, 8192))
		return nil, fmt.Errorf("the daemon answered %s: %s", reply.Status, bytes.TrimSpace(text))
	}
	return reply, nil
}

func fetch[T any](ctx context.Context, c *daemonClient, path string) (result T, err error) {
	reply, err := c.call(ctx, http.MethodGet, "/v3"+path)
	if err != nil {
		return result, err
	}
	defer reply.Body.Close()
	return result, json.NewDecoder(reply.Body).Decode(&result)
}

func (c *daemonClient) statuses(ctx context.Context) ([]models.NomadStatus, error) {
	const collection = "/service_discovery/nomad"
	sources, err := fetch[[]models.Nomad](ctx, c, collection)
	statuses := make([]models.NomadStatus, len(sources))
	for i := 0; i < len(sources) && err == nil; i++ {
		statuses[i], err = fetch[models.NomadStatus](ctx, c, collection+"/"+sources[i].ID+"/status")
	}
	return statuses, err
}

func writeJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
