package cli

import (
	"context"
	"io"
	"net/url"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/statustext"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Status prints what the running daemon knows. If service is not empty, it prints only what concerns that service.
func Status(ctx context.Context, setup daemon.Setup, service string, query Query, out io.Writer) error {
	client, err := newDaemonClient(setup, query)
	if err != nil {
		return err
	}
	statuses, err := client.statuses(ctx)
	if err != nil {
		return err
	}
	if !query.JSON {
		return statustext.Write(out, statuses, service)
	}
	if statuses, err = statustext.Filter(statuses, service); err != nil {
		return err
	}
	return writeJSON(out, statuses)
}

// Explain prints what a request for a URL would meet.
func Explain(ctx context.Context, setup daemon.Setup, address string, query Query, out io.Writer) error {
	client, err := newDaemonClient(setup, query)
	if err != nil {
		return err
	}
	explanations, err := fetch[[]models.Explanation](ctx, client, "/explain?url="+url.QueryEscape(address))
	switch {
	case err != nil:
	case query.JSON:
		err = writeJSON(out, explanations)
	default:
		err = statustext.WriteExplanations(out, explanations)
	}
	if err == nil && !slices.ContainsFunc(explanations, func(e models.Explanation) bool { return e.Served }) {
		return ErrReported
	}
	return err
}
