// Package api serves the REST API, the status page and the probes as one
// http.Handler. The specification package describes the routes.
package api

import (
	"context"
	"net/http"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/models"
	"github.com/haproxynomad/haproxy-nomad/specification"
)

// Provider holds the sources. Its methods are called concurrently. An error
// that wraps models.ErrNotFound, ErrConflict or ErrInvalid becomes 404, 409 or
// 422; any other becomes 500.
type Provider interface {
	// Sources returns every source with its defaults. The handler removes the tokens.
	Sources() []models.Nomad
	// Source returns one source, as Sources does.
	Source(id string) (models.Nomad, error)
	// Create gives a valid source an id, and stores it before it returns.
	Create(source models.Nomad) (models.Nomad, error)
	// Replace stores a valid source under an existing id. An empty SecretID keeps the stored token, unless the source names a
	// new address.
	Replace(id string, source models.Nomad) (models.Nomad, error)
	// Delete removes a source.
	Delete(id string) error
	// Status reports on a source.
	Status(ctx context.Context, id string) (models.NomadStatus, error)
	// Ready returns nil if the provider is ready, and otherwise the reason. /readyz shows that reason without a login.
	Ready() error
}

// Options configures the handler. Only Provider is required.
type Options struct {
	Provider Provider
	// Authenticate checks Basic credentials. If it is nil, nobody gets in.
	Authenticate func(user, password string) bool
	// SkipAuth lets every request in, for a host that has authenticated it already.
	SkipAuth bool
	// FilesDir is the directory under which a source's files must lie. Keep other secrets out of it: anyone who may write
	// sources can have these files sent to any address. If it is empty, a source that names a file is refused.
	FilesDir string
	// Metrics serves /metrics. If it is nil, that path is 404.
	Metrics http.Handler
	// Explain serves /v3/explain. Its errors become statuses as Provider's errors do. If it is nil, that path is 404.
	Explain func(ctx context.Context, url string) ([]models.Explanation, error)
	// Logger gets changes, failures and refused logins. It defaults to logrus's standard logger.
	Logger logrus.FieldLogger
}

type server struct {
	Options
	mux           *http.ServeMux
	crossOrigin   *http.CrossOriginProtection
	specification func() ([]byte, error)
}

// New returns the handler. To mount it under a prefix, use http.StripPrefix.
// TLS and time limits are left to the caller's http.Server.
func New(options Options) http.Handler {
	if options.Logger == nil {
		options.Logger = logrus.StandardLogger()
	}
	s := &server{
		Options:       options,
		mux:           http.NewServeMux(),
		crossOrigin:   http.NewCrossOriginProtection(),
		specification: sync.OnceValues(specification.JSON),
	}
	s.addRoutes()
	return s
}
