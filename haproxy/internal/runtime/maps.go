package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// SetMap makes the worker's map at a path hold these lines, each "key value". It
// does nothing if the worker has them already, or does not load that map.
func (s *Socket) SetMap(ctx context.Context, worker plan.Worker, path string, lines []string) error {
	names, err := s.loadedMaps(ctx, worker, path)
	for _, name := range names {
		holds, readErr := s.mapHolds(ctx, worker, name, lines)
		if readErr == nil && !holds {
			readErr = s.swapMap(ctx, worker, name, lines)
		}
		err = errors.Join(err, readErr)
	}
	return err
}

// mapHolds reports whether a map has exactly these lines, in any order.
func (s *Socket) mapHolds(ctx context.Context, worker plan.Worker, name string, lines []string) (bool, error) {
	reply, err := s.RunOne(ctx, worker, "show map "+name)
	if err != nil || strings.Count(reply, "\n")+1 != len(lines) {
		return false, err
	}
	entries := make(map[string]bool, len(lines))
	for line := range strings.SplitSeq(reply, "\n") {
		// Each line starts with the entry's id.
		_, entry, _ := strings.Cut(line, " ")
		entries[entry] = true
	}
	return !slices.ContainsFunc(lines, func(line string) bool { return !entries[line] }), nil
}

// loadedMaps returns the names under which a worker has loaded the map file at path. There may be several: HAProxy treats each
// path to the file, such as one through a symbolic link, as a separate map.
func (s *Socket) loadedMaps(ctx context.Context, worker plan.Worker, path string) (names []string, err error) {
	reply, err := s.RunOne(ctx, worker, "show map")
	ours, _ := os.Stat(path)
	for line := range strings.Lines(reply) {
		_, name, _ := strings.Cut(line, " (")
		if name, _, _ = strings.Cut(name, ") "); convention.CheckPath(name) != nil {
			continue
		}
		if file, _ := os.Stat(name); name == path || os.SameFile(ours, file) {
			names = append(names, name)
		}
	}
	return names, err
}

// swapMap fills a new version of the map, which takes the old one's place in one step.
func (s *Socket) swapMap(ctx context.Context, worker plan.Worker, name string, lines []string) error {
	reply, err := s.RunOne(ctx, worker, "prepare map "+name)
	if err != nil {
		return err
	}
	version, ok := strings.CutPrefix(reply, "New version created: ")
	if !ok {
		return fmt.Errorf("prepare map: HAProxy answered %.100q", reply)
	}
	send := func(verb, payload string) error {
		reply, err := s.RunOne(ctx, worker, fmt.Sprintf("%s map @%s %s%s", verb, version, name, payload))
		if err == nil && reply != "" {
			return fmt.Errorf("%s map: HAProxy answered %.100q", verb, reply)
		}
		return err
	}
	var payload strings.Builder
	for i, line := range lines {
		if payload.WriteString(line + "\n"); payload.Len() > s.lineLimit() || i == len(lines)-1 {
			if err := send("add", " <<\n"+payload.String()); err != nil {
				return err
			}
			payload.Reset()
		}
	}
	// HAProxy 2.6 silently drops a payload that is too large for its buffer, so read the new version
	// back before committing it.
	if complete, err := s.mapHolds(ctx, worker, "@"+version+" "+name, lines); err != nil || !complete {
		return cmp.Or(err, errors.New("add map: HAProxy did not take every entry, so the last routes stay"))
	}
	return send("commit", "")
}

// AddToMap adds lines to the worker's map at a path. Their keys must be new. It does nothing if the
// worker does not load that map.
func (s *Socket) AddToMap(ctx context.Context, worker plan.Worker, path string, lines []string) error {
	names, err := s.loadedMaps(ctx, worker, path)
	if err != nil {
		return err
	}
	var groups [][]string
	for _, name := range names {
		for _, line := range lines {
			groups = append(groups, []string{"add map " + name + " " + line})
		}
	}
	replies, err := s.runGroups(ctx, worker, groups)
	if refusal := oneLine(replies...); refusal != "" {
		return fmt.Errorf("add map: HAProxy answered %.100q", refusal)
	}
	return err
}

// PutInMap adds or updates entries, each given as "key value", in the worker's map at a path. It does nothing if the
// worker does not load that map.
func (s *Socket) PutInMap(ctx context.Context, worker plan.Worker, path string, lines []string) error {
	names, err := s.loadedMaps(ctx, worker, path)
	var groups [][]string
	for _, name := range names {
		for _, line := range lines {
			// If the key exists already, "add" makes a duplicate, and "set" then gives both entries the new value.
			groups = append(groups, []string{"add map " + name + " " + line, "set map " + name + " " + line})
		}
	}
	_, runErr := s.runGroups(ctx, worker, groups)
	return errors.Join(err, runErr)
}
