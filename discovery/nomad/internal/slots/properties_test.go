package slots

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.RunSeeded(m) }

func addressAt(port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(port))
}

// wish is a backend with a member at each port.
func wish(growth desired.Growth, ports ...int) *desired.Wanted {
	check := plan.Check{Kind: plan.CheckTCP, Interval: 2 * time.Second, Timeout: 2 * time.Second}
	w := &desired.Wanted{Settings: plan.Settings{Check: check}, Growth: growth}
	for _, port := range slices.Sorted(slices.Values(ports)) {
		w.Members = append(w.Members, desired.Member{Address: addressAt(port), Judgement: desired.Judgement{Check: check}, Weight: options.DefaultWeight})
	}
	return w
}

// poolModel drives a pool and keeps what HAProxy would know.
type poolModel struct {
	pool    *Pool
	now     time.Time
	members map[netip.AddrPort]bool
	healthy map[netip.AddrPort]bool
	// busy holds the former address of each freed slot not yet seen idle, and freedAt its turn.
	busy    map[int]netip.AddrPort
	freedAt map[int]int
	frees   int
}

// settle steps and answers probes until the pool wants nothing more.
func (m *poolModel) settle(t *rapid.T) {
	for range 10 {
		before := m.pool.Backend()
		step := m.pool.Step(m.now)
		for _, change := range step.Changes {
			m.check(t, before, change)
		}
		for _, probe := range step.Probes {
			err := errors.New("refused")
			if m.healthy[probe.Member] {
				err = nil
			}
			m.pool.Probed(probe, err, m.now)
		}
		if len(step.Changes)+len(step.Probes) == 0 {
			if m.pool.Backend() != before {
				t.Fatal("a step with nothing to do made a new backend")
			}
			return
		}
	}
	t.Fatal("the pool does not come to rest")
}

func (m *poolModel) check(t *rapid.T, before *plan.Backend, c plan.Change) {
	switch {
	case c.To.State == plan.Serving && !m.healthy[c.To.Address]:
		t.Fatalf("%s serves without having passed", c.To.Address)
	case c.From.State != plan.Free && c.To.Address != c.From.Address && (c.To.State != plan.Free || m.members[c.From.Address]):
		t.Fatalf("%s lost its slot: %+v", c.From.Address, c)
	case c.To.State == plan.Free:
		m.frees++
		m.busy[c.Index], m.freedAt[c.Index] = c.From.Address, m.frees
	case c.From.State == plan.Free:
		if former, busy := m.busy[c.Index]; busy && former != c.To.Address {
			t.Fatalf("slot %d was reused while it may have connections", c.Index)
		}
		for i, slot := range m.pool.Backend().Slots {
			if _, busy := m.busy[i]; slot.State == plan.Free && before.Slots[i].State == plan.Free && !busy && m.freedAt[i] < m.freedAt[c.Index] {
				t.Fatalf("slot %d was taken, though %d has been free for longer", c.Index, i)
			}
		}
		delete(m.busy, c.Index)
	}
}

func (m *poolModel) reload(t *rapid.T) {
	before := m.pool.Backend()
	after := m.pool.Reshaped("name", plan.Owner{}, m.pool.Ideal(Unlimited().Spare), m.now)
	if before != nil {
		for i, slot := range before.Slots {
			if m.members[slot.Address] && (i >= len(after.Slots) || after.Slots[i].Address != slot.Address) {
				t.Fatalf("the reload moves %s", slot.Address)
			}
		}
	}
	m.pool.Loaded(after)
	clear(m.busy)
	clear(m.freedAt)
}

func TestAPoolKeepsTheRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		growth := desired.Growth{Base: rapid.IntRange(1, 4).Draw(t, "base"), Increment: rapid.IntRange(1, 4).Draw(t, "increment")}
		m := &poolModel{
			pool: NewPool(&desired.Wanted{}), now: time.Unix(1, 0), members: map[netip.AddrPort]bool{}, healthy: map[netip.AddrPort]bool{},
			busy: map[int]netip.AddrPort{}, freedAt: map[int]int{},
		}
		ports := rapid.IntRange(1001, 1012)
		t.Repeat(map[string]func(*rapid.T){
			"": m.settle,
			"Nomad changes": func(t *rapid.T) {
				chosen := rapid.SliceOfDistinct(ports, rapid.ID).Draw(t, "ports")
				clear(m.members)
				for _, port := range chosen {
					m.members[addressAt(port)] = true
				}
				m.pool.Want(wish(growth, chosen...))
			},
			"instances get well": func(t *rapid.T) {
				for _, port := range rapid.SliceOf(ports).Draw(t, "ports") {
					m.healthy[addressAt(port)] = true
				}
			},
			"time passes": func(t *rapid.T) {
				m.now = m.now.Add(time.Duration(rapid.IntRange(1, 3000).Draw(t, "ms")) * time.Millisecond)
			},
			"connections end": func(*rapid.T) {
				if mark, draining := m.pool.Draining(); draining {
					m.pool.Drained(mark, []bool{})
					clear(m.busy)
				}
			},
			"a reload happens": func(t *rapid.T) {
				if m.pool.Backend() == nil && m.pool.Needs() == "" {
					t.Skip("no backend")
				}
				m.reload(t)
				m.settle(t)
				if reason := m.pool.Needs(); reason != "" {
					t.Fatalf("right after a reload, it needs another: %s", reason)
				}
			},
		})
	})
}

func TestCanariesGetTheirShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		percent := rapid.IntRange(0, 100).Draw(t, "percent")
		stable, canaries := rapid.IntRange(1, 30).Draw(t, "stable"), rapid.IntRange(1, 3).Draw(t, "canaries")
		members := make([]desired.Member, stable+canaries)
		for i := range members {
			members[i] = desired.Member{Weight: options.DefaultWeight, Canary: i < canaries}
		}
		var theirs, all float64
		for i, weight := range weigh(members, percent, func(int) bool { return true }) {
			if weight < 0 || weight > options.MaxWeight {
				t.Fatalf("weight %d", weight)
			}
			if all += float64(weight); i < canaries {
				theirs += float64(weight)
			}
		}
		// With weights of at least 1, many stable instances keep some traffic from one canary.
		most := 100 * float64(options.MaxWeight*canaries) / float64(options.MaxWeight*canaries+stable)
		if got := 100 * theirs / all; math.Abs(got-float64(percent)) > 0.5 && (float64(percent) < most || got < most-0.01) {
			t.Fatalf("they get %.2f%%", got)
		}
	})
}
