package dataplane

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
)

// document is HAProxy's configuration file as the API gave it. It is never modified.
type document struct {
	// version is the one that the API expects in a write.
	version  int64
	text     string
	sections []haproxycfg.Section
}

// inStep reports whether the API's version is the file's. After a failed
// reload it is not, and a transaction would start from the refused file.
func (d *document) inStep() bool {
	_, rest, found := strings.Cut("\n"+d.text[:min(len(d.text), 4096)], "\n# _version=")
	line, _, _ := strings.Cut(rest, "\n")
	return !found && d.version == 1 || strings.TrimSpace(line) == strconv.FormatInt(d.version, 10)
}

// lastDefaults gives the name of the last defaults section, and the name that
// the API gives it, which differs for a section that has none yet.
func (d *document) lastDefaults() (inFile, inAPI string) {
	taken := map[string]bool{}
	for _, section := range d.sections {
		if section.Kind != "defaults" {
			continue
		}
		inFile, inAPI = section.Name, section.Name
		for i := 1; inAPI == "" || inFile == "" && taken[inAPI]; i++ {
			inAPI = "unnamed_defaults_" + strconv.Itoa(i)
		}
		taken[inAPI] = true
	}
	return inFile, inAPI
}

type sectionID struct{ kind, name string }

// edit replaces, adds or removes one of our sections. It removes when it has
// neither a backend nor a frontend.
type edit struct {
	sectionID
	exists   bool
	backend  *plan.Backend
	frontend *plan.Frontend
	// from is the defaults section to inherit. Empty means the last one.
	from string
}

// body gives the section's lines after its heading.
func (e edit) body() string {
	text := ""
	if e.backend != nil {
		text = sections.Backend(e.backend)
	} else if e.frontend != nil {
		text = sections.Frontend(*e.frontend)
	}
	_, body, _ := strings.Cut(text, "\n")
	return body
}

// edits lists what makes our sections in the document equal to a config.
func (d *document) edits(config plan.Config) ([]edit, error) {
	ours, theirs := map[sectionID]haproxycfg.Section{}, map[string]bool{}
	for _, section := range d.sections {
		if sections.IsOurs(section) {
			ours[sectionID{section.Kind, section.Name}] = section
		} else if section.IsProxy() {
			theirs[section.Name] = true
		}
	}
	var wanted, edits []edit
	for _, backend := range config.Backends {
		wanted = append(wanted, edit{sectionID: sectionID{"backend", backend.Name}, backend: backend, from: backend.Settings.Defaults})
	}
	for _, frontend := range config.Frontends {
		wanted = append(wanted, edit{sectionID: sectionID{"frontend", frontend.Name}, frontend: &frontend})
	}
	for _, e := range wanted {
		var section haproxycfg.Section
		section, e.exists = ours[e.sectionID]
		delete(ours, e.sectionID)
		if !e.exists && theirs[e.name] {
			// The API would keep only one of the two, without a word.
			return nil, fmt.Errorf("%w: %s is the name of a section that is not ours", plan.ErrInvalid, e.name)
		}
		if e.exists {
			stored := readEdit(section)
			if stored.body() == e.body() {
				continue
			}
			if stored.backend != nil && stored.backend.SameStructure(e.backend) {
				// The worker keeps what it inherited, so the file must too.
				e.from = cmp.Or(e.from, section.From)
			}
		}
		edits = append(edits, e)
	}
	for _, section := range d.sections {
		id := sectionID{section.Kind, section.Name}
		if _, unwanted := ours[id]; unwanted {
			edits = append(edits, edit{sectionID: id, exists: true})
		}
	}
	return edits, nil
}

// readEdit gives the edit that wrote a section, or an empty one if the section is damaged.
func readEdit(section haproxycfg.Section) edit {
	config, err := sections.Read([]haproxycfg.Section{section})
	switch {
	case err != nil:
		return edit{}
	case len(config.Backends) > 0:
		return edit{backend: config.Backends[0]}
	}
	return edit{frontend: &config.Frontends[0]}
}

// edited gives the text with the edits made. Our sections go to the end, and
// the API sorts them back in.
func (d *document) edited(edits []edit) string {
	replaced := map[sectionID]bool{}
	for _, e := range edits {
		replaced[e.sectionID] = e.exists
	}
	var text strings.Builder
	dropping := false
	for line := range strings.Lines(d.text) {
		if opened := haproxycfg.Scan(line); len(opened) > 0 {
			dropping = replaced[sectionID{opened[0].Kind, opened[0].Name}]
		}
		// A comment at the margin belongs to the section after it.
		if !dropping || line[0] == '#' {
			text.WriteString(line)
		}
	}
	last, _ := d.lastDefaults()
	for _, e := range edits {
		if body := e.body(); body != "" {
			text.WriteString("\n" + e.kind + " " + e.name)
			if from := cmp.Or(e.from, last); from != "" {
				text.WriteString(" from " + from)
			}
			text.WriteString("\n" + body)
		}
	}
	return text.String()
}

// holding gives the text with our sections equal to a config, and whether that changes it.
func (d *document) holding(config plan.Config) (text string, differs bool, err error) {
	edits, err := d.edits(config)
	if len(edits) == 0 {
		return d.text, false, err
	}
	return d.edited(edits), true, nil
}
