package targettest

import (
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// expectSlots demands that both Observe and HAProxy itself show a backend's slots.
func (b *bench) expectSlots(backend *plan.Backend) {
	b.Helper()
	actual, err := b.haproxy.Servers(backend.Name)
	b.must(err)
	for i, got := range b.observe(backend) {
		slot := backend.Slots[i]
		want := plan.Server{
			Address: slot.Address, CheckPort: slot.CheckPort, Weight: slot.Weight,
			Maintenance: slot.State == plan.Free || slot.State == plan.Held,
			Drain:       slot.State == plan.Drained, Up: slot.State == plan.Serving,
		}
		if slot.State == plan.Free {
			want.Address, want.CheckPort, want.Weight = got.Address, got.CheckPort, got.Weight
		}
		if slot.State == plan.Drained {
			want.Up = actual[i].Up
		}
		if want.Maintenance {
			want.Drain = got.Drain
		}
		if got != want {
			b.Fatalf("slot %d is %+v: Observe gave %+v, want %+v", i, slot, got, want)
		}
		if a := actual[i]; a.Enabled == want.Maintenance || a.Up != want.Up || a.Enabled && a.Drain != want.Drain ||
			a.Address != want.Address.String() || a.Weight != want.Weight {
			b.Fatalf("slot %d is %+v: HAProxy has %+v", i, slot, a)
		}
	}
}

func allTransitions(b *bench) {
	b.boot("")
	origins := []*origin{b.origin("one"), b.origin("two")}
	web := newBackend("web", httpCheck(holdPath), freeSlot())
	b.serve(web)
	defer b.expectNoReload()()

	enter := func(state plan.SlotState) {
		if web.Slots[0].State == plan.Free {
			slices.Reverse(origins)
		}
		to, want := origins[0].slot(state), "503"
		switch state {
		case plan.Free:
			to = freeSlot()
		case plan.Serving:
			want = origins[0].name + " /"
		}
		b.Logf("from state %d to %d", web.Slots[0].State, state)
		web = b.move(web, 0, to)
		b.expectSlots(web)
		b.expect(web, want)
	}
	states := []plan.SlotState{plan.Free, plan.Held, plan.Checking, plan.Serving, plan.Drained}
	for i, from := range states {
		for _, to := range states[i+1:] {
			if web.Slots[0].State != from {
				enter(from)
			}
			enter(to)
			enter(from)
		}
	}
}

func changesInOrder(b *bench) {
	b.boot("")
	one, two, three := b.origin("one"), b.origin("two"), b.origin("three")
	web := newBackend("web", noCheck(), one.slot(plan.Serving))
	b.serve(web)

	steps := []plan.Slot{one.slot(plan.Serving), freeSlot(), two.slot(plan.Serving), freeSlot(), three.slot(plan.Serving)}
	var changes []plan.Change
	for i, to := range steps[1:] {
		changes = append(changes, plan.Change{Backend: web.Name, From: steps[i], To: to})
	}
	b.must(b.target.Apply(b.Context(), b.worker, changes))
	b.expect(web, "three /")
}

// hammer sends requests until stop is called, which returns the first wrong answer.
func (b *bench) hammer(url, host, want string) (stop func() error) {
	stopped, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			if err := answers(url, host, want); err != nil {
				result <- err
				return
			}
			select {
			case <-stopped:
				result <- nil
				return
			case <-b.Context().Done():
				return
			default:
			}
		}
	}()
	return func() error {
		close(stopped)
		return <-result
	}
}

func checkingWaits(b *bench) {
	b.boot("")
	old, fresh := b.origin("old"), b.origin("fresh")
	fresh.sick.Store(true)
	web := newBackend("web", httpCheck(healthPath), old.slot(plan.Serving))
	b.serve(web)
	b.await(web, "old /")
	web = b.move(web, 0, freeSlot())

	// The slot was healthy at its old address, and that must not count.
	stop := b.hammer("http://"+b.entrance, web.Name, "503")
	for range 3 {
		web = b.move(web, 0, fresh.slot(plan.Checking))
		b.awaitChecks(fresh, 1)
		web = b.move(web, 0, fresh.slot(plan.Held))
	}
	web = b.move(web, 0, fresh.slot(plan.Checking))
	b.awaitChecks(fresh, 2)
	b.expectSlots(web)
	b.must(stop())

	fresh.sick.Store(false)
	b.await(web, "fresh /")
	if server := b.observe(web)[0]; !server.Up {
		b.Errorf("Observe gave %+v for a slot that serves", server)
	}
}

func addressFamilies(b *bench) {
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		b.Skipf("no IPv6 on loopback: %v", err)
	}
	four, six := b.origin("four"), b.originOn("six", listener, (*httptest.Server).Start)
	b.boot("")
	web := newBackend("web", httpCheck(healthPath), freeSlot())
	b.serve(web)
	for _, o := range []*origin{six, four, six} {
		web = b.move(b.move(web, 0, freeSlot()), 0, o.slot(plan.Serving))
		b.expectSlots(web)
		b.expect(web, o.name+" /")
	}
	b.must(b.target.Save(b.Context(), configOf(web)))
	b.reloadFromOutside()
	b.expectSlots(web)
}

