package dataplane

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const (
	startCall  = "POST transactions"
	commitCall = "PUT transactions/"
	pushCall   = "POST configuration/raw"
)

func operatorConfig(t *testing.T) string {
	return testbed.BaseConfig + "\nfrontend entrance\n  bind " + testbed.Loopback(testbed.Port(t)) + "\n"
}

func backendNamed(service string, slots ...plan.Slot) *plan.Backend {
	if len(slots) == 0 {
		slots = []plan.Slot{{Weight: 128}}
	}
	return &plan.Backend{
		Name: convention.BackendPrefix + service, Owner: plan.Owner{Namespace: "default", Service: service},
		Settings: plan.Settings{Mode: plan.ModeHTTP, Check: plan.Check{Kind: plan.CheckOff}}, Slots: slots,
	}
}

func configWith(backends ...*plan.Backend) plan.Config { return plan.Config{Backends: backends} }

// serving is a slot that gets neither checks nor requests in these tests.
func serving(port uint16) plan.Slot {
	return plan.Slot{State: plan.Serving, Address: netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port), Weight: 128}
}

// fixture is a Target on a fake, with the backend "old" in service.
type fixture struct {
	*fake
	target *Target
	worker plan.Worker
	old    *plan.Backend
}

func newFixture(t *testing.T, d dialect) *fixture {
	f := startFake(t, startHAProxy(t, operatorConfig(t)), d)
	r := &fixture{fake: f, target: connect(t, f.url), old: backendNamed("old", serving(1001), plan.Slot{Weight: 128})}
	var err error
	r.worker, err = r.target.Reload(t.Context(), configWith(r.old))
	testbed.Must(t, err)
	f.intercept(nil)
	return r
}

func (r *fixture) reloadWithNew(ctx context.Context) error {
	_, err := r.target.Reload(ctx, configWith(backendNamed("new"), r.old))
	return err
}

func (r *fixture) expectInFile(want bool, text string) {
	r.t.Helper()
	if file := testbed.ReadFile(r.t, r.haproxy.ConfigFile); strings.Contains(file, text) != want {
		r.t.Errorf("want %q in the file: %t\n%s", text, want, file)
	}
}

func (r *fixture) expectCalls(prefix string, want int) {
	r.t.Helper()
	if got := r.count(prefix); got != want {
		r.t.Errorf("%d calls of %q, want %d", got, prefix, want)
	}
}

// onceBefore runs an event ahead of the first call with a prefix.
func (r *fixture) onceBefore(prefix string, event func() error) {
	done := false
	r.intercept(func(call string) error {
		if done || !strings.HasPrefix(call, prefix) {
			return nil
		}
		done = true
		return event()
	})
}

// rivalWrites adds the backend "rival" without a transaction.
func (r *fixture) rivalWrites() error {
	version, err := r.config.GetVersion("")
	return errors.Join(err, r.config.CreateBackend(&models.Backend{Name: "rival"}, "", version))
}

func (r *fixture) rivalCommits() error {
	version, _ := r.config.GetVersion("")
	transaction, err := r.config.StartTransaction(version)
	if err != nil {
		return err
	}
	return errors.Join(r.config.CreateBackend(&models.Backend{Name: "rival"}, transaction.ID, 0), r.commit(transaction.ID))
}

func TestReloadIsOneTransactionOnWhatDiffers(t *testing.T) {
	for _, d := range []dialect{v2, v3} {
		r := newFixture(t, d)
		testbed.Must(t, r.reloadWithNew(t.Context()))
		r.expectCalls(startCall, 1)
		r.expectCalls("POST configuration/backends", 1)
		r.expectCalls("DELETE ", 0)
		r.expectCalls(pushCall, 0)
	}
}

func TestLargeChangeIsOnePush(t *testing.T) {
	r := newFixture(t, v2)
	_, err := r.target.Reload(t.Context(), configWith(backendNamed("large", make([]plan.Slot, maxCalls)...)))
	testbed.Must(t, err)
	r.expectCalls(startCall, 0)
	r.expectCalls(pushCall, 1)
	r.expectInFile(true, plan.SlotName(maxCalls-1))
	r.expectInFile(false, r.old.Name)
}

func TestRefusedModelGoesAsText(t *testing.T) {
	r := newFixture(t, v3)
	r.onceBefore("POST configuration/backends", func() error { return failure{http.StatusUnprocessableEntity, "no such field"} })
	testbed.Must(t, r.reloadWithNew(t.Context()))
	r.expectCalls(pushCall, 1)
	r.expectInFile(true, "backend nomad-backend-new")
}

func TestReloadRetriesAfterAnotherWriter(t *testing.T) {
	for name, c := range map[string]struct {
		before string
		rival  func(*fixture) error
	}{
		"409 at the start":  {startCall, (*fixture).rivalWrites},
		"409 at the commit": {commitCall, (*fixture).rivalWrites},
		"406 at the commit": {commitCall, (*fixture).rivalCommits},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, v2)
			r.onceBefore(c.before, func() error { return c.rival(r) })
			testbed.Must(t, r.reloadWithNew(t.Context()))
			r.expectCalls(startCall, 2)
			r.expectInFile(true, "backend rival")
			r.expectInFile(true, "backend nomad-backend-new")
		})
	}
}

