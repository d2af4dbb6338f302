package slots

import (
	"fmt"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// HAProxy could take a failing server out by itself, but it would take the last one too, and its check, which passes, would bring
// the server straight back. So the pool decides, from each slot's counters.

// An ejected instance first gets no traffic for firstEjection. The time doubles with each further ejection, up to
// longestEjection, until one of its requests succeeds.
const firstEjection, longestEjection = 10 * time.Second, 160 * time.Second

// ejection tracks a member's failed requests, and whether the tag eject keeps it from serving.
type ejection struct {
	// streak counts the failures since the last reading that had a success.
	streak int64
	until  time.Time
	length time.Duration
	isOut  bool
}

// EjectsAfter returns the number of failures in a row that eject an instance, or 0 if the backend never ejects.
func (p *Pool) EjectsAfter() int {
	return options.Carried(p.wanted.Settings.Options).Number(options.Eject)
}

// Counted compares two readings of the slots' counters, and updates each member's run of failures. It reports whether some
// member has reached the limit, so that a Step is needed to eject it.
func (p *Pool) Counted(before, after []plan.SlotCounters, now time.Time) (ejects bool) {
	for i := range min(len(before), len(after), len(p.backend.Slots)) {
		slot := p.backend.Slots[i]
		a := p.admissions[slot.Address]
		if a == nil || slot.State != plan.Serving {
			continue
		}
		if after[i].Succeeded != before[i].Succeeded {
			a.ejection = ejection{}
			continue
		}
		e := &a.ejection
		e.streak += max(0, after[i].Failed-before[i].Failed)
		if e.streak >= int64(p.EjectsAfter()) && !e.until.After(now) {
			e.length = min(max(2*e.length, firstEjection), longestEjection)
			e.streak, e.until, ejects = 0, now.Add(e.length), true
		}
	}
	return ejects
}

// eject decides which members are ejected in this step, and returns when the first ejection ends. It ejects no member unless
// another member can serve.
func (p *Pool) eject(now time.Time) (wake time.Time) {
	anotherServes := false
	for i, a := range p.admitted {
		a.ejection.isOut = a.ejection.until.After(now) && p.EjectsAfter() > 0
		canServe := a.state != plan.Free && a.standing() == healthy && !a.drained && p.wanted.Members[i].Weight > 0
		anotherServes = anotherServes || canServe && !a.ejection.isOut
	}
	for _, a := range p.admitted {
		if a.ejection.isOut = a.ejection.isOut && anotherServes; a.ejection.isOut {
			wake = earlier(wake, a.ejection.until)
		}
	}
	return wake
}

func (e ejection) String() string {
	return fmt.Sprintf("its requests have failed, so the tag eject keeps it out for %s", e.length)
}
