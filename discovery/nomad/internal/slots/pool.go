// Package slots fills a backend's server slots. It decides which instance gets a slot, when the instance serves, and with what
// weight. It does no I/O and reads no clock.
//
// A member is an instance that the backend should have. A newcomer is a member that does not serve yet, and a leaver is an
// instance that still has a slot but is no longer a member.
package slots

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

const (
	// drainWait is how long a healthy newcomer waits for a freed slot to lose
	// its connections before the backend grows instead.
	drainWait = 2 * time.Second
	// handoverLimit is how long a deregistered instance may stay, if its removal would leave nothing to serve while its
	// successor is not ready yet. For a slow check, release allows longer.
	handoverLimit = 5 * time.Second
	// crampedRetry is how often the pool tries again to place a member that has no file descriptor for its check.
	crampedRetry = time.Second
)

// Pool fills one backend's slots. Its inputs are the wanted members, probe
// results and what HAProxy reports; Step turns them into changes.
type Pool struct {
	// backend has the structure that HAProxy runs and the slots as we left
	// them. It is nil until the backend has been created.
	backend *plan.Backend
	freed   []freedSlot
	wanted  *desired.Wanted

	admissions map[netip.AddrPort]*admission
	// admitted holds the same admissions in the order of wanted.Members, as of the last call of admit. It saves map look-ups in
	// each step.
	admitted      []*admission
	rounds        uint64
	probes        uint64
	releases      uint64
	handoverSince time.Time
	// starved is true while a healthy member has waited too long for a slot.
	starved bool
	// absent is true while the running HAProxy lacks the backend.
	absent bool
	// unobserved is true until HAProxy has been observed once.
	unobserved bool
	// drainsGuessed is true if freed slots were assumed to have no connections, because HAProxy could not be asked.
	drainsGuessed bool
	// inherited is true while the wanted state comes from the stored file rather than from Nomad.
	inherited bool

	allowance Usage
	cramped   bool
	// barred keeps members that do not serve yet from starting to. They get no slot either, since a daemon that restarts from
	// the file would let in any member that it finds in a slot.
	barred bool
	// keepsLeaver lets the last instance serve for a moment after it has left, while its routes move to another backend.
	keepsLeaver bool
	// sizedFor is wanted.Growth.Base, the minimum number of slots, as it was at the last reload.
	sizedFor int

	// firstAdded is the index of the first slot that a plan.SlotAdder has added, or 0 if there is none. HAProxy does not check
	// that slot or the later ones.
	firstAdded int
	// reachable means that some member has passed the daemon's own probe.
	reachable bool

	holdsSettings bool
	// revision is the job revision that the backend's settings come from. outlivedAt is when the wait for comebackWait began,
	// or zero.
	revision   uint64
	outlivedAt time.Time
}

// freedSlot records when a Free slot was released, which address it had, and whether it may still have connections.
type freedSlot struct {
	// order is 0 for a slot never used, and rises with each release.
	order uint64
	// busy is true until the slot is seen without connections. On HAProxy 2.6 a
	// connection that outlives a change of address keeps serving the old one.
	busy    bool
	address netip.AddrPort
}

// NewPool starts a pool whose backend does not exist yet.
func NewPool(wanted *desired.Wanted) *Pool {
	return &Pool{wanted: wanted, admissions: map[netip.AddrPort]*admission{}, allowance: Unlimited()}
}

// AdoptPool takes over a stored backend.
func AdoptPool(backend *plan.Backend, routes []route.Rule) *Pool {
	p := &Pool{backend: backend, freed: make([]freedSlot, len(backend.Slots)), unobserved: true, inherited: true, allowance: Unlimited()}
	p.inherit(routes)
	return p
}

// inherit derives the wanted state from the backend itself: each instance that has a slot becomes a member.
func (p *Pool) inherit(routes []route.Rule) {
	p.wanted, p.admissions = desired.Inherit(p.backend, routes), map[netip.AddrPort]*admission{}
	for i, slot := range p.backend.Slots {
		if slot.State != plan.Free && p.admissions[slot.Address] == nil {
			a := &admission{home: i}
			if slot.State == plan.Serving {
				a.verdict, a.nomad.verdict, a.hasServed = healthy, healthy, true
			}
			p.admissions[slot.Address] = a
		}
	}
}

