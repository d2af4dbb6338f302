package simulation

import (
	"context"
	"errors"
	"fmt"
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

// scenario is a loop that a test feeds by hand, for what chance would not bring about.
type scenario struct {
	*proxy
	loop     *reconcile.Loop
	sink     catalog.Sink
	stopLoop func()
}

// Instances from silentPort up never answer.
const silentPort = 1000

func play(t *testing.T, script func(*scenario)) {
	synctest.Test(t, func(t *testing.T) {
		healthy := map[netip.AddrPort]bool{}
		s := &scenario{proxy: newProxy(&world{t: t, latency: rand.New(rand.NewPCG(1, 1)), healthy: healthy, everHealthy: healthy}, false)}
		s.cure(1)
		s.startLoop()
		defer time.Sleep(longestHang)
		defer func() { s.stopLoop() }()
		script(s)
	})
}

func (s *scenario) startLoop() {
	log := logrus.New()
	log.Out = s.world
	s.loop = reconcile.New(reconcile.Options{Target: &connection{proxy: s.proxy}, Log: log, ReloadDelay: reloadDelay, MaxProbes: 2048, Probe: s.probe})
	s.configure(models.Nomad{}, true)
	s.sweep()
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = s.loop.Run(ctx) })
	s.stopLoop = func() {
		cancel()
		running.Wait()
	}
}

func (s *scenario) probe(ctx context.Context, p slots.Probe) (err error) {
	if p.Address.Port() >= silentPort {
		select {
		case <-time.After(p.Check.Timeout):
		case <-ctx.Done():
		}
	}
	s.locked(func() {
		if !s.healthy[p.Address] {
			err = errors.New("no answer")
		}
	})
	return err
}

func (s *scenario) cure(port int) {
	s.locked(func() { s.healthy[addressOf(*instanceAt(port).Registration)] = true })
}

func (s *scenario) configure(source models.Nomad, enabled bool) {
	source.ID = "id"
	policy, err := desired.NewPolicy(source)
	if err != nil {
		s.t.Fatal(err)
	}
	s.loop.SetSources([]reconcile.Source{{Policy: policy, Enabled: enabled}})
	s.sink = s.loop.Sink(policy)
}

// sweep ends a sweep that has read every service.
func (s *scenario) sweep() {
	s.sink.Swept()
	s.sink.Read(nil)
}

func instanceAt(port int, tags ...string) catalog.Instance {
	return catalog.Instance{
		IP:           netip.MustParseAddr("127.0.0.1"),
		Registration: &client.Registration{ID: fmt.Sprint(port), Address: "127.0.0.1", Port: port, Tags: tags, CreateIndex: 1},
	}
}

// publish sets a service of namespace "a", and lets the change settle.
func (s *scenario) publish(name string, instances ...catalog.Instance) {
	s.locked(func() { s.changedAt = time.Now() })
	s.sink.Changed(&catalog.Service{ID: client.ServiceID{Namespace: "a", Name: name}, Instances: instances}, time.Now())
	time.Sleep(3 * time.Second)
}

func (s *scenario) expectUp(want int, after time.Duration) {
	s.t.Helper()
	time.Sleep(after)
	s.locked(func() {
		up := 0
		for _, server := range s.servers["nomad-backend-a-web"] {
			if server.Up {
				up++
			}
		}
		if up != want {
			s.violated("%d servers are up after %s, want %d", up, after, want)
		}
	})
}

func TestTheTCPPortOfARefusedServiceCausesNoReload(t *testing.T) {
	play(t, func(s *scenario) {
		s.loop.SetIngress(reconcile.Ingress{TCP: []reconcile.TCPPort{{Bind: ":5432", Service: client.ServiceID{Namespace: "a", Name: "web"}}}})
		s.publish("web", instanceAt(1, "haproxy.cookie="+refusedCookie))
		time.Sleep(5 * time.Minute)
		s.locked(func() {
			if s.generation != 0 {
				s.violated("%d reloads", s.generation)
			}
		})
	})
}

func TestSilentInstancesDoNotKeepOthersFromBeingProbed(t *testing.T) {
	play(t, func(s *scenario) {
		var silent []catalog.Instance
		for i := range 64 {
			instance := instanceAt(silentPort + i)
			instance.Spec = &catalog.Spec{ServiceBlock: client.ServiceBlock{Checks: []client.CheckBlock{{Type: "http", Path: "/", Timeout: time.Hour}}}}
			silent = append(silent, instance)
		}
		s.publish("silent", silent...)
		s.publish("web", instanceAt(1, "haproxy.check.path=/old"), instanceAt(2, "haproxy.check.path=/new"))
		s.expectUp(1, 0)
		s.cure(2)
		s.expectUp(2, 25*time.Second)
	})
}

