package catalog

import (
	"cmp"
	"context"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

type jobID struct{ namespace, id string }

// job holds the allocations of a job that has registrations.
type job struct {
	id          jobID
	allocations map[string]*allocation
	// turn lets one request at a time fetch a specification that the others can then share.
	turn chan struct{}
}

// allocation is the catalog's record of one allocation.
type allocation struct {
	id       string
	job      *job
	services map[client.ServiceID]bool
	// reading counts the reads in flight that are about to link it to a service.
	reading int
	// heldBy holds the names in Consul under which it has a registration that is not taken. verdicts is by the id of those that are.
	heldBy   map[string]bool
	verdicts map[string]ConsulVerdict

	info *client.Allocation
	// collected means that Nomad no longer has it.
	collected   bool
	spec        jobSpec
	specVersion uint64
	// blocks keeps what spec has found for each registration id, where finding it is slow.
	blocks map[string]*Spec
	// outgoing keeps, by registration id, the blocks that an update in place has taken out of spec. Their registrations go a moment later.
	outgoing map[string]*Spec
	// specLags means that a registration has come which spec lacks, and that no look has followed yet.
	specLags bool
	// inDoubt means that the last look failed in a way that may pass.
	inDoubt bool
	// heardIndex is the version of the allocation that an event has told of.
	heardIndex uint64

	lookedAt  uint64
	changedAt uint64
}

func (a *allocation) stale() bool { return a.lookedAt <= a.changedAt }

func (a *allocation) unseen() bool { return a.lookedAt == 0 }

func (a *allocation) ended() bool { return a.collected || a.info != nil && a.info.Ended() }

// allocationView is all that the instances of an allocation show of it.
type allocationView struct {
	info                                      *client.Allocation
	specVersion                               uint64
	hasSpec, ended, inDoubt, unseen, specLags bool
}

func (a *allocation) view() allocationView {
	return allocationView{a.info, a.specVersion, a.spec != nil, a.ended(), a.specInDoubt(), a.unseen(), a.specLags}
}

func (a *allocation) specInDoubt() bool { return (a.inDoubt || a.unseen()) && a.spec == nil }

// blockOf returns the block that made one of its registrations.
func (a *allocation) blockOf(r *client.Registration) *Spec {
	return cmp.Or(a.currentBlockOf(r), a.outgoing[r.ID])
}

func (a *allocation) currentBlockOf(r *client.Registration) *Spec {
	const few = 8
	if len(a.spec[r.ServiceName]) <= few {
		return a.spec.find(r)
	}
	if _, known := a.blocks[r.ID]; !known {
		if a.blocks == nil {
			a.blocks = map[string]*Spec{}
		}
		a.blocks[r.ID] = a.spec.find(r)
	}
	return a.blocks[r.ID]
}

// listing is the allocations as a sweep listed them.
type listing struct {
	at          uint64
	allocations map[string]client.Allocation
}

// allocationOf finds or makes the record of a registration's allocation. The caller holds mu.
func (c *Catalog) allocationOf(r *client.Registration) *allocation {
	id := jobID{r.Namespace, r.JobID}
	j := c.jobs[id]
	if j == nil {
		j = &job{id: id, allocations: map[string]*allocation{}, turn: make(chan struct{}, 1)}
		c.jobs[id] = j
	}
	return j.allocation(r.AllocID)
}

func (j *job) allocation(id string) *allocation {
	if j.allocations[id] == nil {
		j.allocations[id] = &allocation{id: id, job: j, services: map[client.ServiceID]bool{}}
	}
	return j.allocations[id]
}

// forgetIfDone drops a record that nothing uses, unless its allocation is known
// to run and so may register again. The caller holds mu.
func (c *Catalog) forgetIfDone(a *allocation) {
	if len(a.services) > 0 || len(a.heldBy) > 0 || a.reading > 0 || a.info != nil && !a.ended() && a.info.DesiredStatus == "run" {
		return
	}
	if a.job.allocations[a.id] == a {
		delete(a.job.allocations, a.id)
	}
	if len(a.job.allocations) == 0 && c.jobs[a.job.id] == a.job {
		delete(c.jobs, a.job.id)
	}
}

// noteAllocation queues a look at an allocation that an event says has changed.
// A placement is heard of well before it registers, so its check is ready in time.
func (c *Catalog) noteAllocation(event client.Event) {
	news := event.Payload.Allocation
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.jobs[jobID{news.Namespace, news.JobID}]
	if j == nil {
		if news.ClientStatus == "running" && c.consul == nil {
			// The job has registered nothing in Nomad.
			c.askForCensus(nil)
		}
		return
	}
	c.consul.stir(j)
	// The event lacks the job version, which only the scheduler's writes change.
	scheduled := event.Type == "PlanResult"
	a := j.allocations[news.ID]
	switch {
	case a == nil && (!scheduled || news.DesiredStatus != "run"):
		return
	case a == nil:
		a = j.allocation(news.ID)
	case a.info != nil && !scheduled && a.info.Ended() == news.Ended() &&
		a.info.DesiredStatus == news.DesiredStatus && a.info.DeploymentStatus == news.DeploymentStatus && sameRestarts(a.info, news):
		return
	}
	a.changedAt, a.heardIndex = c.tick(), news.ModifyIndex
	c.refreshes.push(a, hint{})
}

func sameRestarts(a, b *client.Allocation) bool {
	countA, lastA := a.Restarts()
	countB, lastB := b.Restarts()
	return countA == countB && lastA.Equal(lastB)
}

// markStale marks and returns the allocations that a filter picks.
func (c *Catalog) markStale(pick func(*allocation) bool) []*allocation {
	c.mu.Lock()
	defer c.mu.Unlock()
	var marked []*allocation
	now := c.tick()
	for _, j := range c.jobs {
		for _, a := range j.allocations {
			if a.info == nil {
				c.forgetIfDone(a)
			}
			if j.allocations[a.id] == a && pick(a) {
				a.changedAt, marked = now, append(marked, a)
			}
		}
	}
	return marked
}

// listAllocations gives nil if the list fails: each allocation is then looked up by itself.
func (c *Catalog) listAllocations(ctx context.Context) *listing {
	c.mu.Lock()
	listed := &listing{at: c.tick(), allocations: map[string]client.Allocation{}}
	c.mu.Unlock()
	allocations, err := c.config.Nomad.Allocations(ctx, c.config.Namespace)
	if err != nil {
		c.config.Log.WithError(err).Debug("listing allocations")
		return nil
	}
	for _, a := range allocations {
		listed.allocations[a.ID] = a
	}
	return listed
}
