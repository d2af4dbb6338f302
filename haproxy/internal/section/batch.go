package section

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-openapi/strfmt"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// client-native spends nearly all of its time for a backend on setting up the section: it makes a parser for each
// of some hundred keywords, and sets each by reflection. In a large batch, most backends differ only in their
// name, record and servers.
//
// So among backends that are otherwise equal, only the first, the "original", goes through the transaction whole. Each later
// one, a "copy", takes the original's text with its own name and record put in. Only the server lines in which a copy differs
// from its original go through the transaction.

// batch prints many backends. It lives for one call of Printer.Print.
type batch struct {
	printer *Printer
	// originals holds the backends that went through a transaction whole and may be copied, by their settings.
	originals map[plan.Settings][]*original
}

// original is a backend whose text others may copy.
type original struct {
	backend *plan.Backend
	section *Section
	// The original's text is head, then serverLines with one line for each slot, then tail. All three
	// are set once it is printed.
	head, tail  string
	serverLines []string
}

// maxOriginals is the most originals that are kept for one plan.Settings. Backends with equal settings can still have
// different rules, and each new backend is compared with all of these originals.
const maxOriginals = 8

// serverCarrier names a scratch backend that is never stored. It holds the servers in which copies differ from their
// originals, so that the transaction writes their lines.
const serverCarrier = "servers-of-copies"

// print adds backends to the printer's cache, with one transaction.
func (b *batch) print(backends []*plan.Backend) error {
	table := options.NewTable()
	sections, originalOf := make([]*Section, len(backends)), make([]*original, len(backends))
	carrier := &Section{ID: ID{Backends, serverCarrier}}
	var whole []*Section
	for i, backend := range backends {
		sections[i] = backendWithoutServers(table, backend)
		if originalOf[i] = b.findOriginal(backend, sections[i]); originalOf[i] == nil {
			originalOf[i] = b.addOriginal(backend, sections[i])
			whole = append(whole, sections[i].withServers(table, backend))
			continue
		}
		if err := sections[i].Backend.Validate(strfmt.Default); err != nil {
			return fmt.Errorf("%w: %s: %w", plan.ErrInvalid, sections[i].ID, err)
		}
		for slot := range backend.Slots {
			if !originalOf[i].hasSameSlot(backend, slot) {
				carrier.Servers = append(carrier.Servers, server(table, backend, slot))
			}
		}
	}
	if len(carrier.Servers) > 0 {
		whole = append(whole, carrier)
	}
	texts, err := b.printer.print(whole)
	if err != nil {
		return err
	}
	_, carried, _ := splitAtServers(texts[carrier.ID])
	if len(carried) != len(carrier.Servers) {
		return fmt.Errorf("client-native wrote %d of %d servers", len(carried), len(carrier.Servers))
	}
	for i, s := range sections {
		text := texts[s.ID]
		if o := originalOf[i]; o.section == s {
			o.head, o.serverLines, o.tail = splitAtServers(text)
		} else {
			text, carried = o.copyFor(backends[i], s, carried)
		}
		b.printer.backends[s.Name] = Text{ID: s.ID, Text: text, backend: backends[i], lists: s.lists, needs: s.needs}
	}
	return nil
}

// findOriginal returns an original whose models equal those of s, apart from the name, the record and the servers. It
// returns nil if there is none.
func (b *batch) findOriginal(backend *plan.Backend, s *Section) *original {
	for _, o := range b.originals[backend.Settings] {
		if reflect.DeepEqual(anonymous(o.section), anonymous(s)) {
			return o
		}
	}
	return nil
}

func (b *batch) addOriginal(backend *plan.Backend, s *Section) *original {
	o := &original{backend: backend, section: s}
	// A backend without slots can't be copied: its text has no server line to show where a copy's servers go.
	if len(backend.Slots) > 0 && len(b.originals[backend.Settings]) < maxOriginals {
		b.originals[backend.Settings] = append(b.originals[backend.Settings], o)
	}
	return o
}

// anonymous returns a backend's section without its name, record and servers.
func anonymous(s *Section) *Section {
	section, model := *s, *s.Backend
	model.Name, model.Description = "", ""
	section.ID, section.Backend, section.Servers = ID{}, &model, nil
	return &section
}

// hasSameSlot reports whether a copy can reuse the original's server line for a slot. That line depends only on the slot and
// on the settings, and a copy has the same settings as its original.
func (o *original) hasSameSlot(backend *plan.Backend, slot int) bool {
	return slot < len(o.backend.Slots) && o.backend.Slots[slot] == backend.Slots[slot]
}

// copyFor returns the text of a copy of o. carried holds the server lines of serverCarrier that are not used yet, in order.
// copyFor takes the lines that it needs from the start of carried, and returns the remaining lines as rest.
func (o *original) copyFor(backend *plan.Backend, s *Section, carried []string) (text string, rest []string) {
	head := strings.Replace(o.head, "backend "+o.section.Name, "backend "+s.Name, 1)
	head = strings.Replace(head, "description "+o.section.Backend.Description, "description "+s.Backend.Description, 1)
	lines := append(make([]string, 0, len(backend.Slots)+2), head)
	for slot := range backend.Slots {
		if o.hasSameSlot(backend, slot) {
			lines = append(lines, o.serverLines[slot])
		} else {
			lines, carried = append(lines, carried[0]), carried[1:]
		}
	}
	return strings.Join(append(lines, o.tail), ""), carried
}

// splitAtServers splits a backend's text into the part before its server lines, those lines, and the part after them. It
// relies on client-native writing all server lines together. Each line keeps its newline.
func splitAtServers(text string) (head string, serverLines []string, tail string) {
	isServer := func(line string) bool { return strings.HasPrefix(line, "  server ") }
	lines := slices.Collect(strings.Lines(text))
	first := max(0, slices.IndexFunc(lines, isServer))
	end := first
	for end < len(lines) && isServer(lines[end]) {
		end++
	}
	return strings.Join(lines[:first], ""), lines[first:end], strings.Join(lines[end:], "")
}
