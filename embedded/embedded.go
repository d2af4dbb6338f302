// Package embedded starts Nomad service discovery inside a host program, such as
// the HAProxy Data Plane API, in one call.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
)

// Options describe the host. Give it either Host or Target.
type Options struct {
	// ConfigFile is the host's own config file, and Nomads the block that it read there.
	ConfigFile string
	Nomads     *configuration.Nomads
	// StateDir is an existing folder for the sources made over REST.
	StateDir string

	// Host is for a host on client-native v5. Its RoutesMap defaults to nomad.map in StateDir.
	Host native.HostOptions
	// Target is for any other host.
	Target nomad.Target

	// Authenticate checks Basic credentials. If it is nil, nobody gets in.
	Authenticate func(user, password string) bool
	// ReloadDelay is the least time between two reloads.
	ReloadDelay time.Duration
	// Logger defaults to logrus's standard logger.
	Logger logrus.FieldLogger
}

// Discovery is a provider that runs, with its REST routes.
type Discovery struct {
	Provider *nomad.Provider
	routes   http.Handler
	cancel   func()
	stopped  chan struct{}
}

// Start runs the sources of the host's block, and those made over REST, until ctx ends or Stop is called.
func Start(ctx context.Context, options Options) (*Discovery, error) {
	if options.StateDir == "" {
		return nil, errors.New("embedded: Options.StateDir is required")
	}
	if options.Logger == nil {
		options.Logger = logrus.StandardLogger()
	}
	sources, err := options.Nomads.Sources(options.ConfigFile)
	if err != nil {
		return nil, err
	}
	if options.Target == nil {
		options.Host.RoutesMap = cmp.Or(options.Host.RoutesMap, filepath.Join(options.StateDir, "nomad.map"))
		if options.Target, err = native.NewHosted(options.Host); err != nil {
			return nil, err
		}
	}
	provider, err := nomad.New(nomad.Options{
		Target: options.Target, Store: configuration.NewStore(options.StateDir), ReloadDelay: options.ReloadDelay, Logger: options.Logger,
	})
	if err != nil {
		return nil, err
	}
	if err := provider.SetFileSources(cmp.Or(options.ConfigFile, "the host's configuration"), sources); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	d := &Discovery{
		Provider: provider, cancel: cancel, stopped: make(chan struct{}),
		routes: api.New(api.Options{Provider: provider, Authenticate: options.Authenticate, Logger: options.Logger}),
	}
	go func() {
		defer close(d.stopped)
		if err := provider.Run(ctx); err != nil {
			options.Logger.WithError(err).Error("Nomad service discovery has stopped")
		}
	}()
	return d, nil
}

// Wrap returns a handler that serves /v2 and /v3/service_discovery/nomad, and passes all else to the host's.
func (d *Discovery) Wrap(host http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := r.URL.Path + "/"
		if strings.HasPrefix(path, "/v2/service_discovery/nomad/") || strings.HasPrefix(path, "/v3/service_discovery/nomad/") {
			d.routes.ServeHTTP(w, r)
		} else {
			host.ServeHTTP(w, r)
		}
	})
}

// Stop ends the provider, and returns once it has stored what was pending. Call it before the host exits.
func (d *Discovery) Stop() {
	d.cancel()
	<-d.stopped
}
