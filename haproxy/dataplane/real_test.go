package dataplane

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// reloadArgument turns the test binary into the real API's reload command.
const reloadArgument = "reload-through-master"

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != reloadArgument {
		os.Exit(m.Run())
	}
	if err := reloadAndWait(&testbed.HAProxy{MasterSocket: os.Args[2]}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// reloadAndWait reloads, and reports the result as a good reload command does.
func reloadAndWait(h *testbed.HAProxy) error {
	master := func() string {
		processes, _ := h.Master("show proc")
		if _, rest, found := strings.Cut(processes, " master "); found {
			counts, _, _ := strings.Cut(rest, "]")
			return strings.TrimSpace(counts)
		}
		return ""
	}
	before := master()
	if _, err := h.Master("reload"); err != nil {
		return err
	}
	deadline := time.After(testbed.Patience)
	for tick := time.Tick(5 * time.Millisecond); ; {
		if now := master(); now != "" && now != before {
			if !strings.HasSuffix(now, "failed: 0") {
				return fmt.Errorf("reloads: %s", now)
			}
			return nil
		}
		select {
		case <-tick:
		case <-deadline:
			return os.ErrDeadlineExceeded
		}
	}
}

// startReal runs the Data Plane API in DATAPLANEAPI_BIN in front of an HAProxy, and returns its URL.
func startReal(t *testing.T, h *testbed.HAProxy) string {
	dir, port := testbed.Dir(t), testbed.Port(t)
	in := func(name string) string { return filepath.Join(dir, name) }
	testbed.WriteFile(t, in("users.cfg"), "userlist controller\n  user "+testUser+" insecure-password "+testPassword+"\n")
	self, err := os.Executable()
	testbed.Must(t, err)
	reload := self + " " + reloadArgument + " " + h.MasterSocket

	cmd := exec.Command(testbed.Program(t, "DATAPLANEAPI_BIN", "dataplaneapi"),
		"-f", in("dataplaneapi.yaml"), "--scheme", "http", "--host", "127.0.0.1", "--port", strconv.Itoa(port),
		"--config-file", h.ConfigFile, "--haproxy-bin", h.Binary,
		"--reload-cmd", reload, "--restart-cmd", reload, "--userlist-file", in("users.cfg"),
		"--transaction-dir", in("transactions"), "--backups-dir", in("backups"), "--maps-dir", in("maps"),
		"--ssl-certs-dir", in("ssl"), "--general-storage-dir", in("general"),
		"--spoe-dir", in("spoe"), "--spoe-transaction-dir", in("spoe-transactions"), "--log-to", "stdout")
	// Under the race detector, a program waits a second before it exits.
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	testbed.Start(t, cmd)
	testbed.Eventually(t, "the Data Plane API listens", func() error {
		conn, err := net.Dial("tcp", testbed.Loopback(port))
		if err == nil {
			conn.Close()
		}
		return err
	})
	return "http://" + testbed.Loopback(port)
}
