package test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func appJob(id string, count int, service testbed.Service) testbed.Job {
	service.PortLabel = "http"
	return testbed.Job{
		ID: id, Count: count, Command: program("app"), Ports: []string{"http"},
		Env: map[string]string{"VERSION": "v1"}, Services: []testbed.Service{service},
	}
}

func TestTheOlderHCLFormScalesWithoutAReload(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	operatorConfig := testbed.ReadFile(t, s.haproxy.ConfigFile)
	testbed.WriteFile(t, s.configFile, fmt.Sprintf(`service_discovery{nomads=[{Address ="http://127.0.0.1" Description ="Nomad test system" Enabled =true ID ="b40eb63b-2fb2-4996-b870-20f50ca173de" Name ="my-nomad-service" Namespace ="*" Port =%d RetryTimeout =15 SecretID ="" ServerSlotsBase =10 ServerSlotsGrowthIncrement =10 ServerSlotsGrowthType ="linear" }, ] }`, s.nomad.Port))
	s.nomad.CreateNamespace("doggo")
	job := appJob("doggo", 2, testbed.Service{Name: "doggo-web"})
	job.Namespace = "doggo"
	s.nomad.Run(job)
	s.start("--log-level", "debug")

	const backend = "nomad-backend-my-nomad-service-doggo-doggo-web"
	two := s.converges(backend, "doggo", "doggo-web", 2)
	if _, total := s.stored(backend); total != 10 {
		t.Fatalf("%d slots, want 10", total)
	}
	for address, slot := range two {
		if line := fmt.Sprintf("\n  server %s %s check weight 128\n", slot, address); !strings.Contains(testbed.ReadFile(t, s.haproxy.BackendsFile), line) {
			t.Errorf("the file lacks %q", line)
		}
	}
	if bodies := s.tally(s.entrance, backend, 10); len(bodies) != 2 {
		t.Errorf("requests went to %v, want two instances", bodies)
	}

	unreloaded := s.noReload()
	slots := two
	for _, count := range []int{8, 3} {
		s.nomad.Scale(job, count)
		before := slots
		slots = s.converges(backend, "doggo", "doggo-web", count)
		for address, slot := range slots {
			if was := before[address]; was != "" && was != slot {
				t.Errorf("%s moved from %s to %s", address, was, slot)
			}
		}
		if bodies := s.tally(s.entrance, backend, 3*count); len(bodies) != count {
			t.Errorf("requests went to %v, want %d instances", bodies, count)
		}
	}
	s.nomad.Scale(job, 0)
	s.converges(backend, "doggo", "doggo-web", 0)
	if got := ask(s.entrance, backend, "/"); got.status != http.StatusServiceUnavailable {
		t.Errorf("with no instance: %v, want 503", got)
	}
	unreloaded()

	if testbed.ReadFile(t, s.haproxy.ConfigFile) != operatorConfig {
		t.Error("the operator's file has changed")
	}
	for _, text := range []string{
		`"discovery job reconciliation started" ID=` + sourceID + " ServiceDiscovery=Nomad",
		`"discovery job reconciliation completed" ID=` + sourceID, `reason="new backend (` + backend,
	} {
		s.daemon.WaitForLog(text)
	}
}

func TestNamespacesAndNames(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.writeOperatorConfig("\nbackend nomad-backend-default-taken\n  http-request return status 200 content-type text/plain string handmade\n")
	s.haproxy.Reload()
	s.configure("", "denylist: [default/secret-*]")
	s.start()
	addresses := s.addresses(5)
	s.web(addresses[0])

	s.nomad.CreateNamespace("a")
	s.register("a", testbed.Service{Name: "web"}, addresses[1])
	s.serves(backendOf("a", "web"), addresses[1])
	for backend, want := range map[string]string{webBackend: addresses[0], backendOf("a", "web"): addresses[1]} {
		if got := ask(s.entrance, backend, "/"); got.body != want {
			t.Errorf("%s: %v, want %s", backend, got, want)
		}
	}

	// a/b-c and a-b/c would share a name, and the operator has the one of default/taken.
	s.register("a", testbed.Service{Name: "b-c"}, addresses[2])
	s.serves(backendOf("a", "b-c"), addresses[2])
	s.nomad.CreateNamespace("a-b")
	s.register("a-b", testbed.Service{Name: "c"}, addresses[3])
	s.register("default", testbed.Service{Name: "taken"}, addresses[4])
	s.register("default", testbed.Service{Name: "secret-web"}, addresses[4])
	for service, address := range map[string]string{"c": addresses[3], "taken": addresses[4]} {
		s.eventually(service+" has a backend of its own", func() error {
			services := s.status().Services
			at := slices.IndexFunc(services, func(st models.ServiceStatus) bool { return st.Service == service && st.Slots > 0 })
			if at < 0 {
				return fmt.Errorf("not in %v", services)
			}
			return same(ask(s.entrance, services[at].Backend, "/").body, address)
		})
	}
	s.serves(backendOf("a", "b-c"), addresses[2])
	if got := ask(s.entrance, backendOf("default", "taken"), "/"); got.body != "handmade" {
		t.Errorf("the operator's backend: %v", got)
	}
	s.waitForProblem("secret-web", "denylist")
}

