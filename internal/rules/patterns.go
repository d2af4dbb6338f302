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

// RefuseTooLong answers 414 where a pattern could take too long on an expression's value.
func (r *Rules) RefuseTooLong(expression string, p *pattern.Pattern, when string) {
	if p.IsQuadratic() {
		r.Answer(http.StatusRequestURITooLong, when+Test(expression, fmt.Sprint("len gt ", pattern.LongestForQuadratic))+hasClue(expression, p))
	}
}

// hasClue is a quick test that spares most long values both a costly match and a refusal.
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
