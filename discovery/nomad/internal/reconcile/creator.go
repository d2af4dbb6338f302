package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// maxToCreate is the most backends that may be waiting for the creator to add them one by one. With more, a reload is quicker.
const maxToCreate = 100

// creatorWishes is what the creator needs of the registry.
type creatorWishes interface {
	backends() []*plan.Backend
	heardFrom(*service) bool
	allowance(*entry) slots.Usage
	freeName(e *entry, taken func(name string) bool) string
}

// creatorListener is what the creator needs of the other parts.
type creatorListener interface {
	// uncontestedRoutes returns the routes of a new backend, or nil if another route may affect them.
	uncontestedRoutes(*entry, *plan.Backend) route.Table
	// backendMade is called once the worker has a new backend and its routes. generation is the entryRoutes.generation from
	// which the routes were made.
	backendMade(e *entry, generation uint64, routes route.Table, now time.Time)
	// unpinned is called when the creator is done with an entry, which may then be removed if nothing needs it.
	unpinned(*entry)
}

// creator makes new backends at run time, one at a time, where the Target can.
type creator struct {
	tools
	wishes   creatorWishes
	listener creatorListener

	making bool
	// failed holds the entries whose backends could not be added at run time, and so need a reload.
	failed map[*entry]bool
}

func newCreator(t tools, wishes creatorWishes, listener creatorListener) *creator {
	return &creator{tools: t, wishes: wishes, listener: listener, failed: map[*entry]bool{}}
}

func (c *creator) idle() bool { return !c.making }

func (c *creator) forget(e *entry) { delete(c.failed, e) }

// next returns an entry that awaits a reload and whose backend can be added at run time instead, or nil if there is none.
func (c *creator) next(awaiting map[*entry]time.Time) *entry {
	if len(awaiting) > maxToCreate || !c.target.makesBackends() {
		return nil
	}
	for e := range awaiting {
		if e.pool.Needs() == slots.NewBackend && !c.failed[e] && c.wishes.heardFrom(e.service) && !e.wanted().Pending() {
			return e
		}
	}
	return nil
}

func (c *creator) make(e *entry, worker plan.Worker) {
	allowed := c.wishes.allowance(e)
	shape := e.pool.Ideal(allowed.Spare)
	if !options.GrowsAtRunTime(shape.Settings) || shape.Usage().Checks > allowed.Checks {
		c.fail(e, errors.New("its servers can't be made at run time"))
		return
	}
	name := c.wishes.freeName(e, func(name string) bool {
		return slices.ContainsFunc(c.wishes.backends(), func(b *plan.Backend) bool { return b.Name == name })
	})
	backend := slots.Blank(name, e.owner(), shape)
	backend.Lists = e.routes.neededLists()
	generation, routes := e.routes.generation, c.listener.uncontestedRoutes(e, backend)
	c.making, e.pinned = true, true
	c.mailbox.spawnWrite(applyGrace, func(ctx context.Context) func() {
		err := c.target.MakeBackend(ctx, worker, backend, routes.Plan())
		return func() {
			c.making, e.pinned = false, false
			if err != nil {
				c.fail(e, err)
				c.listener.unpinned(e)
				return
			}
			e.pool.Made(backend)
			c.journal.changed(e, name, fmt.Sprintf("new backend, without a reload: %d slots, check %s", len(backend.Slots), backend.Settings.Check))
			c.listener.backendMade(e, generation, routes, time.Now())
		}
	})
}

func (c *creator) fail(e *entry, err error) {
	c.failed[e] = true
	c.journal.logFor(e.service).Info("the new backend takes a reload: " + err.Error())
}
