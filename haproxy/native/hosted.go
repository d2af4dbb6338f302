package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	configparser "github.com/haproxytech/client-native/v5/config-parser"
	parseroptions "github.com/haproxytech/client-native/v5/config-parser/options"
	"github.com/haproxytech/client-native/v5/configuration"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// maxConflicts bounds the tries when the host's other writers keep committing first.
const maxConflicts = 10

// ReloadAgent is the part of the Data Plane API's reload agent that a hosted target uses.
type ReloadAgent interface {
	ForceReload() error
}

// HostOptions describe a program that owns HAProxy's configuration through client-native v5.
type HostOptions struct {
	// Configuration is called anew for each use, as a host replaces its client
	// whenever it re-reads the file.
	Configuration func() (configuration.Configuration, error)
	ReloadAgent   ReloadAgent
	// Socket is HAProxy's master socket, or a stats socket of level admin.
	Socket string
	// RoutesMap is the path of the routes map. It is created if missing. The
	// target keeps a few hidden files beside it.
	RoutesMap string
}

// hosted is the storage of NewHosted.
type hosted struct {
	HostOptions
	// parsing lets only one of our client-native parsers run at a time, since each of them sets a global variable.
	parsing *sync.Mutex
	printer *section.Printer
}

// NewHosted returns a target that keeps its backends in a host's own
// configuration, and touches no other section there.
func NewHosted(options HostOptions) (target *Target, err error) {
	if options.Configuration == nil || options.ReloadAgent == nil || options.Socket == "" || options.RoutesMap == "" {
		return nil, errors.New("native: every field of HostOptions is required")
	}
	if options.RoutesMap, err = filepath.Abs(options.RoutesMap); err != nil {
		return nil, err
	}
	if err := createIfMissing(options.RoutesMap, routemap.Text(nil)); err != nil {
		return nil, err
	}
	relay, err := openRelay(options.RoutesMap, false)
	if err != nil {
		return nil, err
	}
	// The operator's global section may load the script, so it must always be there.
	if err := createIfMissing(scriptPath(options.RoutesMap), section.Script(relayKeyPath(options.RoutesMap), section.DefaultBufferSize)); err != nil {
		return nil, err
	}
	dir, name := filepath.Split(options.RoutesMap)
	return &Target{
		socket: &runtime.Socket{Path: options.Socket}, storage: hosted{options, new(sync.Mutex), section.NewPrinter()},
		routesMap: options.RoutesMap, pending: pendingReload(dir + "." + name + ".reload-pending"),
		descriptorsFile: dir + "." + name + ".descriptors", relay: relay,
	}, nil
}

func (h hosted) scan() ([]haproxycfg.Section, error) {
	client, err := h.Configuration()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", plan.ErrUnavailable, err)
	}
	// Read the file and not the host's parser: only the file is safe to read while the host writes.
	_, text, err := client.GetRawConfiguration("", 0)
	return haproxycfg.Scan(text), err
}

func (h hosted) load() (plan.Config, error) {
	all, err := h.scan()
	if err != nil {
		return plan.Config{}, err
	}
	return section.Read(all)
}

func (h hosted) others() (all, before []haproxycfg.Section, err error) {
	if all, err = h.scan(); err != nil {
		return nil, nil, err
	}
	// A commit sorts the defaults sections, and our sections inherit whichever is then last. So sort them here in the
	// same way, with client-native.
	var defaults strings.Builder
	for _, other := range all {
		if other.Kind != "defaults" {
			continue
		}
		fmt.Fprintf(&defaults, "defaults %s", other.Name)
		if other.From != "" {
			fmt.Fprintf(&defaults, " from %s", other.From)
		}
		_, lines, _ := strings.Cut(other.Text, "\n")
		defaults.WriteString("\n" + lines + "\n")
	}
	h.parsing.Lock()
	defer h.parsing.Unlock()
	sorted, err := configparser.New(parseroptions.String(defaults.String()))
	if err != nil {
		return nil, nil, err
	}
	return all, haproxycfg.Scan(sorted.String()), nil
}

func (hosted) canCopyDefaults() bool { return false }

func (h hosted) lacks(_ context.Context, others []haproxycfg.Section) map[string]string {
	if err := writeIfDifferent(scriptPath(h.RoutesMap), section.Script(relayKeyPath(h.RoutesMap), scanner.BufferSize(others))); err != nil {
		return policy.Lacking("without its script, which could not be written: "+err.Error(), policy.ForwardAuth{})
	}
	return section.LackingScript(others, scriptPath(h.RoutesMap))
}

// printAgainst returns the printer, set up to use the defaults sections among all. The caller holds the parsing lock.
func (h hosted) printAgainst(all []haproxycfg.Section) *section.Printer {
	h.printer.Inherited = func() map[string]plan.Inheritance { return scanner.Surroundings(all, all).Inherited }
	return h.printer
}