func TestSlotsGrowWithoutAReloadAndShrinkWithOne(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	v6 := s.unstartedOrigin("::1")
	v6.Start()
	addresses := append([]string{v6.address}, s.addresses(24)...)
	slotCount := func(want int) {
		t.Helper()
		s.eventually(fmt.Sprintf("there are %d slots", want), func() error {
			_, total := s.stored(webBackend)
			return same(total, want)
		})
	}
	few := s.web(addresses[:3]...)
	traffic := s.startLoad(s.entrance, webBackend)
	unreloaded := s.noReload()
	many := s.web(addresses...)
	slotCount(30)
	for address, slot := range few {
		if many[address] != slot {
			t.Errorf("%s moved from %s to %s", address, slot, many[address])
		}
	}
	traffic.lostNothing()
	if bodies := s.tally(s.entrance, webBackend, 75); len(bodies) != 25 {
		t.Errorf("%d instances answered, want 25", len(bodies))
	}

	s.web(addresses[:3]...)
	slotCount(30)
	unreloaded()
	s.register("default", testbed.Service{Name: "other"}, addresses[5])
	slotCount(10)
	if after := s.serves(webBackend, addresses[:3]...); !maps.Equal(after, few) {
		t.Errorf("slots %v, want %v", after, few)
	}
}

