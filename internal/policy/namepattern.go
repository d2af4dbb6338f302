package policy

import (
	"regexp"
	"strings"
	"unicode"
)

// NamePattern matches the header names that contain Text. Names are compared in their canonical form, as in "X-Auth-User".
type NamePattern struct {
	Text    string `json:"text"`
	AtStart bool   `json:"at_start,omitempty"`
	AtEnd   bool   `json:"at_end,omitempty"`
	AnyCase bool   `json:"any_case,omitempty"`
}

var partOfHeaderName = regexp.MustCompile(`^[A-Za-z0-9_-]{0,128}$`)

// forLua gives the pattern in Lua's notation. It has no repetition, so no name makes it slow.
func (p NamePattern) forLua() string {
	var pattern strings.Builder
	if p.AtStart {
		pattern.WriteByte('^')
	}
	for _, c := range p.Text {
		switch {
		case c == '-':
			pattern.WriteString("%-")
		case p.AnyCase && unicode.IsLetter(c):
			pattern.WriteString(string([]rune{'[', unicode.ToLower(c), unicode.ToUpper(c), ']'}))
		default:
			pattern.WriteRune(c)
		}
	}
	if p.AtEnd {
		pattern.WriteByte('$')
	}
	return pattern.String()
}
