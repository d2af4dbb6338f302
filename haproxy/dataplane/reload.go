package dataplane

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
)

const workerPoll = 20 * time.Millisecond

// Reload stores a config, has the API reload at once, and waits for the new worker.
func (t *Target) Reload(ctx context.Context, config plan.Config) (plan.Worker, error) {
	unlock, err := t.lockWriting(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := t.ensureRoutesMap(ctx); err != nil {
		return "", err
	}

	var worker plan.Worker
	err = retry(ctx, contended, func() (err error) {
		worker, err = t.reloadOnce(ctx, config)
		return err
	})
	return worker, err
}

func (t *Target) reloadOnce(ctx context.Context, config plan.Config) (plan.Worker, error) {
	old, err := t.steadyWorker(ctx)
	if errors.Is(err, errNoWorker) {
		// A commit would reload, fail, and be undone by the API.
		if err = t.store(ctx, config); err == nil {
			t.workers.storedWithoutReload(time.Now())
		}
		return "", err
	}
	if err != nil {
		return "", err
	}
	doc, err := t.read(ctx)
	if err != nil {
		return "", err
	}
	edits, err := t.editor.edits(doc, config)
	if err != nil {
		return "", err
	}
	commit, abandon, err := t.prepare(ctx, doc, edits)
	if err != nil {
		return "", err
	}

	// The API finishes a commit even if we cancel the request. So from here on, always wait for the outcome.
	ctx = context.WithoutCancel(ctx)
	if _, err = t.api.do(ctx, commit); err != nil {
		abandon()
	}
	if contended(err) {
		return "", err
	}
	var worker plan.Worker
	if err == nil {
		worker, err = t.awaitWorker(ctx, old)
	}
	if err != nil {
		return "", t.undo(ctx, doc, asInvalid(err))
	}
	t.editor.made(edits)
	t.workers.reloaded()
	return worker, nil
}

// steadyWorker is Worker with retries, since the API sees no worker for a moment during someone else's reload.
func (t *Target) steadyWorker(ctx context.Context) (worker plan.Worker, err error) {
	err = retry(ctx, func(err error) bool { return errors.Is(err, errNoWorker) }, func() (err error) {
		worker, err = t.Worker(ctx)
		return err
	})
	return worker, err
}

// prepare returns the request that makes the edits and reloads, and what
// cleans up if that request fails.
func (t *Target) prepare(ctx context.Context, doc *document, edits []section.Edit) (commit request, abandon func(), err error) {
	d, err := t.api.dialect(ctx)
	if err != nil {
		return request{}, nil, err
	}
	_, lastDefaults := doc.lastDefaults()
	asText := push(doc.version, doc.edited(edits), forceReload)
	if slices.ContainsFunc(edits, lacksCalls) {
		return asText, func() {}, nil
	}
	if calls := d.calls(edits, lastDefaults); len(calls) <= maxCalls && doc.inStep() {
		id, err := t.stage(ctx, doc.version, calls)
		// The API's models cannot express everything that HAProxy takes.
		if !hasStatus(err, http.StatusBadRequest, http.StatusUnprocessableEntity) {
			return commitOf(id), func() { t.abandon(ctx, id) }, err
		}
	}
	return asText, func() {}, nil
}

// awaitWorker waits for a worker other than old. The API's report of a reload is no proof, since its reload
// command may only send a signal.
func (t *Target) awaitWorker(ctx context.Context, old plan.Worker) (plan.Worker, error) {
	ctx, cancel := context.WithTimeout(ctx, t.workerTimeout)
	defer cancel()
	// For a moment both workers answer, so the new one must be seen twice in a row.
	for last := old; ; {
		worker, err := t.Worker(ctx)
		if err == nil && worker != old && worker == last {
			return worker, nil
		}
		last = worker
		if pause(ctx, workerPoll) != nil {
			return "", fmt.Errorf("the Data Plane API reports a reload, but HAProxy has no new worker after %s: see HAProxy's log", t.workerTimeout)
		}
	}
}

// undo restores what was stored before a failed commit, and returns cause.
// After such a failure, the API either keeps the refused file, or goes back to the file of its last reload, which
// lacks everything saved since.
func (t *Target) undo(ctx context.Context, before *document, cause error) error {
	err := retry(ctx, contended, func() error {
		version, err := t.version(ctx)
		if err != nil || version == before.version {
			return err
		}
		now, err := t.read(ctx)
		if err != nil {
			return err
		}
		if now.version == before.version+1 && !now.inStep() {
			_, err = t.api.do(ctx, push(now.version, before.text, skipReload))
			return err
		}
		// Someone else may have written too, so only our sections go back.
		previous, err := section.Read(before.sections)
		if err != nil {
			return err
		}
		return t.store(ctx, previous)
	})
	if err != nil {
		return fmt.Errorf("%w; restoring the previous configuration failed too: %s", cause, err.Error())
	}
	return cause
}
