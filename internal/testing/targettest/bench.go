package targettest

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// bench is one test's HAProxy and Target.
type bench struct {
	*testing.T
	start     Start
	column    string
	newTarget func() plan.Target
	haproxy   *testbed.HAProxy
	target    plan.Target
	worker    plan.Worker
	// entrance is the operator's frontend, which sends a request to the backend that its Host names.
	entrance string
}

// namedDefaults comes before the defaults section that our backends inherit.
const namedDefaults = `defaults stream
  mode tcp
  timeout connect 2s
  timeout client 60s
  timeout server 60s

`

// boot starts HAProxy and a Target. The operator's file ends with extra.
func (b *bench) boot(extra string) {
	b.Helper()
	b.entrance = b.freeAddress()
	config := strings.Replace(testbed.BaseConfig, "defaults\n", namedDefaults+"defaults\n", 1) +
		"\nfrontend entrance\n  bind " + b.entrance + "\n  use_backend %[req.hdr(host)]\n" + extra
	b.newTarget, b.haproxy = b.start(b.T, config)
	b.restart()
	b.findWorker()
}

// restart begins anew as the daemon does, and returns what is stored.
func (b *bench) restart() (plan.Config, []plan.Route) {
	b.Helper()
	b.target = b.newTarget()
	config, routes, err := b.target.Load(b.Context())
	b.must(err)
	return config, routes
}

func (b *bench) must(err error) {
	b.Helper()
	testbed.Must(b, err)
}

func (b *bench) freeAddress() string { return testbed.Loopback(testbed.Port(b)) }

func (b *bench) findWorker() {
	b.Helper()
	testbed.Eventually(b, "the target finds a worker", func() (err error) {
		b.worker, err = b.target.Worker(b.Context())
		return err
	})
}

func (b *bench) surroundings() plan.Surroundings {
	b.Helper()
	s, err := b.target.Surroundings(b.Context())
	b.must(err)
	return s
}

// reload puts a config into service, and demands a new worker.
func (b *bench) reload(config plan.Config) {
	b.Helper()
	before := b.haproxy.Worker()
	worker, err := b.target.Reload(b.Context(), config)
	b.must(err)
	if worker == "" || worker == b.worker || b.haproxy.Worker() == before {
		b.Fatalf("Reload gave worker %q after %q; the pid was %s and is %s", worker, b.worker, before, b.haproxy.Worker())
	}
	b.worker = worker
}

// reloadFromOutside reloads behind the target's back.
func (b *bench) reloadFromOutside() {
	b.Helper()
	before := b.worker
	b.haproxy.Reload()
	b.settle()
	if b.findWorker(); b.worker == before {
		b.Fatalf("the worker is still %q after a reload", before)
	}
}

// expectNoReload fails the test if the worker changes before done is called.
func (b *bench) expectNoReload() (done func()) {
	pid, worker := b.haproxy.Worker(), b.worker
	return func() {
		b.Helper()
		if b.findWorker(); b.worker != worker || b.haproxy.Worker() != pid {
			b.Errorf("HAProxy was reloaded: worker %q became %q", worker, b.worker)
		}
	}
}

// expectNoWrite fails the test if a config file is written before done is called.
func (b *bench) expectNoWrite() (done func()) {
	stat := func(path string) os.FileInfo {
		info, err := os.Stat(path)
		b.must(err)
		return info
	}
	before := map[string]os.FileInfo{}
	for _, path := range []string{b.haproxy.ConfigFile, b.haproxy.BackendsFile} {
		before[path] = stat(path)
	}
	return func() {
		b.Helper()
		for path, old := range before {
			if now := stat(path); !os.SameFile(old, now) || !old.ModTime().Equal(now.ModTime()) {
				b.Errorf("%s was written", path)
			}
		}
	}
}

// expectStored restarts the daemon and compares what it loads.
func (b *bench) expectStored(want plan.Config) {
	b.Helper()
	got, _ := b.restart()
	same := func(x, y *plan.Backend) bool { return reflect.DeepEqual(x, y) }
	if !slices.Equal(got.Frontends, want.Frontends) || !slices.EqualFunc(got.Backends, want.Backends, same) {
		b.Fatalf("stored:\n%s\nwant:\n%s", describe(got), describe(want))
	}
}

