package section

import (
	"fmt"
	"maps"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// Edit adds, replaces or removes one section of ours.
type Edit struct {
	ID
	// Stored is the section as it is, or nil.
	Stored *haproxycfg.Section
	// Text is the section as it should be, or empty in a removal.
	Text string
	// Drifted means that the stored lines are not those that we write for the
	// section's own record: someone edited them, or another release wrote them.
	Drifted bool
	// SameStructure means that a worker which has loaded the stored section needs no reload for this edit, unless Drifted is set.
	SameStructure bool
	// SamePlan means that the stored record and servers are as wanted, so the edit only repairs drift.
	SamePlan bool

	build     func() *Section
	defined   definitions
	isSupport bool
}

// Models builds the section as it should be. It is nil in a removal.
func (e Edit) Models() *Section {
	if e.build == nil {
		return nil
	}
	return e.build()
}

// Edits returns the edits that bring our stored sections in line with a config. It compares the rendered text, so it also
// finds lines that someone else has changed.
func (p *Printer) Edits(stored []haproxycfg.Section, config plan.Config) ([]Edit, error) {
	ours, theirs := map[ID]*haproxycfg.Section{}, map[string]bool{}
	for i := range stored {
		if s := &stored[i]; IsSupport(*s) || IsOurs(*s) && !IsPlaceholder(*s) {
			ours[ID{Kind(s.Kind), s.Name}] = s
		} else if s.IsProxy() && !IsOurs(*s) {
			theirs[s.Name] = true
		}
	}
	texts, err := p.Print(config)
	if err != nil {
		return nil, err
	}
	defined, err := readDefinitions(stored)
	if err != nil {
		return nil, err
	}
	var edits []Edit
	for _, text := range texts {
		edit := Edit{ID: text.ID, Stored: ours[text.ID], Text: text.Text, build: text.build, defined: defined, isSupport: text.support != nil}
		delete(ours, text.ID)
		switch {
		case edit.Stored == nil && theirs[edit.Name]:
			return nil, fmt.Errorf("%w: %s is the name of a section that is not ours", plan.ErrInvalid, edit.Name)
		case edit.Stored != nil && sameLines(*edit.Stored, edit.Text):
			continue
		case edit.isSupport:
			// A userlist's name is a digest of its content, so different lines under the same name are drift.
			edit.Drifted = edit.Stored != nil && edit.Kind == Userlists
		case text.frontend != nil:
			edit.forFrontend(*text.frontend)
		default:
			edit.forBackend(text.backend)
		}
		edits = append(edits, edit)
	}
	if err := markDrifted(edits); err != nil {
		return nil, err
	}
	for _, id := range slices.SortedFunc(maps.Keys(ours), ID.Compare) {
		edits = append(edits, Edit{ID: id, Stored: ours[id]})
	}
	return edits, nil
}

func (e *Edit) forFrontend(frontend plan.Frontend) {
	e.SamePlan = slices.Contains(e.storedPlan().Frontends, frontend)
	e.SameStructure = e.SamePlan
}

func (e *Edit) forBackend(backend *plan.Backend) {
	for _, stored := range e.storedPlan().Backends {
		e.SamePlan, e.SameStructure = SameStored(stored, backend), stored.SameStructure(backend)
	}
}

// storedPlan returns the plan that the stored section was written from. It is empty if the section is missing or damaged.
func (e *Edit) storedPlan() plan.Config {
	if e.Stored == nil || e.isSupport {
		return plan.Config{}
	}
	stored := *e.Stored
	if frontend := FrontendOfCompanion(stored.Name); frontend != "" {
		stored.Kind, stored.Name = string(Frontends), frontend
	}
	config, _ := e.defined.read([]haproxycfg.Section{stored})
	return config
}

// markDrifted sets Drifted in the edits. It renders each stored section anew from its own record, and compares the
// result with the stored lines.
func markDrifted(edits []Edit) error {
	var own plan.Config
	for i := range edits {
		if e := &edits[i]; e.Stored != nil && !e.SamePlan {
			stored := e.storedPlan()
			own.Frontends, own.Backends = append(own.Frontends, stored.Frontends...), append(own.Backends, stored.Backends...)
		}
	}
	texts, err := NewPrinter().Print(own)
	if err != nil {
		return err
	}
	rendered := make(map[ID]string, len(texts))
	for _, text := range texts {
		rendered[text.ID] = text.Text
	}
	for i := range edits {
		if e := &edits[i]; !e.isSupport {
			e.Drifted = e.Stored != nil && (rendered[e.ID] == "" || !sameLines(*e.Stored, rendered[e.ID]))
		}
	}
	return nil
}

// AnyDrifted reports whether a running worker may have lines that the edits repair.
func AnyDrifted(edits []Edit) bool {
	return slices.ContainsFunc(edits, func(e Edit) bool { return e.Drifted })
}

// Differences describes edits for plan.Differ.
func Differences(edits []Edit) []plan.Difference {
	differences := make([]plan.Difference, len(edits))
	for i, e := range edits {
		differences[i] = plan.Difference{Section: e.String(), Planned: e.Text, Drifted: e.Drifted}
		if e.Stored != nil {
			differences[i].Stored = e.Stored.Text
		}
	}
	return differences
}
