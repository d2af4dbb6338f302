package dataplane

import (
	"sync"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
)

// editor compares our sections in a document with a config.
type editor struct {
	mu      sync.Mutex
	printer *section.Printer
	// rewritten holds the sections whose drift we have repaired, but which have not matched our text since. They are not
	// repaired again: an API that spells some line in its own way would otherwise cause endless reloads.
	rewritten map[section.ID]bool
}

func newEditor() *editor {
	return &editor{printer: section.NewPrinter(), rewritten: map[section.ID]bool{}}
}

func (e *editor) edits(doc *document, config plan.Config) ([]section.Edit, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.printer.Inherited = func() map[string]plan.Inheritance { return scanner.Surroundings(doc.sections, doc.sections).Inherited }
	all, err := e.printer.Edits(doc.sections, config)
	if err != nil {
		return nil, err
	}
	e.printer.Retain(config)
	var edits []section.Edit
	stillDrifted := map[section.ID]bool{}
	for _, edit := range all {
		if edit.Drifted && e.rewritten[edit.ID] {
			stillDrifted[edit.ID], edit.Drifted = true, false
		}
		if edit.Drifted || !edit.SamePlan {
			edits = append(edits, edit)
		}
	}
	e.rewritten = stillDrifted
	return edits, nil
}

// made notes that the API has stored the edits.
func (e *editor) made(edits []section.Edit) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, edit := range edits {
		if edit.Drifted {
			e.rewritten[edit.ID] = true
		}
	}
}
