package native

import (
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
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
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
	// RoutesMap is the path of the routes map. It is created if missing.
	RoutesMap string
}

// hosted is the storage of NewHosted.
type hosted struct {
	HostOptions
	// parsing keeps our own parsers apart: client-native sets a global variable in each.
	parsing *sync.Mutex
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
	if err := createIfMissing(options.RoutesMap, sections.RoutesText(nil)); err != nil {
		return nil, err
	}
	return &Target{socket: &socket{path: options.Socket}, storage: hosted{options, new(sync.Mutex)}, routesMap: options.RoutesMap}, nil
}

func (h hosted) scan() ([]haproxycfg.Section, error) {
	client, err := h.Configuration()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", plan.ErrUnavailable, err)
	}
	// The file is safe to read beside the host's writers, which its parser is not.
	_, text, err := client.GetRawConfiguration("", 0)
	return haproxycfg.Scan(text), err
}

func (h hosted) load() (plan.Config, error) {
	all, err := h.scan()
	if err != nil {
		return plan.Config{}, err
	}
	return sections.Read(all)
}

func (h hosted) others() (all, before []haproxycfg.Section, err error) {
	if all, err = h.scan(); err != nil {
		return nil, nil, err
	}
	// A commit sorts the defaults sections, and ours inherit whichever is then last.
	var defaults strings.Builder
	for _, section := range all {
		if section.Kind != "defaults" {
			continue
		}
		fmt.Fprintf(&defaults, "defaults %s", section.Name)
		if section.From != "" {
			fmt.Fprintf(&defaults, " from %s", section.From)
		}
		if defaults.WriteByte('\n'); section.Value("mode") != "" {
			fmt.Fprintf(&defaults, "  mode %s\n", section.Value("mode"))
		}
	}
	h.parsing.Lock()
	defer h.parsing.Unlock()
	sorted, err := configparser.New(parseroptions.String(defaults.String()))
	if err != nil {
		return nil, nil, err
	}
	return all, haproxycfg.Scan(sorted.String()), nil
}

// frontends has none to add, since others includes them.
func (hosted) frontends() []plan.Frontend { return nil }

func (h hosted) transact(edit func(configuration.Configuration, parser) (commit bool, err error)) (err error) {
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
		err = transact(client, version, func(parsed parser) (bool, error) { return edit(client, parsed) })
		// A host marks the transactions that another has overtaken by removing them.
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
	return h.transact(func(client configuration.Configuration, parsed parser) (bool, error) {
		before := parsed.String()
		if _, err := put(parsed, config); err != nil {
			return false, err
		}
		err := client.PostRawConfiguration(new(parsed.String()), 0, true, true)
		if err != nil && client.PostRawConfiguration(&before, 0, true, true) != nil {
			return false, nil //nolint:nilerr // This check ignores the host's other files and validation command. The commit will not.
		}
		return false, err
	})
}

func (h hosted) save(config plan.Config) error {
	return h.transact(func(_ configuration.Configuration, parsed parser) (bool, error) { return put(parsed, config) })
}

func (h hosted) stage(config plan.Config, _ plan.Worker) (undo func() error, err error) {
	before, err := h.load()
	if err != nil {
		return nil, err
	}
	return func() error { return h.save(before) }, h.save(config)
}

func (h hosted) reload(context.Context) error { return h.ReloadAgent.ForceReload() }

func (hosted) inspect(context.Context, processes) error   { return nil }
func (hosted) outdated(context.Context, plan.Worker) bool { return false }
func (hosted) loaded()                                    {}
func (hosted) close() error                               { return nil }

// put makes our sections in a parser those of config, and reports whether any differed.
func put(parsed parser, config plan.Config) (changed bool, err error) {
	current, err := sections.Read(haproxycfg.Scan(parsed.String()))
	if err != nil {
		return false, err
	}
	have, want := sections.Texts(current), sections.Texts(config)
	for key, text := range have {
		if want[key] != text {
			changed, err = true, errors.Join(err, parsed.SectionsDelete(configparser.Section(key.Kind), key.Name))
		}
	}
	for key, text := range want {
		if have[key] != text {
			changed, err = true, errors.Join(err, addSection(parsed, key, text))
		}
	}
	return changed, err
}

// addSection parses a section apart and copies it over, so that the host's own
// routes show it like any other.
func addSection(parsed parser, id sections.ID, text string) error {
	kind, name := configparser.Section(id.Kind), id.Name
	source, err := configparser.New(parseroptions.String(text))
	if err != nil {
		return err
	}
	if err := parsed.SectionsCreate(kind, name); err != nil {
		return fmt.Errorf("%w: %s %s: %w", plan.ErrInvalid, kind, name, err)
	}
	if from, _ := source.SectionsDefaultsFromGet(kind, name); from != "" {
		if err := parsed.SectionsDefaultsFromSet(kind, name, from); err != nil {
			return fmt.Errorf("%w: defaults %s: %w", plan.ErrInvalid, from, err)
		}
	}
	// An attribute is named by a line's first word or two; "" holds lines that client-native does not know.
	attributes := map[string]bool{"": true}
	for _, words := range haproxycfg.Scan(text)[0].Lines {
		attributes[words[0]], attributes[strings.Join(words[:2], " ")] = true, true
	}
	for attribute := range attributes {
		if data, err := source.Get(kind, name, attribute); err == nil {
			if err := parsed.Set(kind, name, attribute, data); err != nil {
				return fmt.Errorf("%s %s: %s: %w", kind, name, attribute, err)
			}
		}
	}
	return nil
}