// Backend returns the backend as it stands, or nil.
func (p *Pool) Backend() *plan.Backend { return p.backend }

// Wanted returns the wanted state of the backend.
func (p *Pool) Wanted() *desired.Wanted { return p.wanted }

// Absent reports whether the running HAProxy lacks the backend.
func (p *Pool) Absent() bool { return p.absent || p.backend == nil }

// IsAsStored reports whether the wanted state still comes from the stored files, as it does from AdoptPool until Want.
func (p *Pool) IsAsStored() bool { return p.inherited }

// Want replaces the wanted state. The slots change at the next Step.
func (p *Pool) Want(wanted *desired.Wanted) {
	p.wanted, p.inherited = wanted, false
	p.admit()
	p.weighSettings(time.Time{})
}

// Bar sets whether members that do not serve yet are kept from starting to.
func (p *Pool) Bar(barred bool) { p.barred = barred }

// KeepLeaver sets whether the last instance keeps serving for a short time after it has left. See handoverLimit.
func (p *Pool) KeepLeaver(keep bool) { p.keepsLeaver = keep }

// Serves reports whether some slot takes traffic.
func (p *Pool) Serves() bool {
	return p.backend != nil && slices.ContainsFunc(p.backend.Slots, func(slot plan.Slot) bool { return slot.State == plan.Serving })
}

// SetOwner hands the backend to a source with another id.
func (p *Pool) SetOwner(owner plan.Owner) {
	if p.backend != nil && p.backend.Owner != owner {
		next := *p.backend
		next.Owner = owner
		p.backend = &next
	}
}

// Step is what a pool wants done.
type Step struct {
	// Changes are in a safe order: whatever adds capacity comes first.
	Changes []plan.Change
	// Before holds the slots as they were.
	Before []plan.Slot
	Probes []Probe
	// Grown means that the backend has more slots than before.
	Grown bool
	// Wake is when to step again even if nothing happens, or the zero time.
	Wake time.Time
}

// Step brings the slots as close to the wanted state as is possible without a reload, and returns the changes and probes to
// make. From then on, the pool assumes that the changes have been made.
func (p *Pool) Step(now time.Time) Step {
	p.admit()
	p.dismissStranded()
	var step Step
	if p.backend != nil {
		step.Before = p.backend.Slots
		if p.grows() {
			p.grow()
		} else if p.addsPlainServers() {
			p.addPlainServers()
		}
		step.Grown = len(p.backend.Slots) > len(step.Before)
		slots := slices.Clone(p.backend.Slots)
		leavers, wake := p.place(slots, now)
		step.Wake = earlier(wake, p.release(slots, leavers, now))
		step.Changes = p.commit(slots)
	}
	var wake time.Time
	step.Probes, wake = p.dueProbes(now)
	step.Wake = earlier(step.Wake, earlier(wake, p.weighSettings(now)))
	return step
}

