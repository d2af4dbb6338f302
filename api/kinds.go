package api

import (
	"regexp"

	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// particular matches what differs among like problems: a quoted text, or a word with a digit, a slash or an inner dot or dash.
var particular = regexp.MustCompile(`"[^"]*"|\S*([0-9/]|\w[.-]\w)\S*`)

// keepsKind are particulars that are the cause itself: an HTTP status.
var keepsKind = regexp.MustCompile(`HTTP [0-9]{3}`)

func setKinds(problems []models.Problem) {
	for i, p := range problems {
		problems[i].Kind = edge.Digest(string(p.Severity) + keepsKind.FindString(p.Message) + particular.ReplaceAllString(p.Message, ""))
	}
}
