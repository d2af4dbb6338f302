package cli

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
)

// Renew has the running daemon order a host's certificate now, and prints the result.
func Renew(ctx context.Context, setup daemon.Setup, host string, out io.Writer) error {
	client, err := newDaemonClient(setup, Query{})
	if err != nil {
		return err
	}
	reply, err := client.call(ctx, http.MethodPost, "/renew?host="+url.QueryEscape(host))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(out, reply.Body)
	return err
}
