package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/gofrs/flock"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/metrics"
)

func run(ctx context.Context, in invocation, args []string) error {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	logger := logrus.New()
	in.configureLog(logger)
	log := logger.WithField("ServiceDiscovery", "Nomad")

	lock, err := lockStateDir(in.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	target, release, err := in.openTarget(false)
	if err != nil {
		return err
	}
	defer release()
	var measures *metrics.Metrics
	provider, err := in.newProvider(target, logger, func(d time.Duration) { measures.ObservePropagation(d) })
	if err != nil {
		return err
	}
	measures = metrics.New(provider)
	stopServing, err := serve(in, provider, measures.Handler(), log)
	if err != nil {
		return err
	}
	defer stopServing()
	log.WithField("version", versionString()).Info("starting")
	if in.StartHAProxy {
		defer superviseHAProxy(ctx, in, target, log)()
	}
	warnOfHAProxy(ctx, in, target, log)

	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel()
	helpers.Go(func() {
		for {
			select {
			case <-hangUps:
				reconfigure(in, args, provider, logger)
			case <-ctx.Done():
				notify(daemon.SdNotifyStopping, log)
				return
			}
		}
	})
	// Neither Nomad nor HAProxy need be up: the daemon waits for both.
	notify(daemon.SdNotifyReady, log)
	if err := provider.Run(ctx); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

// warnOfHAProxy keeps a forgotten -f from being silent. It stops nothing, since HAProxy may start after us.
func warnOfHAProxy(ctx context.Context, in invocation, target nomad.Target, log logrus.FieldLogger) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for _, f := range checkHAProxy(ctx, in, target, nil) {
		if f.outcome != passed {
			log.Warnf("%s: %s. Fix: %s", f.subject, f.detail, f.fix)
		}
	}
}

func notify(state string, log logrus.FieldLogger) {
	if _, err := daemon.SdNotify(false, state); err != nil {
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
func reconfigure(atStart invocation, args []string, provider *nomad.Provider, logger *logrus.Logger) {
	log := logger.WithField("ServiceDiscovery", "Nomad")
	in, err := parse(args)
	if err == nil {
		err = in.configure(provider)
	}
	if err != nil {
		log.Error("the configuration stays as it was: " + err.Error())
		return
	}
	in.configureLog(logger)
	log.Info("re-read the configuration")
	if in.fixedFlags() != atStart.fixedFlags() {
		log.Warn("only sources, routing and logging change without a restart; other changed settings wait for one")
	}
}

// fixedFlags are the flags less those that reconfigure applies.
func (in *invocation) fixedFlags() flags {
	fixed := in.flags
	fixed.HTTPBind, fixed.HTTPSBind, fixed.CertDir, fixed.BackendCAFile, fixed.LogLevel, fixed.LogFormat = "", "", "", "", "", ""
	return fixed
}
