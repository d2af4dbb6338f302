package pattern

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// An expression's cost is estimated from its branches. A branch is a sequence without alternatives or optional parts:
// "a(b|c)d?" has the branches "abd", "ab", "acd" and "ac".

const maxBranches = 64

// class is a set of bytes. It holds either all non-ASCII bytes or none of them.
type class [256]bool

func classesOf(node *syntax.Regexp) (classes []class) {
	if node.Op == syntax.OpLiteral {
		for _, r := range node.Rune {
			var c class
			c[byte(r)] = true //nolint:gosec // Parse takes only ASCII.
			if node.Flags&syntax.FoldCase != 0 {
				c[byte(unicode.ToLower(r))], c[byte(unicode.ToUpper(r))] = true, true //nolint:gosec // The same.
			}
			classes = append(classes, c)
		}
		return classes
	}
	ranges := map[syntax.Op][]rune{
		syntax.OpCharClass: node.Rune, syntax.OpAnyChar: {0, unicode.MaxRune}, syntax.OpAnyCharNotNL: {0, '\n' - 1, '\n' + 1, unicode.MaxRune},
	}[node.Op]
	if len(ranges) == 0 {
		return nil
	}
	var c class
	for bounds := range slices.Chunk(ranges, 2) {
		for i := range c {
			r := rune(i)
			if r > unicode.MaxASCII {
				r = unicode.MaxRune
			}
			c[i] = c[i] || bounds[0] <= r && r <= bounds[1]
		}
	}
	return []class{c}
}

func (c class) members() (members []byte) {
	for i := range 256 {
		if c[i] {
			members = append(members, byte(i))
		}
	}
	return members
}

// isAny reports whether the class matches every byte, as "." does. A line break is ignored, since no
// path, host or URL has one.
func (c class) isAny() bool {
	c['\n'] = true
	return len(c.members()) == len(c)
}

func (c class) meets(other class) bool {
	return slices.ContainsFunc(c.members(), func(b byte) bool { return other[b] })
}

func (c class) String() string {
	members := c.members()
	if len(members) == 1 {
		return Escape(string(members))
	}
	var out strings.Builder
	for i := 0; i < len(members); i++ {
		first := members[i]
		for i+1 < len(members) && members[i+1] == members[i]+1 {
			i++
		}
		fmt.Fprintf(&out, `\x%02x-\x%02x`, first, members[i])
	}
	return "[" + out.String() + "]"
}

// atom matches one byte of its class, or any number of such bytes if repeats is set.
type atom struct {
	class
	repeats, isLazy bool
}

type branch struct {
	atoms                []atom
	startsText, endsText bool
}

func boundsOf(node *syntax.Regexp) (least, most int) {
	switch node.Op {
	case syntax.OpStar:
		return 0, -1
	case syntax.OpPlus:
		return 1, -1
	case syntax.OpQuest:
		return 0, 1
	default:
		return node.Min, node.Max
	}
}

func branchesOf(node *syntax.Regexp) (all []branch, err error) {
	switch node.Op {
	case syntax.OpEmptyMatch, syntax.OpBeginText, syntax.OpEndText:
		return []branch{{startsText: node.Op == syntax.OpBeginText, endsText: node.Op == syntax.OpEndText}}, nil
	case syntax.OpCapture:
		return branchesOf(node.Sub[0])
	case syntax.OpConcat, syntax.OpAlternate:
		return branchesOfParts(node)
	case syntax.OpStar, syntax.OpPlus, syntax.OpQuest, syntax.OpRepeat:
		return branchesOfRepeat(node)
	default:
		var b branch
		for _, c := range classesOf(node) {
			b.atoms = append(b.atoms, atom{class: c})
		}
		if len(b.atoms) == 0 {
			return nil, errors.New(`it may not have \b, \B, the flag m or an empty class`)
		}
		return []branch{b}, nil
	}
}

func branchesOfParts(node *syntax.Regexp) (all []branch, err error) {
	for i, sub := range node.Sub {
		next, err := branchesOf(sub)
		switch {
		case err != nil:
		case i == 0 || node.Op == syntax.OpAlternate:
			all = append(all, next...)
		default:
			all, err = product(all, next)
		}
		if err != nil {
			return nil, err
		}
		if len(all) > maxBranches {
			return nil, fmt.Errorf("it has more than %d alternatives, counting each optional part", maxBranches)
		}
	}
	return all, nil
}

