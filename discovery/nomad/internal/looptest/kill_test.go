package looptest

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
)

// makeKillable must come before start. The function that it returns ends the
// loop as SIGKILL would: nothing that is yet to be written reaches HAProxy or the files.
func (s *stack) makeKillable() (kill func()) {
	var current *killable
	s.wrap = func(target *native.Target) plan.Target {
		current = &killable{Target: target}
		return current
	}
	return func() {
		current.killed.Store(true)
		s.stop()
	}
}

// killable refuses the writes that a loop makes on its way out.
type killable struct {
	*native.Target
	killed atomic.Bool
}

func (k *killable) unlessKilled(write func() error) error {
	if k.killed.Load() {
		return errors.New("killed by the test")
	}
	return write()
}

func (k *killable) Apply(ctx context.Context, worker plan.Worker, changes []plan.Change) error {
	return k.unlessKilled(func() error { return k.Target.Apply(ctx, worker, changes) })
}

func (k *killable) SetRoutes(ctx context.Context, worker plan.Worker, routes []plan.Route) error {
	return k.unlessKilled(func() error { return k.Target.SetRoutes(ctx, worker, routes) })
}

func (k *killable) Save(ctx context.Context, config plan.Config) error {
	return k.unlessKilled(func() error { return k.Target.Save(ctx, config) })
}
