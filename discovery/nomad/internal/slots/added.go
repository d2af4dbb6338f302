package slots

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Some Targets can add a server at run time, but can't start HAProxy's check of it. A backend that has run out of slots gets
// such a server for each healthy member. The daemon goes on probing that member, until a reload gives its server a check.

func (p *Pool) addsPlainServers() bool { return p.wanted.TakesPlainServers && !p.absent && !p.grows() }

// addPlainServers adds a slot for each healthy member that would find none.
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

// canAddForAll reports whether each member without a slot can get an added one, once it is healthy. If the daemon has never
// reached a member, a failed probe may only mean that it has no way there, and HAProxy must check.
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

// noteAdded finds the added slots in a reading of the worker, and reports whether they are others than before.
func (p *Pool) noteAdded(servers []plan.Server) (changed bool) {
	before := p.firstAdded
	p.firstAdded = max(0, slices.IndexFunc(servers, func(s plan.Server) bool { return s.Added }))
	return p.firstAdded != before
}
