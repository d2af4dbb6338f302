// Package testbed runs the real Nomad and HAProxy on loopback, for the tests,
// the demo and the benchmark.
package testbed

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// T is the part of testing.TB that the testbed uses.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// Patience bounds every wait. It is long, as a wait ends as soon as it can.
const Patience = 60 * time.Second

// Eventually waits until check returns nil.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting until %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// Must fails on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Dir makes a folder whose path is short enough for Unix sockets.
func Dir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "hn")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// WriteFile replaces a file in one step, so that no reader sees half of it.
func WriteFile(t T, path, content string) {
	t.Helper()
	Must(t, os.WriteFile(path+".new", []byte(content), 0o600))
	Must(t, os.Rename(path+".new", path))
}

// ReadFile returns a file's content.
func ReadFile(t T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	Must(t, err)
	return string(data)
}

// Port reserves a free port. It lies below the ranges of Nomad and of outgoing
// connections, and an abstract socket keeps other test processes off it.
func Port(t T) int {
	t.Helper()
	for range 1000 {
		port := 10000 + rand.IntN(10000)
		reservation, err := net.Listen("unix", "@haproxy-nomad-test-port-"+strconv.Itoa(port))
		if err != nil {
			continue
		}
		t.Cleanup(func() { reservation.Close() })
		if isFree(port) {
			return port
		}
	}
	t.Fatalf("no free port")
	return 0
}

// isFree tries a port. No process may be forked meanwhile, or its copy of the socket would hold the port a moment longer.
func isFree(port int) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", Loopback(port))
	return err == nil && listener.Close() == nil
}

// Loopback gives 127.0.0.1 with a port.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Program finds a program by an environment variable, or on PATH.
func Program(t T, variable, name string) string {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv(variable), name))
	if err != nil {
		t.Fatalf("%v: set %s, or use make, which installs it", err, variable)
	}
	return path
}

// Environment is ours with more variables, less those that would lead to a developer's own cluster or proxy.
func Environment(more ...string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return strings.HasPrefix(name, "NOMAD_") || strings.HasPrefix(name, "CONSUL_") || strings.HasPrefix(name, "HAPROXY_NOMAD_") || strings.HasSuffix(name, "_PROXY")
	}), more...)
}

// Process is a program that the testbed started, with its output in a file.
type Process struct {
	t       T
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start runs a program until cleanup. Its output is shown if the test fails.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	name := filepath.Base(cmd.Path)
	p := &Process{t: t, cmd: cmd, logPath: filepath.Join(Dir(t), name+".log"), exited: make(chan struct{})}
	log, err := os.Create(p.logPath)
	Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGTERM
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // ExitCode reports the outcome.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop()
		if t.Failed() {
			lines := strings.Split(p.Log(), "\n")
			t.Logf("end of %s's output:\n%s", name, strings.Join(lines[max(0, len(lines)-40):], "\n"))
		}
	})
	return p
}

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Log returns all output so far.
func (p *Process) Log() string { return ReadFile(p.t, p.logPath) }

// WaitForLog waits until the output holds a text.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	Eventually(p.t, "the log says "+text, func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("not in the output of %s", p.cmd.Path)
		}
		return nil
	})
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// ExitCode waits for the process to end by itself.
func (p *Process) ExitCode() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s did not exit", p.cmd.Path)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop ends the process with SIGTERM, or with SIGKILL if that takes too long.
func (p *Process) Stop() {
	p.Signal(syscall.SIGCONT)
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(20 * time.Second):
		p.Kill()
	}
}

// Kill ends the process and its process group with SIGKILL.
func (p *Process) Kill() {
	select {
	case <-p.exited:
	default:
		_ = syscall.Kill(-p.Pid(), syscall.SIGKILL)
		<-p.exited
	}
}
