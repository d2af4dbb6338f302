package rules

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/pattern"
)

// Matches holds if an expression's value matches a pattern. RefuseTooLong must come before it.
func Matches(expression string, p *pattern.Pattern) string {
	return hasClue(expression, p) + Test(expression, "reg -- '"+p.PCRE()+"'")
}

// RefuseTooLong adds a rule that answers 414 if an expression's value is so long that matching the pattern could be slow.
func (r *Rules) RefuseTooLong(expression string, p *pattern.Pattern, when string) {
	if p.IsQuadratic() {
		r.Answer(http.StatusRequestURITooLong, when+Test(expression, fmt.Sprint("len gt ", pattern.LongestForQuadratic))+hasClue(expression, p))
	}
}

// hasClue returns a cheap condition that holds if the value contains one of the pattern's Clues. Most long values
// contain none, and so are neither matched at a high cost nor refused. The result is empty if the pattern needs no
// such test or has an empty clue.
func hasClue(expression string, p *pattern.Pattern) string {
	clues := p.Clues()
	if !p.IsQuadratic() || slices.Contains(clues, "") {
		return ""
	}
	for i, clue := range clues {
		clues[i] = pattern.Escape(clue)
	}
	return Test(expression, "reg -- '"+strings.Join(clues, "|")+"'")
}
