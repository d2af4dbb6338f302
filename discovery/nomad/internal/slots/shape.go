package slots

import (
	"net/netip"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Reason is why HAProxy must reload.
type Reason string

// The reasons for a reload.
const (
	NewBackend      Reason = "new backend"
	MoreSlots       Reason = "more slots"
	ChangedSettings Reason = "changed settings"
	ChangedPolicies Reason = "changed policies"
	ChangedFrontend Reason = "changed frontend"
	NotLoaded       Reason = "file not loaded"
	FewerSlots      Reason = "fewer spare slots"
	MoreDescriptors Reason = "more file descriptors"
)

// Shape is the part of a backend that only a reload can change.
type Shape struct {
	Settings plan.Settings
	// Links has one entry for each slot.
	Links []plan.Link
	// Used is how many of the slots will not be free.
	Used int
}

// Usage returns the checked and spare slots of a backend with this shape.
func (s Shape) Usage() Usage { return usageOf(s.Settings, len(s.Links), s.Used) }

// Needs returns why the pool needs a reload, or "" if it needs none.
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
	case p.backend.Settings != p.settings():
		return ChangedSettings
	case p.grows():
	case len(p.backend.Slots) < len(w.Members) && !p.canAddForAll():
		return MoreSlots
	case len(p.backend.Slots) < w.Growth.Base && w.Growth.Base != p.sizedFor && w.Growth.Base-len(w.Members) <= p.allowance.Spare:
		return MoreSlots
	}
	if p.hasOneLink() && !p.starved {
		return ""
	}
	room, hasSay := map[plan.Link]int{}, p.whoHasSay()
	for _, slot := range p.backend.Slots {
		if m := w.Member(slot.Address); m != nil && m.Link != slot.Link && hasSay(m) {
			return ChangedSettings
		}
		room[slot.Link]++
	}
	for i := range w.Members {
		m := &w.Members[i]
		if room[m.Link] <= 0 && hasSay(m) {
			return ChangedSettings
		}
		if !p.grows() {
			room[m.Link]--
		}
	}
	if p.starved {
		return MoreSlots
	}
	return ""
}

// hasOneLink reports whether all slots and members have the same Link, which is the usual case.
func (p *Pool) hasOneLink() bool {
	link := p.wanted.Members[0].Link
	for i := range p.wanted.Members {
		if p.wanted.Members[i].Link != link {
			return false
		}
	}
	return !slices.ContainsFunc(p.backend.Slots, func(slot plan.Slot) bool { return slot.Link != link })
}

// whoHasSay returns a function that reports whether a member's Link justifies a reload. If the daemon probes the members and
// some are healthy, only the healthy ones count. Otherwise every member does.
func (p *Pool) whoHasSay() func(*desired.Member) bool {
	isHealthy := func(m *desired.Member) bool {
		return p.admissions[m.Address] != nil && p.admissions[m.Address].standing() == healthy
	}
	for i := range p.wanted.Members {
		if !p.wanted.Unprobed && isHealthy(&p.wanted.Members[i]) {
			return isHealthy
		}
	}
	return func(*desired.Member) bool { return true }
}

// Current returns the backend's present shape, or the zero Shape if there is no backend.
func (p *Pool) Current() Shape {
	if p.backend == nil {
		return Shape{}
	}
	shape := Shape{Settings: p.backend.Settings, Links: make([]plan.Link, len(p.backend.Slots)), Used: countUsed(p.backend.Slots)}
	for i, slot := range p.backend.Slots {
		shape.Links[i] = slot.Link
	}
	return shape
}

// Ideal returns the shape that the backend should get at a reload. spare limits its spare slots. The shape may have fewer slots
// than the backend, but it drops only free slots at the end.
func (p *Pool) Ideal(spare int) Shape {
	w, current := p.wanted, p.Current()
	if p.backend != nil && p.inherited && !p.starved {
		return current
	}
	if p.backend != nil && len(w.Members) == 0 {
		for last := len(current.Links) - 1; last > max(0, spare-1) && p.backend.Slots[last].State == plan.Free; last-- {
			current.Links = current.Links[:last]
		}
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
			// The reload would make this draining slot usable. Count it as needed anyway, or the next deploy would run out of
			// slots again.
			needed++
		}
	}
	growth := w.Growth
	if growth.Base == 0 {
		growth.Base = len(current.Links)
	}
	least := min(max(needed, lastUsed, 1), convention.MaxSlots)
	shape := Shape{Settings: p.settings(), Links: make([]plan.Link, max(least, min(growth.Fit(least), needed+spare))), Used: needed}

	// Free slots get the links of the members that have no slot yet. The remaining slots alternate between the links in use.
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

// Reshaped returns the backend that a reload into a shape should load, with its slots filled with the present members. The pool
// does not change.
func (p *Pool) Reshaped(name string, owner plan.Owner, shape Shape, now time.Time) *plan.Backend {
	var old []plan.Slot
	if p.backend != nil {
		old = p.backend.Slots
	}
	size := len(shape.Links)
	for i, slot := range old {
		// A member may have taken a slot beyond the shape's end since the shape was chosen.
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
		freed:   make([]freedSlot, size), wanted: p.wanted, handoverSince: p.handoverSince, allowance: Usage{Checks: shape.Used},
		// A new backend has its routes from the start. One that exists keeps its earlier routes through the reload.
		barred: p.barred && p.backend != nil,
		rounds: p.rounds, admissions: make(map[netip.AddrPort]*admission, len(p.admissions)),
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
	p.firstAdded = 0
	p.absent, p.starved, p.unobserved, p.sizedFor = false, false, false, p.wanted.Growth.Base
	freeAreBare := p.grows() && backend.Settings.Check.Kind != plan.CheckOff
	slots := slices.Clone(backend.Slots)
	for i := range slots {
		slot := &slots[i]
		slot.Bare = freeAreBare && slot.State == plan.Free
		if slot.State == plan.Checking || slot.State == plan.Drained {
			slot.State = plan.Held
		}
	}
	if !slices.Equal(slots, backend.Slots) {
		p.setSlots(slots)
	}
	p.weighSettings(time.Time{})
}

// Blank returns a backend of the given shape with no slot in use, to be created at run time.
func Blank(name string, owner plan.Owner, shape Shape) *plan.Backend {
	backend := &plan.Backend{Name: name, Owner: owner, Settings: shape.Settings}
	for _, link := range shape.Links {
		backend.Slots = append(backend.Slots, bareSlot(shape.Settings, link))
	}
	return backend
}

// Made tells the pool that the running worker now has this blank backend.
func (p *Pool) Made(backend *plan.Backend) {
	p.backend, p.freed = backend, make([]freedSlot, len(backend.Slots))
}
