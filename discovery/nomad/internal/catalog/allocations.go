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
	// turn is a lock that lets only one of the job's allocations be looked up at a time. The first look-up fetches the job's
	// specification, and the others can then share it.
	turn chan struct{}
}

// allocation is the catalog's record of one allocation.
type allocation struct {
	id       string
	job      *job
	services map[client.ServiceID]bool
	// reading counts the reads in flight that are about to link the allocation to a service. They keep the record alive.
	reading int
	// heldBy holds the service names in Consul under which the allocation has a registration that was not accepted. They keep
	// the record alive. verdicts holds Consul's verdict on each accepted registration, by registration id.
	heldBy   map[string]bool
	verdicts map[string]ConsulVerdict

	info *client.Allocation
	// collected means that Nomad no longer has the allocation, or that the allocation is lost and its job has been stopped.
	collected   bool
	spec        jobSpec
	specVersion uint64
	// blocks caches the result of spec.find by registration id. It is used only where many blocks share a service name.
	blocks map[string]*Spec
	// outgoing holds, by registration id, the service blocks that an in-place update has removed from spec. Their registrations
	// disappear a moment later, and need the blocks until then.
	outgoing map[string]*Spec
	// specLags means that a new registration has no block in spec, and that the allocation has not been looked up since.
	specLags bool
	// inDoubt means that the last look-up failed with an error that may be temporary.
	inDoubt bool
	// heardIndex is the allocation's ModifyIndex in the latest event. A reply with a lower index is out of date.
	heardIndex uint64

	// lookedAt and changedAt are values of Catalog.clock: when the last look-up started, and when the allocation was last
	// marked as needing another.
	lookedAt  uint64
	changedAt uint64
}

func (a *allocation) stale() bool { return a.lookedAt <= a.changedAt }

func (a *allocation) unseen() bool { return a.lookedAt == 0 }

func (a *allocation) ended() bool { return a.collected || a.info != nil && a.info.Ended() }

// allocationView holds the facts about an allocation that appear in its published instances. If the view is the same after a
// look-up as before, nothing needs to be published.
type allocationView struct {
	info                                      *client.Allocation
	specVersion                               uint64
	hasSpec, ended, inDoubt, unseen, specLags bool
}

func (a *allocation) view() allocationView {
	return allocationView{a.info, a.specVersion, a.spec != nil, a.ended(), a.specInDoubt(), a.unseen(), a.specLags}
}

func (a *allocation) specInDoubt() bool { return (a.inDoubt || a.unseen()) && a.spec == nil }

// blockOf returns the service block that made one of the allocation's registrations, or nil if that is not known.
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

// listing is the reply to one request for all allocations. at is the value of Catalog.clock when the request started.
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

// forgetIfDone drops the record of an allocation once nothing uses it. It keeps the record of an allocation that is known to be
// running, which may register again. The caller holds mu.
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

// noteAllocation handles an allocation event. It queues a look-up of the allocation if the change matters to us. The event for
// a new placement comes well before the allocation registers, so the job's checks are known in time.
func (c *Catalog) noteAllocation(event client.Event) {
	news := event.Payload.Allocation
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.jobs[jobID{news.Namespace, news.JobID}]
	if j == nil {
		if news.ClientStatus == "running" && c.consul == nil {
			// The job has registered nothing in Nomad. It may have services in Consul, which the census warns of.
			c.askForCensus(nil)
		}
		return
	}
	c.consul.stir(j)
	// The event lacks the job version. Only the scheduler changes that version, so each of its events needs a look-up.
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

// markStale marks the allocations for which pick returns true as needing a look-up, and returns them.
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

// listAllocations lists the source's allocations. It returns nil if the request fails, and each allocation is then looked up by
// itself.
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
