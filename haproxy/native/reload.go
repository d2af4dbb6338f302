package native

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
)

const (
	reloadPoll = 5 * time.Millisecond
	// reloadStartLimit is how long we wait for a master to begin a reload that it was asked for.
	reloadStartLimit = 5 * time.Second
	// silenceLimit is how long after its last answer a master is taken to be reloading, and not stopped.
	silenceLimit = 5 * time.Second
)

// Reload implements plan.Target.
func (t *Target) Reload(ctx context.Context, config plan.Config) (plan.Worker, error) {
	restore, err := t.storage.snapshot()
	if err != nil {
		return "", err
	}
	wasPending := t.pending.isMarked()
	worker, err := t.storeAndReload(ctx, config)
	if err == nil {
		return worker, nil
	}
	// Past the deadline it is not known what HAProxy has loaded, so the mark stays.
	if !wasPending && ctx.Err() == nil {
		t.pending.clear()
	}
	return "", errors.Join(err, restore())
}

func (t *Target) storeAndReload(ctx context.Context, config plan.Config) (plan.Worker, error) {
	before, _ := t.processes(ctx)
	if err := t.pending.mark(before.Worker); err != nil {
		return "", err
	}
	if err := t.storage.save(config); err != nil {
		return "", err
	}
	before, running := t.settle(ctx)
	if !running {
		return "", nil
	}
	var worker plan.Worker
	err := t.storage.reload(ctx)
	if err == nil {
		worker, err = t.confirm(ctx, before)
	}
	if err == nil {
		t.pending.clear()
		return worker, nil
	}
	// HAProxy 2.6 writes the cause only to its own log, but validating the config may find it.
	if cause := t.storage.check(ctx, config); errors.Is(cause, plan.ErrInvalid) {
		return "", cause
	}
	return "", err
}

// settle waits for any reload by someone else to end, since that reload's worker may have read the file before our write. It
// reports whether HAProxy is running.
// A master does not answer while it reloads, so silence means "stopped" only once silenceLimit has passed.
func (t *Target) settle(ctx context.Context) (p runtime.Processes, running bool) {
	t.mu.Lock()
	deadline := t.answeredAt.Add(silenceLimit)
	t.mu.Unlock()
	for {
		p, err := t.processes(ctx)
		if err == nil {
			_, err = t.socket.Info(ctx, p.Worker)
		}
		if !errors.Is(err, plan.ErrUnavailable) || time.Now().After(deadline) || ctx.Err() != nil {
			return p, err == nil
		}
		time.Sleep(reloadPoll)
	}
}

// confirm waits for a new worker that answers. HAProxy 2.6 says nothing of a
// reload's result, and a reload command only knows that it sent a signal.
func (t *Target) confirm(ctx context.Context, before runtime.Processes) (plan.Worker, error) {
	for began := time.Now(); ; {
		now, err := t.socket.Processes(ctx)
		switch {
		case err != nil:
			// The master is executing itself anew, or has died.
			if time.Since(began) > runtime.ReloadLimit {
				return "", fmt.Errorf("HAProxy did not come back from the reload: %w", err)
			}
		case now.Worker != before.Worker:
			if _, err := t.socket.Info(ctx, now.Worker); err == nil {
				return now.Worker, nil
			}
		case now.Failed && now.Reloads > before.Reloads:
			return "", errors.New("HAProxy could not start a new worker; its own log has the cause")
		case time.Since(began) > reloadStartLimit && now.Reloads == before.Reloads:
			return "", fmt.Errorf("HAProxy had not begun to reload after %s", reloadStartLimit)
		}
		select {
		case <-time.After(reloadPoll):
		case <-ctx.Done():
			return "", fmt.Errorf("waiting for HAProxy's new worker: %w", context.Cause(ctx))
		}
	}
}
