package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestTheImageRoutesAServiceAndIsNotRoot(t *testing.T) {
	if os.Getenv("IMAGE") == "" {
		t.Skip("make test-image runs this")
	}
	bundle := filepath.Join(testbed.Dir(t), "bundle")
	if output, err := exec.Command(os.Getenv("UMOCI_BIN"), "unpack", "--image", os.Getenv("IMAGE"), bundle).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	var config struct {
		Process struct {
			User      struct{ UID, GID int }
			Args, Env []string
		}
	}
	testbed.Must(t, json.Unmarshal([]byte(testbed.ReadFile(t, filepath.Join(bundle, "config.json"))), &config))
	process := config.Process

	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	first, second := s.origin(), s.origin()
	s.register("default", routed("shop", "shop.test"), first.address)
	// Like an engine, this gives the image /dev and /proc, and runs its command as its user. The last argument is the address to bind.
	const enter = `mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc" && user=$1 && shift && exec /usr/sbin/chroot --userspec "$user" "$0" "$@"`
	cmd := exec.Command("unshare", slices.Concat(
		[]string{"--mount", "/bin/sh", "-c", enter, filepath.Join(bundle, "rootfs"), fmt.Sprintf("%d:%d", process.User.UID, process.User.GID)},
		process.Args[:len(process.Args)-1], []string{s.ingress, "--port", strconv.Itoa(s.restPort)})...)
	cmd.Env = append(process.Env, "NOMAD_ADDR="+s.nomad.Address)
	s.startCommand(cmd)
	s.waitForAnswer("shop.test", "/", http.StatusOK, first.address)
	// Until the daemon has read the new worker, a new service takes a reload.
	s.waitForProbe("/readyz")
	s.register("default", routed("blog", "blog.test"), second.address)
	s.waitForAnswer("blog.test", "/", http.StatusOK, second.address)
	s.daemon.WaitForLog("new backend, without a reload")
	if status := testbed.ReadFile(t, fmt.Sprintf("/proc/%d/status", s.daemon.Pid())); strings.Contains(status, "\nUid:\t0\t") {
		t.Error("the daemon runs as root")
	}
	s.daemon.Stop()
	testbed.Must(t, same(s.daemon.ExitCode(), 0))
}
