package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

// When a node misses its heartbeats, Nomad drops its registrations although its tasks may still run. At about the same time,
// Nomad marks their allocations as lost. So if a registration disappears while its allocation should still run, the catalog
// keeps it for a while as "stranded".
const (
	// lossWait is how long a stranded registration is kept while Nomad has not marked its allocation as lost.
	lossWait = 2 * time.Second
	// StrandedLimit is how long a stranded registration is kept if its allocation is lost.
	StrandedLimit   = 15 * time.Minute
	strandedTick    = 250 * time.Millisecond
	strandedJobTick = 2 * time.Second
)

type strandedRegistration struct {
	*client.Registration
	since time.Time
}

func isLost(a *allocation) bool {
	return a.info != nil && (a.info.ClientStatus == "lost" || a.info.ClientStatus == "unknown")
}

func (r strandedRegistration) mayServe(a *allocation) bool {
	switch {
	case a.info == nil || a.collected:
		return false
	case isLost(a):
		return time.Since(r.since) < StrandedLimit
	}
	return a.info.DesiredStatus == "run" && !a.info.Ended() && time.Since(r.since) < lossWait
}

// strand marks as stranded the registrations in before that may have disappeared because their node is down. It also drops the
// stranded registrations of nodes that turn out to be up. The caller holds mu.
func (c *Catalog) strand(id client.ServiceID, s *service, before []client.Registration) {
	// A node that still has a registration is not down.
	live := map[string]bool{}
	for i := range s.registrations {
		if r := &s.registrations[i]; !live[r.NodeID] && !isLost(c.allocationOf(r)) {
			live[r.NodeID] = true
		}
	}
	for key, r := range s.stranded {
		if live[r.NodeID] {
			c.unstrand(id, s, key)
		}
	}
	for i := range before {
		r := &before[i]
		if live[r.NodeID] {
			continue
		}
		// If the allocation is lost already, keep only the registrations that strandLost marked when the loss was first seen.
		if _, kept := s.stranded[r.ID]; kept || !isLost(c.allocationOf(r)) {
			c.keepAside(id, s, *r)
		}
	}
}

// strandLost marks the registrations of an allocation that has just been lost as stranded. Nomad may report the loss before it
// drops the registrations. The caller holds mu.
func (c *Catalog) strandLost(a *allocation) {
	for id := range a.services {
		s := c.services[id]
		for _, r := range s.registrations {
			if r.AllocID == a.id {
				c.keepAside(id, s, r)
			}
		}
	}
}

func (c *Catalog) keepAside(id client.ServiceID, s *service, r client.Registration) {
	gone, a := strandedRegistration{&r, cmp.Or(s.stranded[r.ID].since, time.Now())}, c.allocationOf(&r)
	if r.NodeID == "" || !gone.mayServe(a) {
		return
	}
	if s.stranded == nil {
		s.stranded = map[string]strandedRegistration{}
	}
	s.stranded[r.ID], a.services[id], c.withStranded[id] = gone, true, true
	c.useHosts(id, &r)
}

func (c *Catalog) unstrand(id client.ServiceID, s *service, key string) {
	r := s.stranded[key]
	delete(s.stranded, key)
	usesAllocation := false
	unusedHosts := slices.DeleteFunc(c.hostsOf(r.Registration), func(name string) bool { return c.hosts[name] == nil })
	note := func(other *client.Registration) {
		usesAllocation = usesAllocation || other.AllocID == r.AllocID
		unusedHosts = slices.DeleteFunc(unusedHosts, func(name string) bool { return slices.Contains(c.hostsOf(other), name) })
	}
	for i := range s.registrations {
		note(&s.registrations[i])
	}
	for _, other := range s.stranded {
		note(other.Registration)
	}
	for _, name := range unusedHosts {
		delete(c.hosts[name].services, id)
	}
	if a := c.allocationOf(r.Registration); !usesAllocation {
		delete(a.services, id)
		c.forgetIfDone(a)
	}
}

// strandedInstances returns a service's stranded instances that may still serve, and drops the rest. The caller holds mu.
func (c *Catalog) strandedInstances(id client.ServiceID, s *service) (instances []Instance) {
	for _, key := range slices.Sorted(maps.Keys(s.stranded)) {
		r := s.stranded[key]
		a := c.allocationOf(r.Registration)
		if !r.mayServe(a) {
			c.unstrand(id, s, key)
			continue
		}
		instance := c.instanceOf(r.Registration)
		instance.Stranded, instance.NodeDown, instance.Ended = true, isLost(a), false
		instances = append(instances, instance)
	}
	return instances
}

// reviewStranded periodically drops the stranded registrations whose time is up, until ctx ends. It also looks up their
// allocations again, since a change to those may come without an event.
func (c *Catalog) reviewStranded(ctx context.Context) {
	for pause(ctx, strandedTick) {
		c.mu.Lock()
		for id := range c.withStranded {
			s := c.services[id]
			if s == nil || len(s.stranded) == 0 {
				delete(c.withStranded, id)
				if s != nil && s.reading == 0 && !s.hasBackend() {
					delete(c.services, id)
				}
				continue
			}
			for _, r := range s.stranded {
				if a := c.allocationOf(r.Registration); !isLost(a) {
					a.changedAt = c.tick()
					c.refreshes.push(a, hint{})
				}
			}
			c.publish(id, time.Time{})
		}
		c.mu.Unlock()
	}
}

// reviewStrandedJobs periodically gives up the stranded registrations whose job has been stopped, until ctx ends. It has to ask
// for the job, because a lost allocation does not show that its job has been stopped.
func (c *Catalog) reviewStrandedJobs(ctx context.Context) {
	for c.config.JobRuns != nil && pause(ctx, strandedJobTick) {
		lost := map[jobID][]*allocation{}
		c.mu.Lock()
		for id := range c.withStranded {
			if s := c.services[id]; s != nil {
				for _, r := range s.stranded {
					if a := c.allocationOf(r.Registration); isLost(a) {
						lost[a.job.id] = append(lost[a.job.id], a)
					}
				}
			}
		}
		c.mu.Unlock()
		for id, allocations := range lost {
			if runs, err := c.config.JobRuns(ctx, id.namespace, id.id); err == nil && !runs {
				c.mu.Lock()
				for _, a := range allocations {
					a.collected = true
				}
				c.mu.Unlock()
			}
			// Space the requests out: after a large outage there are many such jobs, and Nomad is busy already.
			pause(ctx, strandedTick/10)
		}
	}
}
