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

// maxToCreate is how many backends may wait to be made one by one. More are quicker by a reload.
const maxToCreate = 100

// creatorWishes is what the creator needs to know of what is wanted.
type creatorWishes interface {
	backends() []*plan.Backend
	heardFrom(*service) bool
	allowance(*entry) slots.Usage
	freeName(e *entry, taken func(name string) bool) string
}

// creatorListener is what the creator needs of the other parts.
type creatorListener interface {
	// uncontestedRoutes gives those of an entry's routes that it gets whatever others claim.
	uncontestedRoutes(*entry, *plan.Backend) route.Table
	// backendMade is told of a new backend and its routes. generation is that of the rules from which the routes were made.
	backendMade(e *entry, generation uint64, routes route.Table, now time.Time)
	// unpinned is told of an entry that may no longer be needed.
	unpinned(*entry)
}

// creator makes new backends at run time, one at a time, where the Target can.
type creator struct {
	tools
	wishes   creatorWishes
	listener creatorListener

	making bool
	// failed holds the entries that are left to a reload.
	failed map[*entry]bool
}

func newCreator(t tools, wishes creatorWishes, listener creatorListener) *creator {
	return &creator{tools: t, wishes: wishes, listener: listener, failed: map[*entry]bool{}}
}

func (c *creator) idle() bool { return !c.making }

func (c *creator) forget(e *entry) { delete(c.failed, e) }

// next picks an entry to make from those that await a reload, or nil.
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
