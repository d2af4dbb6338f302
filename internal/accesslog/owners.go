package accesslog

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	// retention is how long we remember an instance after it has gone, so that a long request is still logged with its
	// allocation.
	retention = 6 * time.Hour
	// maxTenures bounds the allocations that are remembered for one address.
	maxTenures = 16
)

// owner is the service and the allocation that a request went to.
type owner struct {
	Namespace  string `json:"namespace,omitempty"`
	Service    string `json:"service,omitempty"`
	Job        string `json:"job,omitempty"`
	Allocation string `json:"allocation,omitempty"`
}

// owners remembers which allocation had each address, and when. A request is logged at its end, and by then another allocation
// may have taken over the slot, or even the address.
type owners struct {
	mu       sync.Mutex
	backends map[string]*backend
	prunedAt time.Time
}

type backend struct {
	owner
	notedAt time.Time
	// tenures are by address, oldest first.
	tenures map[string][]tenure
}

// tenure is the time for which one allocation had an address. until is zero while it lasts.
type tenure struct {
	owner
	since, until time.Time
}

// Note records which instances a backend has at that time.
func (o *owners) Note(service models.ServiceStatus, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	b := o.backends[service.Backend]
	if b == nil {
		b = &backend{tenures: map[string][]tenure{}}
		o.backends[service.Backend] = b
	}
	b.owner, b.notedAt = owner{Namespace: service.Namespace, Service: service.Service}, now
	isPresent := make(map[string]bool, len(service.Servers))
	for _, server := range service.Servers {
		isPresent[server.Address] = true
		present, all := owner{service.Namespace, service.Service, server.Job, server.Allocation}, b.tenures[server.Address]
		if len(all) > 0 && all[len(all)-1].owner == present {
			all[len(all)-1].until = time.Time{}
		} else {
			b.tenures[server.Address] = append(all[max(0, len(all)+1-maxTenures):], tenure{owner: present, since: now})
		}
	}
	for address, all := range b.tenures {
		if last := &all[len(all)-1]; !isPresent[address] && last.until.IsZero() {
			last.until = now
		}
	}
	if now.Sub(o.prunedAt) > time.Minute {
		o.prune(now)
	}
}

func (o *owners) prune(now time.Time) {
	o.prunedAt = now
	maps.DeleteFunc(o.backends, func(_ string, b *backend) bool {
		maps.DeleteFunc(b.tenures, func(_ string, all []tenure) bool {
			until := all[len(all)-1].until
			return !until.IsZero() && now.Sub(until) > retention
		})
		return len(b.tenures) == 0 && now.Sub(b.notedAt) > retention
	})
}

// at returns the owner that an address in the named backend had when a request was sent there. If none is known for that time,
// as when the request waited for an instance or began before the daemon did, it returns the first owner from before the request
// ended. Failing that, it returns only the backend's service.
func (o *owners) at(name, address string, sent, ended time.Time) owner {
	o.mu.Lock()
	defer o.mu.Unlock()
	b := o.backends[name]
	if b == nil {
		return owner{}
	}
	all := b.tenures[address]
	for _, t := range slices.Backward(all) {
		// HAProxy's times are cut to the millisecond.
		if t.since.Before(sent.Add(time.Millisecond)) {
			return t.owner
		}
	}
	if len(all) > 0 && all[0].since.Before(ended.Add(time.Millisecond)) {
		return all[0].owner
	}
	return b.owner
}
