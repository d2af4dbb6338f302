package catalog

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

// resolve looks up a stale allocation and its job specification, and publishes any change to the allocation's services. It
// takes the allocation from listed if that is recent enough. After a failure, the record keeps its previous data.
func (c *Catalog) resolve(ctx context.Context, a *allocation, listed *listing) {
	select {
	case a.job.turn <- struct{}{}:
		defer func() { <-a.job.turn }()
	case <-ctx.Done():
		return
	}
	c.mu.Lock()
	if !a.stale() {
		c.mu.Unlock()
		return
	}
	var info client.Allocation
	var found bool
	if listed != nil && listed.at > a.changedAt {
		info, found = listed.allocations[a.id]
	}
	started, heardIndex := c.tick(), a.heardIndex
	if found = found && info.ModifyIndex >= heardIndex; found {
		started = listed.at
	}
	c.mu.Unlock()

	var err error
	if !found {
		// The listing may silently lack an allocation. Only a look-up in the allocation's own namespace proves that it is gone.
		info, found, err = c.readAllocation(ctx, a, heardIndex)
	}
	// ModifyIndex rises with every report from the node. If it were kept, each look-up would seem to find a change.
	info.ModifyIndex = 0
	// Task states matter only after a restart, and keeping them would cost memory for every allocation.
	if restarts, _ := info.Restarts(); restarts == 0 {
		info.TaskStates = nil
	}
	var spec jobSpec
	version := info.JobVersion
	if found && !info.Ended() {
		if spec = c.knownSpec(a, version); spec == nil {
			var fetched client.Job
			if fetched, version, err = c.config.Nomad.AllocationJob(ctx, a.job.id.namespace, a.id); err == nil {
				spec = newJobSpec(fetched)
			}
		}
	}
	if ctx.Err() != nil {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	before := a.view()
	a.lookedAt = started
	if found && (a.info == nil || !reflect.DeepEqual(*a.info, info)) {
		wasRunning := a.info != nil && a.info.DesiredStatus == "run" && !a.ended() && !isLost(a)
		a.info = &info
		if wasRunning && isLost(a) {
			c.strandLost(a)
		}
	}
	if found || err == nil {
		a.collected = !found
	}
	if spec != nil && (a.spec == nil || a.specVersion != version) {
		c.replaceSpec(a, spec, version)
	}
	a.inDoubt = err != nil && !errors.Is(err, client.ErrDenied) && !errors.Is(err, client.ErrNotFound)
	if !a.stale() {
		// Forget heardIndex: after a snapshot restore Nomad's indexes are lower, and no reply would reach it.
		a.heardIndex, a.specLags = 0, a.specLags && a.inDoubt
	}
	if key := (problemKey{a.job.id.namespace, jobsProblem}); err == nil {
		c.health.resolved(key)
	} else if a.inDoubt {
		c.health.warned(key, problem.JobsUnreadable, "a job's checks and meta could not be read, so its new instances wait, and this is retried: "+err.Error())
	} else {
		c.health.warned(key, problem.JobsDenied, "a job's checks and meta could not be read, which needs capability read-job, so new backends get a TCP check: "+err.Error())
	}
	if a.inDoubt {
		signal(c.failedRead)
	}
	// Publishing takes time in proportion to a service's instances, so a sweep must not publish for each unchanged allocation.
	if a.view() != before {
		for id := range a.services {
			c.publish(id, time.Time{})
		}
	}
	if a.view() != before && !before.unseen || len(a.heldBy) > 0 {
		c.consul.reconsider(a)
	}
	if a.ended() || a.info != nil {
		c.forgetIfDone(a)
	}
}

// readAllocation looks up an allocation, and retries briefly until the reply is at least as new as heardIndex. Nomad may send
// an event before a read shows the change.
func (c *Catalog) readAllocation(ctx context.Context, a *allocation, heardIndex uint64) (info client.Allocation, found bool, err error) {
	for wait := time.Millisecond; ; wait *= 2 {
		info, found, err = c.config.Nomad.Allocation(ctx, a.job.id.namespace, a.id)
		switch {
		case err != nil || !found || info.ModifyIndex >= heardIndex:
			return info, found, err
		case wait > longestCatchUp || !pause(ctx, wait):
			return info, false, errors.New("the reply is older than the event that told of the change")
		}
	}
}

// longestCatchUp is the last pause of readAllocation.
const longestCatchUp = 250 * time.Millisecond

// replaceSpec sets the version of the job that an allocation runs. If a current registration has no block in the new version,
// its previous block is kept in a.outgoing. The caller holds mu.
func (c *Catalog) replaceSpec(a *allocation, spec jobSpec, version uint64) {
	var outgoing map[string]*Spec
	for id := range a.services {
		s := c.services[id]
		for i := 0; a.spec != nil && s != nil && i < len(s.registrations); i++ {
			if r := &s.registrations[i]; r.AllocID == a.id && spec.find(r) == nil {
				if outgoing == nil {
					outgoing = map[string]*Spec{}
				}
				outgoing[r.ID] = a.blockOf(r)
			}
		}
	}
	a.spec, a.specVersion, a.blocks, a.outgoing = spec, version, nil, outgoing
}

// knownSpec returns the specification of a job version if the allocation, or a running allocation of the same job, has it
// already. Otherwise it returns nil. A stopped allocation's specification is not used: a job that is purged and run again
// starts its version numbers anew, so the same number may mean another specification.
func (c *Catalog) knownSpec(a *allocation, version uint64) jobSpec {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.spec != nil && a.specVersion == version {
		return a.spec
	}
	for _, other := range a.job.allocations {
		running := !other.stale() && other.info != nil && other.info.DesiredStatus == "run"
		if other.spec != nil && other.specVersion == version && running {
			return other.spec
		}
	}
	return nil
}