func weights(b *bench) {
	b.boot("")
	light, heavy := b.origin("light"), b.origin("heavy")
	web := newBackend("web", noCheck(), light.slot(plan.Serving), freeSlot())
	b.serve(web)
	defer b.expectNoReload()()
	weigh := func(index int, o *origin, weight int) {
		web = b.move(web, index, plan.Slot{State: plan.Serving, Address: o.address, Weight: weight})
		b.expectSlots(web)
	}
	share := func() (toLight int) {
		for range 40 {
			answer, _, err := fetch("http://"+b.entrance, web.Name)
			b.must(err)
			if answer == "light /" {
				toLight++
			}
		}
		return toLight
	}

	weigh(0, light, 1)
	weigh(1, heavy, 3)
	if got := share(); got < 7 || got > 13 {
		b.Errorf("weights 1 and 3 sent %d of 40 requests to the first", got)
	}
	weigh(0, light, 0)
	if got := share(); got != 0 {
		b.Errorf("weight 0 got %d requests", got)
	}
}

func checkPorts(b *bench) {
	b.boot("")
	one, two, admin := b.origin("one"), b.origin("two"), b.origin("admin")
	one.sick.Store(true)
	web := newBackend("web", httpCheck(healthPath), freeSlot())
	b.serve(web)
	defer b.expectNoReload()()

	viaAdmin := one.slot(plan.Checking)
	viaAdmin.CheckPort = admin.address.Port()
	web = b.move(web, 0, viaAdmin)
	b.await(web, "one /")
	if got := b.observe(web)[0].CheckPort; got != viaAdmin.CheckPort {
		b.Errorf("Observe gave check port %d, want %d", got, viaAdmin.CheckPort)
	}

	web = b.move(web, 0, one.slot(plan.Serving))
	b.awaitChecks(one, 1)
	if got := b.observe(web)[0].CheckPort; got != 0 {
		b.Errorf("Observe gave check port %d after it was cleared", got)
	}

	// No check port of an earlier instance may stick to the slot.
	admin.sick.Store(true)
	web = b.move(b.move(web, 0, viaAdmin), 0, freeSlot())
	web = b.move(web, 0, two.slot(plan.Checking))
	b.await(web, "two /")
	b.awaitChecks(two, 1)
}

func operatorDrain(b *bench) {
	b.boot("")
	origin := b.origin("web")
	web := newBackend("web", noCheck(), freeSlot())
	b.serve(web)
	web = b.move(web, 0, origin.slot(plan.Serving))
	server := "set server " + web.Name + "/" + plan.SlotName(0)

	b.haproxy.Command(server + " state drain")
	web = newBackend("web", noCheck(), origin.slot(plan.Drained))
	b.expectSlots(web)

	// A drain outlasts bad health, and the daemon.
	b.haproxy.Command(server + " health down")
	b.expectSlots(web)
	b.restart()
	b.findWorker()
	b.expectSlots(web)

	b.haproxy.Command(server + " state ready")
	b.expectSlots(newBackend("web", noCheck(), origin.slot(plan.Checking)))

	// An instance may leave before the provider has seen the drain.
	web = b.move(newBackend("web", noCheck(), origin.slot(plan.Checking)), 0, origin.slot(plan.Serving))
	b.haproxy.Command(server + " state drain")
	b.expectSlots(b.move(web, 0, freeSlot()))
}

func busy(b *bench) {
	b.boot("")
	slow := b.origin("slow")
	web := newBackend("web", noCheck(), freeSlot(), slow.slot(plan.Serving))
	b.serve(web, newBackend("web-other", noCheck(), freeSlot()))
	busyIs := func(want ...bool) error {
		got, err := b.target.Busy(b.Context(), b.worker, web.Name)
		if err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("got %v from Busy, want %v", got, want)
		}
		return err
	}
	b.must(busyIs(false, false))

	result := make(chan error, 1)
	go func(host string) { result <- answers("http://"+b.entrance+holdPath, host, "slow "+holdPath) }(web.Name)
	testbed.Eventually(b, "the request arrives", func() error {
		if slow.held.Load() == 0 {
			return errors.New("not yet")
		}
		return nil
	})
	web = b.move(web, 1, freeSlot())
	b.expect(web, "503")
	b.must(busyIs(false, true))

	slow.release()
	b.must(<-result)
	testbed.Eventually(b, "the slot is idle", func() error { return busyIs(false, false) })
}

func refusals(b *bench) {
	b.boot("")
	origin := b.origin("web")
	first, last := newBackend("first", noCheck(), freeSlot()), newBackend("last", noCheck(), freeSlot())
	absent := newBackend("absent", noCheck(), freeSlot())
	// This algorithm takes no weights at run time.
	rigid := newBackend("rigid", noCheck(), origin.slot(plan.Serving))
	rigid.Settings.Balance = "static-rr"
	b.serve(first, rigid, last)

	fill := func(backend *plan.Backend) plan.Change {
		return plan.Change{Backend: backend.Name, From: backend.Slots[0], To: plan.Slot{State: plan.Serving, Address: origin.address, Weight: 5}}
	}
	err := b.target.Apply(b.Context(), b.worker, []plan.Change{fill(first), fill(absent), fill(rigid), fill(last)})
	var refused plan.Refusals
	if !errors.As(err, &refused) || len(refused) != 2 || refused[absent.Name] == "" || refused[rigid.Name] == "" {
		b.Fatalf("Apply: %v, want refusals for %s and %s", err, absent.Name, rigid.Name)
	}
	b.expect(first, "web /")
	b.expect(last, "web /")
}
