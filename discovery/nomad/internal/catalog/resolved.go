package catalog

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

// Resolved holds the last address of each host name. It outlives a catalog or a Static, so that its successor, after a change
// of the settings, need not wait for the name server. The zero value is ready for use, and a nil one remembers nothing.
type Resolved struct {
	mu     sync.Mutex
	byName map[string]resolvedName
	// prunedAt is when the names that are no longer in use were last dropped.
	prunedAt time.Time
}

type resolvedName struct {
	ip netip.Addr
	at time.Time
}

// resolvedLifetime is how long an address is kept once its name is no longer looked up.
const resolvedLifetime = 4 * staticRefresh

func (n resolvedName) isOld() bool { return time.Since(n.at) > resolvedLifetime }

// recall returns an invalid address for a name that has not been in use lately.
func (r *Resolved) recall(name string) netip.Addr {
	if r == nil {
		return netip.Addr{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.byName[name]; !known.isOld() {
		return known.ip
	}
	return netip.Addr{}
}

// remember is called after each look-up, with the address that is in use.
func (r *Resolved) remember(name string, ip netip.Addr) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName == nil {
		r.byName = map[string]resolvedName{}
	}
	r.byName[name] = resolvedName{ip, time.Now()}
	if time.Since(r.prunedAt) > resolvedLifetime {
		maps.DeleteFunc(r.byName, func(_ string, n resolvedName) bool { return n.isOld() })
		r.prunedAt = time.Now()
	}
}
