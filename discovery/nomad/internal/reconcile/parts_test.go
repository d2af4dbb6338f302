package reconcile

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

func TestTheGuardLeavesADeafCallBehindAndKeepsItsLane(t *testing.T) {
	withRig(t, func(r *rig) {
		release, saves := make(chan struct{}), 0
		r.stub.check = func(context.Context, plan.Config) error { <-release; return nil }
		r.stub.save = func() error { saves++; return nil }
		if err := r.target.Check(r.Context(), plan.Config{}); !errors.Is(err, errTooSlow) {
			r.Errorf("Check: %v", err)
		}
		if err := r.target.Save(r.Context(), plan.Config{}); !errors.Is(err, errTooSlow) || saves != 0 {
			r.Errorf("Save during Check: %v, %d calls", err, saves)
		}
		close(release)
		if err := r.target.Save(r.Context(), plan.Config{}); err != nil || saves != 1 {
			r.Errorf("Save afterwards: %v, %d calls", err, saves)
		}
	})
}

func TestTheApplierSendsOneBatchAtATime(t *testing.T) {
	withRig(t, func(r *rig) {
		a, e := newApplier(r.tools, r.news, nil), r.loaded("web", nil, 1)
		var sizes []int
		r.stub.apply = func(_ context.Context, changes []plan.Change) error {
			sizes = append(sizes, len(changes))
			time.Sleep(time.Second)
			return nil
		}
		for _, ports := range [][]int{{1, 2}, {1, 2, 3}, {1, 2, 3, 4}} {
			a.markDirty(r.publish("web", nil, ports...))
			r.drive(time.Millisecond, func(now time.Time) time.Time { return a.run(now, "1") })
		}
		if !a.changedSince(e, a.version) {
			r.Error("an observation during a batch would be believed")
		}
		r.drive(time.Minute, func(now time.Time) time.Time { return a.run(now, "1") })
		if !slices.Equal(sizes, []int{1, 2}) || !a.settled() || a.changedSince(e, a.version) {
			r.Errorf("batches of %v", sizes)
		}
	})
}

func TestTheApplierBacksOffAndReportsOnlyALastingFailure(t *testing.T) {
	withRig(t, func(r *rig) {
		a := newApplier(r.tools, r.news, nil)
		r.loaded("web", nil, 1)
		r.stub.apply = func(context.Context, []plan.Change) error { return plan.ErrUnavailable }
		var pause time.Duration
		for i := range 4 {
			a.markDirty(r.publish("web", nil, 2+i))
			r.drive(0, func(now time.Time) time.Time { return a.run(now, "1") })
			r.expectProblem(topicApply, i > 0)
			if time.Until(r.news.retryAt) <= pause {
				r.Errorf("try %d is repeated after %s", i, time.Until(r.news.retryAt))
			}
			pause = time.Until(r.news.retryAt)
		}
		a.confirm()
		r.expectProblem(topicApply, false)
	})
}

func TestTheDrainerAsksLessOftenUntilASlotIsIdle(t *testing.T) {
	withRig(t, func(r *rig) {
		e := r.loaded("web", nil, 1, 2)
		r.publish("web", nil, 2).pool.Step(time.Now())
		var d *drainer
		d = newDrainer(r.tools, func(e *entry) { d.watch(e, false, time.Now()) }, func(*entry) bool { return false })
		polls, idleAt := 0, time.Now().Add(10*time.Second)
		r.stub.busy = func() ([]bool, error) { polls++; return []bool{time.Now().Before(idleAt)}, nil }
		d.watch(e, true, time.Now())
		r.drive(time.Minute, func(now time.Time) time.Time { return d.run(now, "1") })
		if _, draining := e.pool.Draining(); draining || polls < 20 || polls > 30 {
			r.Errorf("draining is %t after %d polls", draining, polls)
		}
	})
}

