package native

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/haproxytech/client-native/v5/configuration/options"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
)

const (
	fileHeader = "# Written by haproxy-nomad. Changes made here are overwritten.\n"
	// sectionsPerTransaction bounds memory: client-native needs about 40 KB for a section.
	sectionsPerTransaction = 200
)

// printer gives the text of the backends file. A client-native transaction
// parses and writes its whole file, which takes seconds and most of a gigabyte
// at 10,000 backends. So only the sections that changed go through one, in a
// scratch file, and the file is put together from what the transactions wrote.
type printer struct {
	client   configuration.Configuration
	scratch  string
	backends map[string]printed
}

type printed struct {
	backend *plan.Backend
	text    string
	// drafted marks our own rendering, which client-native has yet to confirm.
	drafted bool
}

func (p printed) isOf(b *plan.Backend) bool {
	last := p.backend
	return last == b || last != nil && last.Owner == b.Owner && last.Settings == b.Settings && slices.Equal(last.Slots, b.Slots)
}

// newPrinter takes over dir, and clears what an earlier process left there.
func newPrinter(dir, haproxyBin string) (*printer, error) {
	p := &printer{scratch: filepath.Join(dir, "sections.cfg"), backends: map[string]printed{}}
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(p.scratch, nil, 0o600); err != nil {
		return nil, err
	}
	var err error
	p.client, err = configuration.New(context.Background(),
		options.ConfigurationFile(p.scratch), options.TransactionsDir(dir), options.HAProxyBin(haproxyBin),
		// A section can only be validated as part of the whole.
		options.SkipConfigurationFileValidation, options.SkipFailedTransactions)
	return p, err
}

// draft foretells what print will give, with no transaction for the backends that changed.
func (p *printer) draft(config plan.Config) string {
	parts := append(make([]string, 0, 1+len(config.Frontends)+len(config.Backends)), fileHeader)
	for _, frontend := range config.Frontends {
		// Frontends are few and fixed, and their rules must keep their order.
		parts = append(parts, sections.Frontend(frontend))
	}
	for _, backend := range config.Backends {
		if !p.backends[backend.Name].isOf(backend) {
			p.backends[backend.Name] = printed{backend, sections.Backend(backend), true}
		}
		parts = append(parts, p.backends[backend.Name].text)
	}
	return strings.Join(parts, "\n")
}

func (p *printer) changed(config plan.Config) []*plan.Backend {
	return slices.DeleteFunc(slices.Clone(config.Backends), func(b *plan.Backend) bool {
		last := p.backends[b.Name]
		return last.isOf(b) && !last.drafted
	})
}

// printForReload keeps traffic waiting for one transaction at most. Beyond
// that, as at a cold start, the transactions are left to the next print.
func (p *printer) printForReload(config plan.Config) (string, error) {
	if len(p.changed(config)) > sectionsPerTransaction {
		return p.draft(config), nil
	}
	return p.print(config)
}

func (p *printer) print(config plan.Config) (string, error) {
	for chunk := range slices.Chunk(p.changed(config), sectionsPerTransaction) {
		var source strings.Builder
		for _, backend := range chunk {
			source.WriteString(sections.Backend(backend))
		}
		texts, err := p.commit(source.String(), len(chunk))
		if err != nil {
			return "", err
		}
		for _, backend := range chunk {
			p.backends[backend.Name] = printed{backend, texts[backend.Name], false}
		}
	}
	if len(p.backends) > 2*len(config.Backends) {
		kept := make(map[string]printed, len(config.Backends))
		for _, backend := range config.Backends {
			kept[backend.Name] = p.backends[backend.Name]
		}
		p.backends = kept
	}
	return p.draft(config), nil
}

// commit puts sections through a transaction and returns them by name, as client-native wrote them.
func (p *printer) commit(source string, count int) (map[string]string, error) {
	version, err := p.client.GetVersion("")
	if err != nil {
		return nil, err
	}
	// Starting from no sections spares parsing those of the last transaction.
	start := fmt.Sprintf("# _version=%d\n", version)
	if err := os.WriteFile(p.scratch, []byte(start), 0o600); err != nil {
		return nil, err
	}
	err = transact(p.client, version, func(parsed parser) (bool, error) {
		return true, parsed.Process(strings.NewReader(start + source))
	})
	if err != nil {
		return nil, fmt.Errorf("client-native transaction: %w", err)
	}
	written, err := os.ReadFile(p.scratch)
	if err != nil {
		return nil, err
	}
	texts := make(map[string]string, count)
	for block := range strings.SplitSeq(string(written), "\n\n") {
		if header, _, _ := strings.Cut(block, "\n"); strings.HasPrefix(header, "backend ") {
			texts[strings.Fields(header)[1]] = strings.TrimSuffix(block, "\n") + "\n"
		}
	}
	if len(texts) != count {
		return nil, fmt.Errorf("client-native wrote %d of %d sections", len(texts), count)
	}
	return texts, nil
}