// frontends returns nil. Our frontends are in the host's file, so the method others returns them already.
func (hosted) frontends() []plan.Frontend { return nil }

func (h hosted) transact(edit func(configuration.Configuration, section.Parser) (commit bool, err error)) (err error) {
	h.parsing.Lock()
	defer h.parsing.Unlock()
	for range maxConflicts {
		var client configuration.Configuration
		var version int64
		if client, err = h.Configuration(); err != nil {
			return err
		}
		if version, err = client.GetVersion(""); err != nil {
			return err
		}
		err = section.Transact(client, version, func(parsed section.Parser) (bool, error) { return edit(client, parsed) })
		// When another writer commits first, the host removes our transaction. So a missing transaction is a conflict too.
		if !errors.Is(err, configuration.ErrVersionMismatch) && !errors.Is(err, configuration.ErrTransactionDoesNotExist) &&
			!errors.Is(err, configuration.ErrCannotReadVersion) {
			break
		}
	}
	if errors.Is(err, configuration.ErrValidationError) {
		return fmt.Errorf("%w: %s", plan.ErrInvalid, strings.Join(strings.Fields(err.Error()), " "))
	}
	return err
}

func (h hosted) check(_ context.Context, config plan.Config) error {
	isRefused := false
	err := h.transact(func(client configuration.Configuration, parsed section.Parser) (bool, error) {
		before := parsed.String()
		if _, err := h.put(parsed, config); err != nil {
			return false, err
		}
		err := client.PostRawConfiguration(new(parsed.String()), 0, true, true)
		if err != nil && client.PostRawConfiguration(&before, 0, true, true) != nil {
			return false, nil //nolint:nilerr // This check ignores the host's other files and validation command. The commit will not.
		}
		isRefused = err != nil
		return false, err
	})
	if isRefused {
		return cmp.Or(h.causeOfRefusal(config), err)
	}
	return err
}

// causeOfRefusal returns an error with HAProxy's own reasons for refusing a config, or nil if it can't get them.
func (h hosted) causeOfRefusal(config plan.Config) error {
	before, err := h.load()
	if err != nil {
		return nil //nolint:nilerr // The refusal stands without its cause.
	}
	fault := section.CertainFault()
	err = h.transact(func(_ configuration.Configuration, parsed section.Parser) (bool, error) {
		_, err := h.put(parsed, config)
		return true, errors.Join(err, fault.Put(parsed))
	})
	if err == nil {
		// The host's validation command has accepted even the deliberate fault, so the commit went through and must be undone.
		return h.transact(func(_ configuration.Configuration, parsed section.Parser) (bool, error) {
			_, err := h.put(parsed, before)
			return true, errors.Join(err, parsed.SectionsDelete(fault.Kind, fault.Name))
		})
	}
	if causes := section.CausesIn(err.Error()); causes != "" {
		return fmt.Errorf("%w: %s", plan.ErrInvalid, causes)
	}
	return nil
}

func (h hosted) edits(config plan.Config) ([]section.Edit, error) {
	all, err := h.scan()
	if err != nil {
		return nil, err
	}
	h.parsing.Lock()
	defer h.parsing.Unlock()
	return h.printAgainst(all).Edits(all, config)
}

func (h hosted) drifted(config plan.Config) (bool, error) {
	edits, err := h.edits(config)
	return section.AnyDrifted(edits), err
}

func (h hosted) save(config plan.Config) error {
	// Check for differences first. That is far cheaper than a transaction, which parses the whole file.
	if edits, err := h.edits(config); len(edits) == 0 {
		return err
	}
	defer h.printer.Retain(config)
	return h.transact(func(_ configuration.Configuration, parsed section.Parser) (bool, error) { return h.put(parsed, config) })
}

func (h hosted) snapshot() (restore func() error, err error) {
	before, err := h.load()
	return func() error { return h.save(before) }, err
}

// put edits our sections in a parser so that they match config, and reports whether any of them differed.
func (h hosted) put(parsed section.Parser, config plan.Config) (changed bool, err error) {
	all := haproxycfg.Scan(parsed.String())
	edits, err := h.printAgainst(all).Edits(all, config)
	for _, edit := range edits {
		if edit.Stored != nil {
			err = errors.Join(err, parsed.SectionsDelete(edit.Kind, edit.Name))
		}
		if wanted := edit.Models(); wanted != nil {
			err = errors.Join(err, wanted.Put(parsed))
		}
	}
	return len(edits) > 0, err
}

func (h hosted) reload(context.Context) error { return h.ReloadAgent.ForceReload() }

func (hosted) inspect(context.Context, runtime.Processes) error { return nil }
func (hosted) close() error                                     { return nil }
