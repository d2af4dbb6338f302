package statustext

import (
	"cmp"
	"io"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// WriteExplanations prints each explanation of a request: its verdict, and then its steps.
func WriteExplanations(w io.Writer, explanations []models.Explanation) error {
	var p printer
	for _, explanation := range explanations {
		title := "Not served"
		if explanation.Served {
			title = "Served"
		}
		var rows [][]string
		for _, step := range explanation.Steps {
			mark := " "
			if step.Fails {
				mark = "FAIL"
			}
			rows = append(rows, []string{mark, step.Subject, step.Detail})
		}
		p.section(cmp.Or(explanation.Verdict, title), nil, rows)
	}
	return p.writeTo(w)
}