// place updates the members' slots, finds slots for newcomers, and returns the
// slots whose occupant is no member.
func (p *Pool) place(slots []plan.Slot, now time.Time) (leavers []int, wake time.Time) {
	members := p.wanted.Members
	placed, othersServe := 0, false
	for i, slot := range slots {
		switch a := p.admissions[slot.Address]; {
		case slot.State == plan.Free:
		case a == nil || a.state != plan.Free || a.home >= 0 && a.home != i && a.home < len(slots) && slots[a.home].Address == slot.Address:
			leavers = append(leavers, i)
		default:
			a.home, a.state, placed = i, slot.State, placed+1
			othersServe = othersServe || a.standing() == healthy && !a.drained
		}
	}

	p.starved, p.cramped = false, false
	needsRoom := p.grows() && p.backend.Settings.Check.Kind != plan.CheckOff
	// Healthy members get slots first, in case there are too few.
	for _, turn := range []verdict{healthy, failing} {
		for i, a := range p.admitted {
			m := &members[i]
			if a.state != plan.Free || a.standing() != turn || p.barred {
				continue
			}
			if needsRoom && placed >= p.allowance.Checks {
				p.cramped, wake = true, earlier(wake, now.Add(crampedRetry))
				continue
			}
			if a.waitingSince.IsZero() || turn != healthy {
				a.waitingSince = now
			}
			deadline := a.waitingSince.Add(drainWait)
			patient := now.Before(deadline)
			if slot := p.pickSlot(slots, m, a, othersServe && patient); slot >= 0 {
				slots[slot].Address, slots[slot].State, slots[slot].Bare = m.Address, plan.Held, false
				a.home, a.state, placed = slot, plan.Held, placed+1
			} else if turn == healthy && patient {
				wake = earlier(wake, deadline)
			} else if turn == healthy {
				p.starved = true
			}
		}
	}

	wake = earlier(wake, p.eject(now))
	weights := weigh(members, p.wanted.CanaryPercent, func(member int) bool {
		a := p.admitted[member]
		return a.state != plan.Free && a.standing() == healthy && !a.drained && !a.ejection.isOut
	})
	for i, a := range p.admitted {
		if a.state != plan.Free {
			m, slot := &members[i], &slots[a.home]
			state := p.stateOf(m, a, *slot)
			if a.restarted = a.restarted && a.standing() != healthy; a.restarted && othersServe && state == plan.Serving && a.nomad.needed {
				// Nomad's next check may be a whole interval away.
				state = plan.Held
			}
			if state == plan.Checking && slot.State != plan.Checking {
				a.keepProbing(m.Check, now)
			}
			if state == plan.Serving && !a.nomad.needed {
				// If Nomad's verdict becomes needed later, the member keeps serving until Nomad answers.
				a.nomad.verdict = healthy
			}
			a.hasServed, a.waitingSince = a.hasServed || state == plan.Serving, time.Time{}
			slot.State, slot.Weight, slot.CheckPort, a.state = state, weights[i], m.CheckPort, state
		}
	}
	return leavers, wake
}

func (p *Pool) stateOf(m *desired.Member, a *admission, slot plan.Slot) plan.SlotState {
	switch {
	case a.drained:
		return plan.Drained
	case p.barred && slot.State != plan.Serving, a.ejection.isOut:
		return plan.Held
	case a.standing() == healthy:
		return plan.Serving
	case a.standing() == unknown && slot.State == plan.Serving:
		return plan.Serving
	case a.nomad.objection() != healthy || m.Stranded():
		// Keep the slot in maintenance, so that HAProxy's check can't let the member in. A stranded member's port may belong to
		// another program by the time that check passes.
		return plan.Held
	case a.standing() == unknown && slot.State != plan.Drained:
		return slot.State
	case m.Link == slot.Link && (p.wanted.Unprobed || desired.SameTest(m.Check, p.backend.Settings.Check)):
		return plan.Checking
	}
	// HAProxy's check differs from this member's own, so it must not decide whether the member serves.
	return plan.Held
}

// pickSlot returns the index of the slot that a member had last, or else of the usable slot that has been free the longest. It
// returns -1 if there is none, or if the member should wait for its last slot.
func (p *Pool) pickSlot(slots []plan.Slot, m *desired.Member, a *admission, waitForHome bool) int {
	usable := func(i int) bool {
		return slots[i].State == plan.Free && slots[i].Link == m.Link && (!p.freed[i].busy || p.freed[i].address == m.Address)
	}
	if a.home >= 0 && a.home < len(slots) && slots[a.home].Link == m.Link {
		if usable(a.home) {
			return a.home
		}
		// The member's last slot can't be used yet, for example because someone else put another address there, which is being
		// removed.
		if waitForHome && p.admissions[slots[a.home].Address] == nil {
			return -1
		}
	}
	best := -1
	for i := range slots {
		if usable(i) && (best < 0 || p.freed[i].order < p.freed[best].order) {
			best = i
		}
	}
	return best
}