func TestReloadRetriesWithinBoundsOn429(t *testing.T) {
	r := newFixture(t, v2)
	var ids []string
	r.onceBefore(startCall, func() error {
		version, _ := r.config.GetVersion("")
		for range maxOpenTransactions {
			transaction, err := r.config.StartTransaction(version)
			if err != nil {
				return err
			}
			ids = append(ids, transaction.ID)
		}
		return nil
	})
	if err := r.reloadWithNew(t.Context()); !hasStatus(err, http.StatusTooManyRequests) {
		t.Fatalf("Reload: %v, want 429", err)
	}
	r.expectCalls(startCall, attempts)
	r.expectCalls("DELETE ", 0)

	starts := 0
	r.intercept(func(call string) error {
		if call == startCall {
			if starts++; starts == 2 {
				return r.config.DeleteTransaction(ids[0])
			}
		}
		return nil
	})
	testbed.Must(t, r.reloadWithNew(t.Context()))
}

func TestSaveAndApplyKeepAnotherWritersChange(t *testing.T) {
	for name, write := range map[string]func(*fixture) error{
		"Save": func(r *fixture) error {
			return r.target.Save(t.Context(), configWith(backendNamed("old", serving(1001), serving(1002))))
		},
		"Apply": func(r *fixture) error {
			return r.target.Apply(t.Context(), r.worker, []plan.Change{{Backend: r.old.Name, Index: 1, To: serving(1002)}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, v2)
			r.onceBefore(pushCall, r.rivalWrites)
			testbed.Must(t, write(r))
			r.expectCalls(pushCall, 2)
			r.expectInFile(true, "backend rival")
		})
	}
}

func TestSaveKeepsAnEditThatTheAPIMissed(t *testing.T) {
	r := newFixture(t, v2)
	_, err := r.target.Surroundings(t.Context())
	testbed.Must(t, err)
	testbed.WriteFile(t, r.haproxy.ConfigFile, testbed.ReadFile(t, r.haproxy.ConfigFile)+"\n# about the edit\nbackend by-hand\n")
	testbed.Must(t, r.target.Save(t.Context(), configWith(backendNamed("old", serving(1001), serving(1002)))))
	r.expectInFile(true, "# about the edit\nbackend by-hand")
	r.expectInFile(true, "127.0.0.1:1002")
}

func TestCancelledReloadLeavesNoTransaction(t *testing.T) {
	r := newFixture(t, v2)
	for _, call := range []string{startCall, "POST configuration/backends", "POST configuration/servers"} {
		ctx, cancel := context.WithCancel(t.Context())
		r.onceBefore(call, func() error { cancel(); return nil })
		if err := r.reloadWithNew(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled at %s: %v", call, err)
		}
		if open := r.openTransactions(); len(open) > 0 {
			t.Errorf("cancelled at %s: %v is still open", call, open)
		}
		r.expectInFile(false, "nomad-backend-new")
	}

	ctx, cancel := context.WithCancel(t.Context())
	r.onceBefore(commitCall, func() error { cancel(); return nil })
	if err := r.reloadWithNew(ctx); err != nil {
		t.Errorf("cancelled at the commit: %v, want the reload's result", err)
	}
}

func TestTransactionIsDeletedOnceTheAPIIsBack(t *testing.T) {
	r := newFixture(t, v2)
	gone := false
	r.intercept(func(call string) error {
		if gone = gone || call == "POST configuration/servers"; gone {
			return errHangUp
		}
		return nil
	})
	if err := r.reloadWithNew(t.Context()); !errors.Is(err, plan.ErrUnavailable) || len(r.openTransactions()) != 1 {
		t.Fatalf("Reload: %v, with %v open", err, r.openTransactions())
	}
	r.intercept(nil)
	r.target.Close()
	if open := r.openTransactions(); len(open) > 0 {
		t.Errorf("%v is still open", open)
	}
}

func TestFailedReloadRestoresEverythingWrittenBefore(t *testing.T) {
	for name, reload := range map[string]func() error{
		"the command fails":        func() error { return errors.New("exit status 1") },
		"the command does nothing": func() error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, v2)
			r.target.workerTimeout = 100 * time.Millisecond
			r.onceBefore("GET storage", r.rivalWrites)
			r.setReload(reload)
			if err := r.reloadWithNew(t.Context()); err == nil {
				t.Fatal("Reload succeeded")
			}
			r.expectInFile(false, "nomad-backend-new")
			r.expectInFile(true, r.old.Name)
			r.expectInFile(true, "backend rival")
		})
	}
}

func TestReloadAfterSomeoneElsesFailedReload(t *testing.T) {
	r := newFixture(t, v2)
	r.onceBefore("GET storage", func() error {
		return errors.Join(r.rivalWrites(), os.WriteFile(r.haproxy.ConfigFile, []byte(r.lastKnownGood), 0o600))
	})
	testbed.Must(t, r.reloadWithNew(t.Context()))
	r.expectInFile(true, "backend nomad-backend-new")
}

