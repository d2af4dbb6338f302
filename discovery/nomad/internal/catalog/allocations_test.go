package catalog

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

func TestARegistrationLeftBehindIsNotLiveAtTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := &oneService{address: "127.0.0.1"}
		nomad.collected.Store(true)
		if got := nomad.watch(t, nil)(0); !got.Ended {
			t.Errorf("%+v", got)
		}
	})
}

// replaced swaps the one instance for one of another job, which takes a while to read.
type replaced struct {
	oneService
	at      time.Time
	jobTime time.Duration
}

func (n *replaced) Service(context.Context, client.ServiceID, client.Blocking) ([]client.Registration, uint64, error) {
	id := "old"
	if !time.Now().Before(n.at) {
		id = "new"
	}
	return []client.Registration{{ID: "_nomad-task-" + id + "-group-g-web-", ServiceName: "web", JobID: id, AllocID: id, Address: "127.0.0.1", Port: 80}}, 1, nil
}

func (n *replaced) AllocationJob(ctx context.Context, _, id string) (client.Job, uint64, error) {
	if id == "new" && !pause(ctx, n.jobTime) {
		return client.Job{}, 0, ctx.Err()
	}
	return client.Job{TaskGroups: []client.TaskGroup{{Name: "g", Services: []client.ServiceBlock{{Name: "web"}}}}}, 0, nil
}

// replace runs a catalog up to the event that tells of the swap.
func (n *replaced) replace(t *testing.T, when time.Duration) (after func(time.Duration) Instance) {
	n.at = time.Now().Add(when)
	c, after := n.watchThrough(t, n, nil)
	after(when)
	c.hints.push(client.ServiceID{Namespace: "default", Name: "web"}, hint{index: 1})
	return after
}

func TestALookAtTheIndexLeavesANewcomerItsJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The look falls while the job is being read.
		after := (&replaced{jobTime: 200 * time.Millisecond}).replace(t, 900*time.Millisecond)
		if got := after(200 * time.Millisecond); got.AllocID != "new" || got.Spec == nil {
			t.Errorf("%+v", got)
		}
	})
}

func TestARemovalDoesNotWaitLongForANewcomersJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		after := (&replaced{jobTime: 8 * time.Second}).replace(t, time.Second)
		if got := after(newcomerWait); got.AllocID != "new" || !got.SpecInDoubt {
			t.Errorf("at first: %+v", got)
		}
		if got := after(8 * time.Second); got.Spec == nil || got.SpecInDoubt {
			t.Errorf("later: %+v", got)
		}
	})
}

// updatedInPlace changes its job's meta at a time, and shows that only a moment later.
type updatedInPlace struct {
	replaced
	shownAt time.Time
}

func (n *updatedInPlace) version() uint64 {
	if time.Now().Before(n.shownAt) {
		return 1
	}
	return 2
}

func (n *updatedInPlace) Allocation(_ context.Context, _, id string) (client.Allocation, bool, error) {
	return client.Allocation{ID: id, DesiredStatus: "run", JobVersion: n.version(), ModifyIndex: n.version()}, true, nil
}

func (n *updatedInPlace) AllocationJob(context.Context, string, string) (client.Job, uint64, error) {
	block := client.ServiceBlock{Name: "web", Meta: map[string]string{"version": fmt.Sprint(n.version())}}
	return client.Job{TaskGroups: []client.TaskGroup{{Name: "g", Services: []client.ServiceBlock{block}}}}, n.version(), nil
}

func TestAnEventThatComesBeforeItsChangeShowsIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := &updatedInPlace{shownAt: time.Now().Add(time.Second + 20*time.Millisecond)}
		c, after := nomad.watchThrough(t, nomad, nil)
		after(time.Second)
		event := client.Event{Type: "PlanResult"}
		event.Payload.Allocation = &client.Allocation{ID: "new", JobID: "new", DesiredStatus: "run", ModifyIndex: 2}
		c.noteAllocation(event)
		if got := after(100 * time.Millisecond).Spec.Meta["version"]; got != "2" {
			t.Errorf("the instance has the meta of version %s", got)
		}
	})
}

// losing calls its allocation lost at one time, and drops the registration at another.
type losing struct {
	oneService
	lostAt, droppedAt time.Time
}

func (n *losing) Service(context.Context, client.ServiceID, client.Blocking) ([]client.Registration, uint64, error) {
	if !time.Now().Before(n.droppedAt) {
		return nil, 1, nil
	}
	return []client.Registration{{ID: "r", AllocID: "a", NodeID: "n", Address: cmp.Or(n.address, "127.0.0.1"), Port: 80}}, 1, nil
}

