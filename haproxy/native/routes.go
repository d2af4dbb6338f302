package native

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// readIfExists returns a file's text, or "" if the file does not exist.
func readIfExists(path string) (string, error) {
	text, err := haproxycfg.Read(path, "")
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return text, err
}

// writeIfDifferent writes a file that HAProxy reads, keeping the mode that it has.
func writeIfDifferent(path, text string) error {
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
		if info.Size() == int64(len(text)) {
			if stored, err := os.ReadFile(path); err == nil && string(stored) == text {
				return nil
			}
		}
	}
	return atomicfile.Write(path, []byte(text), mode)
}

func (t *Target) loadRoutes() ([]plan.Route, error) {
	text, err := readIfExists(t.routesMap)
	if err != nil {
		return nil, err
	}
	routes, err := routemap.Read(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.routesMap, err)
	}
	return routes, nil
}

// SetRoutes implements plan.Target.
func (t *Target) SetRoutes(ctx context.Context, worker plan.Worker, routes []plan.Route) error {
	// The file comes first: a reload in between must not bring back a route that the worker has closed.
	storeErr := storeRoutes(t.routesMap, routemap.Text(routes))
	var swapErr error
	if worker != "" {
		swapErr = t.socket.SetMap(ctx, worker, t.routesMap, routemap.Lines(routes))
		t.closeInOldWorkers(ctx, routes)
	}
	return errors.Join(swapErr, storeErr)
}

// oldWorkersLimit bounds the time spent on updating old workers. oldWorkersPause is the wait between attempts.
const oldWorkersLimit, oldWorkersPause = time.Second, 50 * time.Millisecond

// closeInOldWorkers puts the newly closed routes of the operator's own frontends into the maps of old workers.
// Unless such a frontend uses the relay, an old worker routes the next request
// of a keep-alive connection by its own map, where the route would still be open.
func (t *Target) closeInOldWorkers(ctx context.Context, routes []plan.Route) {
	closed := map[string]bool{}
	var fresh []string
	for _, line := range routemap.ClosedByHand(routes) {
		closed[line] = true
		if !t.closedInOldWorkers[line] {
			fresh = append(fresh, line)
		}
	}
	if len(fresh) > 0 {
		ctx, cancel := context.WithTimeout(ctx, oldWorkersLimit)
		defer cancel()
		// Most likely a failure means that a worker has just ended, or that the master is reloading.
		put := func() (struct{}, error) { return struct{}{}, t.putInOldWorkers(ctx, fresh) }
		if _, err := backoff.Retry(ctx, put, backoff.WithBackOff(backoff.NewConstantBackOff(oldWorkersPause))); err != nil {
			// The next call tries again.
			return
		}
	}
	t.closedInOldWorkers = closed
}

func (t *Target) putInOldWorkers(ctx context.Context, lines []string) error {
	old, err := t.socket.OldWorkers(ctx)
	for _, worker := range old {
		err = errors.Join(err, t.socket.PutInMap(ctx, worker, t.routesMap, lines))
	}
	return err
}
