package slots

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Observe replaces the pool's view of its slots with what HAProxy reports, so that the next Step repairs any difference. It
// reports whether a Step is needed. A new worker does not know which servers were down or drained, so with newWorker the pool
// keeps its own record of that.
func (p *Pool) Observe(servers []plan.Server, newWorker bool) (changed bool) {
	if p.backend == nil {
		return false
	}
	wasAbsent := p.absent
	p.absent = len(servers) == 0
	if p.absent {
		return !wasAbsent
	}
	servers = p.withoutGaps(servers)
	needsStep := p.noteRedirects(servers)
	needsStep = p.noteAdded(servers) || needsStep
	defer p.noteCheckResults(servers)
	believe := !newWorker && !wasAbsent || p.unobserved
	pastUnknown := p.unobserved || p.drainsGuessed
	if !pastUnknown && believe && slices.EqualFunc(p.backend.Slots, servers, p.agrees) {
		// A failed check changes no slot, but may end weighSettings' wait for HAProxy's verdict.
		return needsStep || p.holdsSettings && p.wanted.Unprobed
	}

	before := p.backend.Slots
	slots := make([]plan.Slot, len(servers))
	p.freed = append(p.freed, make([]freedSlot, max(0, len(servers)-len(p.freed)))...)[:len(servers)]
	for i, server := range servers {
		was := freeSlot(p.backend.Settings, p.wanted.Link)
		if i < len(before) {
			was = before[i]
		}
		slots[i] = p.slotOf(server, was)
		usedBefore := !server.Missing && !convention.IsFreeAddress(server.Address)
		if slots[i].State == plan.Free && (was.State != plan.Free || p.freed[i].busy || pastUnknown && usedBefore) {
			p.releases++
			p.freed[i] = freedSlot{order: p.releases, busy: true, address: server.Address}
		}
	}
	if !slices.Equal(before, slots) {
		p.setSlots(slots)
	}
	if p.unobserved && p.inherited {
		// Take the members from the worker. It is ahead of the file if the daemon died after a runtime change and before
		// storing it.
		p.inherit(p.wanted.Routes)
	}
	first := p.unobserved
	p.unobserved, p.drainsGuessed = false, false

	for i, slot := range slots {
		a := p.admissions[slot.Address]
		if a == nil || slot.State == plan.Held || !believe {
			continue
		}
		if a.home >= 0 && a.home != i && !first {
			// Someone has put a member's address into another slot.
			continue
		}
		if !first && i < len(before) && before[i].State == slot.State {
			continue
		}
		a.drained = slot.State == plan.Drained
		if a.verdict == unknown && a.probe != 0 {
			// HAProxy's result may be about the previous instance at this address, so wait for the probe in flight.
			continue
		}
		if servers[i].Up {
			a.judge(healthy, "")
			if first {
				a.nomad.verdict = healthy
			}
		} else if a.verdict != failing {
			a.judge(failing, "it fails HAProxy's check")
		}
	}
	return true
}

// agrees reports whether a server, as HAProxy reports it, matches the pool's slot.
func (p *Pool) agrees(slot plan.Slot, server plan.Server) bool { return p.slotOf(server, slot) == slot }

// noteRedirects reports whether some member's check has begun to redirect.
func (p *Pool) noteRedirects(servers []plan.Server) (news bool) {
	for _, server := range servers {
		if a := p.admissions[server.Address]; a != nil && IsInconclusive(server.CheckStatus) && !server.Maintenance && !a.nomad.redirects {
			a.nomad.redirects, news = true, true
		}
	}
	return news
}

func (p *Pool) noteCheckResults(servers []plan.Server) {
	for _, server := range servers {
		if server.Up || server.Maintenance {
			continue
		}
		if a := p.admissions[server.Address]; a != nil && a.verdict == failing {
			a.lastCheck = cmp.Or(checkFailure(server), a.lastCheck)
			a.failure = cmp.Or(failureOfCheck(server), a.failure)
		}
	}
}

// withoutGaps returns one server for each usable slot. If the backend can make servers at run time, the list is padded with
// Missing servers up to the number of slots. Otherwise it is cut at the first gap.
func (p *Pool) withoutGaps(servers []plan.Server) []plan.Server {
	if p.grows() {
		return append(servers, slices.Repeat([]plan.Server{{Missing: true}}, max(0, len(p.backend.Slots)-len(servers)))...)
	}
	if gap := slices.IndexFunc(servers, func(s plan.Server) bool { return s.Missing }); gap > 0 {
		return servers[:gap]
	}
	return servers
}

func (p *Pool) slotOf(server plan.Server, was plan.Slot) plan.Slot {
	if server.Missing {
		return bareSlot(p.backend.Settings, was.Link)
	}
	slot := plan.Slot{Address: server.Address, CheckPort: server.CheckPort, Weight: server.Weight, Link: was.Link}
	slot.Bare = server.Unchecked && p.backend.Settings.Check.Kind != plan.CheckOff
	switch {
	case server.Maintenance && !slot.Bare && was.State != plan.Free && was.Address == server.Address:
		slot.State = plan.Held
	case server.Maintenance:
		slot.State, slot.Address = plan.Free, netip.AddrPort{}
	case server.Drain:
		slot.State = plan.Drained
	case server.Up:
		slot.State = plan.Serving
	default:
		slot.State = plan.Checking
	}
	return slot
}
