package planner

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestFitIsTheLeastAllowedSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := Growth{rapid.IntRange(1, 50).Draw(t, "base"), rapid.IntRange(1, 50).Draw(t, "increment"), rapid.Bool().Draw(t, "exponential")}
		n := rapid.IntRange(0, 2000).Draw(t, "instances")
		got := g.Fit(n)
		smaller, allowed := got-g.Increment, (got-g.Base)%g.Increment == 0
		if g.Exponential {
			factor := got / g.Base
			smaller, allowed = got/2, got%g.Base == 0 && factor&(factor-1) == 0
		}
		if got < max(n, g.Base) || !allowed || got > g.Base && smaller >= n {
			t.Fatalf("Fit gives %d", got)
		}
	})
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
	after := m.pool.Reshaped("name", plan.Owner{}, m.pool.Ideal(), m.now)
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
		policy := policyOf(models.Nomad{
			ServerSlotsBase: new(rapid.Int64Range(1, 4).Draw(t, "base")), ServerSlotsGrowthIncrement: new(rapid.Int64Range(1, 4).Draw(t, "increment")),
		})
		m := &poolModel{
			pool: NewPool(&Wanted{}), now: time.Unix(1, 0), members: map[netip.AddrPort]bool{}, healthy: map[netip.AddrPort]bool{},
			busy: map[int]netip.AddrPort{}, freedAt: map[int]int{},
		}
		ports := rapid.IntRange(1001, 1012)
		t.Repeat(map[string]func(*rapid.T){
			"": m.settle,
			"Nomad changes": func(t *rapid.T) {
				var instances []catalog.Instance
				clear(m.members)
				for _, port := range rapid.SliceOfDistinct(ports, rapid.ID).Draw(t, "ports") {
					instances, m.members[addressAt(port)] = append(instances, instanceAt(port)), true
				}
				m.pool.Want(interpret(policy, m.pool.Wanted(), instances...).Main)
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

func TestTheOrderOfInstancesDoesNotMatter(t *testing.T) {
	tags := rapid.SliceOfN(rapid.SampledFrom([]string{
		"haproxy.domain=a.test", "haproxy.domain=b.test", "haproxy.balance=first", "haproxy.canary=10", "haproxy.backup", "haproxy.check.path=/x", "haproxy.slots=x",
	}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		var instances []catalog.Instance
		for port := range rapid.IntRange(1, 6).Draw(t, "count") {
			instances = append(instances, instanceAt(1000+port, tags.Draw(t, "tags")...))
		}
		policy := policyOf(models.Nomad{})
		a, b := interpret(policy, nil, instances...), interpret(policy, nil, rapid.Permutation(instances).Draw(t, "order")...)
		if !reflect.DeepEqual(a, b) {
			t.Fatalf("%+v\n%+v", a.Main, b.Main)
		}
	})
}

func TestCanariesGetTheirShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		percent := rapid.IntRange(0, 100).Draw(t, "percent")
		stable, canaries := rapid.IntRange(1, 30).Draw(t, "stable"), rapid.IntRange(1, 3).Draw(t, "canaries")
		members := make([]Member, stable+canaries)
		for i := range members {
			members[i] = Member{Weight: DefaultWeight, Canary: i < canaries}
		}
		var theirs, all float64
		for i, weight := range weigh(members, percent, func(*Member) bool { return true }) {
			if weight < 0 || weight > maxWeight {
				t.Fatalf("weight %d", weight)
			}
			if all += float64(weight); i < canaries {
				theirs += float64(weight)
			}
		}
		// With weights of at least 1, many stable instances keep some traffic from one canary.
		most := 100 * float64(maxWeight*canaries) / float64(maxWeight*canaries+stable)
		if got := 100 * theirs / all; math.Abs(got-float64(percent)) > 0.5 && (float64(percent) < most || got < most-0.01) {
			t.Fatalf("they get %.2f%%", got)
		}
	})
}

func TestAHostKeepsOneOwnerThroughItsStoredForm(t *testing.T) {
	route := rapid.Custom(func(t *rapid.T) plan.Route {
		return plan.Route{
			Host: rapid.SampledFrom([]string{"a.test", "b.test", "*.test", "x.a.test", "*.a.test"}).Draw(t, "host"),
			Path: rapid.SampledFrom([]string{"", "/api"}).Draw(t, "path"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		var previous []plan.Route
		owners := map[string]string{}
		for range 5 {
			claims, namespaceOf := make([]Claim, 4), map[string]string{}
			for i := range claims {
				claims[i] = Claim{
					Backend: fmt.Sprint("backend", i), Namespace: fmt.Sprint("team", i%2), Idle: rapid.Bool().Draw(t, "idle"),
					Routes: rapid.SliceOfNDistinct(route, 0, 2, rapid.ID).Draw(t, "routes"), Since: rapid.Uint64Max(3).Draw(t, "since"),
				}
				namespaceOf[claims[i].Backend] = claims[i].Namespace
			}
			routes := Route(claims, previous, nil).Routes
			for _, r := range routes {
				if namespace := namespaceOf[r.Backend]; namespace != "" && owners[r.Host] == "" {
					owners[r.Host] = namespace
				} else if namespace != "" && owners[r.Host] != namespace {
					t.Fatalf("%s went from %s to %s", r.Host, owners[r.Host], namespace)
				}
			}
			var err error
			if previous, err = sections.ReadRoutes(sections.RoutesText(routes)); err != nil || !slices.Equal(previous, routes) {
				t.Fatalf("stored %v, read %v (%v)", routes, previous, err)
			}
			if again := Route(claims, routes, nil).Routes; !slices.Equal(again, routes) {
				t.Fatalf("%v, then with no change %v", routes, again)
			}
		}
	})
}
