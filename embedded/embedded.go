// Package embedded starts Nomad service discovery inside a host program, such as
// the HAProxy Data Plane API, in one call.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/metrics"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
)

// Options describe the host program. Set either Host or Target.
type Options struct {
	// ConfigFile is the path of the host's own config file. Nomads and Settings are the blocks that the host has read from it.
	ConfigFile string
	Nomads     *configuration.Nomads
	Settings   *configuration.Settings
	// StateDir is an existing folder for the sources made over REST, and for certificates.
	StateDir string

	// Host is for a host on client-native v5. Its RoutesMap defaults to nomad.map in StateDir.
	Host native.HostOptions
	// Target is for any other host.
	Target nomad.Target

	// ACME comes from the package embedded/acme. Without it, no certificate can be ordered.
	ACME ACME

	// Authenticate checks Basic credentials. If it is nil, nobody gets in.
	Authenticate func(user, password string) bool
	// ReloadDelay is the least time between two reloads.
	ReloadDelay time.Duration
	// Logger defaults to logrus's standard logger.
	Logger logrus.FieldLogger
}

// ACME orders certificates.
type ACME = certs.Client

// Login makes Options.Authenticate from the Data Plane API's AuthenticateUser.
func Login[Principal any](authenticate func(user, password string) (Principal, error)) func(user, password string) bool {
	return func(user, password string) bool {
		_, err := authenticate(user, password)
		return err == nil
	}
}

// Discovery is a running provider, together with its REST routes.
type Discovery struct {
	Provider *nomad.Provider
	routes   routes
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
	s, err := options.settings()
	if err != nil {
		return nil, err
	}
	if options.Target == nil {
		options.Host.RoutesMap = cmp.Or(options.Host.RoutesMap, filepath.Join(options.StateDir, "nomad.map"))
		if options.Target, err = native.NewHosted(options.Host); err != nil {
			return nil, err
		}
	}
	var measures *metrics.Metrics
	provider, err := nomad.New(nomad.Options{
		Target: options.Target, Store: configuration.NewStore(options.StateDir), Logger: options.Logger,
		ReloadDelay: time.Duration(s.reloadDelay), SweepInterval: time.Duration(s.sweepInterval),
		OnPropagation: func(d time.Duration) { measures.ObservePropagation(d) },
	})
	if err != nil {
		return nil, err
	}
	instance := operator.NewInstance(provider, options.Target, options.Logger)
	measures = metrics.New(instance)

	ctx, cancel := context.WithCancel(ctx)
	// The Target may call the host's own API, which is not listening yet. In that case, run tries again in the background.
	err = instance.Configure(ctx, s.Settings)
	waitsForStorage := errors.Is(err, plan.ErrUnavailable)
	if err != nil && !waitsForStorage {
		cancel()
		return nil, err
	}
	d := &Discovery{Provider: provider, cancel: cancel, stopped: make(chan struct{}), routes: routes{
		authenticate: options.Authenticate,
		api: api.New(api.Options{
			Provider: instance, Authenticate: options.Authenticate, FilesDir: s.filesDir, Metrics: measures.Handler(), Explain: instance.Explain, Logger: options.Logger,
		}),
	}}
	go func() {
		defer close(d.stopped)
		defer instance.Wait()
		defer cancel()
		if err := options.run(ctx, instance, s, waitsForStorage); err != nil {
			options.Logger.WithError(err).Error("Nomad service discovery has stopped")
		}
	}()
	return d, nil
}

func (o Options) run(ctx context.Context, instance *operator.Instance, s settings, waitsForStorage bool) error {
	if waitsForStorage {
		if err := instance.ConfigureOnceReachable(ctx, s.Settings); err != nil {
			return err
		}
	}
	var following sync.WaitGroup
	defer following.Wait()
	followCtx, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()
	if o.Settings != nil {
		following.Go(func() { o.watchPolicyFiles(followCtx, instance, s) })
	}
	return instance.Run(ctx)
}

// Wrap returns a handler that serves /v2/service_discovery/nomad and /v3/service_discovery/nomad, with all paths below them. It
// also adds those routes to the host's specification. It passes everything else to the host's handler.
func (d *Discovery) Wrap(host http.Handler) http.Handler { return d.routes.wrap(host) }

// Stop ends the provider, and returns once it has stored what was pending. Call it before the host exits.
func (d *Discovery) Stop() {
	d.cancel()
	<-d.stopped
}
