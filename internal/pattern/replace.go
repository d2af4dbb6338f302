package pattern

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Rewrite replaces each match of a pattern, as Go's ReplaceAllString does.
type Rewrite struct {
	*Pattern
	// Converter is the regsub converter that makes this replacement in HAProxy.
	Converter string
}

var (
	reference = regexp.MustCompile(`\$(\$|\w+|\{\w+\})`)
	// plainText is what may stand in a URL.
	plainText = regexp.MustCompile(`^[A-Za-z0-9._~:/?#@!$&*+,;=%{}()\[\]-]{0,512}$`)
)

// ParseRewrite parses an expression and its replacement template, both in Go's syntax.
func ParseRewrite(expression, template string) (*Rewrite, error) {
	p, err := parse(expression)
	if anchored := parseAnchored(expression); anchored != nil && hasOneMatch(anchored) {
		p, err = anchored, nil
	}
	if err != nil {
		return nil, err
	}
	isAnchored := !slices.ContainsFunc(p.branches, func(b branch) bool { return !b.startsText })
	if !isAnchored && slices.ContainsFunc(p.branches, func(b branch) bool { return b.startsText || b.mayBeEmpty() }) {
		// For such a pattern, Go and HAProxy differ in where they look for the next match.
		return nil, errors.New("it must start with ^ in each alternative, or else in none and match no empty text")
	}
	replacement, err := p.replacement(template)
	flags := ",g"
	if isAnchored {
		flags = ""
	}
	// HAProxy's config parser turns two backslashes into one, so each is doubled.
	arguments := strings.ReplaceAll(p.PCRE(), `\`, `\\`) + `\",\"` + strings.ReplaceAll(replacement, `\`, `\\`)
	return &Rewrite{p, `regsub(\"` + arguments + `\"` + flags + `)`}, err
}

// hasOneMatch reports whether a pattern can match a text only once, because its first match leaves nothing for a second. All
// of the pattern's branches must start with ".*".
func hasOneMatch(p *Pattern) bool {
	stopsEarly := func(b branch) bool { return !b.endsText && !b.atoms[len(b.atoms)-1].takesAll() }
	return len(p.branches) == 1 || !slices.ContainsFunc(p.branches, stopsEarly)
}

func (p *Pattern) replacement(template string) (string, error) {
	const mostGroups = 9
	if !plainText.MatchString(template) {
		return "", errors.New("the replacement may hold only what a URL can, in at most 512 bytes")
	}
	if p.NumSubexp() > mostGroups {
		return "", errors.New("it has more than 9 groups that capture")
	}
	var out strings.Builder
	end := 0
	for _, at := range reference.FindAllStringIndex(template, -1) {
		out.WriteString(Escape(template[end:at[0]]))
		end = at[1]
		name := strings.Trim(template[at[0]+1:end], "{}")
		number, err := strconv.Atoi(name)
		if err != nil || name != strconv.Itoa(number) {
			number = p.SubexpIndex(name)
		}
		// As in Go, a reference to a group that does not exist inserts nothing.
		if name == "$" {
			out.WriteString(Escape("$"))
		} else if 0 <= number && number <= p.NumSubexp() {
			out.WriteString(`\` + strconv.Itoa(number))
		}
	}
	return out.String() + Escape(template[end:]), nil
}
