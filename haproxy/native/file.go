package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
)

// Options describe an HAProxy that loads a file of ours after the operator's.
type Options struct {
	// ConfigFile is the operator's configuration, which is only ever read.
	ConfigFile string
	// BackendsFile is ours. It is created if missing.
	BackendsFile string
	// RoutesMap defaults to BackendsFile with the extension .map.
	RoutesMap    string
	MasterSocket string
	// HAProxyBin validates configurations. It defaults to "haproxy".
	HAProxyBin string
	// ReloadCmd, if set, is run by sh in place of a reload through the master socket.
	ReloadCmd string
	// StateDir is an existing folder in which the target keeps a folder "native".
	StateDir string
	// ReadOnly is for looking at a set-up, even while a daemon runs on it: the
	// target takes no lock and writes only temporary files. Don't call Apply,
	// SetRoutes, Save or Reload on it.
	ReadOnly bool
}

// ownFile is the storage of New.
type ownFile struct {
	Options
	socket  *socket
	lock    *flock.Flock
	printer *printer
	// pendingMark exists from before a structural write until a worker has loaded it,
	// so that a crash in between still leads to the reload.
	pendingMark string

	mu sync.Mutex
	// loadOrder is HAProxy's own list of files, ours among them, if it is known and readable.
	loadOrder []string
	stored    []plan.Frontend
}

// New returns a target that keeps its backends in a file of its own. It fails
// if another process has a target on that file.
func New(options Options) (target *Target, err error) {
	if options.BackendsFile, err = filepath.Abs(options.BackendsFile); err != nil {
		return nil, err
	}
	base := strings.TrimSuffix(options.BackendsFile, filepath.Ext(options.BackendsFile))
	if options.RoutesMap, err = filepath.Abs(cmp.Or(options.RoutesMap, base+".map")); err != nil {
		return nil, err
	}
	options.HAProxyBin = cmp.Or(options.HAProxyBin, "haproxy")
	f := &ownFile{Options: options, socket: &socket{path: options.MasterSocket}}
	f.pendingMark = filepath.Join(options.StateDir, "native", "reload-pending")
	if err := f.open(); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return &Target{socket: f.socket, storage: f, routesMap: options.RoutesMap}, nil
}

func (f *ownFile) open() (err error) {
	if _, err := os.Stat(f.ConfigFile); err != nil {
		return fmt.Errorf("HAProxy's configuration: %w", err)
	}
	if sameFile(f.ConfigFile, f.BackendsFile) || f.BackendsFile == f.RoutesMap {
		return fmt.Errorf("%s is overwritten, so it must be a file of its own", f.BackendsFile)
	}
	if _, err := exec.LookPath(f.HAProxyBin); err != nil {
		return fmt.Errorf("HAProxy's program is needed to validate changes: %w", err)
	}
	if f.ReadOnly {
		scratch, err := os.MkdirTemp("", "haproxy-nomad")
		if err == nil {
			f.printer, err = newPrinter(scratch, f.HAProxyBin)
		}
		return err
	}

	resolved, err := filepath.EvalSymlinks(f.BackendsFile)
	if err != nil {
		resolved = f.BackendsFile
	}
	f.lock = flock.New(filepath.Join(filepath.Dir(resolved), "."+filepath.Base(resolved)+".lock"))
	if locked, err := f.lock.TryLock(); err != nil {
		return fmt.Errorf("the folder of %s must exist and be writable: %w", f.BackendsFile, err)
	} else if !locked {
		return fmt.Errorf("another haproxy-nomad is writing %s", f.BackendsFile)
	}
	if f.printer, err = newPrinter(filepath.Join(f.StateDir, "native", "scratch"), f.HAProxyBin); err != nil {
		return err
	}
	// HAProxy does not start if either is missing.
	return errors.Join(createIfMissing(f.BackendsFile, ""), createIfMissing(f.RoutesMap, sections.RoutesText(nil)))
}