func TestTheObserverReportsOnlyALastingAbsenceAndReadsANewWorker(t *testing.T) {
	withRig(t, func(r *rig) {
		o := newObserver(r.tools, r.news)
		answer := func(worker plan.Worker, err error) {
			r.stub.worker = func() (plan.Worker, error) { return worker, err }
		}
		r.stub.observe = func() (plan.Running, error) { return plan.Running{}, nil }
		answer("1", nil)
		r.drive(time.Second, o.run)
		answer("", plan.ErrUnavailable)
		r.drive(time.Second, o.run)
		if r.expectProblem(topicReach, false); o.worker() != "" {
			r.Error("changes still go to the lost worker")
		}
		r.drive(lostPatience, o.run)
		r.expectProblem(topicReach, true)

		r.news.observations = nil
		answer("2", nil)
		r.drive(workerInterval, o.run)
		if r.expectProblem(topicReach, false); o.worker() != "2" || !r.news.observations[0].newWorker || r.news.observations[0].inSync {
			r.Errorf("worker %q, observations %+v", o.worker(), r.news.observations)
		}
	})
}

func TestTheFileSyncerRestsRetriesAndAudits(t *testing.T) {
	withRig(t, func(r *rig) {
		f := newFileSyncer(r.tools, func() plan.Config { return plan.Config{} })
		saves, failure := 0, error(nil)
		r.stub.save = func() error { saves++; return failure }
		for range 100 {
			f.markStale(time.Now())
			r.drive(10*time.Millisecond, f.run)
		}
		if saves < 5 || saves > 11 {
			r.Errorf("%d saves in a second of changes", saves)
		}
		r.drive(time.Second, f.run)
		saves, failure = 0, errors.New("disk full")
		r.drive(minAuditInterval, f.run)
		if r.expectProblem(topicSave, true); saves == 0 {
			r.Error("the file is never compared")
		}
		failure = nil
		r.drive(5*time.Second, f.run)
		r.expectProblem(topicSave, false)
	})
}

func TestTheRouteSyncerRoutesOnlyToBackendsThatExist(t *testing.T) {
	withRig(t, func(r *rig) {
		r.loaded("old", []string{"haproxy.domain=old.test"}, 1)
		r.publish("new", []string{"haproxy.domain=new.test"}, 2)
		syncer := newRouteSyncer(r.tools, r.routeInputs())
		var sent [][]plan.Route
		r.stub.setRoutes = func(routes []plan.Route) error { sent = append(sent, routes); return nil }
		r.drive(time.Second, syncer.run)
		syncer.markStale()
		r.drive(time.Second, syncer.run)
		if len(sent) != 1 || len(sent[0]) != 1 || sent[0][0].Host != "old.test" {
			r.Errorf("sent %v", sent)
		}
		if r.drive(minAuditInterval, syncer.run); len(sent) != 2 {
			r.Errorf("the routes were set %d times, want once more to repair them", len(sent))
		}
	})
}

func TestAWorkerThatIsGoneAtShutdownIsNoFailureOnceTheRoutesAreStored(t *testing.T) {
	withRig(t, func(r *rig) {
		r.loaded("web", []string{"haproxy.domain=web.test"}, 1)
		syncer := newRouteSyncer(r.tools, r.routeInputs())
		for _, stored := range []error{nil, errors.New("the disk is full")} {
			replies := []error{plan.ErrUnavailable, stored}
			r.stub.setRoutes = func([]plan.Route) (err error) { err, replies = replies[0], replies[1:]; return err }
			if err := syncer.flush(r.Context()); !errors.Is(err, stored) {
				r.Errorf("got %v, want %v", err, stored)
			}
		}
	})
}

