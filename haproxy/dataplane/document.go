package dataplane

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// document is HAProxy's configuration file as the API gave it. It is never modified.
type document struct {
	// version is the one that the API expects in a write.
	version  int64
	text     string
	sections []haproxycfg.Section
}

// inStep reports whether the API's version number matches the one written in the file. After a failed reload they differ, and
// a transaction would start from the refused file.
func (d *document) inStep() bool {
	_, rest, found := strings.Cut("\n"+d.text[:min(len(d.text), 4096)], "\n# _version=")
	line, _, _ := strings.Cut(rest, "\n")
	return !found && d.version == 1 || strings.TrimSpace(line) == strconv.FormatInt(d.version, 10)
}

// lastDefaults returns the name of the last defaults section in the file, and its name in the API. They differ for an unnamed
// section, for which the API makes up a name.
func (d *document) lastDefaults() (inFile, inAPI string) {
	taken := map[string]bool{}
	for _, other := range d.sections {
		if other.Kind != "defaults" {
			continue
		}
		inFile, inAPI = other.Name, other.Name
		for i := 1; inAPI == "" || inFile == "" && taken[inAPI]; i++ {
			inAPI = "unnamed_defaults_" + strconv.Itoa(i)
		}
		taken[inAPI] = true
	}
	return inFile, inAPI
}

// defaultsOf gives the defaults section that an edited section must name.
func defaultsOf(edit section.Edit, named, last string) string {
	if edit.SameStructure {
		// This edit needs no reload, so the worker keeps the defaults that it has inherited. The file must keep them too.
		return cmp.Or(named, edit.Stored.From, last)
	}
	return cmp.Or(named, last)
}

// edited returns the file's text with the edits made. Edited sections are appended at the end, and the
// API sorts them into place.
func (d *document) edited(edits []section.Edit) string {
	replaced := map[section.ID]bool{}
	for _, edit := range edits {
		replaced[edit.ID] = edit.Stored != nil
	}
	var text strings.Builder
	dropping := false
	for line := range strings.Lines(d.text) {
		if opened := haproxycfg.Scan(line); len(opened) > 0 {
			dropping = replaced[section.ID{Kind: section.Kind(opened[0].Kind), Name: opened[0].Name}]
		}
		// A comment that is not indented belongs to the next section, so it is kept.
		if !dropping || line[0] == '#' {
			text.WriteString(line)
		}
	}
	last, _ := d.lastDefaults()
	for _, edit := range edits {
		if edit.Text == "" {
			continue
		}
		heading, body, _ := strings.Cut(edit.Text, "\n")
		_, named, _ := strings.Cut(heading, " from ")
		text.WriteString("\n" + edit.String())
		if from := defaultsOf(edit, named, last); from != "" && edit.IsProxy() {
			text.WriteString(" from " + from)
		}
		text.WriteString("\n" + body)
	}
	return text.String()
}
