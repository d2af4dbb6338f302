package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/consul"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Consul answers a token that has lost its rights with an empty list, and so do servers that have lost their state. So a missing
// registration is believed only if Consul shows its node and another instance of its name. Otherwise it is kept as hidden, for as
// long as Nomad says that it should be there.

// hiddenGrace keeps the restart of a service's only task from being reported.
const hiddenGrace = 3 * time.Second

// hiddenAmong gives those of the earlier registrations that are missing, and are kept all the same.
func (w *consulWatch) hiddenAmong(ctx context.Context, before []consulRegistration, shown []consul.Instance) (hidden []consulRegistration, err error) {
	ids, showsNode := make(map[string]bool, len(shown)), map[string]bool{}
	for _, instance := range shown {
		ids[instance.Service.ID], showsNode[instance.Node.Name] = true, true
	}
	for _, r := range before {
		if ids[r.ID] {
			continue
		}
		isExpected, mayBeLost := w.expects(r)
		if !isExpected {
			continue
		}
		if len(shown) > 0 && !mayBeLost {
			if _, isKnown := showsNode[r.node]; !isKnown {
				if showsNode[r.node], err = w.config.Consul.ShowsNode(ctx, r.node); err != nil {
					return nil, err
				}
			}
			if showsNode[r.node] {
				continue
			}
		}
		r.hiddenAt = cmp.Or(r.hiddenAt, time.Now())
		hidden = append(hidden, r)
	}
	return hidden, nil
}

// expects reports whether Nomad wants a registration to exist, and whether Consul may have lost it with its state.
func (w *consulWatch) expects(r consulRegistration) (isExpected, mayBeLost bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.services[client.ServiceID{Namespace: r.Namespace, Name: r.ServiceName}]
	a := w.allocationOf(&r.Registration)
	if a.info == nil || a.ended() || a.info.DesiredStatus != "run" || len(a.spec.couldHaveMade(&r.Registration)) == 0 || s != nil && hasID(s.native, r.ID) {
		return false, false
	}
	if !r.isHidden() {
		// No event may tell that the allocation is being stopped.
		a.changedAt = w.tick()
		w.refreshes.push(a, hint{})
	}
	return true, time.Since(w.fellAt) < resyncTime
}

// describe tells the status what is left out, and what Consul should show and does not. The caller holds mu.
func (w *consulWatch) describe(now time.Time) {
	var leftOut []models.LeftOut
	var missing []string
	for name, n := range w.names {
		if name != "consul" {
			leftOut = append(leftOut, n.leftOut...)
		}
		if slices.ContainsFunc(n.registrations, func(r consulRegistration) bool { return r.isHidden() && now.Sub(r.hiddenAt) > hiddenGrace }) {
			missing = append(missing, name)
		}
	}
	for id := range w.awaited {
		if s := w.services[id]; s == nil || !s.awaitsConsul {
			delete(w.awaited, id)
		} else if w.isRead {
			missing = append(missing, id.Name)
		}
	}
	var warning models.Problem
	if len(missing) > 0 {
		warning = problem.Warning(problem.ConsulHides, problem.About(problem.Source, ""), fmt.Sprintf(
			"Consul does not show instances whose allocations run, such as those of %s, and they stay as they are; the token needs %s", slices.Min(missing), consul.Rights))
	}
	w.health.setRemarks(warning, leftOut)
}
