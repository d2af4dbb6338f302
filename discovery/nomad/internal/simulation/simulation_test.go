package simulation

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

var (
	seeds = flag.Int("seeds", 80, "how many seeds to simulate")
	steps = flag.Int("steps", 150, "changes and faults for each seed")
)

const (
	reloadDelay   = time.Second
	sweepInterval = 20 * time.Second
)

// The first source has the namespaces a and b. Some seeds add a second source, with a cluster and a namespace of its own.
const secondSource, secondNamespace = "two", "c"

// onTCPPort is the service that may have one, and so can't be restricted.
func onTCPPort() client.ServiceID { return client.ServiceID{Namespace: "b", Name: "api"} }

// world is what both models share.
type world struct {
	t       *testing.T
	mu      sync.Mutex
	latency *rand.Rand
	// history tells what led to a violation.
	history []string

	healthy, everHealthy map[netip.AddrPort]bool
	// registered is false for an address that has ever been out of Nomad, or was meddled with.
	registered map[netip.AddrPort]bool
	// guarded holds, by backend, the instances that no open route may lead to.
	guarded map[string][]netip.AddrPort
	// disturbedAt is when someone other than the daemon last started a worker.
	disturbedAt  time.Time
	everOutdated bool
	// changedAt is when a service last changed.
	changedAt time.Time
}

func (w *world) locked(action func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	action()
}

func (w *world) delay(ctx context.Context) {
	var d time.Duration
	w.locked(func() { d = time.Duration(w.latency.ExpFloat64() * float64(3*time.Millisecond)) })
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func (w *world) mustStay(address netip.AddrPort) bool { return w.registered[address] }

func (w *world) note(text string) {
	w.history = append(w.history, time.Now().Format("04:05.000 ")+text)
}

func (w *world) violated(format string, args ...any) {
	if !w.t.Failed() {
		w.t.Errorf("%s\n%s", strings.Join(w.history[max(0, len(w.history)-60):], "\n"), fmt.Sprintf(format, args...))
	}
}

// Write takes the daemon's log into the history.
func (w *world) Write(line []byte) (int, error) {
	w.locked(func() { w.note("    " + strings.TrimSpace(string(line))) })
	return len(line), nil
}

type simulation struct {
	*world
	random   *rand.Rand
	clusters []*cluster
	haproxy  *proxy
	tags     map[client.ServiceID][]string
	// hadRouter holds the services that have ever had Traefik's tags.
	hadRouter  map[client.ServiceID]bool
	ports      int
	makesSlots bool

	bind    string
	ingress reconcile.Ingress

	loop       *reconcile.Loop
	connection *connection
	stopDaemon func()
}

func (s *simulation) sources() (sources []reconcile.Source) {
	for _, c := range s.clusters {
		policy, err := desired.NewPolicy(models.Nomad{
			ID: "id" + c.source, Name: c.source, TraefikTags: true, ServerSlotsBase: new(int64(2)), ServerSlotsGrowthIncrement: new(int64(2)),
		})
		if err != nil {
			s.t.Fatal(err)
		}
		sources = append(sources, reconcile.Source{Policy: policy, Enabled: true})
	}
	return sources
}

// services are those of all clusters.
func (s *simulation) services() map[client.ServiceID][]client.Registration {
	all := map[client.ServiceID][]client.Registration{}
	for _, c := range s.clusters {
		maps.Copy(all, c.services)
	}
	return all
}

func (s *simulation) startDaemon() {
	log := logrus.New()
	log.Out, log.Formatter = s.world, &logrus.TextFormatter{DisableTimestamp: true}
	s.connection = &connection{proxy: s.haproxy}
	var target plan.Target = s.connection
	if s.makesSlots {
		target = slotMaker{s.connection}
	}
	w := reconcile.New(reconcile.Options{Target: target, Log: log, ReloadDelay: reloadDelay, MaxProbes: 2048, Probe: func(ctx context.Context, p slots.Probe) (err error) {
		s.delay(ctx)
		s.locked(func() {
			if !s.healthy[p.Address] {
				err = errors.New("connection refused")
			}
		})
		return err
	}})
	s.loop = w
	w.SetIngress(s.ingress)
	sources := s.sources()
	w.SetSources(sources)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = w.Run(ctx) })
	for i, nomad := range s.clusters {
		policy := sources[i].Policy
		running.Go(func() {
			if known, err := w.Known(ctx, policy); err == nil {
				catalog.New(catalog.Config{
					Nomad: nomad, OpenStream: nomad.openStream, Log: log, Namespace: client.AllNamespaces,
					RetryTimeout: 2 * time.Second, SweepInterval: sweepInterval, Wants: policy.Wants,
				}).Run(ctx, known, w.Sink(policy))
			}
		})
	}
	s.stopDaemon = func() {
		cancel()
		began := time.Now()
		running.Wait()
		s.locked(func() {
			s.connection.killed = true
			if took := time.Since(began); took > 12*time.Second {
				s.violated("stopping took %s", took)
			}
		})
	}
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.random.IntN(len(choices))] }

