package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
)

// Release asks the running daemon to free a host or route that is still claimed by services without any instance.
func Release(ctx context.Context, setup daemon.Setup, route string, out io.Writer) error {
	client, err := newDaemonClient(setup, Query{})
	if err != nil {
		return err
	}
	reply, err := client.call(ctx, http.MethodPost, "/release?route="+url.QueryEscape(route))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = fmt.Fprintln(out, "Released", route)
	return err
}
