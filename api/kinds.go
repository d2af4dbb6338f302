package api

import (
	"cmp"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// setKinds gives each problem that has no kind of its own that of its code.
func setKinds(problems []models.Problem) {
	for i, p := range problems {
		// A host's own Provider may give problems without a code. Each of those is then a kind by itself.
		problems[i].Kind = convention.Digest(string(p.Severity) + cmp.Or(p.Kind, p.Code, p.Message))
	}
}
