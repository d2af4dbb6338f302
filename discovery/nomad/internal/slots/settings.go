package slots

import (
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// comebackWait is how long a newer version must be gone before an older one's settings return.
// It is longer than Nomad's first pauses between restarts, so that a crash loop reloads once.
const comebackWait = 2 * time.Minute

// settings returns the settings that the backend should have now: the wanted ones, unless weighSettings holds them back.
func (p *Pool) settings() plan.Settings {
	if p.holdsSettings {
		return p.backend.Settings
	}
	return p.wanted.Settings
}

// weighSettings sets holdsSettings, which keeps the backend's present settings although others are wanted. It returns when to
// decide again. A caller without the time passes the zero time, and then no wait expires.
func (p *Pool) weighSettings(now time.Time) (wake time.Time) {
	p.holdsSettings = false
	if p.backend == nil || p.backend.Settings == p.wanted.Settings {
		p.revision, p.outlivedAt = p.wanted.Revision, time.Time{}
		return time.Time{}
	}
	someHealthy, allContent := false, true
	for _, m := range p.wanted.Members {
		if a := p.admissions[m.Address]; a != nil && a.standing() == healthy {
			someHealthy, allContent = true, allContent && (m.Settings == nil || *m.Settings == p.backend.Settings)
		}
	}
	if !someHealthy && p.wanted.Unprobed && (!p.handoverSince.IsZero() || p.awaitsHAProxysVerdict()) {
		// A reload would put off HAProxy's first check of the successor, or disable one that has passed since HAProxy was last read.
		p.holdsSettings = true
		return time.Time{}
	}
	// While nothing is healthy, versions come and go as their tasks restart, and no settings would make a request succeed.
	isRestart := !someHealthy && (p.wanted.Revision < p.revision || p.wanted.Revision == p.revision && p.differsOnlyInCheck())
	if !isRestart && (!someHealthy || p.wanted.Revision >= p.revision) {
		// A new version's settings wait while all healthy instances want the present settings.
		p.holdsSettings, p.outlivedAt = someHealthy && allContent, time.Time{}
		return time.Time{}
	}
	if p.outlivedAt.IsZero() {
		p.outlivedAt = now
	}
	wake = p.outlivedAt.Add(comebackWait)
	if p.holdsSettings = now.Before(wake); p.holdsSettings {
		return wake
	}
	return time.Time{}
}

// differsOnlyInCheck reports whether the wanted settings differ from the backend's only in the check, and the daemon's own
// probe can stand in for HAProxy's check. That happens when instances of two versions disagree on the check.
func (p *Pool) differsOnlyInCheck() bool {
	wanted := p.wanted.Settings
	wanted.Check = p.backend.Settings.Check
	return wanted == p.backend.Settings && !p.wanted.Unprobed && p.wanted.Revision > 0
}

// awaitsHAProxysVerdict reports whether HAProxy is checking some member, and the daemon has not yet seen that check pass or
// fail.
func (p *Pool) awaitsHAProxysVerdict() bool {
	return slices.ContainsFunc(p.backend.Slots, func(slot plan.Slot) bool {
		a := p.admissions[slot.Address]
		return slot.State == plan.Checking && a != nil && a.lastCheck == ""
	})
}