func TestTheReloaderWaitsForRuntimeChangesAndSparesTheOthersARefusal(t *testing.T) {
	withRig(t, func(r *rig) {
		reloader := newReloader(r.tools, r.registry, r.registry.ledger, r.news, time.Second)
		good, bad := r.publish("good", nil, 1), r.publish("bad", nil, 2)
		reloader.noteNeed(good, time.Now())
		reloader.noteNeed(bad, time.Now())
		r.stub.check = func(_ context.Context, config plan.Config) error {
			if slices.ContainsFunc(config.Backends, func(b *plan.Backend) bool { return b.Owner.Service == "bad" }) {
				return plan.ErrInvalid
			}
			return nil
		}
		r.stub.reload = func(plan.Config) (plan.Worker, error) { return "2", nil }
		r.news.runtimeBusy = true
		r.drive(time.Second, reloader.run)
		if reloader.stage != pausing || !reloader.holdsRuntime() || good.pool.Backend() != nil {
			r.Fatalf("stage %d during a runtime change", reloader.stage)
		}
		r.news.runtimeBusy = false
		r.drive(time.Millisecond, reloader.run)
		if !reloader.idle() || good.pool.Backend() == nil || bad.pool.Backend() != nil || reloader.refusals[bad].reason == "" {
			r.Errorf("stage %d, refusals %v", reloader.stage, reloader.refusals)
		}
	})
}

func TestTheRegistryRetiresOrphansOnlyAfterACompleteRead(t *testing.T) {
	withRig(t, func(r *rig) {
		e := r.loaded("web", nil, 1)
		r.setSource("renamed")
		if known := r.registry.known(r.source.Policy); !slices.Equal(known.Namespaces, []string{"default"}) {
			r.Errorf("the successor is told %+v", known)
		}
		expectMembers := func(when string, want int) {
			if r.drive(time.Hour, r.registry.run); len(e.wanted().Members) != want {
				r.Errorf("%s: %d members", when, len(e.wanted().Members))
			}
		}
		r.source.swept = true
		expectMembers("after a sweep that read nothing", 1)
		r.registry.sourceRead(r.source, []string{"default"}, time.Now())
		expectMembers("while its namespace is denied", 1)
		r.registry.sourceRead(r.source, nil, time.Now())
		expectMembers("after a complete read", 0)
	})
}

func TestARemovalIsStoredAtOnceAndAnAdditionToASharedFileWaits(t *testing.T) {
	withRig(t, func(r *rig) {
		running := &plan.Backend{Name: "web", Slots: make([]plan.Slot, 2)}
		f, saves := newFileSyncer(r.tools, func() plan.Config { return plan.Config{Backends: []*plan.Backend{running}} }), 0
		r.stub.save = func() error {
			time.Sleep(time.Second)
			saves++
			return nil
		}
		serving := func(port uint16) plan.Slot {
			return plan.Slot{State: plan.Serving, Weight: 1, Address: netip.AddrPortFrom(netip.IPv6Loopback(), port)}
		}
		none, one, two := []plan.Slot{{}, {}}, []plan.Slot{serving(1), {}}, []plan.Slot{serving(1), serving(2)}
		const enoughForOne = 1100 * time.Millisecond
		running.Slots = two
		r.drive(enoughForOne, f.run)
		for _, c := range []struct {
			name          string
			before, after []plan.Slot
			wait          time.Duration
			saves         int
		}{
			{"a removal", two, one, enoughForOne, 1},
			{"another, while the disk would rest", one, none, enoughForOne, 1},
			{"the first instance", none, one, enoughForOne, 1},
			{"one more", one, two, enoughForOne, 0},
			{"its loss by a reload from the file", two, one, enoughForOne, 0},
			{"its return", one, two, enoughForOne, 0},
			{"the same, later", two, two, sharedFilePatience, 1},
		} {
			saves = 0
			running = &plan.Backend{Name: "web", Slots: c.after}
			f.slotsChanged(c.before, running, true, time.Now())
			if r.drive(c.wait, f.run); saves != c.saves {
				r.Errorf("%s: %d saves", c.name, saves)
			}
		}
	})
}

func (*news) applied(*entry) {}
