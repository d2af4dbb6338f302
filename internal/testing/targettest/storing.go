package targettest

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func reloadChangesStructure(b *bench) {
	b.boot("")
	one, two := b.origin("one"), b.origin("two")
	stays := newBackend("stays", noCheck(), one.slot(plan.Serving))
	goes := newBackend("goes", noCheck(), one.slot(plan.Serving))
	b.serve(stays, goes, newBackend("grows", httpCheck(healthPath), freeSlot()))
	b.expect(goes, "one /")

	comes := newBackend("comes", noCheck(), two.slot(plan.Serving))
	grows := newBackend("grows", noCheck(), freeSlot(), freeSlot(), two.slot(plan.Serving))
	b.serve(stays, comes, grows)
	b.expect(stays, "one /")
	b.expect(comes, "two /")
	b.expect(grows, "two /")
	b.expect(goes, "503")
	b.expectStored(configOf(stays, comes, grows))

	// The provider asks for this when it finds an outdated worker.
	b.serve(stays, comes, grows)

	b.serve()
	b.expect(stays, "503")
	b.expectStored(plan.Config{})
}

func reloadWhileStopped(b *bench) {
	b.boot("")
	web := newBackend("web", noCheck(), b.origin("web").slot(plan.Serving))
	b.haproxy.Stop()
	if _, err := b.target.Worker(b.Context()); !errors.Is(err, plan.ErrUnavailable) {
		b.Errorf("Worker: %v, want ErrUnavailable", err)
	}
	if _, err := b.target.Observe(b.Context(), b.worker); !errors.Is(err, plan.ErrUnavailable) {
		b.Errorf("Observe: %v, want ErrUnavailable", err)
	}
	change := plan.Change{Backend: web.Name, From: web.Slots[0], To: freeSlot()}
	if err := b.target.Apply(b.Context(), b.worker, []plan.Change{change}); !errors.Is(err, plan.ErrUnavailable) {
		b.Errorf("Apply: %v, want ErrUnavailable", err)
	}
	if worker, err := b.target.Reload(b.Context(), configOf(web)); worker != "" || err != nil {
		b.Fatalf("Reload gave worker %q and %v, want neither", worker, err)
	}

	b.haproxy.Start()
	b.findWorker()
	b.observe(web)
	b.expect(web, "web /")
	b.expectStored(configOf(web))
}

// unloadable is a backend that only HAProxy itself can find fault with.
func (b *bench) unloadable() *plan.Backend {
	link := plan.Link{TLS: true, CAFile: filepath.Join(b.haproxy.Dir, "missing.pem")}
	return newBackend("unloadable", noCheck(), plan.Slot{Weight: 1, Link: link})
}

func checkChangesNothing(b *bench) {
	b.boot("")
	web := newBackend("web", noCheck(), freeSlot())
	b.serve(web)
	defer b.expectNoReload()()
	defer b.expectNoWrite()()

	if err := b.target.Check(b.Context(), configOf(web, b.unloadable())); !errors.Is(err, plan.ErrInvalid) {
		b.Errorf("Check: %v, want ErrInvalid", err)
	}
	b.must(b.target.Check(b.Context(), configOf(newBackend("other", noCheck(), freeSlot()))))
	b.expectStored(configOf(web))
}

func refusedReload(b *bench) {
	if err := b.reloadInVain(func(config *plan.Config) {
		config.Backends = append(config.Backends, b.unloadable())
	}); !errors.Is(err, plan.ErrInvalid) {
		b.Errorf("Reload: %v, want ErrInvalid", err)
	}
}

// A port that is taken passes HAProxy's check, and fails only in the reload.
func failedReload(b *bench) {
	taken := b.listen().Addr().String()
	if err := b.reloadInVain(func(config *plan.Config) {
		stream := newBackend("stream", noCheck(), freeSlot())
		stream.Settings.Mode, stream.Settings.ForceMode = plan.ModeTCP, true
		config.Backends = append(config.Backends, stream)
		config.Frontends = []plan.Frontend{{Name: "nomad-tcp", Bind: taken, Backend: stream.Name}}
	}); err == nil {
		b.Error("Reload succeeded")
	}
}