// changeService adds and removes instances. Each new one has an address never used before.
func (s *simulation) changeService(nomad *cluster) string {
	id := client.ServiceID{Namespace: pick(s, nomad.namespaces...), Name: pick(s, "web", "api")}
	if s.random.IntN(6) == 0 {
		s.tags[id] = pick(s, nil, []string{"haproxy.balance=first"}, []string{"haproxy.backup"},
			[]string{"haproxy.cookie=" + refusedCookie}, []string{"haproxy.maxconn=bad"}, []string{"haproxy.domain=" + hostOf(id)}, []string{"haproxy.domain=" + hostOf(id), "haproxy.path=/api"})
	} else if s.random.IntN(5) == 0 && id != onTCPPort() {
		s.tags[id] = pick(s, slices.Concat(restrictedTags(id), openTags(id), openTags(id))...)
	}
	leaveOneIn := pick(s, 1, 3, 100)
	kept := slices.DeleteFunc(slices.Clone(nomad.services[id]), func(r client.Registration) bool {
		leaves := s.random.IntN(leaveOneIn) == 0
		s.registered[addressOf(r)] = s.registered[addressOf(r)] && !leaves
		return leaves
	})
	var newcomers []netip.AddrPort
	for range s.random.IntN(4) {
		s.ports++
		r := client.Registration{
			ID: fmt.Sprint(s.ports), AllocID: fmt.Sprint(s.ports), JobID: id.Name, Namespace: id.Namespace, ServiceName: id.Name,
			Address: pick(s, "127.0.0.1", "::1"), Port: 1000 + s.ports, CreateIndex: nomad.index + 1,
		}
		address, healthy := addressOf(r), s.random.IntN(3) > 0
		kept, s.registered[address], s.healthy[address], s.everHealthy[address] = append(kept, r), true, healthy, healthy
		newcomers = append(newcomers, address)
	}
	s.noteAccess(id, newcomers)
	for i := range kept {
		kept[i].Tags, kept[i].ModifyIndex = s.tags[id], nomad.index+1
	}
	nomad.set(id, kept)
	s.changedAt = time.Now()
	return fmt.Sprint(id, " has ", len(kept), " instances and tags ", s.tags[id])
}

// someServer returns an enabled server, or one that stands in for none.
func (s *simulation) someServer() *server {
	enabled := []*server{{}}
	for _, name := range slices.Sorted(maps.Keys(s.haproxy.servers)) {
		for i := range s.haproxy.servers[name] {
			if !s.haproxy.servers[name][i].Maintenance {
				enabled = append(enabled, &s.haproxy.servers[name][i])
			}
		}
	}
	return pick(s, enabled...)
}

// fault starts a fault now and then, and ends it more often.
func (s *simulation) fault(name string, active *bool) string {
	*active = !*active && s.random.IntN(2) == 0
	return fmt.Sprint(name, ": ", *active)
}

func (s *simulation) outsideLoad() {
	s.haproxy.load()
	s.disturbedAt = time.Now()
	s.haproxy.checkAccess()
}

