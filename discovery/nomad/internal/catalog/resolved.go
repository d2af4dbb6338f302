package catalog

import (
	"net/netip"
	"sync"
)

// Resolved holds the last address of each host name. It outlives a catalog or a Static, so that its successor, after a change
// of the settings, need not wait for the name server. The zero value is ready for use, and a nil one remembers nothing.
type Resolved struct {
	mu  sync.Mutex
	ips map[string]netip.Addr
}

// recall returns an invalid address for a name that has not resolved.
func (r *Resolved) recall(name string) netip.Addr {
	if r == nil {
		return netip.Addr{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ips[name]
}

func (r *Resolved) remember(name string, ip netip.Addr) {
	if r == nil || !ip.IsValid() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ips == nil {
		r.ips = map[string]netip.Addr{}
	}
	r.ips[name] = ip
}

func (r *Resolved) forget(name string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.ips, name)
}
