package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
)

// refusedCookie stands for a setting that HAProxy does not accept.
const refusedCookie = "refused"

type server struct {
	plan.Server
	// busyUntil is when its last connection ends.
	busyUntil time.Time
}

// proxy models HAProxy and its files. The world's lock guards it.
type proxy struct {
	*world
	// file goes through the real stored form.
	file   string
	routes []plan.Route

	generation int
	loaded     plan.Config
	servers    map[string][]server
	reloading  bool
	outdated   bool
	writes     int

	down, configBroken, diskFull bool
}

func (p *proxy) stored() plan.Config {
	config, err := sections.Read(haproxycfg.Scan(p.file))
	if err != nil {
		p.violated("the file can't be read back: %v", err)
	}
	return config
}

// load starts a worker, which takes every enabled server for healthy.
func (p *proxy) load() {
	p.generation++
	p.loaded, p.servers, p.outdated = p.stored(), map[string][]server{}, false
	for _, backend := range p.loaded.Backends {
		for _, slot := range backend.Slots {
			enabled := slot.State == plan.Serving
			p.servers[backend.Name] = append(p.servers[backend.Name], server{Server: plan.Server{
				Address: sections.StoredAddress(slot), Weight: slot.Weight, Maintenance: !enabled, Up: enabled,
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
	text := ""
	for _, backend := range config.Backends {
		text += sections.Backend(backend)
		for _, slot := range backend.Slots {
			if slot.State == plan.Serving && !p.everHealthy[slot.Address] {
				p.violated("%s is stored enabled, and has never passed its check", slot.Address)
			}
		}
	}
	if text != p.file {
		p.file = text
		p.writes++
	}
	return nil
}

func (p *proxy) refusal(config plan.Config) error {
	if p.configBroken || slices.ContainsFunc(config.Backends, func(b *plan.Backend) bool { return b.Settings.Cookie == refusedCookie }) {
		return plan.ErrInvalid
	}
	return nil
}

func sameStructure(a, b plan.Config) bool {
	return slices.EqualFunc(a.Backends, b.Backends, (*plan.Backend).SameStructure)
}

// connection is one daemon's way to the proxy. Once that daemon is killed, it does nothing.
type connection struct {
	*proxy
	killed     bool
	lastReload time.Time
}

// call runs after a latency. A worker that is not the serving one is out of reach.
func (c *connection) call(ctx context.Context, worker plan.Worker, action func() error) (err error) {
	c.delay(ctx)
	c.locked(func() {
		if err = plan.ErrUnavailable; !c.killed && (worker == "" || !c.down && worker == c.worker()) {
			err = action()
		}
	})
	c.delay(ctx)
	return err
}

func (p *proxy) worker() plan.Worker { return plan.Worker(fmt.Sprint(p.generation)) }

func (c *connection) Load(ctx context.Context) (config plan.Config, routes []plan.Route, err error) {
	err = c.call(ctx, "", func() (err error) {
		config = c.stored()
		routes, err = sections.ReadRoutes(sections.RoutesText(c.routes))
		return err
	})
	return config, routes, err
}

func (*connection) Surroundings(context.Context) (plan.Surroundings, error) {
	return plan.Surroundings{Modes: map[string]plan.Mode{"": plan.ModeHTTP}, RoutesMap: "/routes"}, nil
}

func (c *connection) Worker(ctx context.Context) (worker plan.Worker, err error) {
	err = c.call(ctx, "", func() error {
		if c.down {
			return plan.ErrUnavailable
		}
		worker = c.worker()
		return nil
	})
	return worker, err
}

func (c *connection) Observe(ctx context.Context, worker plan.Worker) (running plan.Running, err error) {
	err = c.call(ctx, worker, func() error {
		running = plan.Running{Backends: map[string][]plan.Server{}, Outdated: c.outdated}
		for name, servers := range c.servers {
			for _, s := range servers {
				running.Backends[name] = append(running.Backends[name], s.Server)
			}
		}
		return nil
	})
	return running, err
}

func (c *connection) Busy(ctx context.Context, worker plan.Worker, backend string) (busy []bool, err error) {
	err = c.call(ctx, worker, func() error {
		for _, s := range c.servers[backend] {
			busy = append(busy, time.Now().Before(s.busyUntil))
		}
		return nil
	})
	return busy, err
}

func (c *connection) Apply(ctx context.Context, worker plan.Worker, changes []plan.Change) error {
	return c.call(ctx, worker, func() error {
		if c.reloading {
			c.violated("a runtime change during a reload")
		}
		for _, change := range changes {
			if change.Index >= len(c.servers[change.Backend]) {
				c.violated("no such slot: %+v", change)
				continue
			}
			c.apply(&c.servers[change.Backend][change.Index], change)
		}
		return nil
	})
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
	if s.Weight = to.Weight; to.State == from.State {
		return
	}
	s.Maintenance, s.Drain, s.Up = to.State == plan.Free || to.State == plan.Held, to.State == plan.Drained, to.State == plan.Serving
	if s.Up && !p.everHealthy[s.Address] {
		p.violated("%s takes traffic, and has never passed its check", s.Address)
	}
}

func (c *connection) SetRoutes(ctx context.Context, _ plan.Worker, routes []plan.Route) error {
	return c.call(ctx, "", func() error {
		if c.diskFull {
			return errors.New("no space left on device")
		}
		c.routes = routes
		return nil
	})
}

func (c *connection) Check(ctx context.Context, config plan.Config) error {
	return c.call(ctx, "", func() error { return c.refusal(config) })
}

func (c *connection) Save(ctx context.Context, config plan.Config) error {
	return c.call(ctx, "", func() error {
		if !sameStructure(c.stored(), config) && !c.outdated {
			c.violated("a save changed the structure")
		}
		return c.write(config)
	})
}

func (c *connection) Reload(ctx context.Context, config plan.Config) (worker plan.Worker, err error) {
	var before string
	var wasOutdated bool
	err = c.call(ctx, "", func() error {
		switch {
		case slices.ContainsFunc(config.Backends, func(b *plan.Backend) bool { return b.Settings.Cookie == refusedCookie }):
			c.violated("a reload of a config that was not validated")
		case sameStructure(c.stored(), config) && !c.everOutdated && time.Since(c.changedAt) > 4*time.Second:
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
	err = c.call(ctx, "", func() error {
		started := c.reloading && !c.down
		switch c.reloading = false; {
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
	return worker, err
}

// keepsSlots checks that no live instance moves or drops out in a reload.
func (p *proxy) keepsSlots(config plan.Config) {
	if p.down || time.Since(p.disturbedAt) < time.Second {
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