// release frees the leavers' slots. If that would leave nothing to serve while a successor is being probed or waits for a slot,
// some leavers stay a moment longer. wake is when their time is up.
func (p *Pool) release(slots []plan.Slot, leavers []int, now time.Time) (wake time.Time) {
	keep := 0
	if p.keepsLeaver {
		keep = 1
	}
	for _, a := range p.admitted {
		if a.state == plan.Serving {
			keep = 0
			break
		}
		// Where only HAProxy checks, a newcomer counts as failing until HAProxy has seen it pass.
		if a.standing() == unknown || p.wanted.Unprobed && !a.hasServed && a.lastCheck == "" {
			keep = len(leavers)
		} else if a.standing() == healthy && !a.drained {
			keep = max(keep, 1)
		}
	}
	since := cmp.Or(p.handoverSince, now)
	p.handoverSince = time.Time{}
	firstResult := p.wanted.Settings.Check.Timeout
	if p.wanted.Unprobed {
		firstResult += p.wanted.Settings.Check.Interval
	}
	deadline := since.Add(max(handoverLimit, min(firstResult, maxProbeTimeout)))
	for _, i := range leavers {
		// A leaver in a Checking slot may be serving, if it has passed HAProxy's check since HAProxy was last read.
		mayServe := slots[i].State == plan.Serving || p.wanted.Unprobed && slots[i].State == plan.Checking
		if keep > 0 && mayServe && now.Before(deadline) {
			keep, wake, p.handoverSince = keep-1, deadline, since
			continue
		}
		p.releases++
		p.freed[i] = freedSlot{order: p.releases, busy: true, address: slots[i].Address}
		bare := slots[i].Bare
		slots[i] = freeSlot(p.backend.Settings, slots[i].Link)
		slots[i].Bare = bare
	}
	return wake
}

func freeSlot(settings plan.Settings, link plan.Link) plan.Slot {
	if settings.Balance == "random" || settings.Balance.Hashes() || settings.Balance == "" && options.GrowsAtRunTime(settings) {
		// With these algorithms, HAProxy uses about 100 KB for a slot of weight 128. An empty Balance may inherit one of them.
		return plan.Slot{Weight: 1, Link: link}
	}
	return plan.Slot{Weight: options.DefaultWeight, Link: link}
}

// commit replaces the backend's slots, and returns the changes that lead from the old slots to the new ones.
func (p *Pool) commit(slots []plan.Slot) []plan.Change {
	var gains, losses []plan.Change
	for i, to := range slots {
		change := plan.Change{Backend: p.backend.Name, Index: i, From: p.backend.Slots[i], To: to}
		switch {
		case change.From == to:
		case to.State == plan.Serving && to.Weight > 0:
			gains = append(gains, change)
		default:
			losses = append(losses, change)
		}
	}
	// Change the weights of slots that already serve before enabling new ones. A new canary gets the right share only once the
	// others have their new weights.
	slices.SortStableFunc(gains, func(a, b plan.Change) int { return int(b.From.State) - int(a.From.State) })
	changes := append(gains, losses...)
	if len(changes) > 0 {
		p.setSlots(slots)
	}
	return changes
}

func (p *Pool) setSlots(slots []plan.Slot) {
	next := *p.backend
	next.Slots = slots
	p.backend = &next
}

// Draining reports whether some freed slot may still have connections. The caller then asks HAProxy, and passes mark to Drained
// with the answer.
func (p *Pool) Draining() (mark uint64, draining bool) {
	for i, freed := range p.freed {
		if freed.busy && p.backend.Slots[i].State == plan.Free {
			return p.releases, true
		}
	}
	return 0, false
}

// Drained records which slots HAProxy reports as having connections. mark is what Draining returned before HAProxy was asked:
// slots freed since then stay busy. If busy is nil, the slots count as idle until the next Observe.
func (p *Pool) Drained(mark uint64, busy []bool) {
	p.drainsGuessed = p.drainsGuessed || busy == nil
	for i := range p.freed {
		if freed := &p.freed[i]; freed.order <= mark && (i >= len(busy) || !busy[i]) {
			freed.busy = false
		}
	}
}
