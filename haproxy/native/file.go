package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

const fileHeader = "# Written by haproxy-nomad. Changes made here are overwritten.\n"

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
	// DynamicBackends adds backends without a reload where it can, on HAProxy 3.4 and later.
	DynamicBackends bool
}

// ownFile is the storage of New.
type ownFile struct {
	Options
	socket *runtime.Socket
	lock   *flock.Flock
	// scratch is a folder for transactions and for candidates to validate.
	scratch                                               string
	printer                                               *section.Printer
	hasLua, hasTemplates, makesH2Slots, setsClientTimeout ability
	// written is the backends file as we last left it, or nil.
	written fs.FileInfo

	mu sync.Mutex
	// loadOrder is HAProxy's own list of files and folders, ours among them, if it is known and readable.
	loadOrder []string
	stored    []plan.Frontend
	// started is how HAProxy was started, as read when its latest worker was inspected.
	started   start
	templates templates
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
	f := &ownFile{Options: options, socket: &runtime.Socket{Path: options.MasterSocket}}
	if err := f.open(); err != nil {
		return nil, errors.Join(err, f.close())
	}
	relay, err := openRelay(options.RoutesMap, options.ReadOnly)
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	f.printer.Inherited = f.inherited
	dir := filepath.Join(options.StateDir, "native")
	return &Target{
		socket: f.socket, storage: f, routesMap: options.RoutesMap, readOnly: options.ReadOnly, relay: relay,
		pending: pendingReload(filepath.Join(dir, "reload-pending")), descriptorsFile: filepath.Join(dir, "descriptors.json"),
	}, nil
}

func (f *ownFile) open() (err error) {
	if _, err := os.Stat(f.ConfigFile); err != nil {
		return fmt.Errorf("HAProxy's configuration: %w", err)
	}
	if sameFile(f.ConfigFile, f.BackendsFile) || f.BackendsFile == f.RoutesMap {
		return fmt.Errorf("%s is overwritten, so it must be a file of its own", f.BackendsFile)
	}
	if f.HAProxyBin, err = exec.LookPath(f.HAProxyBin); err == nil {
		f.HAProxyBin, err = filepath.Abs(f.HAProxyBin)
	}
	if err != nil {
		return fmt.Errorf("HAProxy's program is needed to validate changes: %w", err)
	}
	if f.ReadOnly {
		if f.scratch, err = os.MkdirTemp("", "haproxy-nomad"); err == nil {
			f.printer, err = section.NewCommittingPrinter(f.scratch)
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
	f.scratch = filepath.Join(f.StateDir, "native", "scratch")
	if f.printer, err = section.NewCommittingPrinter(f.scratch); err != nil {
		return err
	}
	// HAProxy does not start if either is missing.
	return errors.Join(createIfMissing(f.BackendsFile, ""), createIfMissing(f.RoutesMap, routemap.Text(nil)))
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
	if f.scratch != "" && f.ReadOnly {
		err = os.RemoveAll(f.scratch)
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
	for _, stored := range all {
		if !section.IsOurs(stored) && !isSupport(stored) {
			return plan.Config{}, fmt.Errorf("%s holds a section %q that haproxy-nomad did not write and would erase: move it to your own file",
				f.BackendsFile, strings.TrimSpace(stored.Kind+" "+stored.Name))
		}
	}
	config, err := section.Read(all)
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

// text puts the file together from what the transactions wrote.
func (f *ownFile) text(config plan.Config) (string, error) {
	texts, err := f.printer.Print(config)
	placeholders, placeholdersErr := f.placeholders(config)
	script, scriptErr := f.scriptSection()
	parts := append(make([]string, 0, 1+len(texts)), fileHeader)
	// Our defaults sections come last, so that only the sections that name one inherit it.
	var plain []string
	for _, text := range slices.Concat(script, section.Strings(texts), placeholders) {
		if heading, _, _ := strings.Cut(text, "\n"); strings.HasSuffix(heading, " from "+plainDefaults) {
			plain = append(plain, text)
		} else {
			parts = append(parts, text)
		}
	}
	if len(plain) > 0 {
		plain = slices.Insert(plain, 0, f.plainDefaultsText())
	}
	templates, templatesErr := f.templateTexts(config)
	return strings.Join(slices.Concat(parts, plain, templates), "\n"), errors.Join(err, placeholdersErr, scriptErr, templatesErr)
}

// placeholders gives an empty backend for each name that the operator's lines use and no service has yet.
func (f *ownFile) placeholders(config plan.Config) ([]string, error) {
	// If the operator's files can't be read, validation says so, and our own must still be kept current.
	all, before, _ := f.others()
	s := scanner.Surroundings(all, nil)
	for _, backend := range config.Backends {
		delete(s.Referenced, backend.Name)
	}
	// A name that ends in a hyphen is only a prefix, which HAProxy completes for each request.
	maps.DeleteFunc(s.Referenced, func(name string, _ bool) bool { return s.Proxies[name] || strings.HasSuffix(name, "-") })
	defaults := ""
	if exist, forFrontends, _ := scanner.Rules(before); exist && forFrontends && f.canCopyDefaults() {
		defaults = plainDefaults
	}
	return f.printer.Placeholders(slices.Sorted(maps.Keys(s.Referenced)), defaults)
}

func (f *ownFile) edits(config plan.Config) ([]section.Edit, error) {
	text, err := readIfExists(f.BackendsFile)
	if err != nil {
		return nil, err
	}
	return f.printer.Edits(haproxycfg.Scan(text), config)
}

func (f *ownFile) drifted(config plan.Config) (bool, error) {
	now, err := os.Stat(f.BackendsFile)
	if err == nil && f.written != nil && os.SameFile(now, f.written) && now.ModTime().Equal(f.written.ModTime()) && now.Size() == f.written.Size() {
		return false, nil
	}
	edits, err := f.edits(config)
	return section.AnyDrifted(edits), err
}

func (f *ownFile) save(config plan.Config) error {
	text, err := f.text(config)
	if err == nil && f.printer.HoldsSecrets() {
		err = hideFromOthers(f.BackendsFile)
	}
	if err == nil {
		err = writeIfDifferent(f.BackendsFile, text)
	}
	if err != nil {
		return err
	}
	f.printer.Retain(config)
	f.setFrontends(config.Frontends)
	// If Stat fails, the only cost is that the next save compares the file's content.
	f.written, _ = os.Stat(f.BackendsFile)
	return nil
}

func (f *ownFile) snapshot() (restore func() error, err error) {
	text, err := readIfExists(f.BackendsFile)
	frontends := f.frontends()
	return func() error {
		f.setFrontends(frontends)
		return writeIfDifferent(f.BackendsFile, text)
	}, err
}

func (f *ownFile) reload(ctx context.Context) error {
	if f.ReloadCmd != "" {
		if output, err := runCommand(ctx, start{}, "sh", "-c", f.ReloadCmd); err != nil {
			return fmt.Errorf("the reload command: %w: %.300s", err, strings.Join(strings.Fields(output), " "))
		}
		return nil
	}
	refusal, err := f.socket.Reload(ctx)
	if refusal != "" {
		return errors.New(alerts(refusal))
	}
	return err
}