func (s *simulation) act() string {
	n, h := pick(s, s.clusters...), s.haproxy
	switch s.random.IntN(32) {
	case 0:
		return s.fault("Nomad is down", &n.down)
	case 1:
		n.cutStreams()
		return s.fault("streams cut, and refused", &n.streamOff)
	case 2:
		return s.fault("events are lost", &n.eventsLost)
	case 3:
		n.denied = pick(s, nil, nil, map[string]bool{"a": true}, map[string]bool{"a": true, "b": true, secondNamespace: true})
		return fmt.Sprint("denied: ", n.denied)
	case 4:
		n.index = n.index/2 + 1
		n.cutStreams()
		return "the index falls"
	case 5:
		return s.fault("the operator's config is broken", &h.configBroken)
	case 6:
		return s.fault("the disk is full", &h.diskFull)
	case 7:
		if !h.down && !h.configBroken && !h.reloading {
			s.outsideLoad()
		}
		return "the operator reloads, if that can be"
	case 8:
		if h.down {
			s.outsideLoad()
		}
		return s.fault("HAProxy is down", &h.down)
	case 9, 10:
		address := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(1000+s.ports-s.random.IntN(8)))
		s.healthy[address] = !s.healthy[address]
		s.everHealthy[address] = s.everHealthy[address] || s.healthy[address]
		return fmt.Sprint(address, " is healthy: ", s.healthy[address])
	case 11, 12:
		busy := s.someServer()
		busy.busyUntil = time.Now().Add(pick(s, time.Second, 10*time.Second))
		return fmt.Sprint("a long request to ", busy.Address)
	case 13:
		meddled := s.someServer()
		was := meddled.Address
		meddled.Address, s.registered[was] = netip.MustParseAddrPort("127.0.0.9:9"), false
		s.everHealthy[meddled.Address] = true
		return fmt.Sprint("someone changes the address ", was)
	case 14:
		h.hanging = pick(s, "", "", "", "", "", "", "", "", "", "Worker", "Observe", "Busy", "Apply", "SetRoutes", "Check", "Save", "Reload", endOfReload)
		h.deaf = s.random.IntN(2) == 0
		return fmt.Sprint("hanging: ", h.hanging, ", deaf: ", h.deaf)
	case 15:
		return s.fault("runtime changes fail", &h.applyFails)
	case 16:
		h.refusedBackend = pick(s, "", "", "nomad-backend-a-web")
		return "runtime changes are refused for: " + h.refusedBackend
	case 17:
		h.routes = nil
		return "someone clears the routes map"
	case 18:
		s.bind = pick(s, "", ":80", ":8080", refusedBind, operatorsBind)
		s.ingress.TCP = pick(s, nil, []reconcile.TCPPort{{Bind: ":5432", Service: onTCPPort()}})
		return s.changeIngress()
	case 19, 20:
		return s.changeIngress()
	}
	return s.changeService(n)
}

// changeIngress gives the daemon the present bind, with some version of each policy.
func (s *simulation) changeIngress() string {
	office, mark := s.random.IntN(len(officeVersions())), pick(s, "1", "2")
	s.ingress.Edge = models.Edge{Policies: map[string]models.Policy{
		"office": officeVersions()[office], "mark": {ResponseHeaders: map[string]string{"X-Mark": mark}},
	}}
	if s.bind != "" {
		s.ingress.Edge.Entrypoints = []models.Entrypoint{{Name: "http", Bind: []string{s.bind}, Policies: pick(s, nil, []string{"mark"})}}
	}
	s.loop.SetIngress(s.ingress)
	s.changedAt = time.Now()
	return fmt.Sprintf("office has version %d and mark %s; the entrypoints are %v, and the ports %v", office, mark, s.ingress.Edge.Entrypoints, s.ingress.TCP)
}

// excuseUnloaded is for a daemon's start. Until Nomad is read, the worker's servers are its
// last good state, so it may remove an instance that only the file had.
func (s *simulation) excuseUnloaded() {
	for _, backend := range s.haproxy.file.Backends {
		for _, slot := range backend.Slots {
			isLoaded := func(loaded server) bool { return !loaded.Maintenance && loaded.Address == slot.Address }
			if slot.State == plan.Serving && !slices.ContainsFunc(s.haproxy.servers[backend.Name], isLoaded) {
				s.registered[slot.Address] = false
			}
		}
	}
}