func TestAReusedSlotNeverReachesItsFormerAddress(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.configure("", "server_slots_base: 2", "balance: static-rr") // With another algorithm the backend would grow at once.
	s.start()
	former, steady, next := s.origin(), s.origin(), s.origin()
	slot := s.web(former.address)[former.address]
	unreloaded := s.noReload()

	// A request that is in flight during the change is what poisons the pool on HAProxy 2.6.
	client := &http.Client{Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	url := "http://" + s.entrance
	slow := make(chan answer)
	go func() { slow <- send(client, url+"/hold", webBackend, nil) }()
	<-former.held
	s.web(steady.address)
	next.sick.Store(true)
	s.register("default", testbed.Service{Name: "web"}, steady.address, next.address)
	s.eventually("the newcomer waits for the slot", func() error {
		servers := s.status().Services[0].Servers
		return same(slices.ContainsFunc(servers, func(server models.ServerStatus) bool { return server.Address == next.address }), true)
	})
	next.sick.Store(false)
	close(former.release)
	if got := <-slow; got.body != former.address {
		t.Fatalf("the request in flight: %v", got)
	}
	if slots := s.serves(webBackend, steady.address, next.address); slots[next.address] != slot {
		t.Fatalf("slots %v: %s was not reused", slots, slot)
	}
	for range 60 {
		if got := send(client, url, webBackend, nil); got.status != http.StatusOK || got.body == former.address {
			t.Fatalf("got %v", got)
		}
	}
	unreloaded()
}

func TestARestartAdoptsTheFile(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start("--http-bind", s.ingress)
	addresses := s.addresses(4)
	service := testbed.Service{Name: "web", Tags: []string{"haproxy.domain=shop.test"}}
	s.register("default", service, addresses...)
	s.serves(webBackend, addresses...)
	s.register("default", service, addresses[2:]...)
	slots := s.serves(webBackend, addresses[2:]...)
	s.waitForAnswer("shop.test", "/", http.StatusOK, "")

	s.daemon.Signal(syscall.SIGTERM)
	if status := s.daemon.ExitCode(); status != 0 {
		t.Fatalf("exit status %d after SIGTERM", status)
	}
	unreloaded := s.noReload()
	files := map[string]os.FileInfo{s.haproxy.BackendsFile: nil, s.haproxy.RoutesMap: nil}
	for path := range files {
		files[path], _ = os.Stat(path)
	}
	s.start()
	s.waitForProbe("/readyz")
	if after := s.serves(webBackend, addresses[2:]...); !maps.Equal(after, slots) {
		t.Errorf("slots %v, want %v", after, slots)
	}
	s.daemon.Stop()
	unreloaded()
	for path, before := range files {
		if after, err := os.Stat(path); err != nil || !os.SameFile(before, after) || !after.ModTime().Equal(before.ModTime()) {
			t.Errorf("%s was written (%v)", path, err)
		}
	}
}

func TestTheFileIsWrittenBeforeHAProxyCanStart(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.writeOperatorConfig("  default_backend " + webBackend + "\n")
	testbed.Must(t, os.Remove(s.haproxy.BackendsFile))
	addresses := s.addresses(2)
	s.register("default", testbed.Service{Name: "web"}, addresses[0])
	s.start()
	s.eventually("the file has the instance", func() error {
		slots, _ := s.stored(webBackend)
		return same(len(slots), 1)
	})
	s.haproxy.Start()
	if got := ask(s.entrance, "any", "/"); got.body != addresses[0] {
		t.Fatalf("got %v", got)
	}
	s.web(addresses...)

	// HAProxy restarts, and Nomad changes while it is down.
	s.haproxy.Stop()
	s.register("default", testbed.Service{Name: "web"}, addresses[1])
	s.haproxy.Start()
	s.converges(webBackend, "default", "web", 1)
	s.waitForNoProblem()
}

func TestBadRegistrationsHurtOnlyThemselves(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	// Nothing outside loopback is allowed, and nothing outside it is registered.
	s.configure("", "allowed_networks: [127.0.0.1/32]")
	good := s.origin().address
	_, port, _ := strings.Cut(good, ":")
	bad := map[string]testbed.Service{
		"no address":       {Name: "no-address", PortLabel: "8080"},
		"port 0":           {Name: "no-port", Address: "127.0.0.1"},
		"neither an IP":    {Name: "newline", Address: "127.0.0.1\n  server x", PortLabel: port},
		"line break":       {Name: "tag", Address: "127.0.0.1", PortLabel: port, Tags: []string{"a\nb"}},
		"allowed_networks": {Name: "outside", Address: "127.0.0.2", PortLabel: port},
		"y-p/q":            {Name: "y-${NOMAD_META_slash}", Address: "127.0.0.1", PortLabel: port},
		"x-c d":            {Name: "x-${NOMAD_META_space}", Address: "127.0.0.1", PortLabel: port},
	}
	job := testbed.Job{ID: "bad", Meta: map[string]string{"slash": "p/q", "space": "c d"}, Services: slices.Collect(maps.Values(bad))}
	job.Services = append(job.Services, testbed.Service{Name: "named", Address: "localhost", PortLabel: port})
	s.nomad.Run(job)
	s.start()
	for reason := range bad {
		s.waitForProblem(reason)
	}
	s.web(good)
	s.serves(backendOf("default", "named"), good)
	if got := strings.Count(s.daemon.Log(), "left out"); got != len(bad) {
		t.Errorf("%d reasons logged, want %d:\n%s", got, len(bad), s.daemon.Log())
	}
	if got := strings.Count(testbed.ReadFile(t, s.haproxy.BackendsFile), "\nbackend "); got != 2 {
		t.Errorf("%d backends, want 2", got)
	}
}

func TestSIGHUPRereadsTheConfig(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	address := s.origin().address
	s.web(address)

	s.configure("", "server_slots_bass: 20")
	s.daemon.Signal(syscall.SIGHUP)
	s.daemon.WaitForLog("server_slots_bass")
	s.serves(webBackend, address)

	s.configure("haproxy_nomad:\n  log-format: JSON\n", "server_slots_base: 20")
	s.daemon.Signal(syscall.SIGHUP)
	s.daemon.WaitForLog(`"msg":"re-read the configuration"`)
	s.eventually("there are 20 slots", func() error {
		_, total := s.stored(webBackend)
		return same(total, 20)
	})
}
