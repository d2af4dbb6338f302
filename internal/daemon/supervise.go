package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/accesslog"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

const (
	// closedPatience is how long stopMaster waits for HAProxy to exit after each signal. It is short because the first signal
	// closes the ports, so that clients are refused until the next start.
	closedPatience = 500 * time.Millisecond
	// handshakePatience is the least of that time. It is for the clients that have connected, and not yet sent their request.
	handshakePatience = 100 * time.Millisecond
)

// supervisor keeps an HAProxy running. That HAProxy does not depend on the daemon: it outlives a crash or a replacement, and the
// next daemon with the same master socket takes it over.
type supervisor struct {
	Setup
	log    *logrus.Entry
	socket masterSocket
	// master is nil while no HAProxy runs.
	master     atomic.Pointer[os.Process]
	wasAdopted bool
	// abandon ends the goroutine that keeps HAProxy running, and done is closed once that goroutine has ended.
	abandon context.CancelFunc
	done    chan struct{}
}

// superviseHAProxy takes over the running HAProxy, or else starts one in the background once the provider has read Nomad.
func superviseHAProxy(s Setup, provider *nomad.Provider, requests *accesslog.Log, log *logrus.Entry) (*supervisor, error) {
	v := &supervisor{Setup: s, log: log, socket: masterSocket(s.MasterRuntime), done: make(chan struct{})}
	if err := v.followOutput(requests); err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	if err := v.adopt(); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, v.abandon = context.WithCancel(context.Background())
	go func() {
		defer close(v.done)
		if !v.isRunning() {
			awaitFirstRead(ctx, provider, log)
		}
		v.keepRunning(ctx)
	}()
	return v, nil
}

func (v *supervisor) outputPath() string { return filepath.Join(v.StateDir, "haproxy.out") }

// followOutput logs what HAProxy prints to standard error. The output comes through a named pipe, so that the next daemon can
// open it again.
func (v *supervisor) followOutput(requests *accesslog.Log) error {
	if err := syscall.Mkfifo(v.outputPath(), 0o600); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	// We open the pipe for writing too. Otherwise our read would get EOF each time that HAProxy exits.
	pipe, err := os.OpenFile(v.outputPath(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	// HAProxy drops the log lines that don't fit into the pipe, so we enlarge it. If that fails, lines are only dropped sooner.
	_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20)
	go requests.Follow(pipe, func(line string) { v.log.WithField("from", "haproxy").Info(line) })
	return nil
}

func (v *supervisor) arguments() []string {
	// -db keeps it in the foreground whatever the config says.
	return []string{"-W", "-db", "-S", "unix@" + v.MasterRuntime + ",mode,600", "-f", v.ConfigFile, "-f", v.BackendsFile}
}

func (v *supervisor) keepRunning(ctx context.Context) {
	retry := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, MaxInterval: 10 * time.Second, Multiplier: 2}
	for ctx.Err() == nil {
		began := time.Now()
		err := v.start()
		for err == nil {
			if pause(ctx, 50*time.Millisecond); ctx.Err() != nil {
				return
			}
			err = exitOf(v.master.Load())
		}
		v.master.Store(nil)
		v.log.WithError(err).Error("HAProxy has exited, and is started again")
		if time.Since(began) > retry.MaxInterval {
			retry.Reset()
		}
		pause(ctx, retry.NextBackOff())
	}
}

// start starts HAProxy, unless it is running already.
func (v *supervisor) start() error {
	if v.isRunning() {
		return nil
	}
	// HAProxy gets only the writing end. While no daemon reads, its writes then fail, and don't block it.
	output, err := os.OpenFile(v.outputPath(), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command(v.HAProxyBin, v.arguments()...)
	// Access logs that the operator sends to stdout go there untouched.
	cmd.Stdout, cmd.Stderr = os.Stdout, output
	cmd.Env = convention.WithoutSecrets(os.Environ())
	if v.ACMEDNS != "" {
		cmd.Env = convention.WithoutDNSSecrets(cmd.Env)
	}
	// A process group of its own keeps Ctrl-C from reaching HAProxy. In a Nomad task HAProxy stays in our group, so that it
	// can't outlive the allocation.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: os.Getenv("NOMAD_ALLOC_ID") == ""}
	if err := cmd.Start(); err != nil {
		return err
	}
	v.master.Store(cmd.Process)
	v.recordMaster(cmd.Process.Pid)
	return nil
}

func (v *supervisor) isRunning() bool { return v.master.Load() != nil }

// exitOf returns nil while a process runs, and afterwards an error that says how it ended. The process need not be our child.
func exitOf(p *os.Process) error {
	var status syscall.WaitStatus
	switch pid, err := syscall.Wait4(p.Pid, &status, syscall.WNOHANG, nil); {
	case pid == p.Pid && status.Signaled():
		return fmt.Errorf("signal: %s", status.Signal())
	case pid == p.Pid:
		return fmt.Errorf("exit status %d", status.ExitStatus())
	case !errors.Is(err, syscall.ECHILD):
		return nil
	}
	// An adopted HAProxy is another process's child. If that parent does not wait for it, it stays a zombie.
	if state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Pid)); strings.Contains(string(state), ") Z ") {
		return os.ErrProcessDone
	}
	return p.Signal(syscall.Signal(0))
}

// leave ends the supervision, and lets HAProxy keep running.
func (v *supervisor) leave() {
	v.abandon()
	<-v.done
}

// stop ends the supervision, and stops HAProxy.
func (v *supervisor) stop() {
	v.leave()
	v.stopMaster()
}

func (v *supervisor) stopMaster() {
	master := v.master.Load()
	if master == nil {
		return
	}
	defer v.master.Store(nil)
	// A stopping worker normally relays its requests to the newest worker. The variable tells it that there will be none, so
	// that it answers them itself. The master's answer also shows that it is ready for a signal.
	err := repeatFor(reexecPatience, func() error { return v.socket.setVariable(convention.LastWorkerVariable, 1) })
	if err != nil {
		v.log.WithError(err).Warn("the last requests on kept connections may get 503")
	}
	// SIGUSR1 asks for a graceful stop, and SIGTERM has the master end its workers at once. SIGTERM is sent twice, since the
	// master drops a signal while it re-executes itself.
	for _, signal := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGTERM, syscall.SIGTERM, syscall.SIGKILL} {
		_ = master.Signal(signal)
		for began := time.Now(); time.Since(began) < closedPatience; time.Sleep(5 * time.Millisecond) {
			if exitOf(master) != nil {
				return
			}
			// Streams that have outlasted the drain will not end in the next moment, and the ports are closed while we wait.
			if signal == syscall.SIGUSR1 && time.Since(began) > handshakePatience && !v.socket.mayHaveStreamYoungerThan(stopPatience) {
				break
			}
		}
	}
}

// kill sends SIGTERM to HAProxy's master, and does not wait. It is for a daemon that must end at once.
func (v *supervisor) kill() {
	if master := v.master.Load(); master != nil {
		_ = master.Signal(syscall.SIGTERM)
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
