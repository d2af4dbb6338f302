package slots

import (
	"net/netip"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// Reason is why HAProxy must reload.
type Reason string

// The reasons for a reload.
const (
	NewBackend      Reason = "new backend"
	MoreSlots       Reason = "more slots"
	ChangedSettings Reason = "changed settings"
	ChangedFrontend Reason = "changed frontend"
	NotLoaded       Reason = "file not loaded"
)

// Shape is the part of a backend that only a reload can change.
type Shape struct {
	Settings plan.Settings
	// Links has one entry for each slot.
	Links []plan.Link
}

// Checks is how many file descriptors the shape reserves in HAProxy.
func (s Shape) Checks() int {
	if s.Settings.Check.Kind == plan.CheckOff {
		return 0
	}
	return len(s.Links)
}

// Needs says why the pool cannot do without a reload, or "".
func (p *Pool) Needs() Reason {
	w := p.wanted
	switch {
	case p.backend == nil && len(w.Members) == 0:
		return ""
	case p.backend == nil:
		return NewBackend
	case p.absent:
		return NotLoaded
	case len(w.Members) == 0:
		return ""
	case p.backend.Settings != w.Settings:
		return ChangedSettings
	case len(p.backend.Slots) < max(len(w.Members), w.Growth.Base):
		return MoreSlots
	}
	room := map[plan.Link]int{}
	for _, slot := range p.backend.Slots {
		if m := w.Member(slot.Address); m != nil && m.Link != slot.Link {
			return ChangedSettings
		}
		room[slot.Link]++
	}
	for _, m := range w.Members {
		if room[m.Link]--; room[m.Link] < 0 {
			return ChangedSettings
		}
	}
	if p.starved {
		return MoreSlots
	}
	return ""
}

// Current is the shape that the backend has, or the zero Shape.
func (p *Pool) Current() Shape {
	if p.backend == nil {
		return Shape{}
	}
	shape := Shape{Settings: p.backend.Settings, Links: make([]plan.Link, len(p.backend.Slots))}
	for i, slot := range p.backend.Slots {
		shape.Links[i] = slot.Link
	}
	return shape
}

// Ideal is the shape to take when a reload happens anyway. It may have fewer
// slots than now, but only free ones at the end are given up.
func (p *Pool) Ideal() Shape {
	w, current := p.wanted, p.Current()
	if p.backend != nil && (len(w.Members) == 0 || p.inherited && !p.starved) {
		return current
	}
	needed, lastUsed := len(w.Members), 0
	placed := map[netip.AddrPort]bool{}
	fixed := map[int]plan.Link{}
	for i := range current.Links {
		slot := p.backend.Slots[i]
		m := w.Member(slot.Address)
		switch {
		case m != nil && !placed[m.Address]:
			placed[m.Address], fixed[i], lastUsed = true, m.Link, i+1
		case slot.State != plan.Free:
			needed, fixed[i], lastUsed = needed+1, slot.Link, i+1
		case p.starved && p.freed[i].busy:
			// The reload frees this slot, but the next deploy would starve again.
			needed++
		}
	}
	growth := w.Growth
	if growth.Base == 0 {
		growth.Base = len(current.Links)
	}
	shape := Shape{Settings: w.Settings, Links: make([]plan.Link, growth.Fit(max(needed, lastUsed)))}

	// Free slots go to the members without one, then in turn to each link in use.
	var waiting, kinds []plan.Link
	for _, m := range w.Members {
		if !placed[m.Address] {
			waiting = append(waiting, m.Link)
		}
		if !slices.Contains(kinds, m.Link) {
			kinds = append(kinds, m.Link)
		}
	}
	if len(kinds) == 0 {
		kinds = append(kinds, w.Link)
	}
	for i := range shape.Links {
		link, taken := fixed[i]
		switch {
		case taken:
		case len(waiting) > 0:
			link, waiting = waiting[0], waiting[1:]
		default:
			link = kinds[i%len(kinds)]
		}
		shape.Links[i] = link
	}
	return shape
}

// Equal reports whether two shapes are the same.
func (s Shape) Equal(other Shape) bool {
	return s.Settings == other.Settings && slices.Equal(s.Links, other.Links)
}

// Reshaped gives the backend as a reload into a shape should load it, with the
// members as they are now. The pool does not change.
func (p *Pool) Reshaped(name string, owner plan.Owner, shape Shape, now time.Time) *plan.Backend {
	var old []plan.Slot
	if p.backend != nil {
		old = p.backend.Slots
	}
	size := len(shape.Links)
	for i, slot := range old {
		// A member may have moved in since the shape was chosen.
		if slot.State != plan.Free {
			size = max(size, i+1)
		}
	}
	slots := make([]plan.Slot, size)
	for i := range slots {
		link := shape.Links[min(i, len(shape.Links)-1)]
		slots[i] = freeSlot(shape.Settings, link)
		if i < len(old) && old[i].State != plan.Free {
			slots[i] = old[i]
			if m := p.wanted.Member(old[i].Address); m != nil && m.Link == link {
				slots[i].Link = link
			}
		}
	}

	trial := Pool{
		backend: &plan.Backend{Name: name, Owner: owner, Settings: shape.Settings, Slots: slots},
		freed:   make([]freedSlot, size), wanted: p.wanted, handoverSince: p.handoverSince,
		admissions: make(map[netip.AddrPort]*admission, len(p.admissions)),
	}
	for address, a := range p.admissions {
		copied := *a
		trial.admissions[address] = &copied
	}
	trial.Step(now)
	return trial.backend
}

// Loaded tells the pool that a new worker has started from this backend.
func (p *Pool) Loaded(backend *plan.Backend) {
	p.backend, p.freed = backend, make([]freedSlot, len(backend.Slots))
	p.absent, p.starved, p.unobserved = false, false, false
	disabled := func(slot plan.Slot) bool { return slot.State == plan.Checking || slot.State == plan.Drained }
	if slices.ContainsFunc(backend.Slots, disabled) {
		slots := slices.Clone(backend.Slots)
		for i := range slots {
			if disabled(slots[i]) {
				slots[i].State = plan.Held
			}
		}
		p.setSlots(slots)
	}
}
