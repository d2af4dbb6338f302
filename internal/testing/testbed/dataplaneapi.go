package testbed

import (
	"cmp"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
)

// The one user of a DataPlaneAPI.
const (
	DataPlaneUser     = "admin"
	DataPlanePassword = "correct-horse"
)

// DataPlaneAPI is a real HAProxy Data Plane API of version 2, stock or with the provider embedded. The project installs none.
type DataPlaneAPI struct {
	*Process
	URL string
	// ConfigFile is its own, and Dir the folder of that.
	ConfigFile, Dir string
}

// DataPlaneOptions are for StartDataPlaneAPI. Only Program is required.
type DataPlaneOptions struct {
	Program string
	// ReloadCommand by default sends the master a signal.
	ReloadCommand string
	// Config is the text of its config file.
	Config string
	// Socket is what it gets as the master socket, if anything.
	Socket string
}

// StartDataPlaneAPI runs one in front of an HAProxy that has been started.
func StartDataPlaneAPI(t T, h *HAProxy, options DataPlaneOptions) *DataPlaneAPI {
	dir, port := Dir(t), Port(t)
	in := func(name string) string { return filepath.Join(dir, name) }
	api := &DataPlaneAPI{URL: "http://" + Loopback(port), ConfigFile: in("dataplaneapi.yaml"), Dir: dir}
	WriteFile(t, in("users.cfg"), "userlist controller\n  user "+DataPlaneUser+" insecure-password "+DataPlanePassword+"\n")
	if options.Config != "" {
		WriteFile(t, api.ConfigFile, "config_version: 2\n"+options.Config)
	}
	reload := cmp.Or(options.ReloadCommand, fmt.Sprint("kill -USR2 ", h.Pid()))
	cmd := exec.Command(options.Program,
		"-f", api.ConfigFile, "--scheme", "http", "--host", "127.0.0.1", "--port", strconv.Itoa(port),
		"--config-file", h.ConfigFile, "--haproxy-bin", h.Binary,
		"--reload-cmd", reload, "--restart-cmd", reload, "--userlist-file", in("users.cfg"),
		"--transaction-dir", in("transactions"), "--backups-dir", in("backups"), "--maps-dir", in("maps"),
		"--ssl-certs-dir", in("ssl"), "--general-storage-dir", in("general"),
		"--spoe-dir", in("spoe"), "--spoe-transaction-dir", in("spoe-transactions"), "--log-to", "stdout")
	if options.Socket != "" {
		cmd.Args = append(cmd.Args, "--master-runtime", options.Socket)
	}
	// Under the race detector, a program waits a second before it exits.
	cmd.Dir, cmd.Env = dir, Environment("GORACE=atexit_sleep_ms=0")
	api.Process = Start(t, cmd)
	Eventually(t, "the Data Plane API listens", func() error {
		conn, err := net.Dial("tcp", Loopback(port))
		if err == nil {
			conn.Close()
		}
		return err
	})
	return api
}

// DaemonFlags make the daemon drive the API.
func (api *DataPlaneAPI) DaemonFlags() []string {
	return []string{"--dataplane-url", api.URL, "--dataplane-user", DataPlaneUser, "--dataplane-password", DataPlanePassword}
}

// StatsSocketLine is for the global section. The API cannot read the replies of a 2.6 master socket.
func StatsSocketLine(h *HAProxy) string {
	return "  stats socket " + h.StatsSocket() + " level admin\n"
}

// StatsSocket is that of StatsSocketLine.
func (h *HAProxy) StatsSocket() string { return filepath.Join(h.Dir, "stats.sock") }
