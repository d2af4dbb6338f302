package catalog

import (
	"context"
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
		if got := after(removalWait); got.AllocID != "new" || !got.SpecInDoubt {
			t.Errorf("at first: %+v", got)
		}
		if got := after(8 * time.Second); got.Spec == nil || got.SpecInDoubt {
			t.Errorf("later: %+v", got)
		}
	})
}