func TestAChangedSourceKeepsTheLastAnswerForAHostName(t *testing.T) {
	play(t, func(s *scenario) {
		named := instanceAt(1)
		named.Address = "web.test"
		s.publish("web", named)
		s.configure(models.Nomad{}, true)
		named.IP, named.LookupFailure = netip.Addr{}, catalog.LookupPending
		s.publish("web", named)
		s.expectUp(1, time.Minute)
		s.publish("web")
		s.expectUp(0, 0)
	})
}

func TestADisabledSourcesNewFiltersEmptyNothing(t *testing.T) {
	play(t, func(s *scenario) {
		s.publish("web", instanceAt(1))
		s.configure(models.Nomad{Namespace: "b"}, false)
		s.loop.SetIngress(reconcile.Ingress{})
		s.expectUp(1, 2*time.Minute)
	})
}

func TestARenamedSourceServesUntilItHasBeenRead(t *testing.T) {
	play(t, func(s *scenario) {
		s.publish("web", instanceAt(1))
		s.configure(models.Nomad{Name: "new"}, true)
		s.expectUp(1, 5*time.Minute)
		// Its token reads nothing, and then all but this namespace.
		s.sink.Swept()
		s.expectUp(1, 5*time.Minute)
		s.sink.Read([]string{"a"})
		s.expectUp(1, 5*time.Minute)
		s.sweep()
		s.expectUp(1, 50*time.Second)
		s.expectUp(0, 20*time.Second)
	})
}

func TestAnExpiredBackendThatHAProxyLacksIsRemoved(t *testing.T) {
	play(t, func(s *scenario) {
		s.publish("web", instanceAt(1))
		s.publish("web")
		time.Sleep(61 * time.Minute)
		s.locked(func() { delete(s.servers, "nomad-backend-a-web") })
		time.Sleep(20 * time.Second)
		s.locked(func() {
			if len(s.file.Backends) > 0 {
				s.violated("the file still holds %v", s.file.Backends[0])
			}
		})
	})
}

func TestAnUnreadBackendThatRunsOutOfSlotsGrows(t *testing.T) {
	play(t, func(s *scenario) {
		s.configure(models.Nomad{ServerSlotsBase: new(int64(1))}, true)
		s.sweep()
		s.publish("web", instanceAt(1))
		// A restart, after which Nomad answers, but not about this service.
		s.stopLoop()
		s.startLoop()
		time.Sleep(5 * time.Second)
		s.locked(func() {
			slot := &s.servers["nomad-backend-a-web"][0]
			slot.Address, slot.busyUntil = netip.MustParseAddrPort("127.0.0.9:9"), time.Now().Add(time.Hour)
			s.everHealthy[slot.Address] = true
		})
		s.expectUp(1, 20*time.Second)
		s.locked(func() {
			if slots := len(s.servers["nomad-backend-a-web"]); slots != 2 {
				s.violated("%d slots, want 2", slots)
			}
		})
	})
}

func TestAThousandInstancesThatHangDelayNoOtherService(t *testing.T) {
	play(t, func(s *scenario) {
		s.publish("web", instanceAt(1))
		var silent []catalog.Instance
		for i := range 1000 {
			silent = append(silent, instanceAt(silentPort+i))
		}
		s.locked(func() { s.changedAt = time.Now() })
		s.cure(2)
		s.sink.Changed(&catalog.Service{ID: client.ServiceID{Namespace: "b", Name: "silent"}, Instances: silent}, time.Now())
		time.Sleep(time.Millisecond)
		s.sink.Changed(&catalog.Service{ID: client.ServiceID{Namespace: "a", Name: "web"}, Instances: []catalog.Instance{instanceAt(1), instanceAt(2)}}, time.Now())
		s.expectUp(2, 300*time.Millisecond)
	})
}

// problems asks for the status, which must answer at once whatever the Target does.
func problems(w *world, loop *reconcile.Loop) string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var all []string
	for _, source := range []string{"", secondSource} {
		status := models.NomadStatus{ID: "id" + source}
		if err := loop.Describe(ctx, &status); err != nil {
			w.locked(func() { w.violated("the status does not answer: %v", err) })
		}
		for _, p := range status.Problems {
			all = append(all, fmt.Sprintf("{%s %s %s %s %s}", p.Severity, p.Namespace, p.Service, p.Message, p.Code))
		}
	}
	return fmt.Sprint(all)
}

func TestEveryCallThatHangsIsAProblemAndEnds(t *testing.T) {
	for _, call := range []string{"Worker", "Observe", "Busy", "Apply", "SetRoutes", "Check", "Save"} {
		t.Run(call, func(t *testing.T) {
			play(t, func(s *scenario) {
				s.cure(2)
				s.publish("web", instanceAt(1))
				s.locked(func() { s.hanging, s.deaf, s.everOutdated = call, true, true })
				s.publish("web", instanceAt(2, "haproxy.domain=a.test"))
				s.publish("new", instanceAt(1))
				var got string
				for range 25 {
					time.Sleep(time.Second)
					got += problems(s.world, s.loop)
				}
				if !strings.Contains(got, "no answer") {
					t.Errorf("the problems are %s", got)
				}
				s.locked(func() { s.hanging = "" })
				s.expectUp(1, 2*time.Minute)
				if got := problems(s.world, s.loop); got != "[]" {
					t.Errorf("afterwards, the problems are %s", got)
				}
			})
		})
	}
}