func product(firsts, seconds []branch) (all []branch, err error) {
	for _, a := range firsts {
		for _, b := range seconds {
			if a.endsText && len(b.atoms) > 0 || b.startsText && len(a.atoms) > 0 {
				return nil, errors.New("it may have ^ only at its start, and $ only at its end")
			}
			all = append(all, branch{slices.Concat(a.atoms, b.atoms), a.startsText || b.startsText, a.endsText || b.endsText})
		}
	}
	return all, nil
}

func branchesOfRepeat(node *syntax.Regexp) ([]branch, error) {
	const mostCopies = 64
	inner, err := branchesOf(node.Sub[0])
	least, most := boundsOf(node)
	switch {
	case err != nil:
		return nil, err
	case least == 0 && most == 1:
		if slices.ContainsFunc(inner, branch.mayBeEmpty) {
			// Go and PCRE differ in what such a group captures.
			return nil, errors.New("it may not make a part optional that can be empty anyway")
		}
		return append(inner, branch{}), nil
	case len(node.Sub[0].Sub) > 0 || len(inner[0].atoms) != 1:
		return nil, errors.New("it may repeat only single characters or classes, and no group")
	case least > mostCopies:
		return nil, fmt.Errorf("it may not ask for more than %d of a character", mostCopies)
	}
	atoms := slices.Repeat(inner[0].atoms, least)
	if most != least {
		// A bounded repeat is treated as unbounded, which can only overestimate the cost. It counts as lazy because it may
		// stop before the end of a run.
		atoms = append(atoms, atom{class: inner[0].atoms[0].class, repeats: true, isLazy: most >= 0 || node.Flags&syntax.NonGreedy != 0})
	}
	return []branch{{atoms: atoms}}, nil
}

func (b branch) mayBeEmpty() bool {
	return !slices.ContainsFunc(b.atoms, func(a atom) bool { return !a.repeats })
}

func (a atom) takesAll() bool { return a.repeats && !a.isLazy && a.isAny() }

// degree returns d such that a backtracking matcher needs at most about n^d steps for a text of length n. It counts the places
// in the branch at which the matcher may try every position of the text.
func (b branch) degree() (degree int) {
	if !b.startsText {
		degree++
	}
	scansOnce := false
	for i, a := range b.atoms {
		switch rest := b.atoms[i+1:]; {
		case !a.repeats || len(rest) == 0 && a.takesAll():
		case mayStartWith(rest, a.class):
			degree, scansOnce = degree+1, false
		default:
			// The rest can't start with a byte of this class, so it can match only after the repeat's longest run.
			scansOnce = true
		}
	}
	if scansOnce {
		degree++
	}
	return degree
}

func mayStartWith(atoms []atom, c class) bool {
	for _, a := range atoms {
		if a.meets(c) || !a.repeats {
			return a.meets(c)
		}
	}
	return false
}

// runs returns the branch's literal texts. Each atom that repeats, or matches more than one byte, ends a text and starts the
// next. A text may be empty.
func (b branch) runs() []string {
	runs := []string{""}
	for _, a := range b.atoms {
		if members := a.members(); len(members) == 1 && !a.repeats {
			runs[len(runs)-1] += string(members)
		} else {
			runs = append(runs, "")
		}
	}
	return runs
}

func (b branch) outline() (o Outline) {
	if runs := b.runs(); b.startsText {
		o.Start = runs[0]
		rest := b.atoms[len(o.Start):]
		o.IsWhole = len(rest) == 0 && b.endsText
		o.IsStart = len(rest) == 0 && !b.endsText || len(rest) == 1 && rest[0].takesAll()
	}
	for _, a := range slices.Backward(b.atoms) {
		members := strings.ToLower(string(a.members()))
		if a.isAny() {
			members = "."
		}
		if a.repeats || strings.Trim(members, members[:1]) != "" {
			break
		}
		o.Tail = members[:1] + o.Tail
	}
	o.EndsText = b.endsText
	o.IsWholeHost = b.startsText && b.endsText && len(o.Tail) == len(b.atoms)
	return o
}
