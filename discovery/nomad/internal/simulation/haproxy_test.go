package simulation

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// refusedCookie stands for a setting that HAProxy does not accept.
const refusedCookie = "refused"

const (
	// refusedBind stands for a port that another program holds, and operatorsBind for one in haproxy.cfg.
	refusedBind, operatorsBind = ":1", ":2"
	// longestHang is past every deadline but a reload's, and longestReloadHang past that too.
	longestHang, longestReloadHang = 40 * time.Second, 130 * time.Second
	// endOfReload names the wait for a new worker, once the file has been written.
	endOfReload = "the end of Reload"
)

var errHung = errors.New("hung")

type server struct {
	plan.Server
	// busyUntil is when its last connection ends.
	busyUntil time.Time
}

// proxy models HAProxy and its files. The world's lock guards it.
type proxy struct {
	*world
	// file and storedRoutes are on disk, and routes in the worker.
	file                 plan.Config
	storedRoutes, routes []plan.Route

	// enforces is false in a Target that has no entrypoints or policies.
	enforces bool

	generation int
	loaded     plan.Config
	servers    map[string][]server
	reloading  bool
	outdated   bool
	writes     int
	// oddSlotCounts holds, by backend, the numbers of slots that the daemon has read from a worker while the file had another.
	oddSlotCounts map[string][]int
	// crossedSaves counts the saves that stored such a number.
	crossedSaves int

	down, configBroken, diskFull bool
	// applyFails makes every runtime change fail, and refusedBackend those to one backend.
	applyFails     bool
	refusedBackend string
	// hanging names the call that does not answer, and deaf makes it ignore its context too.
	hanging string
	deaf    bool
	// hungCalls counts those that hang now.
	hungCalls int
	// hungAt is when such a call last ended. A reload that waited for it goes by what was known before.
	hungAt time.Time
	// failedApplies counts the runtime changes that have failed in a row since failingSince.
	failedApplies int
	failingSince  time.Time
}

func newProxy(w *world, enforces bool) *proxy {
	return &proxy{world: w, enforces: enforces, oddSlotCounts: map[string][]int{}}
}

// load starts a worker, which takes every enabled server for healthy.
func (p *proxy) load() {
	p.generation++
	p.loaded, p.routes, p.servers, p.outdated = p.file, p.storedRoutes, map[string][]server{}, false
	for _, backend := range p.loaded.Backends {
		for _, slot := range backend.Slots {
			enabled := slot.State == plan.Serving
			p.servers[backend.Name] = append(p.servers[backend.Name], server{Server: plan.Server{
				Address: convention.StoredAddress(slot), Weight: slot.Weight, Maintenance: !enabled, Up: enabled,
				Unchecked: slot.State == plan.Free && options.GrowsAtRunTime(backend.Settings),
			}})
		}
	}
}

// runChecks is HAProxy's own health checking.
func (p *proxy) runChecks() {
	for _, servers := range p.servers {
		for i := range servers {
			servers[i].Up = !servers[i].Maintenance && p.healthy[servers[i].Address]
		}
	}
}

func (p *proxy) write(config plan.Config) error {
	if p.diskFull {
		return errors.New("no space left on device")
	}
	stored := plan.Config{Frontends: config.Frontends}
	for _, backend := range config.Backends {
		copied := *backend
		copied.Slots = slices.Clone(backend.Slots)
		stored.Backends = append(stored.Backends, &copied)
		for i, slot := range backend.Slots {
			if slot.State == plan.Checking || slot.State == plan.Drained {
				copied.Slots[i].State = plan.Held
			}
			if slot.State == plan.Serving && !p.everHealthy[slot.Address] {
				p.violated("%s is stored enabled, and has never passed its check", slot.Address)
			}
		}
	}
	if !slices.Equal(stored.Frontends, p.file.Frontends) || !reflect.DeepEqual(stored.Backends, p.file.Backends) {
		p.file = stored
		p.writes++
	}
	return nil
}

func (p *proxy) refusal(config plan.Config) error {
	if p.configBroken || unloadable(config) {
		return plan.ErrInvalid
	}
	return nil
}

func unloadable(config plan.Config) bool {
	return slices.ContainsFunc(config.Backends, func(b *plan.Backend) bool { return b.Settings.Cookie == refusedCookie }) ||
		slices.ContainsFunc(config.Frontends, func(f plan.Frontend) bool {
			return f.Bind == refusedBind || f.Backend != "" && backendNamed(config, f.Backend) == nil
		})
}

