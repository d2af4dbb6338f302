// Package native drives an HAProxy on the same machine: membership through its
// Runtime API, and configuration through client-native transactions, either in
// a file of our own (New) or in a host's configuration (NewHosted).
package native

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
)

const (
	reloadPoll = 5 * time.Millisecond
	// reloadStartLimit is how long a master may go on as before after being told to reload.
	reloadStartLimit = 5 * time.Second
	// reloadLimit is how long it may be silent. 10,000 backends load in under 3 s.
	reloadLimit = time.Minute
	// silenceLimit is how long after its last answer a master is taken to be reloading, and not stopped.
	silenceLimit = 5 * time.Second
)

// storage is where the configuration lives.
type storage interface {
	load() (plan.Config, error)
	// others returns the sections that are not ours; before has those that HAProxy reads ahead of ours.
	others() (all, before []haproxycfg.Section, err error)
	// frontends returns ours, as last loaded or saved.
	frontends() []plan.Frontend
	check(ctx context.Context, config plan.Config) error
	save(config plan.Config) error
	// stage saves for a reload of a worker, and returns how to undo that.
	stage(config plan.Config, worker plan.Worker) (undo func() error, err error)
	// reload asks for the reload, which the Target then confirms.
	reload(ctx context.Context) error
	// inspect learns of a worker. It fails if that one does not load our configuration.
	inspect(ctx context.Context, p processes) error
	// outdated reports whether a worker started before the last stage.
	outdated(ctx context.Context, worker plan.Worker) bool
	// loaded notes that a worker has started from what was staged.
	loaded()
	close() error
}

// Target is a plan.Target.
type Target struct {
	socket    *socket
	storage   storage
	routesMap string

	mu sync.Mutex
	// inspected is the last worker that passed storage.inspect.
	inspected  processes
	answeredAt time.Time
	footprint  footprint
}

// Close releases the target's files. It leaves HAProxy as it is.
func (t *Target) Close() error { return t.storage.close() }

// Load implements plan.Target.
func (t *Target) Load(context.Context) (plan.Config, []plan.Route, error) {
	config, err := t.storage.load()
	if err != nil {
		return config, nil, err
	}
	routes, err := t.loadRoutes()
	return config, routes, err
}

// Worker implements plan.Target.
func (t *Target) Worker(ctx context.Context) (plan.Worker, error) {
	p, err := t.processes(ctx)
	return p.worker, err
}

func (t *Target) processes(ctx context.Context) (processes, error) {
	p, err := t.socket.processes(ctx)
	t.mu.Lock()
	if err != nil {
		// In a container, a restarted HAProxy has the same process ids.
		t.inspected = processes{}
	}
	known := t.inspected.worker == p.worker
	t.mu.Unlock()
	if err == nil && !known {
		err = t.storage.inspect(ctx, p)
	}
	if err != nil {
		return processes{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inspected, t.answeredAt = p, time.Now()
	return p, nil
}

// Observe implements plan.Target.
func (t *Target) Observe(ctx context.Context, worker plan.Worker) (plan.Running, error) {
	backends, _, err := t.readServers(ctx, worker)
	if err != nil {
		return plan.Running{}, err
	}
	return plan.Running{Backends: backends, Outdated: t.storage.outdated(ctx, worker)}, nil
}

// Surroundings implements plan.Target.
func (t *Target) Surroundings(ctx context.Context) (plan.Surroundings, error) {
	footprint, running := t.measure(ctx)
	all, before, err := t.storage.others()
	if err != nil {
		return plan.Surroundings{}, err
	}
	s := sections.Surroundings(all)
	s.Modes, s.RoutesMap = sections.Surroundings(before).Modes, t.routesMap
	if running {
		s.CheckLimit = footprint.checkLimit(all)
	}
	return s, nil
}

// Check implements plan.Target.
func (t *Target) Check(ctx context.Context, config plan.Config) error {
	if len(config.Frontends) > 0 {
		if err := sections.CheckPath(t.routesMap); err != nil {
			return fmt.Errorf("%w: %w", plan.ErrInvalid, err)
		}
	}
	if err := t.storage.check(ctx, config); err != nil {
		return err
	}
	footprint, running := t.measure(ctx)
	if !running {
		return nil
	}
	all, _, err := t.storage.others()
	if err != nil {
		return err
	}
	return checkBinds(bindsOf(all, config.Frontends), footprint.ports)
}

// Save implements plan.Target.
func (t *Target) Save(_ context.Context, config plan.Config) error { return t.storage.save(config) }

// Reload implements plan.Target.
func (t *Target) Reload(ctx context.Context, config plan.Config) (plan.Worker, error) {
	before, _ := t.processes(ctx)
	undo, err := t.storage.stage(config, before.worker)
	if err != nil {
		return "", err
	}
	before, running := t.settle(ctx)
	if !running {
		return "", nil
	}
	var worker plan.Worker
	if err = t.storage.reload(ctx); err == nil {
		worker, err = t.confirm(ctx, before)
	}
	if err != nil {
		undoErr := undo()
		// HAProxy 2.6 keeps the cause to its own log, but validating may find it.
		if cause := t.storage.check(ctx, config); errors.Is(cause, plan.ErrInvalid) {
			err = cause
		}
		return "", errors.Join(err, undoErr)
	}
	t.storage.loaded()
	return worker, nil
}

// settle lets someone else's reload end, since its worker may have read the file
// before our write. A master that reloads is as silent as one that has stopped.
func (t *Target) settle(ctx context.Context) (p processes, running bool) {
	t.mu.Lock()
	deadline := t.answeredAt.Add(silenceLimit)
	t.mu.Unlock()
	for {
		p, err := t.processes(ctx)
		if err == nil {
			_, err = t.socket.info(ctx, p.worker)
		}
		if !errors.Is(err, plan.ErrUnavailable) || time.Now().After(deadline) || ctx.Err() != nil {
			return p, err == nil
		}
		time.Sleep(reloadPoll)
	}
}

// confirm waits for a new worker that answers. HAProxy 2.6 says nothing of a
// reload's result, and a reload command only knows that it sent a signal.
func (t *Target) confirm(ctx context.Context, before processes) (plan.Worker, error) {
	for began := time.Now(); ; {
		now, err := t.socket.processes(ctx)
		switch {
		case err != nil:
			// The master is executing itself anew, or has died.
			if time.Since(began) > reloadLimit {
				return "", fmt.Errorf("HAProxy did not come back from the reload: %w", err)
			}
		case now.worker != before.worker:
			if _, err := t.socket.info(ctx, now.worker); err == nil {
				return now.worker, nil
			}
		case now.failed && now.reloads > before.reloads:
			return "", errors.New("HAProxy could not start a new worker; its own log has the cause")
		case time.Since(began) > reloadStartLimit && now.reloads == before.reloads:
			return "", fmt.Errorf("HAProxy had not begun to reload after %s", reloadStartLimit)
		}
		select {
		case <-time.After(reloadPoll):
		case <-ctx.Done():
			return "", fmt.Errorf("waiting for HAProxy's new worker: %w", context.Cause(ctx))
		}
	}
}
