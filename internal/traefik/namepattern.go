package traefik

import (
	"errors"
	"regexp/syntax"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

var errNotPlainNames = errors.New("expected a few plain names or parts of names, as in ^X-Auth- or ^(Remote|X-Auth)-.*")

// These marks stand for the parts of a regular expression that are not literal text. No header name can contain them.
const (
	atStart  = "\x01"
	atEnd    = "\x02"
	anything = "\x03"
	anyCase  = "\x04"
)

// parseNamePatterns reads a regular expression for the names of headers. It accepts only an expression that is equivalent to a
// short list of literal texts, each of which may be anchored. The expression itself never reaches HAProxy.
func parseNamePatterns(expression string) (patterns []policy.NamePattern, err error) {
	const longest = 1024
	if len(expression) > longest {
		return nil, errNotPlainNames
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, err
	}
	for _, text := range alternatives(parsed) {
		p := policy.NamePattern{AnyCase: strings.Contains(text, anyCase)}
		text = strings.ReplaceAll(text, anyCase, "")
		text, p.AtStart = strings.CutPrefix(text, atStart)
		text, p.AtEnd = strings.CutSuffix(text, atEnd)
		p.AtStart = p.AtStart && !strings.HasPrefix(text, anything)
		p.AtEnd = p.AtEnd && !strings.HasSuffix(text, anything)
		p.Text = strings.Trim(text, anything)
		if strings.ContainsAny(p.Text, atStart+atEnd+anything) {
			return nil, errNotPlainNames
		}
		patterns = append(patterns, p)
	}
	if len(patterns) == 0 {
		return nil, errNotPlainNames
	}
	return patterns, nil
}

// alternatives expands an expression into the texts that it matches, with the marks above for what is not literal. It returns
// nil if there are too many texts, or if the expression has an operator that can't be expanded.
func alternatives(e *syntax.Regexp) (texts []string) {
	const most = 24
	switch e.Op {
	case syntax.OpEmptyMatch:
		return []string{""}
	case syntax.OpLiteral:
		if e.Flags&syntax.FoldCase != 0 {
			return []string{anyCase + string(e.Rune)}
		}
		return []string{string(e.Rune)}
	case syntax.OpBeginText, syntax.OpBeginLine:
		return []string{atStart}
	case syntax.OpEndText, syntax.OpEndLine:
		return []string{atEnd}
	case syntax.OpStar, syntax.OpPlus:
		if op := e.Sub[0].Op; op == syntax.OpAnyChar || op == syntax.OpAnyCharNotNL {
			return []string{anything}
		}
	case syntax.OpCapture:
		return alternatives(e.Sub[0])
	case syntax.OpCharClass:
		for i := 0; i < len(e.Rune); i += 2 {
			for c := e.Rune[i]; c <= e.Rune[i+1] && len(texts) <= most; c++ {
				texts = append(texts, string(c))
			}
		}
	case syntax.OpAlternate:
		for _, branch := range e.Sub {
			more := alternatives(branch)
			if more == nil {
				return nil
			}
			texts = append(texts, more...)
		}
	case syntax.OpConcat:
		texts = []string{""}
		for _, part := range e.Sub {
			if texts = joinEach(texts, alternatives(part)); len(texts) > most {
				return nil
			}
		}
	default:
	}
	if len(texts) > most {
		return nil
	}
	return texts
}

func joinEach(starts, ends []string) (joined []string) {
	for _, start := range starts {
		for _, end := range ends {
			joined = append(joined, start+end)
		}
	}
	return joined
}
