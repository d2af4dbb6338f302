package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/consuljobs"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// A census asks Nomad which services the running jobs register in Consul. It has two uses:
// A source without Consul warns that it does not serve those services.
// A source with Consul needs them after a start. If Consul shows no instance for a stored backend, the backend's instances are
// kept only while some running job should register that service there.

// The pause after a census is censusRest plus censusRestShare times the time that listing the allocations took, so that a large
// cluster is asked less often.
const censusRest, censusRestShare = 2 * time.Second, 50

// askForCensus requests a census, unless a request is waiting already. listed is a sweep's list of allocations. If it is nil,
// the census lists them itself.
func (c *Catalog) askForCensus(listed *listing) {
	select {
	case c.censusDue <- listed:
	default:
	}
}

func (c *Catalog) keepCensus(ctx context.Context) {
	survey := consuljobs.Survey{Nomad: c.config.Nomad, Known: c.knownBlocks}
	for {
		var listed *listing
		select {
		case listed = <-c.censusDue:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		if listed == nil {
			listed = c.listAllocations(ctx)
		}
		rest := min(censusRest+censusRestShare*time.Since(began), c.config.SweepInterval)
		if listed != nil {
			declared, err := survey.Take(ctx, slices.Collect(maps.Values(listed.allocations)))
			if c.consul == nil {
				c.warnOfConsul(declared)
			} else if err == nil {
				c.settleAwaited(declared)
			}
		}
		c.counted.fire()
		pause(ctx, rest)
	}
}

func (c *Catalog) knownBlocks(listed client.Allocation) (blocks []client.ServiceBlock, isKnown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.jobs[jobID{listed.Namespace, listed.JobID}]
	if j == nil {
		return nil, false
	}
	for _, a := range j.allocations {
		if a.spec == nil || a.specVersion != listed.JobVersion {
			continue
		}
		for _, namesakes := range a.spec {
			for _, block := range namesakes {
				if block.group == listed.TaskGroup {
					blocks = append(blocks, block.ServiceBlock)
				}
			}
		}
		return blocks, true
	}
	return nil, false
}

func (c *Catalog) warnOfConsul(declared []consuljobs.Declaration) {
	var unserved []client.ServiceID
	var leftOut []models.LeftOut
	for _, d := range declared {
		if c.config.HasProxyTags(d) && (len(unserved) == 0 || unserved[len(unserved)-1] != d.ID()) {
			unserved = append(unserved, d.ID())
			leftOut = append(leftOut, models.LeftOut{Namespace: d.Namespace, Service: d.Name, Reason: "it registers in Consul: " + consuljobs.Fix})
		}
	}
	var warning models.Problem
	if len(unserved) > 0 {
		warning = problem.Warning(problem.ConsulNotRead, problem.About(problem.Source, ""), consuljobs.Warning(unserved)+"; "+consuljobs.Fix)
	}
	c.health.setRemarks(warning, leftOut)
}

// settleAwaited decides, for each stored service that still waits for its instances in Consul, whether to go on waiting. If no
// running job declares the service, the wait ends and the service is published as complete.
func (c *Catalog) settleAwaited(declared []consuljobs.Declaration) {
	isDeclared := map[client.ServiceID]bool{}
	var interpolated []consuljobs.Declaration
	for _, d := range declared {
		switch {
		case d.Connect != nil:
		case strings.Contains(d.Name, "${"):
			interpolated = append(interpolated, d)
		default:
			isDeclared[d.ID()] = true
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, s := range c.services {
		if !s.awaitsConsul {
			continue
		}
		couldBe := func(d consuljobs.Declaration) bool {
			return d.Namespace == id.Namespace && CouldExpandTo(d.Name, id.Name)
		}
		// An inherited service has not been read from Nomad yet. The token may lack its namespace, and the listing would then
		// lack its jobs, so keep waiting.
		if s.inherited || isDeclared[id] || slices.ContainsFunc(interpolated, couldBe) {
			c.awaited[id] = true
			continue
		}
		s.awaitsConsul = false
		c.publish(id, time.Time{})
		if s.reading == 0 && !s.hasBackend() {
			delete(c.services, id)
		}
	}
}
