package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/gofrs/flock"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/metrics"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
)

// Run is the daemon. It calls reread on SIGHUP, and returns when ctx ends.
func Run(ctx context.Context, s Setup, version string, reread func() (Setup, error)) error {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	logger := logrus.New()
	s.ConfigureLog(logger)
	log := logger.WithField("ServiceDiscovery", "Nomad")

	lock, err := lockStateDir(s.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	target, release, err := s.OpenTarget(false)
	if err != nil {
		return err
	}
	defer release()
	var measures *metrics.Metrics
	provider, err := s.emptyProvider(target, logger, func(d time.Duration) { measures.ObservePropagation(d) })
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	st := operator.NewInstance(provider, target, log)
	defer st.Wait()
	defer cancel()
	err = st.Configure(ctx, s.settings())
	waitsForStorage := errors.Is(err, plan.ErrUnavailable)
	if err != nil && !waitsForStorage {
		return err
	}
	measures = metrics.New(st)
	stopServing, err := serve(s, st, measures.Handler(), log)
	if err != nil {
		return err
	}
	defer stopServing()
	log.WithField("version", version).Info("starting")
	if s.StartHAProxy {
		defer superviseHAProxy(ctx, s, provider, log)()
	} else {
		warnOfHAProxy(ctx, s, target, log)
	}

	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel()
	helpers.Go(func() {
		for {
			select {
			case <-hangUps:
				reconfigure(ctx, s, reread, st, logger)
			case <-ctx.Done():
				notify(systemd.SdNotifyStopping, log)
				return
			}
		}
	})
	// Neither Nomad nor HAProxy need be up: the daemon waits for both.
	notify(systemd.SdNotifyReady, log)
	if waitsForStorage {
		if err := st.ConfigureOnceReachable(ctx, s.settings()); err != nil {
			return err
		}
	}
	if err := provider.Run(ctx); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

// warnOfHAProxy keeps a forgotten -f from being silent. It stops nothing, since HAProxy may start after us.
func warnOfHAProxy(ctx context.Context, s Setup, target nomad.Target, log logrus.FieldLogger) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for _, f := range s.Diagnose(ctx, target, nil) {
		if f.Outcome != Passed {
			log.Warnf("%s: %s. Fix: %s", f.Subject, f.Detail, f.Fix)
		}
	}
}

func notify(state string, log logrus.FieldLogger) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		log.WithError(err).Warn("systemd could not be told " + state)
	}
}

func lockStateDir(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("another haproxy-nomad is running on %s", dir)
	}
	return lock, nil
}

// reconfigure re-reads the config file. A fault in it changes nothing.
func reconfigure(ctx context.Context, atStart Setup, reread func() (Setup, error), st *operator.Instance, logger *logrus.Logger) {
	log := logger.WithField("ServiceDiscovery", "Nomad")
	s, err := reread()
	if err == nil {
		err = st.Configure(ctx, s.settings())
	}
	if err != nil {
		log.Error("the configuration stays as it was: " + err.Error())
		return
	}
	s.ConfigureLog(logger)
	log.Info("re-read the configuration")
	if s.fixedFlags() != atStart.fixedFlags() {
		log.Warn("only sources, routing and logging change without a restart; other changed settings wait for one")
	}
}

// fixedFlags are the flags less those that reconfigure applies.
func (s *Setup) fixedFlags() Flags {
	fixed := s.Flags
	fixed.HTTPBind, fixed.HTTPSBind, fixed.CertDir, fixed.BackendCAFile, fixed.LogLevel, fixed.LogFormat = "", "", "", "", "", ""
	fixed.HTTPSRedirect, fixed.TrustedProxies, fixed.UnverifiedTransports = false, "", ""
	return fixed
}
