// Package pattern takes a job's regular expression, in Go's syntax, to HAProxy. It does no I/O.
//
// Go matches in linear time, and HAProxy's PCRE backtracks, in the thread that serves everyone. So a pattern is taken only if the
// work for any request is bounded. No text of the job reaches the config: the expression is printed anew from its syntax tree,
// with only those constructs that mean the same to both.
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
	// degree is the power of a text's length with which the work can grow.
	degree int
}

// Parse refuses an expression that could be slow, or mean something else to HAProxy.
func Parse(text string) (*Pattern, error) {
	// A pattern that starts with .* matches at the start if at all. Saying so spares the search from each other position.
	if anchored := parseAnchored(text); anchored != nil {
		return anchored, nil
	}
	return parse(text)
}

// parseAnchored gives nil unless each branch starts with .*.
func parseAnchored(text string) *Pattern {
	// Brackets around a text such as "a)(b" would make it valid.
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
	// Compile has parsed the same.
	p.tree, _ = syntax.Parse(text, syntax.Perl)
	if p.branches, err = branchesOf(p.tree); err != nil {
		return nil, err
	}
	steps := 0
	for _, b := range p.branches {
		p.degree, steps = max(p.degree, b.degree()), steps+len(b.atoms)
	}
	// The work at one position is at most the steps of all branches.
	mostSteps := []int{2048, 256, 128}
	if p.degree >= len(mostSteps) {
		return nil, errors.New("it could take too long on some requests: start it with ^, and use [^/]+ or the like in place of all but one .*")
	}
	if steps > mostSteps[p.degree] {
		return nil, errors.New("it could take too long on some requests: give it fewer alternatives, or start it with ^")
	}
	return p, nil
}

// IsQuadratic means that a text must be refused if it is longer than LongestForQuadratic and holds one of Clues.
func (p *Pattern) IsQuadratic() bool { return p.degree > 1 }

// Clues are texts of which each match holds one. One may be empty. A text without any is not tried.
func (p *Pattern) Clues() (clues []string) {
	for _, b := range p.branches {
		clues = append(clues, slices.MaxFunc(b.runs(), func(a, b string) int { return len(a) - len(b) }))
	}
	return slices.Compact(slices.Sorted(slices.Values(clues)))
}

// Outline is what is certain about the texts that one alternative matches.
type Outline struct {
	// Start is what they start with. Tail is the plain text that the alternative ends with, in which "." stands for a dot.
	Start, Tail string
	// IsStart means that each text with that Start matches. IsWhole means that Start is the only match, and IsWholeHost that Tail is.
	IsStart, IsWhole, IsWholeHost bool
	// EndsText means that nothing may follow Tail.
	EndsText bool
}

// Outlines has an element for each alternative.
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
		// Parse has refused all but repeats. PCRE keeps a frame for each round of a group, and none for a class.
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

// Escape gives a text as an expression that matches it, or as a replacement of HAProxy's that inserts it.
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
