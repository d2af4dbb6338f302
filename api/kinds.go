package api

import (
	"cmp"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// setKinds gives the same kind to problems that a reader may take as one.
func setKinds(problems []models.Problem) {
	for i, p := range problems {
		cause := p.Message
		if problem.Code(p.Code).NamesOneCause() {
			cause = p.Code
		}
		problems[i].Kind = convention.Digest(string(p.Severity) + cmp.Or(p.Kind, cause))
	}
}
