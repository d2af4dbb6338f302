package test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// insideVariable tells a test that it runs in namespaces of its own.
const insideVariable = "E2E_IN_NAMESPACES"

// inOwnNetwork reports whether the test runs in new network and mount namespaces. If not, it runs the test there, and waits for that.
// The bridge, its addresses and its firewall rules then never exist on the machine itself.
func inOwnNetwork(t *testing.T) bool {
	ip := testbed.OptionalProgram(t, "IP_BIN", "ip")
	if os.Getenv(insideVariable) != "" {
		testbed.Must(t, syscall.Mount("sysfs", "/sys", "sysfs", 0, ""))
		for _, dir := range []string{"/run", "/var/lib"} {
			testbed.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
		}
		testbed.Must(t, exec.Command(ip, "link", "set", "lo", "up").Run())
		return true
	}
	t.Parallel()
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=5m")
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	output, err := cmd.CombinedOutput()
	if errors.Is(err, os.ErrPermission) {
		t.Skipf("it takes root to make a network namespace: %v", err)
	} else if err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

func TestJobsInABridgeNetworkAreCheckedServedAndReplaced(t *testing.T) {
	plugins := filepath.Dir(testbed.OptionalProgram(t, "CNI_BRIDGE_BIN", "/usr/lib/cni/bridge"))
	testbed.OptionalProgram(t, "IPTABLES_BIN", "iptables")
	if !inOwnNetwork(t) {
		return
	}
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{Config: fmt.Sprintf("client {\n cni_path = %q\n}\n", plugins)}))
	s.start("--start-haproxy", "--http-bind", s.ingress)
	// Each name gives the address_mode of the service, and then that of its check.
	names := []string{"host-host", "alloc-alloc", "host-alloc"}
	job := testbed.Job{
		ID: "web", Count: 2, Command: program("app"), MappedPorts: map[string]int{"http": 8080},
		ShutdownDelay: time.Second, Update: &testbed.Update{MaxParallel: 1, MinHealthyTime: time.Second},
	}
	for _, name := range names {
		service := routed(name, name+".test")
		service.PortLabel, service.Checks = "http", testbed.HTTPCheck("/health", time.Second)
		service.AddressMode, service.Checks[0].AddressMode, _ = strings.Cut(name, "-")
		job.Services = append(job.Services, service)
	}
	deploy := func(version string) {
		// An instance that is let in before its check passes answers 503.
		job.Env = map[string]string{"VERSION": version, "LISTEN": ":8080", "WARMUP": "1s"}
		s.nomad.Run(job)
		for _, name := range names {
			s.eventually(name+" has only "+version, func() error {
				for range 8 {
					if err := same(ask(s.ingress, name+".test", "/").body, version+" :8080"); err != nil {
						return err
					}
				}
				return nil
			})
		}
	}
	deploy("v1")
	s.awaitHealthy(job.Count * len(names))
	inner, err := s.nomad.Registered("default", "alloc-alloc")
	if err != nil || !strings.HasPrefix(inner[0], "172.26.") {
		t.Fatalf("the inner addresses are %v: %v", inner, err)
	}
	var visits []rig.Visit
	for _, name := range names {
		visits = append(visits, rig.Visit{URL: "http://" + name + ".test/", Method: http.MethodPost, Status: http.StatusOK})
	}
	patrol := s.rig().StartPatrol(visits...)
	deploy("v2")
	patrol.Stop()
	s.waitForNoProblem()
}

// awaitHealthy waits until the daemon is ready, and so many instances serve.
func (s *stack) awaitHealthy(count int) {
	s.Helper()
	s.waitForProbe("/readyz")
	s.eventually(fmt.Sprint(count, " instances serve"), func() error {
		serving := 0
		for _, service := range s.status().Services {
			for _, server := range service.Servers {
				if server.Health == models.HealthUp {
					serving++
				}
			}
		}
		return same(serving, count)
	})
}
