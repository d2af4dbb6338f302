package looptest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

// dyingTarget makes a given number of writes and refuses all later ones, as if the daemon had been killed.
type dyingTarget struct {
	*native.Target
	mu sync.Mutex
	// left counts the writes that may still begin, and is negative for no limit.
	left int
	// refused means that a write was refused.
	refused bool
}

func (d *dyingTarget) dieAfter(writes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.left = writes
}

func (d *dyingTarget) hasDied() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.refused
}

func (d *dyingTarget) write(write func() error) error {
	d.mu.Lock()
	dead := d.left == 0
	if d.left > 0 {
		d.left--
	}
	d.refused = d.refused || dead
	d.mu.Unlock()
	if dead {
		return errors.New("killed by the test")
	}
	return write()
}

func (d *dyingTarget) Apply(ctx context.Context, worker plan.Worker, changes []plan.Change) error {
	return d.write(func() error { return d.Target.Apply(ctx, worker, changes) })
}

func (d *dyingTarget) SetRoutes(ctx context.Context, worker plan.Worker, routes []plan.Route) error {
	return d.write(func() error { return d.Target.SetRoutes(ctx, worker, routes) })
}

func (d *dyingTarget) Save(ctx context.Context, config plan.Config) error {
	return d.write(func() error { return d.Target.Save(ctx, config) })
}

func (d *dyingTarget) Reload(ctx context.Context, config plan.Config) (worker plan.Worker, err error) {
	err = d.write(func() error {
		worker, err = d.Target.Reload(ctx, config)
		return err
	})
	return worker, err
}

// guardVersion is one version of a policy, with a visit that only that version lets in.
type guardVersion struct {
	policy string
	admits visit
}

func TestDyingBetweenAnyTwoWritesOpensNoRoute(t *testing.T) {
	t.Parallel()
	allow := guardVersion{"guard: {allow: [127.0.0.6]}", visit{URL: "http://web.test", From: "127.0.0.6", Status: 200}}
	login := guardVersion{"guard: {basic_auth: {users_file: staff.users}}", visit{URL: "http://web.test", Sends: rig.Headers(rig.AnnsLogin), Status: 200}}
	for name, change := range map[string][2]guardVersion{"allow to basic_auth": {allow, login}, "basic_auth to allow": {login, allow}} {
		for _, when := range []string{"while it runs", "while it is down"} {
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				const mostWrites = 20
				for writes, died := 0, true; died && !t.Failed(); writes++ {
					if writes > mostWrites {
						t.Fatalf("the change is not made within %d writes", mostWrites)
					}
					died = false
					t.Run(fmt.Sprint("after ", writes), func(t *testing.T) {
						died = changeAndDie(t, change[0], change[1], writes, when == "while it is down")
					})
				}
			})
		}
	}
}

// changeAndDie changes a policy, perhaps across a restart, with only so many writes. It reports whether the loop wanted more.
func changeAndDie(t *testing.T, from, to guardVersion, writes int, restarts bool) (died bool) {
	s := anotherStack(t)
	s.HAProxy.Start()
	s.flags.HTTPBind = s.Ingress
	var target *dyingTarget
	limit := -1
	s.wrap = func(inner *native.Target) plan.Target {
		target = &dyingTarget{Target: inner, left: limit}
		return target
	}
	s.writeUsers(rig.AnnsLine)
	s.configurePolicies(from.policy)
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=guard"), s.Origin().Address)
	s.start()
	s.Await(from.admits)
	s.waitUntilReady()

	// Neither version lets in a client who is not on the list and has no login.
	stranger, refusals := visit{URL: "http://web.test"}, []int{401, 403, 404, 503}
	defer s.KeepVisiting(stranger, refusals...)()
	if restarts {
		s.stop()
		s.configurePolicies(to.policy)
		limit = writes
		s.start()
	} else {
		target.dieAfter(writes)
		s.configurePolicies(to.policy)
	}
	s.Eventually("the loop has died or made the change", func() error {
		if target.hasDied() {
			return nil
		}
		return errors.Join(to.admits.Judge(s.Try(to.admits)), rig.Same(s.Try(from.admits).Status == http.StatusOK, false))
	})
	s.stop()
	died = target.hasDied()

	s.HAProxy.Reload()
	s.WaitForOneWorker()
	if got := s.Try(stranger); !slices.Contains(refusals, got.Status) {
		t.Errorf("after an outside reload, a stranger got %v", got)
	}
	limit = -1
	s.start()
	s.Await(to.admits)
	return died
}
