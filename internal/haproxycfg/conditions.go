package haproxycfg

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strings"
)

// nesting returns how a line with this keyword changes the depth of .if blocks.
func nesting(keyword string) int {
	switch keyword {
	case ".if":
		return 1
	case ".endif":
		return -1
	}
	return 0
}

// StandsAlone reports whether the section's .if blocks are all its own: its heading is not inside a block, and each block
// that it opens ends within it.
func (s Section) StandsAlone() bool {
	depth := 0
	for _, words := range s.Lines {
		depth += nesting(words[0])
	}
	return !s.Conditional && depth == 0
}

// WithoutTrailingBlocks leaves out the .if lines at the section's end, which concern only the sections that follow.
func (s Section) WithoutTrailingBlocks() Section {
	for len(s.Lines) > 0 && s.Lines[len(s.Lines)-1][0] == ".if" {
		s.Lines = s.Lines[:len(s.Lines)-1]
		texts := strings.SplitAfter(s.Text, "\n")
		for i, text := range slices.Backward(texts) {
			if words := strings.Fields(text); len(words) > 0 && words[0] == ".if" {
				s.Text = strings.Join(texts[:i], "")
				break
			}
		}
	}
	return s
}

// Directives yields each line of settings, and whether HAProxy may skip it for an .if block.
func (s Section) Directives() iter.Seq2[[]string, bool] {
	return func(yield func(words []string, inDoubt bool) bool) {
		depth := 0
		for _, words := range s.Lines {
			depth = max(0, depth+nesting(words[0]))
			if !strings.HasPrefix(words[0], ".") && !yield(words, depth > 0) {
				return
			}
		}
	}
}

var variable = regexp.MustCompile(variableMark + `\$(?:(\w+)|\{(\w+)(?:-([^}]*))?\})`)

// Substitute expands the environment variables in the sections' lines, in place, as HAProxy would. A variable that is not set
// and has no default stays as it is.
func Substitute(sections []Section, environment map[string]string) {
	expand := func(reference string) string {
		parts := variable.FindStringSubmatch(reference)
		if value, set := environment[parts[1]+parts[2]]; set {
			return value
		}
		return cmp.Or(parts[3], reference)
	}
	for _, section := range sections {
		for _, words := range section.Lines {
			for i, word := range words {
				if HasVariable(word) {
					words[i] = variable.ReplaceAllStringFunc(word, expand)
				}
			}
		}
	}
}