func (s *simulation) step() {
	if s.random.IntN(25) == 0 {
		s.locked(func() {
			s.connection.killed = s.random.IntN(2) == 0
			s.note(fmt.Sprint("the daemon restarts; killed: ", s.connection.killed))
		})
		s.stopDaemon()
		s.locked(func() {
			s.haproxy.reloading, s.everOutdated = false, s.everOutdated || s.haproxy.outdated
			s.excuseUnloaded()
		})
		s.startDaemon()
	}
	s.locked(func() {
		s.note(s.act())
		s.excuseLeftOut()
	})
	time.Sleep(pick(s, 0, time.Millisecond, 10*time.Millisecond, 100*time.Millisecond, time.Second, 3*time.Second))
	s.locked(s.haproxy.runChecks)
	problems(s.world, s.loop)
}

// heal ends every fault, and checks that all then comes to agree, and to rest.
func (s *simulation) heal() {
	s.locked(func() {
		h := s.haproxy
		if h.down {
			s.outsideLoad()
		}
		for _, n := range s.clusters {
			n.down, n.streamOff, n.eventsLost, n.denied = false, false, false, nil
		}
		h.down, h.configBroken, h.diskFull = false, false, false
		h.hanging, h.applyFails, h.refusedBackend = "", false, ""
		// The daemon may hear of some changes only now.
		s.changedAt = time.Now()
		s.note("all faults end")
	})
	wait := func(d time.Duration) {
		for range d / time.Second {
			time.Sleep(time.Second)
			s.locked(s.haproxy.runChecks)
		}
	}
	for hangs := true; hangs; s.locked(func() { hangs = s.haproxy.hungCalls > 0 }) {
		wait(time.Second)
	}
	wait(90 * time.Second)
	reported := problems(s.world, s.loop)
	var writes, generation int
	s.locked(func() {
		s.checkAgreement()
		s.checkRoutes()
		s.checkLists()
		s.checkFrontends(reported)
		s.checkProblems(reported)
		writes, generation = s.haproxy.writes, s.haproxy.generation
	})
	wait(sweepInterval + 5*time.Second)
	s.locked(func() {
		if writes != s.haproxy.writes || generation != s.haproxy.generation {
			s.violated("a write or reload with nothing to do")
		}
	})
}

// A seed fixes the changes and faults. Go's scheduler still varies how the
// daemon's goroutines interleave, so repeat a failing seed with -count.
func TestRandomChangesAndFaults(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			// A goroutine that outlives the daemon fails the bubble.
			synctest.Test(t, func(t *testing.T) {
				w := &world{
					t: t, latency: rand.New(rand.NewPCG(seed, 1)),
					healthy: map[netip.AddrPort]bool{}, everHealthy: map[netip.AddrPort]bool{}, registered: map[netip.AddrPort]bool{},
					guarded: map[string][]netip.AddrPort{},
				}
				s := &simulation{
					world: w, makesSlots: seed%2 == 1, random: rand.New(rand.NewPCG(seed, 2)), tags: map[client.ServiceID][]string{}, hadRouter: map[client.ServiceID]bool{},
					clusters: []*cluster{newCluster(w, "", "a", "b")}, haproxy: newProxy(w, seed%8 != 0),
					bind: ":80", ingress: reconcile.Ingress{PassesHeaders: []string{"http"}},
				}
				if seed%3 == 0 {
					s.clusters = append(s.clusters, newCluster(w, secondSource, secondNamespace))
				}
				s.startDaemon()
				s.locked(func() { s.note(s.changeIngress()) })
				defer time.Sleep(longestReloadHang)
				defer func() { s.stopDaemon() }()
				for step := 1; step <= *steps && !t.Failed(); step++ {
					if s.step(); step%50 == 0 {
						s.heal()
					}
				}
			})
		})
	}
}