func createIfMissing(path, text string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return writeIfDifferent(path, text)
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func (f *ownFile) close() (err error) {
	if f.printer != nil && f.ReadOnly {
		err = os.RemoveAll(filepath.Dir(f.printer.scratch))
	}
	if f.lock != nil {
		err = f.lock.Close()
	}
	return err
}

func (f *ownFile) load() (plan.Config, error) {
	text, err := readIfExists(f.BackendsFile)
	if err != nil {
		return plan.Config{}, err
	}
	all := haproxycfg.Scan(text)
	for _, section := range all {
		if !sections.IsOurs(section) {
			return plan.Config{}, fmt.Errorf("%s holds a section %q that haproxy-nomad did not write and would erase: move it to your own file",
				f.BackendsFile, strings.TrimSpace(section.Kind+" "+section.Name))
		}
	}
	config, err := sections.Read(all)
	if err != nil {
		return config, fmt.Errorf("%s: %w", f.BackendsFile, err)
	}
	f.setFrontends(config.Frontends)
	return config, nil
}

func (f *ownFile) frontends() []plan.Frontend {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stored
}

func (f *ownFile) setFrontends(frontends []plan.Frontend) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stored = frontends
}

func (f *ownFile) save(config plan.Config) error { return f.write(config, f.printer.print) }

func (f *ownFile) write(config plan.Config, textOf func(plan.Config) (string, error)) error {
	text, err := textOf(config)
	if err == nil {
		err = writeIfDifferent(f.BackendsFile, text)
	}
	if err == nil {
		f.setFrontends(config.Frontends)
	}
	return err
}

func (f *ownFile) stage(config plan.Config, worker plan.Worker) (undo func() error, err error) {
	before, err := readIfExists(f.BackendsFile)
	if err != nil {
		return nil, err
	}
	frontends := f.frontends()
	_, statErr := os.Stat(f.pendingMark)
	undo = func() error {
		if statErr != nil {
			f.loaded()
		}
		f.setFrontends(frontends)
		return writeIfDifferent(f.BackendsFile, before)
	}
	if err = os.WriteFile(f.pendingMark, []byte(worker), 0o600); err == nil {
		err = f.write(config, f.printer.printForReload)
	}
	if err != nil {
		return nil, errors.Join(err, undo())
	}
	return undo, nil
}

func (f *ownFile) loaded() {
	// If it stays, the price is one more look at the worker's age.
	_ = os.Remove(f.pendingMark)
}

func (f *ownFile) outdated(ctx context.Context, worker plan.Worker) bool {
	mark, err := os.Stat(f.pendingMark)
	if err != nil {
		return false
	}
	if markedFor, _ := os.ReadFile(f.pendingMark); string(markedFor) == string(worker) {
		return true
	}
	// A reload that was not ours may have begun before the write and ended after it.
	if p, err := f.socket.processes(ctx); err == nil && p.reloads > 0 {
		return true
	}
	info, err := f.socket.info(ctx, worker)
	// Uptime is in whole seconds, and may be rounded up.
	return err == nil && time.Duration(info["Uptime_sec"]-1)*time.Second > time.Since(mark.ModTime())
}

func (f *ownFile) reload(ctx context.Context) error {
	if f.ReloadCmd != "" {
		cmd := exec.CommandContext(ctx, "sh", "-c", f.ReloadCmd)
		// The command may leave a daemon behind that holds its output open.
		cmd.WaitDelay = time.Second
		if output, err := cmd.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return fmt.Errorf("the reload command: %w: %.300s", err, strings.Join(strings.Fields(string(output)), " "))
		}
		return nil
	}
	if f.socket.direct.Load() {
		return fmt.Errorf("%s is not a master socket, so a reload command is needed", f.MasterSocket)
	}
	// HAProxy 2.6 hangs up without a word, which confirming sorts out.
	if reply, _ := f.socket.exchange(ctx, "reload", reloadLimit); strings.HasPrefix(reply, "Success=0") {
		return errors.New(alerts(reply))
	}
	return nil
}
