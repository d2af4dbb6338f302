package certs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// While DNS still leads to another proxy, each order fails, and the wait for the next grows to hours. So we keep asking such a
// host ourselves, and end the wait once its challenge reaches us. A probe can only bring an order forward, since many machines
// can't reach their own public address.

const (
	probeInterval = 2 * time.Second
	// probePause is added to the interval for each host, so that the other proxy gets few requests.
	probePause   = 100 * time.Millisecond
	probesAtOnce = 16
)

// watchReach probes until ctx ends.
func (m *Manager) watchReach(ctx context.Context, ca Authority) {
	// prompted holds the hosts that have been reached ever since that prompted an order. The CA may see another DNS than we do,
	// and only a change is a reason to try again.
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

// endWait has a host ordered now, unless the CA has asked us to wait. A host that comes and goes gets ever fewer such orders.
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