func TestWorkerThatMissedAStoreIsOutdated(t *testing.T) {
	r := newFixture(t, v3)
	r.intercept(func(call string) error {
		if call == "GET "+infoPath {
			return errors.New("no runtime")
		}
		return nil
	})
	testbed.Must(t, r.reloadWithNew(t.Context()))
	r.intercept(nil)
	for _, want := range []bool{true, false} {
		running, err := r.target.Observe(t.Context(), r.worker)
		if err != nil || running.Outdated != want {
			t.Errorf("Observe: %+v, %v; want Outdated %t", running, err, want)
		}
		r.worker, err = r.target.Reload(t.Context(), configWith(r.old))
		testbed.Must(t, err)
	}
}

func TestReloadDuringApplyLeavesNoSlotOnAWrongAddress(t *testing.T) {
	r := newFixture(t, v2)
	r.onceBefore("PUT runtime/servers", func() error { return reloadAndWait(r.haproxy) })
	err := r.target.Apply(t.Context(), r.worker, []plan.Change{{Backend: r.old.Name, Index: 1, To: serving(1002)}})
	if !errors.Is(err, plan.ErrUnavailable) {
		t.Errorf("Apply: %v, want ErrUnavailable", err)
	}
	if servers, err := r.haproxy.Servers(r.old.Name); err != nil || servers[1].Enabled {
		t.Errorf("HAProxy has %+v, %v", servers, err)
	}
}

func TestRemovalGoesOnWhileTheFileIsRefused(t *testing.T) {
	r := newFixture(t, v2)
	testbed.WriteFile(t, r.haproxy.ConfigFile, testbed.ReadFile(t, r.haproxy.ConfigFile)+"\nbackend broken\n  nonsense\n")
	r.onceBefore("", func() error { return r.config.Parser().LoadData(r.haproxy.ConfigFile) })
	err := r.target.Apply(t.Context(), r.worker, []plan.Change{
		{Backend: r.old.Name, Index: 1, To: serving(1002)}, {Backend: r.old.Name, From: serving(1001)},
	})
	if err == nil || !strings.Contains(err.Error(), "nonsense") {
		t.Errorf("Apply: %v, want HAProxy's reason", err)
	}
	if servers, err := r.haproxy.Servers(r.old.Name); err != nil || servers[0].Enabled || servers[1].Enabled {
		t.Errorf("HAProxy has %+v, %v", servers, err)
	}
	// v2 cannot tell this from a file that needs HAProxy's other files.
	testbed.Must(t, r.target.Check(t.Context(), configWith(r.old)))
	if err := r.reloadWithNew(t.Context()); !errors.Is(err, plan.ErrInvalid) {
		t.Errorf("Reload: %v, want ErrInvalid", err)
	}
}

func TestApplyWaitsForAnAddressThatIsSetLate(t *testing.T) {
	r := newFixture(t, v2)
	late := backendNamed("late")
	worker, err := r.target.Reload(t.Context(), configWith(r.old, late))
	testbed.Must(t, err)
	move := func(port int64) error {
		return r.moveServer(t.Context(), late.Name, plan.SlotName(0), "127.0.0.1", port)
	}
	// The first reading of the statistics finds another port, and the second the new one.
	first := true
	r.intercept(func(call string) error {
		if !strings.HasPrefix(call, "GET stats") {
			return nil
		}
		// The target's own change has to show before it is undone.
		err := move(2000)
		if first {
			first, err = false, errors.Join(err, move(80))
		}
		return err
	})
	testbed.Must(t, r.target.Apply(t.Context(), worker, []plan.Change{{Backend: late.Name, To: serving(2000)}}))
	r.expectCalls("GET stats", 2)
}

func TestManyChangesTakeFewWrites(t *testing.T) {
	for d, writes := range map[dialect]int{v2: 2, v3: 0} {
		t.Run(fmt.Sprint("v", d), func(t *testing.T) {
			r := newFixture(t, d)
			wide := backendNamed("wide", make([]plan.Slot, 40)...)
			worker, err := r.target.Reload(t.Context(), configWith(r.old, wide))
			testbed.Must(t, err)
			var changes []plan.Change
			for i := range wide.Slots {
				changes = append(changes, plan.Change{Backend: wide.Name, Index: i, To: serving(uint16(2000 + i))})
			}
			r.intercept(nil)
			testbed.Must(t, r.target.Apply(t.Context(), worker, changes))
			r.expectCalls(pushCall, writes)

			_, err = r.target.Observe(t.Context(), worker)
			testbed.Must(t, err)
			r.intercept(nil)
			running, err := r.target.Observe(t.Context(), worker)
			testbed.Must(t, err)
			r.expectCalls("", 2)
			if !slices.EqualFunc(running.Backends[wide.Name], changes, func(s plan.Server, c plan.Change) bool { return s.Up && s.Address == c.To.Address }) {
				t.Errorf("Observe gave %+v", running.Backends[wide.Name])
			}
		})
	}
}
