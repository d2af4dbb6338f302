package native

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// readIfExists takes a missing file for an empty one.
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
	var swapErr error
	if worker != "" {
		swapErr = t.socket.SetMap(ctx, worker, t.routesMap, routemap.Lines(routes))
	}
	return errors.Join(swapErr, writeIfDifferent(t.routesMap, routemap.Text(routes)))
}
