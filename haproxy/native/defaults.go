package native

import (
	"errors"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// plainDefaults is our copy of the operator's last defaults section, without its rules.
const plainDefaults = section.TemplatePrefix + "plain"

func (f *ownFile) canCopyDefaults() bool {
	_, err := f.sectionsToCopy()
	return err == nil
}

func (f *ownFile) plainDefaultsText() string {
	// If the operator's files can't be read, validation reports that.
	_, before, _ := f.others()
	lines, _ := copyDefaults(before, plainDefaults)
	return "defaults " + plainDefaults + "\n" + lines
}

// sectionsToCopy returns the operator's sections that HAProxy reads before our file. It returns an error if our file can't
// safely have defaults sections of its own.
func (f *ownFile) sectionsToCopy() ([]haproxycfg.Section, error) {
	all, before, err := f.others()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(all[len(before):], haproxycfg.Section.IsProxy) {
		return nil, errors.New("HAProxy loads proxies after our file, which would inherit our defaults sections")
	}
	for _, s := range before {
		if s.Kind == "defaults" && !s.WithoutTrailingBlocks().StandsAlone() {
			return nil, errors.New("an .if block reaches beyond a defaults section, which can then not be copied into our file")
		}
	}
	return before, nil
}

// copyDefaults returns the lines of the defaults section with this name, including the lines that it inherits. An empty
// name means the last section.
// A template needs such a copy, since it can't inherit from a defaults section that has no name, or that has rules.
func copyDefaults(sections []haproxycfg.Section, name string) (lines string, found bool) {
	if name == plainDefaults {
		all, _ := copyDefaults(sections, "")
		return without(all, scanner.IsRule), true
	}
	for i, s := range slices.Backward(sections) {
		if s.Kind != "defaults" || name != "" && s.Name != name {
			continue
		}
		if s.From != "" {
			lines, _ = copyDefaults(sections[:i], s.From)
		}
		_, own, _ := strings.Cut(s.WithoutTrailingBlocks().Text, "\n")
		// `stats auth` holds a password, and our sections have no use for the statistics page.
		isStats := func(words []string) bool { return words[0] == "stats" }
		return lines + without(strings.TrimRight(own, "\n")+"\n", isStats), true
	}
	return "", name == ""
}

// without returns a text without its empty lines, and without the lines for which drop is true.
func without(text string, drop func(words []string) bool) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 && !drop(words) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
