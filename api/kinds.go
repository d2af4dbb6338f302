package api

import (
	"cmp"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// setKinds sets each problem's Kind. Problems with the same severity and cause get the same Kind, so that a client can group
// them.
func setKinds(problems []models.Problem) {
	for i, p := range problems {
		cause := p.Message
		if problem.Code(p.Code).NamesOneCause() {
			cause = p.Code
		}
		problems[i].Kind = convention.Digest(string(p.Severity) + cmp.Or(p.Kind, cause))
	}
}
