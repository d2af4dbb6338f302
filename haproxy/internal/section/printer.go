package section

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	configparser "github.com/haproxytech/client-native/v5/config-parser"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// sectionsPerTransaction bounds memory: client-native needs about 40 KB for a section.
const sectionsPerTransaction = 200

// Text is a section as client-native wrote it.
type Text struct {
	ID
	Text string
	// The section is built from one of these.
	frontend *plan.Frontend
	backend  *plan.Backend
}

// Strings gives the texts alone.
func Strings(texts []Text) []string {
	all := make([]string, len(texts))
	for i, t := range texts {
		all[i] = t.Text
	}
	return all
}

func (t Text) build() *Section {
	switch {
	case t.backend != nil:
		return Backend(t.backend)
	case t.Kind == Backends:
		return relayBackend(*t.frontend, t.Name)
	}
	return Frontend(*t.frontend)
}

// Printer gives the text of sections. A client-native transaction parses and
// writes its whole file, which takes seconds and most of a gigabyte at 10,000
// backends. So only the sections that changed go through one, and the printer
// remembers the rest. It is not safe for concurrent use.
type Printer struct {
	// write lets fill add sections to an empty configuration, and returns its text.
	write     func(fill func(Parser) error) (string, error)
	backends  map[string]printedBackend
	frontends map[plan.Frontend][]Text
}

type printedBackend struct {
	backend *plan.Backend
	text    string
}

func newPrinter(write func(fill func(Parser) error) (string, error)) *Printer {
	return &Printer{write: write, backends: map[string]printedBackend{}, frontends: map[plan.Frontend][]Text{}}
}

// NewPrinter returns a printer that touches no file, for a Target whose host runs the transactions.
func NewPrinter() *Printer {
	return newPrinter(func(fill func(Parser) error) (string, error) {
		parser, err := configparser.New()
		if err == nil {
			err = fill(parser)
		}
		if err != nil {
			return "", err
		}
		return parser.String(), nil
	})
}

// Print gives the text of each section of a config, frontends first.
func (p *Printer) Print(config plan.Config) ([]Text, error) {
	changed := slices.DeleteFunc(slices.Clone(config.Backends), func(b *plan.Backend) bool {
		return SameStored(p.backends[b.Name].backend, b)
	})
	for chunk := range slices.Chunk(changed, sectionsPerTransaction) {
		if err := p.printBackends(chunk); err != nil {
			return nil, err
		}
	}
	texts := make([]Text, 0, len(config.Frontends)+len(config.Backends))
	for _, frontend := range config.Frontends {
		if p.frontends[frontend] == nil {
			if err := p.printFrontend(frontend); err != nil {
				return nil, err
			}
		}
		texts = append(texts, p.frontends[frontend]...)
	}
	for _, backend := range config.Backends {
		text := p.backends[backend.Name].text
		// The next comparison is then one of pointers, and the old backend can be collected.
		p.backends[backend.Name] = printedBackend{backend, text}
		texts = append(texts, Text{ID: ID{Backends, backend.Name}, Text: text, backend: backend})
	}
	return texts, nil
}

// Retain forgets the backends that a config lacks, once they are many.
func (p *Printer) Retain(config plan.Config) {
	if len(p.backends) <= 2*len(config.Backends) {
		return
	}
	kept := make(map[string]printedBackend, len(config.Backends))
	for _, backend := range config.Backends {
		kept[backend.Name] = p.backends[backend.Name]
	}
	p.backends = kept
}

func (p *Printer) printFrontend(frontend plan.Frontend) error {
	texts := []Text{{ID: ID{Frontends, frontend.Name}, frontend: &frontend}}
	if frontend.Name == convention.RelayFrontend {
		texts = append(texts, Text{ID: ID{Backends, convention.RelayBackend}, frontend: &frontend}, Text{ID: ID{Backends, compressBackend}, frontend: &frontend})
	}
	for i, text := range texts {
		printed, err := p.print([]*Section{text.build()})
		if err != nil {
			return err
		}
		texts[i].Text = printed[text.ID]
	}
	maps.DeleteFunc(p.frontends, func(old plan.Frontend, _ []Text) bool { return old.Name == frontend.Name })
	p.frontends[frontend] = texts
	return nil
}

func (p *Printer) printBackends(backends []*plan.Backend) error {
	sections := make([]*Section, len(backends))
	for i, backend := range backends {
		sections[i] = Backend(backend)
	}
	texts, err := p.print(sections)
	if err != nil {
		return err
	}
	for _, backend := range backends {
		p.backends[backend.Name] = printedBackend{backend, texts[ID{Backends, backend.Name}]}
	}
	return nil
}

func (p *Printer) print(sections []*Section) (map[ID]string, error) {
	written, err := p.write(func(parser Parser) error {
		for _, s := range sections {
			if from := s.From(); from != "" {
				// client-native refuses to name a defaults section that it lacks. An error means that it has it.
				_ = parser.SectionsCreate(configparser.Defaults, from)
			}
			if err := s.Put(parser); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	texts := make(map[ID]string, len(sections))
	for block := range strings.SplitSeq(written, "\n\n") {
		heading, _, _ := strings.Cut(strings.TrimLeft(block, "\n"), "\n")
		kind, name, _ := strings.Cut(heading, " ")
		name, _, _ = strings.Cut(name, " ")
		texts[ID{Kind(kind), name}] = strings.Trim(block, "\n") + "\n"
	}
	for _, s := range sections {
		if texts[s.ID] == "" {
			return nil, fmt.Errorf("client-native did not write %s", s.ID)
		}
	}
	return texts, nil
}

// SameStored reports whether two backends give the same section. A nil one differs from all.
func SameStored(a, b *plan.Backend) bool {
	sameLine := func(x, y plan.Slot) bool {
		sameState := (x.State == plan.Serving) == (y.State == plan.Serving) && (x.State == plan.Free) == (y.State == plan.Free)
		x.State, x.Bare = y.State, y.Bare
		return sameState && x == y
	}
	return a != nil && b != nil &&
		(a == b || a.Name == b.Name && a.Owner == b.Owner && a.Settings == b.Settings && slices.EqualFunc(a.Slots, b.Slots, sameLine))
}
