// Package slots fills a backend's server slots: who gets one, when it serves, and
// with what weight. It does no I/O and reads no clock.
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
	// handoverLimit bounds how long a deregistered instance stays because its
	// removal would leave nothing to serve while its successor is on the way in.
	handoverLimit = 5 * time.Second
	// crampedRetry is how often a member asks again for a file descriptor.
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
	// admitted has them in the order of the members, as of the last admit. That spares a step its look-ups.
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
	// drainsGuessed is true if slots were taken for idle while HAProxy could not be asked.
	drainsGuessed bool
	// inherited is true while the wish comes from the file rather than from Nomad.
	inherited bool

	allowance Usage
	cramped   bool
	// barred keeps every member out that does not serve yet. A newcomer gets no slot
	// either, or a daemon that starts from the file would let it in.
	barred bool
	// keepsLeaver has the last instance stay a moment after it has left, while its routes move to another backend.
	keepsLeaver bool
	// sizedFor is the least number of slots that was asked for at the last reload.
	sizedFor int

	// firstAdded is the index of the first slot that HAProxy does not check, since a SlotAdder has added it. It is 0 if there is none.
	firstAdded int
	// reachable means that some member has passed the daemon's own probe.
	reachable bool

	holdsSettings bool
	// revision is that of the job behind the backend's settings, and outlivedAt since when only older ones run.
	revision   uint64
	outlivedAt time.Time
}

// freedSlot is the past of a Free slot.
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

// inherit makes the slots' occupants the members.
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

// Wanted returns the last wish.
func (p *Pool) Wanted() *desired.Wanted { return p.wanted }

// Absent reports whether the running HAProxy lacks the backend.
func (p *Pool) Absent() bool { return p.absent || p.backend == nil }

// IsAsStored reports whether the wish is still the one that was read from the files.
func (p *Pool) IsAsStored() bool { return p.inherited }

// Want replaces the wish.
func (p *Pool) Want(wanted *desired.Wanted) {
	p.wanted, p.inherited = wanted, false
	p.admit()
	p.weighSettings(time.Time{})
}

// Bar keeps newcomers from serving, or ends that.
func (p *Pool) Bar(barred bool) { p.barred = barred }

// KeepLeaver has one instance that leaves serve on, for handoverLimit at most, or ends that.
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

// Step moves the slots as far towards the wish as is possible without a
// reload, and from then on takes the changes for made.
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
	// The healthy choose first, in case slots run short.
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
				// Should Nomad come to be asked, the member serves on until it answers.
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
		// HAProxy's check must not let it in. The port of a stranded one may be another program's by then.
		return plan.Held
	case a.standing() == unknown && slot.State != plan.Drained:
		return slot.State
	case m.Link == slot.Link && (p.wanted.Unprobed || desired.SameTest(m.Check, p.backend.Settings.Check)):
		return plan.Checking
	}
	// HAProxy's check is not this member's, so it can't be the judge.
	return plan.Held
}

// pickSlot chooses a member's last slot, or else the one that is free the longest.
func (p *Pool) pickSlot(slots []plan.Slot, m *desired.Member, a *admission, waitForHome bool) int {
	usable := func(i int) bool {
		return slots[i].State == plan.Free && slots[i].Link == m.Link && (!p.freed[i].busy || p.freed[i].address == m.Address)
	}
	if a.home >= 0 && a.home < len(slots) && slots[a.home].Link == m.Link {
		if usable(a.home) {
			return a.home
		}
		// Something outside put a stranger there, who is on the way out.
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

// release frees the leavers' slots. If that would leave nothing to serve while
// a successor is being probed or waits for a slot, some stay a moment longer.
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
		// HAProxy may have let it in since it was last read.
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
		// These algorithms, which may be inherited, spend about 100 KB on a slot of weight 128.
		return plan.Slot{Weight: 1, Link: link}
	}
	return plan.Slot{Weight: options.DefaultWeight, Link: link}
}

// commit makes slots the backend's own and returns the difference.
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
	// A canary's weight only makes sense once the others have theirs.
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

// Draining returns a mark for Drained if some freed slot may still have connections.
func (p *Pool) Draining() (mark uint64, draining bool) {
	for i, freed := range p.freed {
		if freed.busy && p.backend.Slots[i].State == plan.Free {
			return p.releases, true
		}
	}
	return 0, false
}

// Drained takes HAProxy's word on which slots have connections, asked for after
// Draining gave the mark. With no word, slots count as idle until the next Observe.
func (p *Pool) Drained(mark uint64, busy []bool) {
	p.drainsGuessed = p.drainsGuessed || busy == nil
	for i := range p.freed {
		if freed := &p.freed[i]; freed.order <= mark && (i >= len(busy) || !busy[i]) {
			freed.busy = false
		}
	}
}
