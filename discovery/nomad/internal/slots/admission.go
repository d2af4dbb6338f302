package slots

import (
	"errors"
	"maps"
	"net/netip"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

const (
	// maxProbeTimeout keeps instances that never answer from holding up the probes of other services.
	maxProbeTimeout   = 10 * time.Second
	probeInterval     = 400 * time.Millisecond
	slowProbeInterval = time.Second
	// maxProbeWindow caps how long the daemon keeps probing a failing member that HAProxy checks too.
	maxProbeWindow = time.Minute
	// startPatience is how long the status shows a new member that fails its check as starting, rather than down.
	startPatience = 30 * time.Second
	// missesToFail is how many probes in a row a healthy member must fail to count as failing. HAProxy uses the same number.
	missesToFail = 3
)

type verdict uint8

const (
	unknown verdict = iota
	healthy
	failing
)

// admission is what a pool knows of one member's health.
type admission struct {
	// round is the value of Pool.rounds when admit last found the member.
	round uint64
	// registered is the CreateIndex of the instance's registration. If it changes, a new instance has the same address.
	registered uint64
	// restarts counts the restarts in the instance's allocation. If it rises, the earlier verdict no longer holds.
	restarts uint64
	// verdict is the result of HAProxy's check or of our probe.
	verdict   verdict
	nomad     nomadVerdict
	drained   bool
	ejection  ejection
	hasServed bool
	// since is when the instance became a member.
	since time.Time
	// home is the slot that the member had last, or -1.
	home int
	// state is the state of the member's slot in the current step, or Free if it has no slot.
	state  plan.SlotState
	detail string
	// lastCheck is how HAProxy's check failed, if that is newer than detail.
	lastCheck string
	// failure is the newest way in which its check failed.
	failure Failure

	// probe is the number of the probe in flight, or 0.
	probe     uint64
	nextProbe time.Time
	// probeUntil is when the daemon stops probing a failing member that HAProxy checks. HAProxy checks a DOWN server often, but
	// its first check may be a whole interval away.
	probeUntil time.Time
	// misses counts the failed probes in a row of a healthy member whose check only the daemon makes.
	misses int
	// restarted is true from a restart of its task until it is healthy again.
	restarted bool
	// waitingSince is when a healthy member began to wait for a slot.
	waitingSince time.Time
}

// Probe is one health check for the daemon to make.
type Probe struct {
	Member  netip.AddrPort
	Address netip.AddrPort
	Check   plan.Check
	Link    plan.Link
	// First marks the probe that a healthy newcomer is waiting for.
	First bool
	// Instance, if set, means that the daemon makes no check itself, and asks Nomad for its verdict on this instance.
	Instance *catalog.Instance
	number   uint64
	// repeats marks a periodic probe of a healthy member whose check HAProxy does not make.
	repeats bool
}

// admit brings the admissions in line with the wanted members. It adds and removes admissions, and resets one whose instance
// was replaced or restarted. It lets no member serve.
func (p *Pool) admit() {
	p.rounds++
	p.admitted = p.admitted[:0]
	for i := range p.wanted.Members {
		m := &p.wanted.Members[i]
		a := p.admissions[m.Address]
		if a == nil {
			a = &admission{home: -1}
			p.admissions[m.Address] = a
		}
		if m.Instance != nil {
			restarts := a.restarts
			if m.Instance.Allocation != nil {
				restarts, _ = m.Instance.Allocation.Restarts()
			}
			if a.registered != 0 && a.registered != m.Instance.CreateIndex {
				*a = admission{home: a.home}
			} else if a.registered != 0 && restarts > a.restarts {
				*a = admission{home: a.home, drained: a.drained, hasServed: a.hasServed, restarted: true, nomad: nomadVerdict{redirects: a.nomad.redirects}}
			}
			a.registered, a.restarts = m.Instance.CreateIndex, restarts
		}
		a.round, a.state, p.admitted = p.rounds, plan.Free, append(p.admitted, a)
		a.nomad.reconsider(m)
		if m.Check.Kind == plan.CheckOff && !m.Pending {
			a.judge(healthy, "")
		} else if p.wanted.Unprobed && !m.Pending && a.verdict == unknown {
			a.judge(failing, "it has not passed HAProxy's check")
		}
	}
	if len(p.admissions) > len(p.wanted.Members) {
		maps.DeleteFunc(p.admissions, func(_ netip.AddrPort, a *admission) bool { return a.round != p.rounds })
	}
}

func (a *admission) judge(v verdict, detail string) { a.verdict, a.detail, a.lastCheck = v, detail, "" }

func (a *admission) keepProbing(check plan.Check, now time.Time) {
	a.probeUntil = now.Add(min(check.Interval+time.Second, maxProbeWindow))
}

// dueProbes returns the probes that are due, and marks them as in flight. wake is when the next probe is due.
func (p *Pool) dueProbes(now time.Time) (probes []Probe, wake time.Time) {
	for i, a := range p.admitted {
		m := &p.wanted.Members[i]
		if a.since.IsZero() {
			a.since = now
		}
		if due := a.nomad.dueAt(m, now); due.After(now) {
			wake = earlier(wake, due)
		} else if !due.IsZero() {
			p.probes++
			a.nomad.question = p.probes
			probes = append(probes, Probe{Member: m.Address, Check: m.Check, First: a.nomad.verdict == unknown, Instance: m.Instance, number: p.probes})
		}
		leftToHAProxy := a.verdict == failing && a.state == plan.Checking && now.After(a.probeUntil) && !p.isUnchecked(a)
		switch {
		case a.probe != 0 || a.verdict == healthy && !p.checksAlone(m) && !p.isUnchecked(a) || a.drained || m.Pending || leftToHAProxy || p.wanted.Unprobed:
		case a.verdict != unknown && now.Before(a.nextProbe):
			wake = earlier(wake, a.nextProbe)
		default:
			p.probes++
			a.probe = p.probes
			probe := Probe{Member: m.Address, Address: m.Address, Check: m.Check, Link: m.Link, First: a.verdict == unknown, number: a.probe, repeats: a.verdict == healthy}
			probe.Link.TLS = m.Link.TLS || p.wanted.InheritedLink.TLS
			probe.Link.ProxyProtocol = max(m.Link.ProxyProtocol, p.wanted.InheritedLink.ProxyProtocol)
			if m.CheckPort != 0 {
				probe.Address = netip.AddrPortFrom(m.Address.Addr(), m.CheckPort)
			}
			probe.Check.Timeout = min(probe.Check.Timeout, maxProbeTimeout)
			probes = append(probes, probe)
		}
	}
	return probes, wake
}

// checksAlone reports whether only the daemon makes a member's HTTP check, because the backend has a different check. That
// happens while the instances' checks differ, as in a rollout that changes the check.
func (p *Pool) checksAlone(m *desired.Member) bool {
	return p.backend != nil && m.Instance != nil && m.Check.Kind == plan.CheckHTTP && !desired.SameTest(m.Check, p.backend.Settings.Check)
}

// Probed records the result of a probe. It ignores a result that the member no longer waits for.
func (p *Pool) Probed(probe Probe, err error, now time.Time) {
	a := p.admissions[probe.Member]
	if a != nil && a.nomad.question == probe.number {
		a.nomad.take(err, probe.Check.Interval, now)
	}
	if a == nil || a.probe != probe.number {
		return
	}
	a.probe = 0
	if errors.Is(err, ErrRedirected) {
		a.nomad.redirects, err = true, nil
	}
	if probe.repeats {
		a.nextProbe = now.Add(probe.Check.Interval)
	}
	// A failure to connect counts as a miss only in a slot that HAProxy does not check. The daemon may have no route to the
	// instance, and elsewhere HAProxy notices a closed port by itself.
	p.reachable = p.reachable || err == nil
	if err == nil || !probe.repeats || isDialError(err) && !p.isUnchecked(a) {
		a.misses = 0
	} else {
		a.misses++
	}
	switch {
	case a.verdict == healthy && a.misses < missesToFail:
		// The member stays healthy. HAProxy's check may have passed while this probe was in flight.
	case err == nil:
		a.judge(healthy, "")
	default:
		if a.verdict == unknown {
			a.keepProbing(probe.Check, now)
		}
		a.judge(failing, err.Error())
		a.failure = failureOfProbe(err)
		a.nextProbe = now.Add(probeInterval)
		if now.After(a.probeUntil) {
			a.nextProbe = now.Add(slowProbeInterval)
		}
	}
}

// Deciding reports whether some member still waits for its first probe.
func (p *Pool) Deciding() bool {
	for _, a := range p.admissions {
		if (a.verdict == unknown || a.nomad.awaitsFirstAnswer()) && !a.drained {
			return true
		}
	}
	return false
}

// AllFail reports whether there are members, and each has failed its check.
func (p *Pool) AllFail() bool {
	for _, a := range p.admissions {
		if a.standing() != failing {
			return false
		}
	}
	return len(p.admissions) > 0 && !p.wanted.Unprobed
}

// earlier returns the earlier of two times. The zero time stands for "never".
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