func TestALastingErrorFromApplyIsAProblemAndBacksOff(t *testing.T) {
	play(t, func(s *scenario) {
		s.cure(2)
		s.publish("web", instanceAt(1))
		s.locked(func() { s.applyFails = true })
		s.publish("web", instanceAt(1), instanceAt(2))
		s.expectUp(1, time.Minute)
		if got := problems(s.world, s.loop); !strings.Contains(got, "permission denied") {
			t.Errorf("the problems are %s", got)
		}
		s.locked(func() { s.applyFails = false })
		s.expectUp(2, 6*time.Second)
	})
}

func TestACrashLoopDoesNotSwingTheSettings(t *testing.T) {
	for name, test := range map[string]struct {
		passes  bool
		reloads int
	}{"it never passes its check": {false, 0}, "it passes and then crashes": {true, 1}} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scenario) {
				old, crashing := instanceAt(1), instanceAt(2, "haproxy.timeout.server=5s")
				old.Spec, crashing.Spec = &catalog.Spec{JobModified: 1}, &catalog.Spec{JobModified: 2}
				s.publish("web", old)
				if test.passes {
					s.cure(2)
				}
				var before int
				s.locked(func() { before, s.everOutdated = s.generation, true })
				for range 10 {
					s.publish("web", old, crashing)
					s.publish("web", old)
					time.Sleep(15 * time.Second)
				}
				s.locked(func() {
					if reloads := s.generation - before; reloads != test.reloads {
						s.violated("%d reloads, want %d", reloads, test.reloads)
					}
				})
				time.Sleep(3 * time.Minute)
				s.locked(func() {
					if timeout := s.loaded.Backends[0].Settings.ServerTimeout; timeout != 0 {
						s.violated("the version that is gone still sets the timeout %s", timeout)
					}
				})
			})
		})
	}
}

func TestAnInstanceThatNeverPassesItsCheckIsDownAfterAWhile(t *testing.T) {
	play(t, func(s *scenario) {
		s.publish("web", instanceAt(2))
		for _, step := range []struct {
			after time.Duration
			want  models.Health
		}{{10 * time.Second, models.HealthStarting}, {time.Minute, models.HealthDown}} {
			time.Sleep(step.after)
			status := models.NomadStatus{ID: "id"}
			if err := s.loop.Describe(s.t.Context(), &status); err != nil || status.Services[0].Servers[0].Health != step.want {
				s.t.Errorf("want %s, got %+v (%v)", step.want, status.Services, err)
			}
		}
	})
}

// As when a database is down, both versions restart again and again, and neither passes its check.
func TestACrashLoopOfBothVersionsReloadsOnceAtMost(t *testing.T) {
	play(t, func(s *scenario) {
		old, newer := instanceAt(1), instanceAt(2, "haproxy.timeout.server=5s")
		old.Spec, newer.Spec = &catalog.Spec{JobModified: 1}, &catalog.Spec{JobModified: 2}
		s.publish("web", old)
		time.Sleep(time.Minute)
		var before int
		s.locked(func() { before, s.everOutdated = s.generation, true })
		for range 8 {
			for _, running := range [][]catalog.Instance{{newer}, {old, newer}, {old}, {}} {
				s.publish("web", running...)
				time.Sleep(2 * time.Second)
			}
		}
		s.locked(func() {
			if reloads := s.generation - before; reloads > 1 {
				s.violated("%d reloads, want one at most", reloads)
			}
		})
	})
}

// The daemon has died between its write and its reload, so its successor reads a worker with fewer slots than the file.
func TestASaveThatCrossesAnOutsideReloadIsMendedByTheNext(t *testing.T) {
	play(t, func(s *scenario) {
		s.publish("web", instanceAt(1))
		s.stopLoop()
		s.locked(func() {
			grown := *s.file.Backends[0]
			grown.Slots = append(slices.Clone(grown.Slots), grown.Slots[len(grown.Slots)-1])
			s.file.Backends, s.outdated, s.everOutdated = []*plan.Backend{&grown}, true, true
			// This keeps the daemon's own reload from coming first.
			s.configBroken = true
		})
		s.startLoop()
		for hasRead := false; !hasRead; time.Sleep(time.Millisecond) {
			s.locked(func() {
				if hasRead = len(s.oddSlotCounts) > 0; hasRead {
					s.load()
				}
			})
		}
		s.publish("web", instanceAt(1))
		s.expectUp(1, 10*time.Second)
		s.locked(func() {
			if s.crossedSaves == 0 || !sameStructure(s.loaded, s.file) {
				s.violated("%d saves crossed the reload; the file has %d slots, and HAProxy %d", s.crossedSaves, len(s.file.Backends[0].Slots), len(s.loaded.Backends[0].Slots))
			}
		})
	})
}
