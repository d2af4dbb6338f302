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

// takeListing rebuilds w.owners from a list of all allocations. listed is nil if that request has failed.
// If the source has no Consul, w is nil and takeListing does nothing.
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
	// Keep the owners of the allocations in use: the list silently lacks the namespaces that the token can no longer read.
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

// maxStrangers bounds how many allocations are remembered as unknown to Nomad. They belong to other Nomad clusters that share
// the same Consul.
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
	// An error raises no problem here, since the watch of Nomad already reports that Nomad can't be read.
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

// datacenterOf returns the Nomad datacenter of a node, or "" if the source's settings don't depend on datacenters. It asks
// Nomad, because Consul's datacenters may have other names.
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
