package certs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// While a host's DNS still leads to another proxy, each order fails, and the back-off grows to hours. So we keep sending such a
// host a test challenge ourselves, and end the back-off once the challenge reaches us. A probe can bring an order forward but
// never holds one back, since many machines can't reach their own public address.

const (
	probeInterval = 2 * time.Second
	// probePause is added to the interval for each host, so that the other proxy gets few requests.
	probePause   = 100 * time.Millisecond
	probesAtOnce = 16
)

// watchReach probes the hosts whose HTTP challenge has not reached us, until ctx ends.
func (m *Manager) watchReach(ctx context.Context, ca Authority) {
	// prompted is true for a host whose probe has started an order, and whose probes have all passed since. Such a host gets no
	// further early order: the CA may see other DNS answers than we do, so only a change is a reason to try again.
	prompted := map[string]bool{}
	for ctx.Err() == nil {
		hosts := m.unreached()
		maps.DeleteFunc(prompted, func(host string, _ bool) bool { return !slices.Contains(hosts, host) })
		for i, isReached := range probeAll(ctx, ca, hosts) {
			prompted[hosts[i]] = isReached && (prompted[hosts[i]] || m.endWait(ctx, hosts[i]))
		}
		sleep(ctx, probeInterval+time.Duration(len(hosts))*probePause)
	}
}

func (m *Manager) unreached() (hosts []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, host := range m.due(m.hosts, time.Now()) {
		if m.records[host.Name].Unreached {
			hosts = append(hosts, host.Name)
		}
	}
	return hosts
}

func probeAll(ctx context.Context, ca Authority, hosts []string) (isReached []bool) {
	isReached = make([]bool, len(hosts))
	room := make(chan struct{}, probesAtOnce)
	var probes sync.WaitGroup
	for i, host := range hosts {
		room <- struct{}{}
		probes.Go(func() {
			isReached[i] = ca.IsReached(ctx, host)
			<-room
		})
	}
	probes.Wait()
	return isReached
}

// endWait ends a host's back-off so that it is ordered at once, and reports whether it did. It does nothing before the record's
// ProbeAfter. That time respects the CA's Retry-After, and moves further out with each such order, in case the host flaps.
func (m *Manager) endWait(ctx context.Context, host string) (hasEnded bool) {
	r, err := m.shared.update(ctx, hostKey(host), func(r *record) bool {
		now := time.Now()
		hasEnded = r.Unreached && !r.isHeld(now) && !now.Before(r.ProbeAfter)
		if hasEnded {
			r.ProbeOrders++
			r.Holder, r.Until, r.ProbeAfter = "", time.Time{}, now.Add(backOff(r.ProbeOrders+1))
			r.Challenge, r.Prompt = httpChallenge, promptedByProbe
		}
		return hasEnded
	})
	if err != nil || !hasEnded {
		return false
	}
	m.options.Log.WithField("host", host).Info("its challenge now reaches us, so its certificate is ordered")
	m.keep(hostKey(host), r)
	return true
}
