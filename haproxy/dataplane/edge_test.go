package dataplane

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// drivenAPI is the built daemon between a real Nomad, a Data Plane API and a real HAProxy.
type drivenAPI struct {
	rig.Rig
	program, url, stateDir string
	nomad                  *testbed.Nomad
}

func onEveryDrivenAPI(t *testing.T, test func(*drivenAPI)) {
	nomad := testbed.StartNomad(t, testbed.NomadOptions{})
	program := buildDaemon(t)
	onEveryAPI(t, func(t *testing.T, start startAPI) {
		h := startHAProxy(t, operatorConfig(t))
		d := &drivenAPI{Rig: rig.Rig{T: t, HAProxy: h}, program: program, url: start(t, h), stateDir: testbed.Dir(t), nomad: nomad}
		d.Ingress = d.Listener()
		defer nomad.StopJobs()
		test(d)
	})
}

func (d *drivenAPI) command(name string, flags ...string) *testbed.Process {
	cmd := exec.Command(d.program, append([]string{
		name, "--dataplane-url", d.url, "--dataplane-user", testUser, "--dataplane-password", testPassword,
		"--http-bind", d.Ingress, "--state-dir", d.stateDir, "--port", strconv.Itoa(testbed.Port(d)),
	}, flags...)...)
	cmd.Env = testbed.Environment("NOMAD_ADDR=" + d.nomad.Address)
	return testbed.Start(d, cmd)
}

func (d *drivenAPI) register(service testbed.Service, addresses ...string) {
	d.nomad.Run(testbed.Job{ID: service.Name, Services: testbed.At(service, addresses...)})
}

func TestCertificatesFromAFolderAndFromACMEGoThroughTheStorage(t *testing.T) {
	testbed.OptionalProgram(t, "PEBBLE_BIN", "pebble")
	onEveryDrivenAPI(t, func(d *drivenAPI) {
		pebble := testbed.NewPebble(d, testbed.PebbleOptions{HTTPPort: int(netip.MustParseAddrPort(d.Ingress).Port())})
		trustsPebble, first, second := pebble.Start(), testbed.NewCA(d), testbed.NewCA(d)
		folder, secure := testbed.Dir(d), d.Listener()
		d.WriteCertificate(first, filepath.Join(folder, "own.pem"), "own.test")
		d.register(rig.Routed("web", "own.test", "ordered.test"), d.Origin().Address)
		flags := append(pebble.DaemonFlags(), "--https-bind", secure, "--cert-dir", folder)
		if check := d.command("check", flags...); check.ExitCode() != 0 {
			d.Fatalf("check says:\n%s", check.Log())
		}

		daemon := d.command("run", flags...)
		own := rig.Visit{To: secure, TLS: first.Config("client"), URL: "https://own.test", Status: http.StatusOK}
		d.Await(own, rig.Visit{To: secure, TLS: trustsPebble, URL: "https://ordered.test", Status: http.StatusOK})
		d.WriteCertificate(second, filepath.Join(folder, "own.pem"), "own.test")
		own.TLS = second.Config("client")
		d.Await(own)

		// What is stored serves without the daemon.
		daemon.Stop()
		d.HAProxy.Reload()
		d.WaitForOneWorker()
		d.Check(own)
		if plan := d.command("plan", flags...); plan.ExitCode() != 0 {
			d.Errorf("plan says:\n%s", plan.Log())
		}
	})
}

func TestAFolderOfTheStorageItselfIsLeftToTheOperator(t *testing.T) {
	onEveryDrivenAPI(t, func(d *drivenAPI) {
		ca, file, secure := testbed.NewCA(d), filepath.Join(testbed.Dir(d), "own.pem"), d.Listener()
		d.WriteCertificate(ca, file, "own.test")
		target := connect(d.T, d.url)
		created, err := fetch[listedFile](d.Context(), target.api, upload(http.MethodPost, certificateStorage, "own.pem", testbed.ReadFile(d, file)))
		testbed.Must(d, err)
		d.register(rig.Routed("web", "own.test"), d.Origin().Address)
		d.command("run", "--https-bind", secure, "--cert-dir", filepath.Dir(created.File))
		d.Await(rig.Visit{To: secure, TLS: ca.Config("client"), URL: "https://own.test", Status: http.StatusOK})
		if files, _ := os.ReadDir(filepath.Dir(created.File)); len(files) != 1 {
			d.Errorf("the storage has %v", files)
		}
	})
}

func TestABackendGrowsWithoutAReloadAndTheDaemonChecksItsNewServers(t *testing.T) {
	onEveryDrivenAPI(t, func(d *drivenAPI) {
		service := rig.Tagged("web", "domain=web.test", "slots=1")
		service.Checks = testbed.HTTPCheck("/health", time.Second)
		var addresses []string
		var sick atomic.Pointer[string]
		for range 13 {
			origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				own := r.Context().Value(http.LocalAddrContextKey).(net.Addr).String()
				if failing := sick.Load(); r.URL.Path == "/health" && failing != nil && *failing == own {
					w.WriteHeader(http.StatusInternalServerError)
				}
				_, _ = io.WriteString(w, own)
			}))
			defer origin.Close()
			addresses = append(addresses, origin.Listener.Addr().String())
		}
		d.register(service, addresses[0])
		d.command("run")
		d.AnswersOnly("web.test", addresses[0])
		d.WaitForOneWorker()

		unreloaded := d.NoReload()
		d.register(service, addresses...)
		d.AnswersOnly("web.test", addresses...)
		servers, err := d.HAProxy.Servers("nomad-backend-nomad-default-web")
		testbed.Must(d, err)
		last := servers[len(servers)-1].Address
		sick.Store(&last)
		d.AnswersOnly("web.test", slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return address == last })...)
		sick.Store(nil)
		d.AnswersOnly("web.test", addresses...)
		unreloaded()
	})
}
