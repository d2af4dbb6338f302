package slots

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Some Targets can add a server at run time, but can't start HAProxy's check of it. A backend that has run out of slots gets
// such a server for each healthy member without a slot. The daemon keeps probing that member until a reload gives its server a
// check.

func (p *Pool) addsPlainServers() bool { return p.wanted.TakesPlainServers && !p.absent && !p.grows() }

// addPlainServers adds a slot for each healthy member for which there is no free slot.
func (p *Pool) addPlainServers() {
	slots, plain := p.backend.Slots, plan.Link{}
	if p.barred || !slices.ContainsFunc(slots, func(slot plan.Slot) bool { return slot.Link == plain }) {
		return
	}
	hasSlot, missing := make(map[netip.AddrPort]bool, len(slots)), 0
	for i, slot := range slots {
		switch {
		case slot.State != plan.Free:
			hasSlot[slot.Address] = true
		case p.freed[i].busy:
			hasSlot[p.freed[i].address] = true
		case slot.Link == plain:
			missing--
		}
	}
	for i, a := range p.admitted {
		if m := &p.wanted.Members[i]; !hasSlot[m.Address] && m.Link == plain && a.standing() == healthy {
			missing++
		}
	}
	missing = min(missing, convention.MaxSlots-len(slots))
	if missing <= 0 {
		return
	}
	p.firstAdded = cmp.Or(p.firstAdded, len(slots))
	p.freed = append(p.freed, make([]freedSlot, missing)...)
	p.setSlots(slices.Concat(slots, slices.Repeat([]plan.Slot{bareSlot(p.backend.Settings, plain)}, missing)))
}

// canAddForAll reports whether each member without a slot can get an added slot once it is healthy, so that no reload is
// needed. That is not so if such a member fails its probe and no probe has ever passed. The daemon may then be unable to reach
// the instances, so HAProxy must check them.
func (p *Pool) canAddForAll() bool {
	if !p.addsPlainServers() {
		return false
	}
	return p.reachable || !slices.ContainsFunc(p.admitted, func(a *admission) bool { return a.state == plan.Free && a.verdict == failing })
}

// isUnchecked reports whether a member is in an added slot, and has a check that HAProxy does not make there.
func (p *Pool) isUnchecked(a *admission) bool {
	return p.firstAdded > 0 && a.state != plan.Free && a.home >= p.firstAdded && p.backend.Settings.Check.Kind != plan.CheckOff
}

// noteAdded sets firstAdded from a reading of the worker, and reports whether it has changed.
func (p *Pool) noteAdded(servers []plan.Server) (changed bool) {
	before := p.firstAdded
	p.firstAdded = max(0, slices.IndexFunc(servers, func(s plan.Server) bool { return s.Added }))
	return p.firstAdded != before
}
