package section

import (
	"bufio"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	configparser "github.com/haproxytech/client-native/v5/config-parser"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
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
	support  *Section
	// lists and needs are those of the Section.
	lists []plan.List
	needs policy.Needs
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
	case t.support != nil:
		return t.support
	case t.backend != nil:
		return Backend(t.backend)
	case t.Name != t.frontend.Name:
		return buildCompanion(t.ID, *t.frontend)
	}
	return Frontend(*t.frontend)
}

// Printer gives the text of sections. A client-native transaction parses and
// writes its whole file, which takes seconds and most of a gigabyte at 10,000
// backends. So only the sections that changed go through one, and the printer
// remembers the rest. It is not safe for concurrent use.
type Printer struct {
	// Inherited, if set, gives plan.Surroundings.Inherited. Without it, each auth service is asked through the relay.
	Inherited func() map[string]plan.Inheritance

	// write lets fill add sections to an empty configuration, and returns its text.
	write     func(fill func(Parser) error) (string, error)
	backends  map[string]Text
	frontends map[plan.Frontend][]Text
	// support is what the last config needed, and supportTexts its sections.
	support      *support
	supportTexts []Text
}

func newPrinter(write func(fill func(Parser) error) (string, error)) *Printer {
	return &Printer{write: write, backends: map[string]Text{}, frontends: map[plan.Frontend][]Text{}, support: newSupport()}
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

// Print gives the text of each section of a config: the support sections, the frontends, and then the backends.
func (p *Printer) Print(config plan.Config) ([]Text, error) {
	changed := slices.DeleteFunc(slices.Clone(config.Backends), func(b *plan.Backend) bool {
		return SameStored(p.backends[b.Name].backend, b)
	})
	batch := batch{printer: p, originals: map[plan.Settings][]*original{}}
	for chunk := range slices.Chunk(changed, sectionsPerTransaction) {
		if err := batch.print(chunk); err != nil {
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
		text := p.backends[backend.Name]
		// Point the cache at the current backend. The next comparison is then just one of pointers, and the old backend
		// can be garbage collected.
		text.backend = backend
		p.backends[backend.Name] = text
		texts = append(texts, text)
	}
	if err := p.printSupport(texts); err != nil {
		return nil, err
	}
	if len(p.supportTexts) == 0 {
		return texts, nil
	}
	return slices.Concat(p.supportTexts, texts), nil
}

// printSupport prints the support sections that these frontends and backends need, unless they are unchanged since the last call.
func (p *Printer) printSupport(users []Text) error {
	needed := newSupport()
	var relay plan.Frontend
	for i := range users {
		needed.add(users[i].lists, users[i].needs)
		if users[i].Name == convention.RelayFrontend {
			relay = *users[i].frontend
		}
	}
	needed.direct = p.directBackends(needed)
	sections := needed.sections(relay)
	p.support = needed
	if slices.EqualFunc(p.supportTexts, sections, func(last Text, s *Section) bool { return reflect.DeepEqual(last.support, s) }) {
		return nil
	}
	var texts []Text
	for chunk := range slices.Chunk(sections, sectionsPerTransaction) {
		printed, err := p.print(chunk)
		if err != nil {
			return err
		}
		for _, s := range chunk {
			texts = append(texts, Text{ID: s.ID, Text: printed[s.ID], support: s})
		}
	}
	p.supportTexts = texts
	return nil
}

// Retain drops the cached backends that a config lacks, once the cache is more than twice the config's size.
func (p *Printer) Retain(config plan.Config) {
	if len(p.backends) <= 2*len(config.Backends) {
		return
	}
	kept := make(map[string]Text, len(config.Backends))
	for _, backend := range config.Backends {
		kept[backend.Name] = p.backends[backend.Name]
	}
	p.backends = kept
}

func (p *Printer) printFrontend(frontend plan.Frontend) error {
	texts := []Text{{ID: ID{Frontends, frontend.Name}, frontend: &frontend}}
	for _, id := range companionsOf(frontend) {
		texts = append(texts, Text{ID: id, frontend: &frontend})
	}
	for i, text := range texts {
		s := text.build()
		printed, err := p.print([]*Section{s})
		if err != nil {
			return err
		}
		texts[i].Text, texts[i].lists, texts[i].needs = printed[s.ID], s.lists, s.needs
	}
	maps.DeleteFunc(p.frontends, func(old plan.Frontend, _ []Text) bool { return old.Name == frontend.Name })
	p.frontends[frontend] = texts
	return nil
}

func (p *Printer) print(sections []*Section) (map[ID]string, error) {
	if len(sections) == 0 {
		return nil, nil
	}
	written, err := p.write(func(parser Parser) error {
		for _, s := range sections {
			if from := s.From(); from != "" {
				// client-native refuses to name a defaults section that it lacks. An error here means that the section exists already.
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
		for line := range strings.Lines(texts[s.ID]) {
			// client-native would stop reading a file at such a line, and a Data Plane API would then drop the rest.
			if len(line) >= bufio.MaxScanTokenSize {
				return nil, fmt.Errorf("%w: %s has a line of %d bytes, which is too long", plan.ErrInvalid, s.ID, len(line))
			}
		}
	}
	return texts, nil
}

// SameStored reports whether two backends are stored as the same text. It is false if either is nil.
func SameStored(a, b *plan.Backend) bool {
	sameLine := func(x, y plan.Slot) bool {
		sameState := (x.State == plan.Serving) == (y.State == plan.Serving) && (x.State == plan.Free) == (y.State == plan.Free)
		x.State, x.Bare = y.State, y.Bare
		return sameState && x == y
	}
	return a != nil && b != nil &&
		(a == b || a.Name == b.Name && a.Owner == b.Owner && a.Settings == b.Settings && slices.Equal(a.Lists, b.Lists) && slices.EqualFunc(a.Slots, b.Slots, sameLine))
}
