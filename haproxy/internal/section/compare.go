package section

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// sameLines reports whether a stored section is equivalent to a text of ours. They need not be identical: a Data Plane API may
// reorder lines and options, write times in other units, and name the defaults section that we left unnamed.
func sameLines(stored haproxycfg.Section, text string) bool {
	if stored.Text == text {
		return true
	}
	ours := haproxycfg.Scan(text)[0]
	return (ours.From == "" || ours.From == stored.From) && slices.Equal(outline(stored), outline(ours))
}

// outlined is a line in normalised form. Lines are sorted by group, so their order matters only within a group.
type outlined struct{ group, text string }

func outline(section haproxycfg.Section) []outlined {
	lines := make([]outlined, len(section.Lines))
	for i, words := range section.Lines {
		group := words[0]
		switch group {
		case "server", "default-server", "bind", "cookie", "timeout", "stick-table", "option", "no", "compression":
			words = sortedOptions(words)
			group = strings.Join(words, " ")
		}
		lines[i] = outlined{group, strings.Join(words, " ")}
	}
	slices.SortStableFunc(lines, func(a, b outlined) int { return cmp.Compare(a.group, b.group) })
	return lines
}

// sortedOptions sorts a line's words, with each number or time joined to the keyword before it.
func sortedOptions(words []string) []string {
	sorted := []string{words[0]}
	for _, word := range words[1:] {
		if number, ok := haproxycfg.Milliseconds(word); ok {
			sorted[len(sorted)-1] += "=" + strconv.FormatInt(number, 10)
		} else {
			sorted = append(sorted, word)
		}
	}
	slices.Sort(sorted[1:])
	return sorted
}
