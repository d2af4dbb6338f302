package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/gofrs/flock"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/accesslog"
	"github.com/haproxynomad/haproxy-nomad/internal/metrics"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Run runs the daemon until ctx has ended and the drain is over. On SIGHUP it calls reread for new settings. On SIGUSR2 it
// replaces this process with the program on disk.
func Run(ctx context.Context, s Setup, version string, reread func() (Setup, error)) error {
	if inUse, isRehearsal := os.LookupEnv(rehearsalVariable); isRehearsal {
		return rehearse(ctx, s, strings.Fields(inUse))
	}
	r := &run{Setup: s, program: programPath(), reread: reread, logger: logrus.New()}
	s.ConfigureLog(r.logger)
	r.log = r.logger.WithField("ServiceDiscovery", "Nomad")
	if err := r.serveUntilEnd(ctx, version); err != nil {
		return err
	}
	if r.isReplaced.Load() && ctx.Err() == nil {
		// Ignored signals stay ignored across exec. Otherwise a signal could kill the new program before it has set up its
		// handlers.
		signal.Ignore(syscall.SIGHUP, syscall.SIGUSR2)
		return replaceProgram(r.program)
	}
	r.log.Info("stopped")
	return nil
}

// run is the state of the daemon from its start until it stops or is replaced.
type run struct {
	Setup
	program string
	reread  func() (Setup, error)
	logger  *logrus.Logger
	log     *logrus.Entry

	instance *drainable
	// haproxy is nil without --start-haproxy.
	haproxy *supervisor
	// isReplaced is set once the program on disk has shown that it can take over.
	isReplaced atomic.Bool
}

// serveUntilEnd runs the daemon until it is to stop or be replaced. Before it returns, it releases all that the next daemon
// needs, such as the ports and the lock on the state folder.
func (r *run) serveUntilEnd(stopping context.Context, version string) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGUSR2)
	lock, err := lockStateDir(r.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	target, release, err := r.OpenTarget(false)
	if err != nil {
		return err
	}
	defer release()
	var measures *metrics.Metrics
	requests := accesslog.New(os.Stdout)
	hooks := nomad.Options{OnPropagation: func(d time.Duration) { measures.ObservePropagation(d) }}
	if r.logsJSON() {
		hooks.OnInstances = func(service models.ServiceStatus) { requests.Note(service, time.Now()) }
	}
	provider, err := r.emptyProvider(target, r.logger, hooks)
	if err != nil {
		return err
	}
	// The provider must keep working during a drain, so its context outlives stopping.
	ctx, end := context.WithCancel(context.WithoutCancel(stopping))
	r.instance = &drainable{Instance: operator.NewInstance(provider, target, r.log)}
	defer r.instance.Wait()
	defer end()
	err = r.configureFirst(ctx, stopping, end)
	waitsForStorage := errors.Is(err, plan.ErrUnavailable)
	if err != nil && !waitsForStorage {
		return err
	}
	measures = metrics.New(r.instance)
	stopServing, err := serve(r.Setup, r.instance, measures.Handler(), r.log)
	if err != nil {
		return err
	}
	defer stopServing()
	r.log.WithField("version", version).Info("starting")
	if r.StartHAProxy {
		if r.haproxy, err = superviseHAProxy(r.Setup, provider, requests, r.log); err != nil {
			return err
		}
		defer r.releaseHAProxy(stopping)
	} else {
		// The last daemon may have died while it was draining. If HAProxy does not answer, warnOfHAProxy says so.
		_ = r.endDrain()
		warnOfHAProxy(stopping, r.Setup, target, r.log)
	}

	// An order's clean-up may take seconds. HAProxy must not be stopped before that, since clients are refused until the next start.
	defer r.instance.Wait()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer end()
	helpers.Go(func() {
		defer end()
		r.followSignals(ctx, stopping, signals)
	})
	helpers.Go(func() { returnMemory(ctx) })
	// Neither Nomad nor HAProxy need be up: the daemon waits for both.
	notify(systemd.SdNotifyReady, r.log)
	if waitsForStorage {
		if err := r.instance.ConfigureOnceReachable(ctx, r.settings()); err != nil {
			return err
		}
	}
	return provider.Run(ctx)
}

// configureFirst applies the settings at the start, which may mean waiting for a Data Plane API. If stopping ends meanwhile, it
// calls end at once: nothing is served yet, so there is nothing to drain.
func (r *run) configureFirst(ctx, stopping context.Context, end func()) error {
	defer context.AfterFunc(stopping, end)()
	return r.instance.Configure(ctx, r.settings())
}

// releaseHAProxy ends the supervision of HAProxy. It leaves HAProxy running if the daemon is being replaced, or has failed
// after adopting it. Otherwise it stops HAProxy.
func (r *run) releaseHAProxy(stopping context.Context) {
	if stopping.Err() != nil {
		r.isReplaced.Store(false)
	}
	if r.isReplaced.Load() || stopping.Err() == nil && r.haproxy.wasAdopted {
		// An adopted HAProxy was serving before this daemon started, so a failure of the daemon is no reason to stop it.
		r.haproxy.leave()
	} else {
		r.haproxy.stop()
	}
}

// followSignals handles SIGHUP, SIGUSR2 and the request to stop. It returns when the daemon is to stop or be replaced.
func (r *run) followSignals(ctx, stopping context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-stopping.Done():
			notify(systemd.SdNotifyStopping, r.log)
			r.endOnSecondSignal()
			r.drain(ctx)
			return
		case received := <-signals:
			if received == syscall.SIGHUP {
				reconfigure(ctx, r.Setup, r.reread, r.instance.Instance, r.logger)
			} else if err := tryProgram(stopping, r.program, r.Setup); err != nil {
				r.log.Error("the daemon stays, since its replacement can't start: " + err.Error())
			} else {
				r.log.Info("handing over to " + r.program)
				r.isReplaced.Store(true)
				return
			}
		}
	}
}

// endOnSecondSignal makes a second SIGTERM or interrupt end the supervised HAProxy along with the daemon. The signal's default
// action would end only the daemon.
func (r *run) endOnSecondSignal() {
	if r.haproxy == nil {
		return
	}
	again := make(chan os.Signal, 1)
	signal.Notify(again, syscall.SIGTERM, os.Interrupt)
	go func() {
		<-again
		r.haproxy.kill()
		os.Exit(1)
	}()
}

// warnOfHAProxy logs what is wrong with the operator's HAProxy, such as a forgotten -f for the backends file. It only warns,
// since HAProxy may start after us.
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
	if !reflect.DeepEqual(s.fixedFlags(), atStart.fixedFlags()) {
		log.Warn("only sources, routing and logging change without a restart; other changed settings wait for one, or for SIGUSR2")
	}
}

// fixedFlags returns the flags that only a restart can change. The flags that reconfigure applies are zero in the result.
func (s *Setup) fixedFlags() Flags {
	fixed := s.Flags
	fixed.HTTPBind, fixed.HTTPSBind, fixed.CertDir, fixed.BackendCAFile, fixed.LogLevel, fixed.LogFormat = "", "", "", "", "", ""
	fixed.HTTPSRedirect, fixed.TrustedProxies, fixed.UnverifiedTransports = false, "", ""
	return fixed
}