func describe(config plan.Config) string {
	text := fmt.Sprintf("%+v\n", config.Frontends)
	for _, backend := range config.Backends {
		text += fmt.Sprintf("%+v\n", *backend)
	}
	return text
}

func (b *bench) observe(backend *plan.Backend) []plan.Server {
	b.Helper()
	running, err := b.target.Observe(b.Context(), b.worker)
	b.must(err)
	servers := running.Backends[backend.Name]
	if len(servers) != len(backend.Slots) || running.Outdated {
		b.Fatalf("%s has %d slots, and Observe gave %+v", backend.Name, len(backend.Slots), running)
	}
	for i := range servers {
		// A Target need not tell these.
		servers[i].CheckStatus, servers[i].CheckResult, servers[i].Unchecked, servers[i].Added = 0, "", false, false
	}
	return servers
}

// move applies one change and returns the backend as it then is.
func (b *bench) move(backend *plan.Backend, index int, to plan.Slot) *plan.Backend {
	b.Helper()
	change := plan.Change{Backend: backend.Name, Index: index, From: backend.Slots[index], To: to}
	b.must(b.target.Apply(b.Context(), b.worker, []plan.Change{change}))
	moved := *backend
	moved.Slots = slices.Clone(backend.Slots)
	moved.Slots[index] = to
	return &moved
}

// fetch makes a request on a new connection. It gives the body of a 200, or else the status code.
func fetch(url, host string) (string, http.Header, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", nil, err
	}
	request.Host = host
	client := http.Client{Timeout: testbed.Patience, Transport: &http.Transport{
		DisableKeepAlives: true, ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	response, err := client.Do(request)
	if err != nil {
		return "", nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Sprint(response.StatusCode), response.Header, nil
	}
	body, err := io.ReadAll(response.Body)
	return string(body), response.Header, err
}

func answers(url, host, want string) error {
	got, _, err := fetch(url, host)
	if err == nil && got != want {
		err = fmt.Errorf("%s with host %s answers %q, want %q", url, host, got, want)
	}
	return err
}

// expect demands an answer from a backend on the first try.
func (b *bench) expect(backend *plan.Backend, want string) {
	b.Helper()
	b.must(answers("http://"+b.entrance+"/", backend.Name, want))
}

// await waits for an answer from a backend. For a moment after a reload, the old worker still accepts.
func (b *bench) await(backend *plan.Backend, want string) {
	b.Helper()
	b.awaitAt("http://"+b.entrance+"/", backend.Name, want)
}

func (b *bench) awaitAt(url, host, want string) {
	b.Helper()
	testbed.Eventually(b, "the answer is right", func() error { return answers(url, host, want) })
}

// settle waits until only the newest worker is left to accept connections.
func (b *bench) settle() {
	b.Helper()
	testbed.Eventually(b, "old workers have left", func() error {
		processes, err := b.haproxy.Master("show proc")
		if err == nil && strings.Count(processes, " worker ") != 1 {
			err = fmt.Errorf("processes:\n%s", processes)
		}
		return err
	})
}

// serve reloads with these backends and settles.
func (b *bench) serve(backends ...*plan.Backend) {
	b.Helper()
	b.reload(configOf(backends...))
	b.settle()
}

func configOf(backends ...*plan.Backend) plan.Config {
	byName := func(x, y *plan.Backend) int { return cmp.Compare(x.Name, y.Name) }
	return plan.Config{Backends: slices.SortedFunc(slices.Values(backends), byName)}
}

func newBackend(service string, check plan.Check, slots ...plan.Slot) *plan.Backend {
	return &plan.Backend{
		Name:     convention.BackendPrefix + "default-" + service,
		Owner:    plan.Owner{SourceID: "6f1c1a52-7c7e-4d55-9d0b-3f5a8d1e2b44", Namespace: "default", Service: service},
		Settings: plan.Settings{Mode: plan.ModeHTTP, Balance: "roundrobin", Check: check},
		Slots:    slots,
	}
}

func noCheck() plan.Check { return plan.Check{Kind: plan.CheckOff} }

func httpCheck(path string) plan.Check {
	return plan.Check{Kind: plan.CheckHTTP, Method: "GET", Path: path, Interval: 100 * time.Millisecond, Timeout: testbed.Patience}
}

const usualWeight = 128

func freeSlot() plan.Slot { return plan.Slot{Weight: usualWeight} }
