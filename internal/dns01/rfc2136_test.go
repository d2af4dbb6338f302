package dns01

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// solverAt asks only one name server, and looks for a zone's own servers on the same port.
func solverAt(t *testing.T, provider string, nameServer netip.AddrPort, variables map[string]string) Solver {
	t.Helper()
	made, err := New(provider, []netip.AddrPort{nameServer}, func(name string) string { return variables[name] })
	testbed.Must(t, err)
	made.(*solver).lookups.nameServerPort = nameServer.Port()
	return made
}

func knotSolver(t *testing.T, knot *testbed.Knot, secret string) Solver {
	return solverAt(t, "rfc2136", knot.Address, map[string]string{
		"RFC2136_NAMESERVER": knot.Address.String(), "RFC2136_TSIG_KEY": testbed.KnotKey, "RFC2136_TSIG_SECRET": secret, "RFC2136_TSIG_ALGORITHM": "HMAC-SHA256",
	})
}

// publishTwo plays a host and its wildcard, whose challenges share one name. has gives the values that the zone holds.
func publishTwo(t *testing.T, solver Solver, name string, has func() []string) {
	t.Helper()
	expect := func(want ...string) {
		t.Helper()
		if got := has(); !slices.Equal(got, want) {
			t.Errorf("for %s the zone has %q, want %q", name, got, want)
		}
	}
	removeFirst, err := solver.Publish(t.Context(), name, "first")
	testbed.Must(t, err)
	removeSecond, err := solver.Publish(t.Context(), name, "second")
	testbed.Must(t, err)
	expect("first", "second")
	removeFirst()
	expect("second")
	removeSecond()
	expect()
}

func TestKnotTakesRecordsAlsoThroughACNAME(t *testing.T) {
	knot := testbed.StartKnot(t, testbed.Port(t), map[string]string{
		"example.test":    "_acme-challenge.aliased CNAME hop\nhop CNAME Aliased.Challenges.Test.\n*.hosted CNAME somebody.else.test.",
		"challenges.test": "",
	})
	for name, target := range map[string]string{
		"_acme-challenge.example.test.":          "_acme-challenge.example.test.",
		"_acme-challenge.a.b.example.test.":      "_acme-challenge.a.b.example.test.",
		"_acme-challenge.aliased.example.test.":  "aliased.challenges.test.",
		"_acme-challenge.a.hosted.example.test.": "_acme-challenge.a.hosted.example.test.",
	} {
		publishTwo(t, knotSolver(t, knot, testbed.KnotSecret), name, func() []string { return knot.TXT(target) })
	}
}

func TestAWrongKeyOrALoopIsExplained(t *testing.T) {
	const wrong = "bm90IHRoZSBzZWNyZXQ="
	knot := testbed.StartKnot(t, testbed.Port(t), map[string]string{"example.test": "_acme-challenge.loop CNAME back\nback CNAME _acme-challenge.loop"})
	for name, want := range map[string]string{
		"_acme-challenge.example.test.": "RFC2136_TSIG_SECRET", "_acme-challenge.loop.example.test.": "CNAMEs in a row", "_acme-challenge.foreign.test.": "REFUSED",
	} {
		remove, err := knotSolver(t, knot, wrong).Publish(t.Context(), name, "value")
		remove()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), wrong) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestEachOfTheZonesServersIsWaitedFor(t *testing.T) {
	const name = "_acme-challenge.example.test."
	knot := testbed.StartKnot(t, testbed.Port(t), map[string]string{"example.test": "@ NS slow\nslow A 127.0.0.2\n@ NS down\ndown A 127.0.0.3"})
	var asked atomic.Int32
	var onQuestion atomic.Pointer[func() (hasRecord bool)]
	serveDNS(t, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), knot.Address.Port()), func(dns.Question) []string {
		if (*onQuestion.Load())() {
			return []string{name + ` TXT "value"`}
		}
		return nil
	})
	solver := knotSolver(t, knot, testbed.KnotSecret)

	onQuestion.Store(new(func() bool { return asked.Add(1) > 1 }))
	remove, err := solver.Publish(t.Context(), name, "value")
	if remove(); err != nil || asked.Load() != 2 {
		t.Errorf("got %v after %d questions to the slow server, want 2", err, asked.Load())
	}

	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	onQuestion.Store(new(func() bool {
		if asked.Add(1) > 3 {
			giveUp()
		}
		return false
	}))
	remove, err = solver.Publish(ctx, name, "value")
	if remove(); err == nil || !strings.HasPrefix(err.Error(), "slow.example.test. still lacked") || knot.TXT(name) != nil {
		t.Errorf("got %v, and the zone has %q", err, knot.TXT(name))
	}
}