func backendNamed(config plan.Config, name string) *plan.Backend {
	if at := slices.IndexFunc(config.Backends, func(b *plan.Backend) bool { return b.Name == name }); at >= 0 {
		return config.Backends[at]
	}
	return nil
}

func sameStructure(a, b plan.Config) bool {
	return slices.Equal(a.Frontends, b.Frontends) && slices.EqualFunc(a.Backends, b.Backends, func(x, y *plan.Backend) bool {
		if common := min(len(x.Slots), len(y.Slots)); options.GrowsAtRunTime(x.Settings) {
			x, y = withFirstSlots(x, common), withFirstSlots(y, common)
		}
		return x.SameStructure(y)
	})
}

// addsALink reports whether a backend gets a kind of slot that it had none of, which can't be made at run time.
func addsALink(before, after plan.Config) bool {
	return !slices.EqualFunc(before.Backends, after.Backends, func(x, y *plan.Backend) bool {
		return !slices.ContainsFunc(y.Slots, func(added plan.Slot) bool {
			return !slices.ContainsFunc(x.Slots, func(slot plan.Slot) bool { return slot.Link == added.Link })
		})
	})
}

// connection is one daemon's way to the proxy. Once that daemon is killed, it does nothing.
type connection struct {
	*proxy
	killed     bool
	lastReload time.Time
}

// call runs after a latency. A worker that is not the serving one is out of reach.
func (c *connection) call(ctx context.Context, name string, worker plan.Worker, action func() error) (err error) {
	if err := c.hang(ctx, name); err != nil {
		return err
	}
	c.delay(ctx)
	c.locked(func() {
		err = plan.ErrUnavailable
		if !c.killed && (worker == "" || !c.down && worker == c.worker()) {
			err = c.checked(name, action)
		}
	})
	c.delay(ctx)
	return err
}

// checked makes a call, and then looks at what must hold at every moment.
func (p *proxy) checked(name string, action func() error) error {
	if slices.Contains([]string{"Load", "Worker", "Observe", "Busy", "Check"}, name) {
		return action()
	}
	served := p.servedRoutes()
	err := action()
	p.checkAccess()
	p.checkStillServed(served)
	return err
}

// hang holds up a call, which then fails.
func (c *connection) hang(ctx context.Context, name string) error {
	var hangs, deaf bool
	if c.locked(func() { hangs, deaf = c.hanging == name, c.deaf }); !hangs {
		return nil
	}
	if deaf {
		ctx = context.WithoutCancel(ctx)
	}
	c.locked(func() { c.hungCalls++ })
	length := longestHang
	if name == "Reload" || name == endOfReload {
		length = longestReloadHang
	}
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
	c.locked(func() { c.hungAt, c.hungCalls = time.Now(), c.hungCalls-1 })
	return fmt.Errorf("%s %w", name, errHung)
}

func (p *proxy) worker() plan.Worker { return plan.Worker(fmt.Sprint(p.generation)) }

func (c *connection) Load(ctx context.Context) (config plan.Config, routes []plan.Route, err error) {
	err = c.call(ctx, "Load", "", func() error {
		config, routes = c.file, c.storedRoutes
		return nil
	})
	return config, routes, err
}

func (c *connection) Surroundings(context.Context) (plan.Surroundings, error) {
	surroundings := plan.Surroundings{
		Modes: map[string]plan.Mode{"": plan.ModeHTTP}, RoutesMap: "/routes",
		Listeners: []plan.Listener{{Section: "frontend mine", Address: "*" + operatorsBind}},
	}
	if c.enforces {
		surroundings.Lacks, surroundings.Enforces = map[string]string{}, policy.ReleasedKeys()
	}
	return surroundings, nil
}

func (c *connection) Worker(ctx context.Context) (worker plan.Worker, err error) {
	err = c.call(ctx, "Worker", "", func() error {
		if c.down {
			return plan.ErrUnavailable
		}
		worker = c.worker()
		return nil
	})
	return worker, err
}

