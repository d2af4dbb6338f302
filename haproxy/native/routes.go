package native

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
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
	routes, err := sections.ReadRoutes(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.routesMap, err)
	}
	return routes, nil
}

// SetRoutes implements plan.Target.
func (t *Target) SetRoutes(ctx context.Context, worker plan.Worker, routes []plan.Route) error {
	var swapErr error
	if worker != "" {
		var names []string
		names, swapErr = t.loadedMaps(ctx, worker)
		for _, name := range names {
			swapErr = errors.Join(swapErr, t.swapRoutes(ctx, worker, name, sections.RouteLines(routes)))
		}
	}
	return errors.Join(swapErr, writeIfDifferent(t.routesMap, sections.RoutesText(routes)))
}

// loadedMaps gives the names under which a worker has our map: each path to it, as through a link, is a map of its own.
func (t *Target) loadedMaps(ctx context.Context, worker plan.Worker) (names []string, err error) {
	reply, err := t.socket.runOne(ctx, worker, "show map")
	ours, _ := os.Stat(t.routesMap)
	for line := range strings.Lines(reply) {
		_, name, _ := strings.Cut(line, " (")
		if name, _, _ = strings.Cut(name, ") "); sections.CheckPath(name) != nil {
			continue
		}
		if file, _ := os.Stat(name); name == t.routesMap || os.SameFile(ours, file) {
			names = append(names, name)
		}
	}
	return names, err
}

// swapRoutes fills a new version of the map, which takes the old one's place in one step.
func (t *Target) swapRoutes(ctx context.Context, worker plan.Worker, name string, lines []string) error {
	reply, err := t.socket.runOne(ctx, worker, "prepare map "+name)
	if err != nil {
		return err
	}
	version, ok := strings.CutPrefix(reply, "New version created: ")
	if !ok {
		return fmt.Errorf("prepare map: HAProxy answered %.100q", reply)
	}
	send := func(verb, payload string) error {
		reply, err := t.socket.runOne(ctx, worker, fmt.Sprintf("%s map @%s %s%s", verb, version, name, payload))
		if err == nil && reply != "" {
			return fmt.Errorf("%s map: HAProxy answered %.100q", verb, reply)
		}
		return err
	}
	var payload strings.Builder
	for i, line := range lines {
		if payload.WriteString(line + "\n"); payload.Len() > maxLineSize || i == len(lines)-1 {
			if err := send("add", " <<\n"+payload.String()); err != nil {
				return err
			}
			payload.Reset()
		}
	}
	return send("commit", "")
}
