package slots

import (
	"math"
	"net/netip"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// Usage is a backend's use of the resources that all backends share.
type Usage struct {
	// Checks counts the slots that reserve a file descriptor in HAProxy, and Spare the free ones.
	Checks, Spare int
}

// Unlimited returns an allowance without limits, which a pool has until Allow is called.
func Unlimited() Usage { return Usage{math.MaxInt32, math.MaxInt32} }

// Allow sets the limit on the pool's usage for the following steps.
func (p *Pool) Allow(allowance Usage) { p.allowance = allowance }

// Usage returns the backend's present usage.
func (p *Pool) Usage() Usage {
	if p.backend == nil {
		return Usage{}
	}
	return usageOf(p.backend.Settings, len(p.backend.Slots), countUsed(p.backend.Slots))
}

func usageOf(settings plan.Settings, slots, used int) Usage {
	usage := Usage{Checks: slots, Spare: max(0, slots-used)}
	if settings.Check.Kind == plan.CheckOff {
		usage.Checks = 0
	} else if options.GrowsAtRunTime(settings) {
		usage.Checks = used
	}
	return usage
}

func countUsed(slots []plan.Slot) (used int) {
	for i := range slots {
		if slots[i].State != plan.Free {
			used++
		}
	}
	return used
}

// Cramped reports whether a member goes without a slot for lack of file descriptors.
func (p *Pool) Cramped() bool { return p.cramped }

func (p *Pool) grows() bool { return p.backend != nil && options.GrowsAtRunTime(p.backend.Settings) }

// grow adds slots until every member has one, and then as many spare slots as the allowance permits. The new slots are
// marked Bare.
func (p *Pool) grow() {
	slots := p.backend.Slots
	hasSlot := make(map[netip.AddrPort]bool, len(slots))
	idle := map[plan.Link]int{}
	for i, slot := range slots {
		if _, seen := idle[slot.Link]; !seen {
			idle[slot.Link] = 0
		}
		switch {
		case slot.State != plan.Free:
			hasSlot[slot.Address] = true
		case p.freed[i].busy:
			hasSlot[p.freed[i].address] = true
		default:
			idle[slot.Link]++
		}
	}
	var added []plan.Link
	free := len(slots) - countUsed(slots)
	for i, a := range p.admitted {
		m := &p.wanted.Members[i]
		switch room, linkIsLoaded := idle[m.Link]; {
		case hasSlot[m.Address] || !linkIsLoaded || a.standing() == unknown:
		case room > 0:
			idle[m.Link], free = room-1, free-1
		case len(slots)+len(added) < convention.MaxSlots:
			added = append(added, m.Link)
		}
	}
	needed, size := len(slots)+len(added), p.wanted.Growth.Base
	if len(added) > 0 {
		size = p.wanted.Growth.Fit(needed)
	}
	if len(p.wanted.Members) > 0 {
		link := slots[len(slots)-1].Link
		if _, isLoaded := idle[p.wanted.Link]; isLoaded {
			link = p.wanted.Link
		}
		added = append(added, slices.Repeat([]plan.Link{link}, max(0, min(size-needed, p.allowance.Spare-free)))...)
	}
	if len(added) == 0 {
		return
	}
	slots = slices.Clone(slots)
	for _, link := range added {
		slots = append(slots, bareSlot(p.backend.Settings, link))
	}
	p.freed = append(p.freed, make([]freedSlot, len(added))...)
	p.setSlots(slots)
}

func bareSlot(settings plan.Settings, link plan.Link) plan.Slot {
	slot := freeSlot(settings, link)
	slot.Bare = true
	return slot
}
