package daemon

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

const (
	// startPatience is how long the daemon holds back its first changes for HAProxy to come up.
	startPatience = 5 * time.Second
	// stopPatience is how long requests in flight get at shutdown.
	stopPatience = 10 * time.Second
)

func writeBaseConfig(path string) error {
	global := ""
	if os.Geteuid() == 0 {
		global = "  uid 65534\n  gid 65534\n"
	}
	// With no listener to hand over, HAProxy logs an alert at its first reload.
	if socket := filepath.Join(filepath.Dir(path), "stats.sock"); convention.CheckPath(socket) == nil {
		global += "  stats socket unix@" + socket + " mode 600 level admin\n"
	}
	return atomicfile.Write(path, []byte(`# Written by haproxy-nomad --start-haproxy at each start. To change it, pass a copy with -c.
global
`+global+`
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  timeout queue 30s
  timeout http-request 10s
  timeout http-keep-alive 30s
  timeout tunnel 1h
`), 0o644)
}

// superviseHAProxy keeps an HAProxy running until stop, which lets its requests finish.
func superviseHAProxy(ctx context.Context, s Setup, target nomad.Target, log *logrus.Entry) (stop func()) {
	// HAProxy outlives ctx, so that the daemon can flush to it.
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The signal on a parent's death is tied to the thread that started the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		retry := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, MaxInterval: 10 * time.Second, Multiplier: 2}
		for running.Err() == nil {
			began := time.Now()
			if err := runHAProxy(running, s, log); running.Err() == nil {
				log.WithError(err).Error("HAProxy has exited, and is started again")
			}
			if time.Since(began) > retry.MaxInterval {
				retry.Reset()
			}
			select {
			case <-time.After(retry.NextBackOff()):
			case <-running.Done():
			}
		}
	}()
	for deadline := time.Now().Add(startPatience); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := target.Worker(ctx); err == nil {
			break
		}
	}
	return func() {
		cancel()
		<-done
	}
}

func runHAProxy(ctx context.Context, s Setup, log *logrus.Entry) error {
	output := log.WithField("from", "haproxy").Writer()
	defer output.Close()
	// -db keeps it in the foreground whatever the config says.
	cmd := exec.CommandContext(ctx, s.HAProxyBin, "-W", "-db", "-S", "unix@"+s.MasterRuntime+",mode,600", "-f", s.ConfigFile, "-f", s.BackendsFile)
	// Access logs that the operator sends to stdout go there untouched.
	cmd.Stdout, cmd.Stderr = os.Stdout, output
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "NOMAD_TOKEN=") || strings.HasPrefix(variable, "NOTIFY_SOCKET=") || strings.HasPrefix(variable, EnvPrefix)
	})
	// Its own group keeps Ctrl-C from it. It must not outlive us, or the next start would find its ports taken.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGUSR1) }
	// After that the master is killed, and its workers leave with it.
	cmd.WaitDelay = stopPatience
	return cmd.Run()
}
