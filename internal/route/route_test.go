package route

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.RunSeeded(m) }

func letsIn(a Access, client netip.Addr) bool {
	return a.Closed == nil && (a.Allow == nil || slices.ContainsFunc(a.Allow.Networks(), func(n netip.Prefix) bool { return n.Contains(client) }))
}

func TestTightenLetsInJustThoseWhomBothLetIn(t *testing.T) {
	address := rapid.Custom(func(t *rapid.T) netip.Addr {
		return netip.AddrFrom4([4]byte{192, 0, 2, rapid.ByteMax(15).Draw(t, "host")})
	})
	network := rapid.Custom(func(t *rapid.T) netip.Prefix {
		return netip.PrefixFrom(address.Draw(t, "address"), rapid.IntRange(28, 32).Draw(t, "bits")).Masked()
	})
	access := rapid.Custom(func(t *rapid.T) Access {
		a := Access{Policies: rapid.SampledFrom([][]string{nil, {"a"}, {"a", "b"}, {"c"}}).Draw(t, "policies")}
		if rapid.Bool().Draw(t, "has a list") {
			a.Allow = NewAllowList(rapid.SliceOfN(network, 0, 3).Draw(t, "networks"))
		}
		if rapid.IntRange(0, 5).Draw(t, "closed") == 5 {
			a.Closed = &Reason{}
		}
		return a
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b, client := access.Draw(t, "a"), access.Draw(t, "b"), address.Draw(t, "client")
		both := a.Tighten(b)
		if letsIn(both, client) != (letsIn(a, client) && letsIn(b, client)) {
			t.Errorf("together they are %+v", both)
		}
		if want := slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.Policies, b.Policies)))); !slices.Equal(both.Policies, want) {
			t.Errorf("the policies are %v, want %v", both.Policies, want)
		}
	})
}

func TestAnEntryGoesToATargetAndBackWhole(t *testing.T) {
	key := Key{Entrypoint: "web", Host: "a.test", Path: "/api", Match: plan.MatchExact, Ranked: true, Priority: -3}
	for _, e := range []Entry{
		{Key: Key{Host: "a.test"}, Backend: "b", Held: true},
		{Key: key, Backend: "b", Action: Action{Strip: true, Redirect: "b.test"}, Allow: NewAllowList(nil), Compress: true},
		{Key: key, Backend: "b", Policies: []string{"x", "y"}, Lists: Lists{Frontend: "f"}},
		{Key: key, Backend: "b", Policies: []string{"only-an-allow-list"}},
		{Key: key, Backend: "b", Lists: Lists{Backend: "v"}},
		{Key: key, Backend: "b", Policies: []string{"x"}, Lists: Lists{Frontend: policy.ByName, Backend: "v"}},
	} {
		if again := EntryOf(e.Plan()); !reflect.DeepEqual(again, e) {
			t.Errorf("%+v comes back as %+v", e, again)
		}
	}
}

func TestAHostsChoicesComeBeforeItsWildcardsRoute(t *testing.T) {
	when, err := condition.Set{}.With(condition.Test{Kind: condition.Query, Name: "v", Value: "2"})
	testbed.Must(t, err)
	table := NewTable([]Entry{
		{Key: Key{Entrypoint: "web", Host: "*.test"}, Backend: "wild"},
		{Key: Key{Entrypoint: "web", Host: "only.test", When: when}, Backend: "query"},
		{Key: Key{Entrypoint: "web" + ChoicesSuffix, Host: "only.test"}, Backend: when.ID() + ChoiceEnd},
	})
	if got := table.Choices(Request{Entrypoint: "web", Host: "only.test", Path: "/"}); len(got) != 1 || got[0].Backend != "query" {
		t.Errorf("got %v", got)
	}
}
