package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

// A registration in Consul names only its allocation. Its namespace, job, node and datacenter come from Nomad.

// ownerWait bounds how long a silent Nomad holds up the reads of Consul.
const ownerWait = 2 * time.Second

type owner struct{ namespace, job, node string }

// takeListing renews the owners from a list of all allocations, which is nil if that has failed. w is nil without Consul.
func (w *consulWatch) takeListing(listed *listing) {
	if w == nil {
		return
	}
	defer w.listed.fire()
	if listed == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isSwept {
		w.firstListing = listed
	}
	owners := make(map[string]owner, len(listed.allocations))
	// The list silently lacks the namespaces that the token can no longer read.
	for _, j := range w.jobs {
		for id := range j.allocations {
			if known, isKnown := w.owners[id]; isKnown {
				owners[id] = known
			}
		}
	}
	for id, a := range listed.allocations {
		owners[id] = owner{a.Namespace, a.JobID, a.NodeID}
	}
	for id, known := range w.owners {
		_, isListed := listed.allocations[id]
		switch {
		case known != owner{}:
		case isListed:
			w.askForSweep(time.Now())
		case len(owners) < len(listed.allocations)+maxStrangers:
			owners[id] = known
		}
	}
	w.owners = owners
}

// maxStrangers bounds the remembered allocations of other clusters that share the Consul.
const maxStrangers = 20_000

func (w *consulWatch) ownerOf(ctx context.Context, allocation string) (owner, error) {
	w.mu.Lock()
	found, isKnown := w.owners[allocation]
	w.mu.Unlock()
	if isKnown {
		return found, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ownerWait)
	defer cancel()
	// The watch of Nomad reports that it can't be read.
	a, _, err := w.config.Nomad.Allocation(ctx, w.config.Namespace, allocation)
	if err != nil {
		return owner{}, err
	}
	found = owner{a.Namespace, a.JobID, a.NodeID}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.owners[allocation] = found
	return found, nil
}

// datacenterOf gives "" if the source has no use for it. Consul's own datacenters need not have Nomad's names.
func (w *consulWatch) datacenterOf(ctx context.Context, node string) (string, error) {
	w.mu.Lock()
	datacenter, isKnown := w.datacenters[node]
	w.mu.Unlock()
	if isKnown || w.config.DatacenterOf == nil {
		return datacenter, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ownerWait)
	defer cancel()
	datacenter, err := w.config.DatacenterOf(ctx, node)
	key := problemKey{service: nodesProblem}
	if err != nil {
		w.health.failed(key, problem.NodesUnreadable, fmt.Sprintf(`the datacenter of an instance in Consul is not known, so it waits; Nomad's token needs node { policy = "read" }: %v`, err))
		return "", err
	}
	w.health.resolved(key)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.datacenters[node] = datacenter
	return datacenter, nil
}
