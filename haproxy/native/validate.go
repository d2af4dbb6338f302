package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// inspect asks a worker which files it was started with.
func (f *ownFile) inspect(ctx context.Context, p runtime.Processes) error {
	reply, err := f.socket.RunOne(ctx, p.Worker, "show env HAPROXY_CFGFILES")
	if err != nil {
		return err
	}
	started, err := startOf(ctx, f.socket, p)
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.started = started
	f.mu.Unlock()
	list, known := strings.CutPrefix(reply, "HAPROXY_CFGFILES=")
	if !known {
		// The operator's resetenv has hidden it.
		return nil
	}
	var files []string
	named := false
	for path := range strings.SplitSeq(list, ";") {
		named = named || filepath.Base(path) == filepath.Base(f.BackendsFile)
		if !filepath.IsAbs(path) {
			path = fmt.Sprintf("/proc/%d/cwd/%s", p.Master, path)
		}
		expanded, err := haproxycfg.Expand(path)
		if err != nil {
			expanded = []string{path}
		}
		files = append(files, expanded...)
	}
	unreadable := slices.ContainsFunc(files, missing)
	ours := slices.ContainsFunc(files, func(path string) bool { return sameFile(path, f.BackendsFile) })
	// If HAProxy runs in another mount namespace, we can't open its paths. It is then enough that one path
	// has our file's base name.
	if !ours && (!unreadable || !named) {
		return fmt.Errorf("%w: add `-f %s` to its command line, after %s, and restart it", plan.ErrNotLoaded, f.BackendsFile, list)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.loadOrder = withFolders(files, append(started.configPaths, f.ConfigFile)); unreadable {
		f.loadOrder = nil
	}
	return nil
}

// withFolders replaces the files that came from a folder given with -f by that folder. The next reload reads the folder anew,
// and may find other files in it.
func withFolders(files, given []string) (paths []string) {
	for _, path := range files {
		folder := filepath.Dir(path)
		if slices.ContainsFunc(given, func(other string) bool { return sameFile(folder, other) }) {
			// HAProxy loads only .cfg files from a folder. Another file there, such as backends.conf, had its own -f
			// and must stay in the list.
			if inFolder, _ := haproxycfg.Expand(folder); slices.Contains(inFolder, filepath.Clean(path)) {
				path = folder
			}
		}
		paths = append(paths, path)
	}
	return slices.Compact(paths)
}

// files lists the operator's files that HAProxy loads before and after ours.
func (f *ownFile) files() (before, after []string, err error) {
	f.mu.Lock()
	paths := f.loadOrder
	f.mu.Unlock()
	if paths == nil || slices.ContainsFunc(paths, missing) {
		paths = []string{f.ConfigFile}
	}
	var files []string
	for _, path := range paths {
		expanded, err := haproxycfg.Expand(path)
		if err != nil {
			return nil, nil, err
		}
		files = append(files, expanded...)
	}
	ours := slices.IndexFunc(files, func(path string) bool { return sameFile(path, f.BackendsFile) })
	if ours < 0 {
		return files, nil, nil
	}
	return files[:ours], files[ours+1:], nil
}

func (f *ownFile) others() (all, before []haproxycfg.Section, err error) {
	early, late, err := f.files()
	if err != nil {
		return nil, nil, err
	}
	for i, path := range slices.Concat(early, late) {
		text, err := haproxycfg.Read(path, "")
		if err != nil {
			return nil, nil, err
		}
		if all = append(all, haproxycfg.Scan(text)...); i < len(early) {
			before = all
		}
	}
	haproxycfg.Substitute(all, f.start().environment)
	return all, all[:len(before)], nil
}

func (f *ownFile) start() start {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.started
}

// check runs `haproxy -c` with a candidate in the place of our file.
func (f *ownFile) check(ctx context.Context, config plan.Config) error {
	text, err := f.text(config)
	if err != nil {
		return err
	}
	for _, path := range []string{f.RoutesMap, relayKeyPath(f.RoutesMap)} {
		if f.ReadOnly && missing(path) {
			// The file does not exist before the daemon's first run, and a read-only target must not create it.
			text = strings.ReplaceAll(text, "("+path+")", "("+os.DevNull+")")
		}
	}
	candidate := filepath.Join(f.scratch, "candidate.cfg")
	defer os.Remove(candidate)
	if err := os.WriteFile(candidate, []byte(text), 0o600); err != nil {
		return err
	}
	before, after, err := f.files()
	if err != nil {
		return err
	}
	args, as := []string{"-W", "-c"}, f.start()
	if peer := as.environment["HAPROXY_LOCALPEER"]; peer != "" {
		args = append(args, "-L", peer)
	}
	for _, path := range slices.Concat(before, []string{candidate}, after) {
		// The program runs in HAProxy's working directory, but a relative path here is relative to ours.
		if path, err = filepath.Abs(path); err != nil {
			return err
		}
		args = append(args, "-f", path)
	}
	output, err := runCommand(ctx, as, f.HAProxyBin, args...)
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case !exited:
		return err
	case exit.ExitCode() == exitNoListener:
		return nil
	}
	return fmt.Errorf("%w: %s", plan.ErrInvalid, strings.ReplaceAll(alerts(output), candidate, f.BackendsFile))
}

// exitNoListener is the status of `haproxy -c` for a valid config that listens nowhere.
const exitNoListener = 2

var logPrefix = regexp.MustCompile(`^\[[A-Z]+\][ \d/]*\(\d+\) : (config : )?`)

// alerts returns the first few causes of a failure from HAProxy's output, on one line.
func alerts(output string) string {
	const most = 3
	var causes []string
	for line := range strings.Lines(output) {
		summary := strings.Contains(line, "rror(s) found in") || strings.Contains(line, "atal errors found")
		// Under `zero-warning` the alert only says that there were warnings.
		isCause := strings.HasPrefix(line, "[ALERT]") || strings.HasPrefix(line, "[WARNING]") && strings.Contains(output, "zero-warning")
		if isCause && !summary && len(causes) < most {
			causes = append(causes, strings.TrimSpace(logPrefix.ReplaceAllString(line, "")))
		}
	}
	if len(causes) == 0 {
		return fmt.Sprintf("%.300s", strings.Join(strings.Fields(output), " "))
	}
	return strings.Join(causes, "; ")
}

func missing(path string) bool {
	_, err := os.Stat(path)
	return err != nil
}
