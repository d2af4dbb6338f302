package reconcile

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// resolveInterval bounds how long an auth service that has moved goes unnoticed.
	resolveInterval = 5 * time.Second
	resolveTimeout  = 5 * time.Second
)

// Resolver returns the addresses of a host name.
type Resolver func(ctx context.Context, host string) ([]netip.Addr, error)

// resolution is the outcome of one look-up.
type resolution struct {
	host      string
	addresses []netip.Addr
	err       error
}

// authHosts periodically resolves the host names in the URLs of the operator's forward_auth policies. HAProxy resolves a name
// only at a reload, and its own resolvers ignore /etc/hosts. So the daemon puts the address into the policy, and a new address
// is a change of the policy.
type authHosts struct {
	mailbox *mailbox
	resolve Resolver
	hosts   func() []string
	// resolved is given the results of each round.
	resolved func([]resolution)

	// asked holds the hosts of the last round, and nextAt the time of the next.
	asked     []string
	nextAt    time.Time
	resolving bool
}

func (a *authHosts) run(now time.Time) (wake time.Time) {
	hosts := a.hosts()
	switch {
	case a.resolving || len(hosts) == 0 || a.resolve == nil:
		return time.Time{}
	case a.nextAt.After(now) && slices.Equal(hosts, a.asked):
		return a.nextAt
	}
	a.resolving, a.asked = true, hosts
	a.mailbox.spawn(func(ctx context.Context) func() {
		ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
		defer cancel()
		results := make([]resolution, len(hosts))
		var lookups sync.WaitGroup
		for i, host := range hosts {
			lookups.Go(func() {
				results[i].host = host
				results[i].addresses, results[i].err = a.resolve(ctx, host)
			})
		}
		lookups.Wait()
		return func() {
			a.resolving, a.nextAt = false, time.Now().Add(resolveInterval)
			a.resolved(results)
		}
	})
	return time.Time{}
}

// takeResolutions records the results of a round of look-ups, and rebuilds the site if an address has changed. A host keeps its
// address while its name still resolves to that address, and also while the look-up fails.
func (r *registry) takeResolutions(results []resolution) {
	a, moved := &r.auth, false
	a.unresolved = map[string]error{}
	for _, result := range results {
		if result.err != nil {
			a.unresolved[result.host] = result.err
			continue
		}
		present := a.addresses[result.host]
		next := chooseAddress(present, result.addresses)
		if next == present {
			continue
		}
		if present.IsValid() {
			r.journal.log.Infof("the auth service %s has moved from %s to %s", result.host, present, next)
		}
		a.addresses[result.host], moved = next, true
	}
	if moved {
		r.rebuildSite()
	}
}

// chooseAddress returns the present address if it is among those offered, or if none of them is usable. Otherwise it returns
// the lowest offered address, which prefers IPv4.
func chooseAddress(present netip.Addr, offered []netip.Addr) netip.Addr {
	var usable []netip.Addr
	for _, address := range offered {
		if address.Zone() == "" {
			usable = append(usable, address.Unmap())
		}
	}
	if len(usable) == 0 || slices.Contains(usable, present) {
		return present
	}
	return slices.MinFunc(usable, netip.Addr.Compare)
}
