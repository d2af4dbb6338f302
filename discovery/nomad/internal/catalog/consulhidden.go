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

// Consul answers with an empty list if the token has lost its rights, or if its servers have lost their state. So a missing
// registration counts as gone only if Consul still shows its node, and another instance of the same service. Otherwise the
// registration is kept and marked as hidden, for as long as Nomad says that it should exist.

// hiddenGrace is how long a registration may be hidden before the status warns of it. The restart of a service's only task
// hides its registration briefly, and should cause no warning.
const hiddenGrace = 3 * time.Second

// hiddenAmong returns the registrations in before that are missing from shown, but must be kept as hidden.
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

// expects reports whether a registration should exist according to Nomad. mayBeLost means that Consul's servers have lost their
// state so recently that the agent may not have registered it again yet.
func (w *consulWatch) expects(r consulRegistration) (isExpected, mayBeLost bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.services[client.ServiceID{Namespace: r.Namespace, Name: r.ServiceName}]
	a := w.allocationOf(&r.Registration)
	if a.info == nil || a.ended() || a.info.DesiredStatus != "run" || len(a.spec.couldHaveMade(&r.Registration)) == 0 || s != nil && hasID(s.native, r.ID) {
		return false, false
	}
	if !r.isHidden() {
		// The allocation may be stopping without our having had an event, so look it up again.
		a.changedAt = w.tick()
		w.refreshes.push(a, hint{})
	}
	return true, time.Since(w.fellAt) < resyncTime
}

// describe updates the status with the registrations that are left out, and with a warning if Consul does not show instances
// that should be there. The caller holds mu.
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
