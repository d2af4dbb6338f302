package dataplane

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// uptimeSlack covers the rounding of HAProxy's uptime to seconds.
const uptimeSlack = 2 * time.Second

type processInfo struct {
	Error string
	Info  struct{ Pid, Uptime int64 }
}

// Worker identifies the serving process.
func (t *Target) Worker(ctx context.Context) (plan.Worker, error) {
	sent := time.Now()
	process, err := fetch[perProcess[processInfo]](ctx, t.api, request{path: infoPath})
	info := process.reply.Info
	switch {
	case hasStatus(err, http.StatusInternalServerError):
		return "", fmt.Errorf("%w: %w", errNoWorker, err)
	case err != nil:
		return "", err
	case info.Pid == 0:
		return "", fmt.Errorf("%w: %s", errNoWorker, cmp.Or(t.api.redact(process.reply.Error), "it has no worker"))
	}
	uptime := time.Duration(info.Uptime) * time.Second
	return t.workers.identify(info.Pid, sent.Add(-uptime), time.Now().Add(-uptime)), nil
}

// confirm fails unless the given worker is still the serving one. The API can't address a particular worker: it
// always talks to the newest.
func (t *Target) confirm(ctx context.Context, worker plan.Worker) error {
	current, err := t.Worker(ctx)
	if err == nil && current != worker {
		return fmt.Errorf("%w: worker %s has been replaced", plan.ErrUnavailable, worker)
	}
	return err
}

// workerHistory tells workers apart, also where a restarted container gives one the same pid.
type workerHistory struct {
	sync.Mutex
	pid       int64
	restarts  int
	startedBy time.Time
	// stored is when a config was last stored without the reload that it needs. stale is the worker that served at that time.
	stored time.Time
	stale  plan.Worker
}

// identify returns the name of the worker with this pid, which started between earliest and latest. A known pid with a later
// start counts as a new worker.
func (h *workerHistory) identify(pid int64, earliest, latest time.Time) plan.Worker {
	h.Lock()
	defer h.Unlock()
	if pid == h.pid && earliest.Sub(h.startedBy) > uptimeSlack {
		h.restarts++
	}
	h.pid, h.startedBy = pid, latest
	return h.current()
}

func (h *workerHistory) current() plan.Worker {
	if h.restarts == 0 {
		return plan.Worker(fmt.Sprint(h.pid))
	}
	return plan.Worker(fmt.Sprintf("%d.%d", h.pid, h.restarts))
}

func (h *workerHistory) storedWithoutReload(now time.Time) {
	h.Lock()
	defer h.Unlock()
	h.stored, h.stale = now, h.current()
}

func (h *workerHistory) reloaded() {
	h.Lock()
	defer h.Unlock()
	h.stored, h.stale = time.Time{}, ""
}

// outdated reports whether the last worker seen started before the config was stored.
func (h *workerHistory) outdated() bool {
	h.Lock()
	defer h.Unlock()
	return h.current() == h.stale || h.stored.Sub(h.startedBy) > uptimeSlack
}
