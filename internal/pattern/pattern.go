// Package pattern translates a job's regular expression from Go's syntax to HAProxy's. It does no I/O.
//
// Go matches in linear time, but HAProxy's PCRE backtracks, and does so in a thread that also serves other requests. So a
// pattern is accepted only if its work is bounded for any request.
// No text from the job reaches the config. The expression is printed anew from its syntax tree, using only constructs that
// mean the same in Go and in PCRE.
package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

const (
	maxSize = 512
	// LongestForQuadratic is the longest text that a pattern is tried on, if its work can grow with the square of the length.
	LongestForQuadratic = 512
)

// Pattern is an expression whose cost is bounded.
type Pattern struct {
	*regexp.Regexp
	tree     *syntax.Regexp
	branches []branch
	// degree is d such that matching a text of length n takes at most about n^d steps.
	degree int
}

// Parse parses an expression in Go's syntax. It refuses one that could be slow, or could mean something else to HAProxy.
func Parse(text string) (*Pattern, error) {
	// A pattern that starts with .* matches at the start of the text if it matches at all. Adding ^ saves
	// trying every other position.
	if anchored := parseAnchored(text); anchored != nil {
		return anchored, nil
	}
	return parse(text)
}

// parseAnchored parses an expression with ^ put before it. It returns nil unless each branch starts with ".*".
func parseAnchored(text string) *Pattern {
	// Check the text by itself first: the group added below would make an invalid text such as "a)(b" valid.
	if _, err := syntax.Parse(text, syntax.Perl); err != nil {
		return nil
	}
	p, err := parse("^(?:" + text + ")")
	if err != nil || slices.ContainsFunc(p.branches, func(b branch) bool { return len(b.atoms) == 0 || !b.atoms[0].takesAll() }) {
		return nil
	}
	return p
}

func parse(text string) (*Pattern, error) {
	if len(text) > maxSize {
		return nil, fmt.Errorf("it is longer than %d bytes", maxSize)
	}
	lower := strings.ToLower(text)
	if strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) || strings.Contains(lower, `\p`) || strings.Contains(lower, `\x`) {
		return nil, errors.New(`it may hold only ASCII, and no \p or \x`)
	}
	compiled, err := regexp.Compile(text)
	if err != nil {
		return nil, err
	}
	p := &Pattern{Regexp: compiled}
	// Compile has parsed the same text, so this can't fail.
	p.tree, _ = syntax.Parse(text, syntax.Perl)
	if p.branches, err = branchesOf(p.tree); err != nil {
		return nil, err
	}
	steps := 0
	for _, b := range p.branches {
		p.degree, steps = max(p.degree, b.degree()), steps+len(b.atoms)
	}
	// The work at one position of the text is at most steps, the number of atoms in all branches. mostSteps is the
	// limit on that for each degree.
	mostSteps := []int{2048, 256, 128}
	if p.degree >= len(mostSteps) {
		return nil, errors.New("it could take too long on some requests: start it with ^, and use [^/]+ or the like in place of all but one .*")
	}
	if steps > mostSteps[p.degree] {
		return nil, errors.New("it could take too long on some requests: give it fewer alternatives, or start it with ^")
	}
	return p, nil
}

// IsQuadratic reports whether the work can grow with the square of a text's length. The caller must then refuse a text that is
// longer than LongestForQuadratic and contains one of Clues.
func (p *Pattern) IsQuadratic() bool { return p.degree > 1 }

// Clues returns the longest literal text of each branch. Every match contains at least one clue, so a text that contains none
// need not be tried. A clue may be empty.
func (p *Pattern) Clues() (clues []string) {
	for _, b := range p.branches {
		clues = append(clues, slices.MaxFunc(b.runs(), func(a, b string) int { return len(a) - len(b) }))
	}
	return slices.Compact(slices.Sorted(slices.Values(clues)))
}

// Outline is what is certain about the texts that one alternative matches.
type Outline struct {
	// Start is the literal text that every match starts with. It is empty unless the alternative starts with ^.
	// Tail is the literal text, in lower case, that the alternative ends with. An unescaped "." is read as a dot there.
	Start, Tail string
	// IsStart means that every text which begins with Start matches.
	// IsWhole means that Start is the only text that matches.
	// IsWholeHost means that Tail covers the whole alternative from ^ to $, so the alternative names a single host.
	IsStart, IsWhole, IsWholeHost bool
	// EndsText means that nothing may follow Tail.
	EndsText bool
}

// Outlines returns an Outline for each alternative of the pattern.
func (p *Pattern) Outlines() (outlines []Outline) {
	for _, b := range p.branches {
		outlines = append(outlines, b.outline())
	}
	return outlines
}

// PCRE gives the expression for HAProxy. It has no space, quote, "#" or "$".
func (p *Pattern) PCRE() string {
	var out strings.Builder
	write(&out, p.tree)
	return out.String()
}

func write(out *strings.Builder, node *syntax.Regexp) {
	group := func(opening, separator string) {
		out.WriteString(opening)
		for i, sub := range node.Sub {
			if i > 0 {
				out.WriteString(separator)
			}
			write(out, sub)
		}
		out.WriteString(")")
	}
	switch node.Op {
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		for _, c := range classesOf(node) {
			out.WriteString(c.String())
		}
	case syntax.OpBeginText:
		out.WriteString("^")
	case syntax.OpEndText:
		out.WriteString(`\z`)
	case syntax.OpCapture:
		group("(", "")
	case syntax.OpAlternate:
		group("(?:", "|")
	case syntax.OpConcat, syntax.OpEmptyMatch:
		group("(?:", "")
	default:
		// Only repeats get here, since Parse has refused every other operator.
		// A single class is written without a group: PCRE uses a stack frame for each repetition of a
		// group, and none for a class.
		if sub := node.Sub[0]; len(sub.Sub) == 0 && len(classesOf(sub)) == 1 {
			write(out, sub)
		} else {
			group("(?:", "")
		}
		least, most := boundsOf(node)
		out.WriteString(strings.Replace(fmt.Sprintf("{%d,%d}", least, most), "-1", "", 1))
		if node.Flags&syntax.NonGreedy != 0 {
			out.WriteString("?")
		}
	}
}

// Escape writes each byte of a text as \xNN, except letters, digits and "/". As an expression, the result matches the text
// literally. As a replacement in HAProxy's regsub, it inserts the text.
func Escape(text string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '/' {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, `\x%02x`, c)
		}
	}
	return out.String()
}
