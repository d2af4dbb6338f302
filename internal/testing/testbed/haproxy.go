package testbed

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// HAProxy is an HAProxy in master-worker mode, on an operator's file and ours.
type HAProxy struct {
	*Process
	t            T
	Binary       string
	Dir          string
	ConfigFile   string
	BackendsFile string
	RoutesMap    string
	MasterSocket string
}

// BaseConfig is the start of an operator's file.
const BaseConfig = `global
  maxconn 500
  nbthread 2

defaults
  mode http
  timeout connect 2s
  timeout client 60s
  timeout server 60s
`

// NewHAProxy chooses the paths and makes an empty backends file. The caller
// writes ConfigFile and calls Start.
func NewHAProxy(t T) *HAProxy {
	t.Helper()
	dir := Dir(t)
	h := &HAProxy{
		t: t, Binary: Program(t, "HAPROXY_BIN", "haproxy"), Dir: dir,
		ConfigFile:   filepath.Join(dir, "haproxy.cfg"),
		BackendsFile: filepath.Join(dir, "nomad.cfg"),
		RoutesMap:    filepath.Join(dir, "nomad.map"),
		MasterSocket: filepath.Join(dir, "master.sock"),
	}
	WriteFile(t, h.BackendsFile, "")
	return h
}

// Start runs HAProxy on the files, or else on ConfigFile and BackendsFile, and waits for its worker.
func (h *HAProxy) Start(files ...string) {
	h.t.Helper()
	if len(files) == 0 {
		files = []string{h.ConfigFile, h.BackendsFile}
	}
	args := []string{"-W", "-S", h.MasterSocket}
	for _, file := range files {
		args = append(args, "-f", file)
	}
	h.Process = Start(h.t, exec.Command(h.Binary, args...))
	h.Worker()
}

// Master sends one line to the master socket and returns the reply.
func (h *HAProxy) Master(line string) (string, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: h.MasterSocket})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_, err = io.WriteString(conn, line+"\n")
	if err = errors.Join(err, conn.SetDeadline(time.Now().Add(30*time.Second))); err != nil {
		return "", err
	}
	// A 3.x master may never end its reply if we hang up before it has begun.
	reply := bufio.NewReader(conn)
	if _, err := reply.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	if err := conn.CloseWrite(); err != nil {
		return "", err
	}
	text, err := io.ReadAll(reply)
	return string(text), err
}

// Command runs a command in the current worker. The master's socket is away during
// a reload, so the command must be one that can be repeated.
func (h *HAProxy) Command(command string) (reply string) {
	h.t.Helper()
	Eventually(h.t, "HAProxy takes "+command, func() (err error) {
		reply, err = h.Master("@1 " + command)
		if err == nil && (reply == "" || strings.Contains(reply, "Can't find the target PID")) {
			return fmt.Errorf("no worker answered: %q", reply)
		}
		return err
	})
	return reply
}

// Worker waits for a worker and returns its process id.
func (h *HAProxy) Worker() (pid string) {
	h.t.Helper()
	Eventually(h.t, "HAProxy has a worker", func() error {
		info, err := h.Master("@1 show info")
		_, rest, found := strings.Cut(info, "\nPid: ")
		if err != nil || !found {
			return fmt.Errorf("%q: %w", info, err)
		}
		pid, _, _ = strings.Cut(rest, "\n")
		return nil
	})
	return pid
}

// Reload reloads as an operator would, and waits for the new worker.
func (h *HAProxy) Reload() {
	h.t.Helper()
	before := h.Worker()
	Eventually(h.t, "the master takes a reload", func() error {
		_, err := h.Master("reload")
		return err
	})
	Eventually(h.t, "HAProxy has reloaded", func() error {
		if h.Worker() == before {
			return errors.New("same worker")
		}
		return nil
	})
}

// Server is one line of "show servers state".
type Server struct {
	Name    string
	Address string
	Weight  int
	Enabled bool
	Drain   bool
	Up      bool
}

// Servers returns the running servers of a backend.
func (h *HAProxy) Servers(backend string) ([]Server, error) {
	reply, err := h.Master("@1 show servers state " + backend)
	if err != nil || !strings.HasPrefix(reply, "1\n") {
		return nil, fmt.Errorf("state of %s: %q: %w", backend, strings.TrimSpace(reply), err)
	}
	var servers []Server
	for line := range strings.Lines(reply) {
		if f := strings.Fields(line); len(f) > 18 && f[0] != "#" {
			admin, _ := strconv.Atoi(f[6])
			weight, _ := strconv.Atoi(f[7])
			servers = append(servers, Server{
				Name: f[3], Address: net.JoinHostPort(f[4], f[18]), Weight: weight,
				Enabled: admin&1 == 0, Drain: admin&8 != 0, Up: f[5] == "2" || f[5] == "1",
			})
		}
	}
	slices.SortFunc(servers, func(a, b Server) int { return strings.Compare(a.Name, b.Name) })
	return servers, nil
}

// Reloads is the master's own count.
func (h *HAProxy) Reloads() (count int) {
	h.t.Helper()
	Eventually(h.t, "the master tells its reloads", func() error {
		processes, err := h.Master("show proc")
		_, rest, _ := strings.Cut(processes, " master ")
		_, scanErr := fmt.Sscan(rest, &count)
		return errors.Join(err, scanErr)
	})
	return count
}
