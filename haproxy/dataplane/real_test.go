package dataplane

import (
	"fmt"
	"os"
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
	self, err := os.Executable()
	testbed.Must(t, err)
	return testbed.StartDataPlaneAPI(t, h, testbed.DataPlaneOptions{
		Program: testbed.Program(t, "DATAPLANEAPI_BIN", "dataplaneapi"), ReloadCommand: self + " " + reloadArgument + " " + h.MasterSocket,
	}).URL
}