func (c *connection) Observe(ctx context.Context, worker plan.Worker) (running plan.Running, err error) {
	err = c.call(ctx, "Observe", worker, func() error {
		running = plan.Running{Backends: map[string][]plan.Server{}, Outdated: c.outdated}
		for name, servers := range c.servers {
			if stored := backendNamed(c.file, name); stored != nil && len(stored.Slots) != len(servers) && !slices.Contains(c.oddSlotCounts[name], len(servers)) {
				c.oddSlotCounts[name] = append(c.oddSlotCounts[name], len(servers))
			}
			for _, s := range servers {
				running.Backends[name] = append(running.Backends[name], s.Server)
			}
		}
		return nil
	})
	return running, err
}

func (c *connection) Busy(ctx context.Context, worker plan.Worker, backend string) (busy []bool, err error) {
	err = c.call(ctx, "Busy", worker, func() error {
		for _, s := range c.servers[backend] {
			busy = append(busy, time.Now().Before(s.busyUntil))
		}
		return nil
	})
	return busy, err
}

func (c *connection) Apply(ctx context.Context, worker plan.Worker, changes []plan.Change) error {
	return c.call(ctx, "Apply", worker, func() error {
		if c.reloading {
			c.violated("a runtime change during a reload")
		}
		if c.applyFails {
			c.noteFailedApply()
			return errors.New("permission denied")
		}
		c.failedApplies = 0
		refusals := plan.Refusals{}
		for _, change := range changes {
			if change.Backend == c.refusedBackend {
				refusals[change.Backend] = "not now"
				continue
			}
			if change.Index >= len(c.servers[change.Backend]) {
				c.violated("no such slot: %+v", change)
				continue
			}
			c.apply(&c.servers[change.Backend][change.Index], change)
		}
		if len(refusals) > 0 {
			return refusals
		}
		return nil
	})
}

// slotMaker is a connection that can make servers at run time.
type slotMaker struct{ *connection }

func (m slotMaker) MakeSlots(ctx context.Context, worker plan.Worker, slots []plan.NewSlot) error {
	return m.call(ctx, "Apply", worker, func() error {
		for _, made := range slots {
			name, slot := made.Backend.Name, made.Backend.Slots[made.Index]
			for len(m.servers[name]) <= made.Index {
				m.servers[name] = append(m.servers[name], server{Server: plan.Server{Missing: true, Maintenance: true}})
			}
			if old := m.servers[name][made.Index]; !old.Maintenance || time.Now().Before(old.busyUntil) {
				return plan.Refusals{name: "it is in use"}
			}
			m.servers[name][made.Index] = server{Server: plan.Server{Address: slot.Address, Weight: slot.Weight, Maintenance: true}}
		}
		return nil
	})
}

func (p *proxy) noteFailedApply() {
	if p.failedApplies == 0 {
		p.failingSince = time.Now()
	}
	p.failedApplies++
	if elapsed := time.Since(p.failingSince); p.failedApplies > 30+2*int(elapsed.Seconds()) {
		p.violated("%d failed runtime changes in %s", p.failedApplies, elapsed)
	}
}

// apply sends only what differs between From and To, as a real target does.
func (p *proxy) apply(s *server, change plan.Change) {
	from, to := change.From, change.To
	if to.State == plan.Free && !s.Maintenance && p.mustStay(s.Address) {
		p.violated("%s was removed while Nomad has it", s.Address)
	}
	if to.State != plan.Free && to.Address != from.Address {
		if to.Address != s.Address && (!s.Maintenance || time.Now().Before(s.busyUntil)) {
			p.violated("%s of %s went from %s to %s while in use", plan.SlotName(change.Index), change.Backend, s.Address, to.Address)
		}
		s.Address = to.Address
	}
	s.Weight = to.Weight
	if to.State == from.State {
		return
	}
	s.Maintenance, s.Drain, s.Up = to.State == plan.Free || to.State == plan.Held, to.State == plan.Drained, to.State == plan.Serving
	if !s.Maintenance && (s.Unchecked || s.Missing) {
		p.violated("%s is enabled in a slot that was not made", s.Address)
	}
	if s.Up && !p.everHealthy[s.Address] {
		p.violated("%s takes traffic, and has never passed its check", s.Address)
	}
}

func (c *connection) SetRoutes(ctx context.Context, worker plan.Worker, routes []plan.Route) error {
	return c.call(ctx, "SetRoutes", "", func() error {
		if worker == c.worker() && !c.down {
			c.routes = routes
		}
		if c.diskFull {
			return errors.New("no space left on device")
		}
		c.storedRoutes = routes
		return nil
	})
}