// reloadInVain returns the error of a spoiled Reload, which must leave the last
// Save stored and must not stand in the way of the next Reload.
func (b *bench) reloadInVain(spoil func(*plan.Config)) error {
	b.boot("")
	app := newBackend("app", noCheck(), freeSlot())
	b.serve(app)
	app = b.move(app, 0, b.origin("app").slot(plan.Serving))
	b.must(b.target.Save(b.Context(), configOf(app)))

	spoiled := configOf(app)
	spoil(&spoiled)
	_, err := b.target.Reload(b.Context(), spoiled)
	b.await(app, "app /")
	b.expectStored(configOf(app))

	other := newBackend("other", noCheck(), freeSlot())
	b.serve(app, other)
	b.expect(app, "app /")
	b.expectStored(configOf(app, other))
	return err
}

func saveSurvivesReload(b *bench) {
	b.boot("")
	old, fresh, idle := b.origin("old"), b.origin("fresh"), b.origin("idle")
	web := newBackend("web", httpCheck(holdPath), old.slot(plan.Serving), freeSlot(), freeSlot(), freeSlot(), freeSlot())
	b.serve(web)

	done := b.expectNoReload()
	web = b.move(web, 0, freeSlot())
	web = b.move(web, 1, plan.Slot{State: plan.Serving, Address: fresh.address, Weight: 7, CheckPort: idle.address.Port()})
	web = b.move(web, 2, idle.slot(plan.Held))
	web = b.move(web, 3, idle.slot(plan.Checking))
	web = b.move(web, 4, idle.slot(plan.Drained))
	b.must(b.target.Save(b.Context(), configOf(web)))
	// Storing a slot as disabled must not disable it.
	b.expectSlots(web)
	done()

	done = b.expectNoWrite()
	b.must(b.target.Save(b.Context(), configOf(web)))
	done()

	stored := *web
	stored.Slots = []plan.Slot{web.Slots[0], web.Slots[1], idle.slot(plan.Held), idle.slot(plan.Held), idle.slot(plan.Held)}
	// A check that hangs would keep the old worker alive.
	for _, o := range []*origin{old, fresh, idle} {
		o.release()
	}
	b.reloadFromOutside()
	b.expectSlots(&stored)
	b.expect(web, "fresh /")
	b.expectStored(configOf(&stored))

	defer b.expectNoWrite()()
	b.must(b.target.Save(b.Context(), configOf(web)))
}

func saveRepairsDrift(b *bench) {
	b.boot("")
	config := configOf(newBackend("web", noCheck(), b.origin("web").slot(plan.Serving)))
	b.serve(config.Backends...)
	const line = "  retries 3\n"
	stored := func() string {
		return testbed.ReadFile(b, b.haproxy.ConfigFile) + testbed.ReadFile(b, b.haproxy.BackendsFile)
	}
	for _, path := range []string{b.haproxy.ConfigFile, b.haproxy.BackendsFile} {
		testbed.WriteFile(b, path, strings.Replace(testbed.ReadFile(b, path), line, "", 1))
	}
	b.reloadFromOutside()
	b.restart()
	b.findWorker()

	differences, err := b.target.(plan.Differ).Diff(b.Context(), config)
	if b.must(err); len(differences) != 1 || !differences[0].Drifted || !strings.Contains(differences[0].Planned, line) {
		b.Errorf("Diff gave %+v", differences)
	}
	b.must(b.target.Save(b.Context(), config))
	if running, err := b.target.Observe(b.Context(), b.worker); err != nil || !running.Outdated || !strings.Contains(stored(), line) {
		b.Fatalf("Outdated is %t (%v), and stored is\n%s", running.Outdated, err, stored())
	}

	b.serve(config.Backends...)
	b.must(b.target.Save(b.Context(), config))
	b.observe(config.Backends[0])
}