func (n *losing) Allocation(context.Context, string, string) (client.Allocation, bool, error) {
	if !time.Now().Before(n.lostAt) {
		return client.Allocation{ID: "a", DesiredStatus: "stop", ClientStatus: "lost"}, true, nil
	}
	return client.Allocation{ID: "a", DesiredStatus: "run", ClientStatus: "running"}, true, nil
}

func TestAnInstanceIsStrandedAlsoWhenItsLossIsHeardOfFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := &losing{lostAt: time.Now().Add(time.Second), droppedAt: time.Now().Add(2 * time.Second)}
		c, after := nomad.watchThrough(t, nomad, nil)
		after(time.Second)
		event := client.Event{}
		event.Payload.Allocation = &client.Allocation{ID: "a", ClientStatus: "lost"}
		c.noteAllocation(event)
		if got := after(time.Second); !got.Stranded || got.Ended || len(nomad.latest.Load().Instances) != 1 {
			t.Errorf("while it is registered: %+v", got)
		}
		c.hints.push(client.ServiceID{Namespace: "default", Name: "web"}, hint{index: 1})
		if got := after(time.Minute); !got.Stranded || !got.NodeDown {
			t.Errorf("later: %+v", got)
		}
	})
}

func TestTheHostNameOfAStrandedInstanceIsForgottenWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := &losing{oneService: oneService{address: "db.test"}, lostAt: time.Now().Add(time.Hour), droppedAt: time.Now().Add(time.Second)}
		var lookups atomic.Int64
		c, after := nomad.watchThrough(t, nomad, func(context.Context, string) ([]netip.Addr, error) {
			lookups.Add(1)
			return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
		})
		after(time.Second)
		c.hints.push(client.ServiceID{Namespace: "default", Name: "web"}, hint{index: 1})
		if got := after(0); !got.Stranded {
			t.Fatalf("once it is deregistered: %+v", got)
		}
		time.Sleep(3 * lookupInterval)
		if got := nomad.latest.Load().Instances; len(got) > 0 || lookups.Load() != 1 {
			t.Errorf("after %d look-ups: %+v", lookups.Load(), got)
		}
	})
}

func TestAnAllocationThatWasLostBeforeTheStartIsNeverStranded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := &losing{droppedAt: time.Now().Add(time.Second)}
		c, after := nomad.watchThrough(t, nomad, nil)
		if got := after(time.Second); !got.Ended {
			t.Errorf("while it is registered: %+v", got)
		}
		c.hints.push(client.ServiceID{Namespace: "default", Name: "web"}, hint{index: 1})
		synctest.Wait()
		if got := nomad.latest.Load().Instances; len(got) > 0 {
			t.Errorf("later: %+v", got)
		}
	})
}

// crowded is a quiet Nomad with one service of many allocations.
type crowded struct{ oneService }

const crowd = 2000

func (*crowded) Service(context.Context, client.ServiceID, client.Blocking) ([]client.Registration, uint64, error) {
	registrations := make([]client.Registration, crowd)
	for i := range registrations {
		registrations[i] = client.Registration{ID: fmt.Sprint(i), AllocID: fmt.Sprint(i), Address: "127.0.0.1", Port: 1 + i}
	}
	return registrations, 1, nil
}

// Building the service anew for each allocation took seconds. Its cost shows in the memory that it allocates.
func TestAnIdleSweepIsLinearInTheAllocations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := &crowded{}
		_, after := nomad.watchThrough(t, nomad, nil)
		after(time.Second)
		var before, later runtime.MemStats
		runtime.ReadMemStats(&before)
		after(time.Minute + time.Second)
		runtime.ReadMemStats(&later)
		if each := (later.TotalAlloc - before.TotalAlloc) / crowd; each > 10_000 || nomad.publications.Load() != 1 {
			t.Errorf("%d bytes for each allocation, and %d publications", each, nomad.publications.Load())
		}
	})
}

// blind is a Nomad whose token may read nothing.
type blind struct{ oneService }

func (*blind) Services(context.Context, string, client.Blocking) ([]client.ServiceID, uint64, error) {
	return nil, 0, nil
}

func TestASweepThatMayReadNothingDoesNotCountAsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		denied, allowed := &blind{}, &oneService{}
		denied.watchThrough(t, denied, nil)
		allowed.watch(t, nil)(5 * time.Minute)
		if denied.toldRead.Load() || !allowed.toldRead.Load() {
			t.Errorf("read without rights: %t, and with them: %t", denied.toldRead.Load(), allowed.toldRead.Load())
		}
	})
}
