package daemon

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	// startPatience is how long HAProxy's start waits for news from Nomad.
	startPatience = 5 * time.Second
	// sweepPatience replaces it while Nomad answers.
	sweepPatience = 20 * time.Second
	// stopPatience is how long requests in flight get at shutdown.
	stopPatience = 10 * time.Second
)

// logFormat is HAProxy's own for HTTP, with the server's address, which the daemon's log ties to an allocation.
const logFormat = `"%ci:%cp [%tr] %ft %b/%s %si:%sp %TR/%Tw/%Tc/%Tr/%Ta %ST %B %tsc %[var(txn.nomad_host)] %{+Q}r"`

func metricsSocket(configFile string) string {
	return filepath.Join(filepath.Dir(configFile), "metrics.sock")
}

func writeBaseConfig(path string, accessLog bool) error {
	var global, logging, metrics string
	for _, line := range []string{
		convention.MaxOldWorkers, convention.MaxOldWorkerAge, convention.QuickReloads,
		convention.LargeBuffers, convention.RoomForHeaders, convention.ManyHeaders,
		".if version_before(3.1)", convention.WideUploadWindow, ".endif",
	} {
		global += "  " + line + "\n"
	}
	if os.Geteuid() == 0 {
		global += "  uid 65534\n  gid 65534\n"
	}
	// With no listener to hand over, HAProxy logs an alert at its first reload.
	if socket := filepath.Join(filepath.Dir(path), "stats.sock"); convention.CheckPath(socket) == nil {
		global += "  stats socket unix@" + socket + " mode 600 level admin\n"
		metrics = `
.if feature(PROMEX)
frontend metrics
  bind unix@` + metricsSocket(path) + ` mode 600
  option dontlog-normal
  http-request use-service prometheus-exporter
.endif
`
	}
	if accessLog {
		logging = "  log stdout format raw local0 info\n  option dontlognull\n  log-format " + logFormat + "\n"
	}
	return atomicfile.Write(path, []byte(`# Written by haproxy-nomad --start-haproxy at each start. To change it, pass a copy with -c.
global
`+global+`  ssl-default-bind-options ssl-min-ver TLSv1.2
  ssl-default-bind-ciphers ECDHE+AESGCM:ECDHE+CHACHA20

defaults
  mode http
  option abortonclose
`+logging+`  timeout connect 5s
  timeout client 60s
  timeout server 1h
  timeout queue 30s
  timeout http-request 10s
  timeout http-keep-alive 30s
  timeout tunnel 1h
`+metrics), 0o644)
}

// superviseHAProxy keeps an HAProxy running until stop, which lets its requests finish.
func superviseHAProxy(ctx context.Context, s Setup, provider *nomad.Provider, log *logrus.Entry) (stop func()) {
	// HAProxy outlives ctx, so that the daemon can flush to it.
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The signal on a parent's death is tied to the thread that started the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		awaitFirstRead(ctx, provider, log)
		retry := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, MaxInterval: 10 * time.Second, Multiplier: 2}
		for running.Err() == nil && ctx.Err() == nil {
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
	return func() {
		cancel()
		<-done
	}
}

// awaitFirstRead keeps HAProxy from starting on stored addresses, whose ports may have changed hands.
func awaitFirstRead(ctx context.Context, provider *nomad.Provider, log *logrus.Entry) {
	began := time.Now()
	for ; provider.Stored() != nil && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		// A large cluster takes longer to read than a silent one takes to give up on.
		if waited := time.Since(began); waited > sweepPatience || waited > startPatience && !nomadAnswers(ctx, provider) {
			log.Warnf("Nomad has not been read in full after %s, so HAProxy starts on the stored addresses, which may be out of date", waited.Round(time.Second))
			return
		}
	}
}

func nomadAnswers(ctx context.Context, provider *nomad.Provider) bool {
	time.Sleep(250 * time.Millisecond)
	for _, source := range provider.Sources() {
		status, err := provider.Status(ctx, source.ID)
		if err != nil || status.WatchMode == models.WatchConnecting || status.Errors > 0 {
			return false
		}
	}
	return true
}

func runHAProxy(ctx context.Context, s Setup, log *logrus.Entry) error {
	output := log.WithField("from", "haproxy").Writer()
	defer output.Close()
	// -db keeps it in the foreground whatever the config says.
	cmd := exec.CommandContext(ctx, s.HAProxyBin, "-W", "-db", "-S", "unix@"+s.MasterRuntime+",mode,600", "-f", s.ConfigFile, "-f", s.BackendsFile)
	// Access logs that the operator sends to stdout go there untouched.
	cmd.Stdout, cmd.Stderr = os.Stdout, output
	cmd.Env = convention.WithoutSecrets(os.Environ())
	if s.ACMEDNS != "" {
		cmd.Env = convention.WithoutDNSSecrets(cmd.Env)
	}
	// Its own group keeps Ctrl-C from it. It must not outlive us, or the next start would find its ports taken.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error {
		announceStop(s.MasterRuntime)
		go func() {
			// A master that is executing itself anew drops the signal.
			for cmd.Process.Signal(syscall.SIGUSR1) == nil {
				time.Sleep(500 * time.Millisecond)
			}
		}()
		return nil
	}
	// After that the master is killed, and its workers leave with it.
	cmd.WaitDelay = stopPatience
	return cmd.Run()
}

// announceStop tells the worker that no other will follow, so that it answers its last requests by itself.
func announceStop(masterSocket string) {
	// If this fails, those requests get a 503.
	conn, err := net.DialTimeout("unix", masterSocket, time.Second)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "@1 set var "+convention.LastWorkerVariable+" int(1)\n")
	_, _ = conn.Read(make([]byte, 1))
}