func (c *connection) Check(ctx context.Context, config plan.Config) error {
	return c.call(ctx, "Check", "", func() error { return c.refusal(config) })
}

func (c *connection) Save(ctx context.Context, config plan.Config) error {
	return c.call(ctx, "Save", "", func() error {
		switch {
		case sameStructure(c.file, config) || c.outdated:
		case c.hasSlotsOfObservedWorker(config):
			c.crossedSaves++
		default:
			c.violated("a save changed the structure")
		}
		return c.write(config)
	})
}

// hasSlotsOfObservedWorker reports whether a config differs from the file only in numbers of slots, each of which the daemon
// has read from a worker that the file did not match. No daemon can avoid such a save, as anyone may reload just after that reading.
func (p *proxy) hasSlotsOfObservedWorker(config plan.Config) bool {
	return slices.Equal(p.file.Frontends, config.Frontends) && slices.EqualFunc(p.file.Backends, config.Backends, func(stored, saved *plan.Backend) bool {
		common := min(len(stored.Slots), len(saved.Slots))
		if len(stored.Slots) != len(saved.Slots) && !options.GrowsAtRunTime(saved.Settings) && !slices.Contains(p.oddSlotCounts[saved.Name], len(saved.Slots)) {
			return false
		}
		return withFirstSlots(stored, common).SameStructure(withFirstSlots(saved, common))
	})
}

func withFirstSlots(backend *plan.Backend, count int) *plan.Backend {
	shorter := *backend
	shorter.Slots = backend.Slots[:count]
	return &shorter
}

func (c *connection) Reload(ctx context.Context, config plan.Config) (worker plan.Worker, err error) {
	var before plan.Config
	var wasOutdated bool
	err = c.call(ctx, "Reload", "", func() error {
		switch {
		case unloadable(config):
			c.violated("a reload of a config that was not validated")
		case slices.ContainsFunc(config.Frontends, func(f plan.Frontend) bool { return f.Bind == operatorsBind }):
			c.violated("a frontend on the operator's port")
		case sameStructure(c.file, config) && !addsALink(c.file, config) && !c.everOutdated && time.Since(c.changedAt) > 4*time.Second && time.Since(c.hungAt) > time.Second:
			// Soon after a change, the reason may have passed, or be a slot that stays busy.
			c.violated("a reload without a reason")
		case time.Since(c.lastReload) < reloadDelay:
			c.violated("two reloads within the delay")
		}
		c.keepsSlots(config)
		before, wasOutdated = c.file, c.outdated
		err := c.write(config)
		c.reloading, c.outdated = err == nil && !c.down, err == nil || wasOutdated
		return err
	})
	if err != nil {
		return "", err
	}
	time.Sleep(200 * time.Millisecond)
	err = c.call(ctx, endOfReload, "", func() error {
		started := c.reloading && !c.down
		c.reloading = false
		switch {
		case !started:
		case c.configBroken:
			c.file, c.outdated = before, wasOutdated
			return errors.New("the reload failed")
		default:
			c.load()
			worker, c.lastReload = c.worker(), time.Now()
		}
		return nil
	})
	if errors.Is(err, errHung) {
		c.locked(func() { c.giveUpReload(before) })
	}
	return worker, err
}

// giveUpReload puts the earlier file back, as a Target must. HAProxy may have loaded the new one all the same.
func (c *connection) giveUpReload(before plan.Config) {
	if c.killed {
		return
	}
	if c.reloading && !c.down && !c.configBroken && c.latency.IntN(2) == 0 {
		c.load()
		c.disturbedAt = time.Now()
	}
	c.file, c.reloading, c.outdated, c.everOutdated = before, false, true, true
	c.checkAccess()
}

// keepsSlots checks that no live instance moves or drops out in a reload.
func (p *proxy) keepsSlots(config plan.Config) {
	if p.down || time.Since(p.disturbedAt) < time.Second || time.Since(p.hungAt) < time.Second {
		return
	}
	for name, servers := range p.servers {
		at := slices.IndexFunc(config.Backends, func(b *plan.Backend) bool { return b.Name == name })
		for i, s := range servers {
			if !s.Maintenance && p.mustStay(s.Address) && (at < 0 || i >= len(config.Backends[at].Slots) || config.Backends[at].Slots[i].Address != s.Address) {
				p.violated("a reload takes %s out of %s of %s", s.Address, plan.SlotName(i), name)
			}
		}
	}
}
