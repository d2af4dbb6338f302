package statustext

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// groupFrom is the number of problems of one kind from which they are printed as a group.
const groupFrom = 4

func (r *report) staleness() {
	var rows [][]string
	for _, status := range r.statuses {
		if status.Stale != "" {
			rows = append(rows, []string{sourceName(status), status.Stale, "last sync " + ago(status.LastSync)})
		}
	}
	r.section("Out of date", nil, rows)
}

// alike is a group of problems of one kind.
type alike struct {
	severity           models.Severity
	subjects, messages []string
}

func (r *report) problems(grouped bool) {
	var groups []*alike
	byKind := map[string]*alike{}
	for _, status := range r.statuses {
		for _, p := range status.Problems {
			subject := sourceName(status)
			if p.Namespace != "" || p.Service != "" {
				subject = r.label(status, p.Namespace, cmp.Or(p.Service, "*"))
			}
			kind := string(p.Severity) + cmp.Or(p.Kind, p.Message)
			if byKind[kind] == nil {
				byKind[kind] = &alike{severity: p.Severity}
				groups = append(groups, byKind[kind])
			}
			group := byKind[kind]
			group.subjects, group.messages = append(group.subjects, subject), append(group.messages, p.Message)
		}
	}
	// "error" sorts first.
	slices.SortStableFunc(groups, func(a, b *alike) int { return cmp.Compare(a.severity, b.severity) })
	var rows [][]string
	for _, g := range groups {
		shown := len(g.subjects)
		if grouped && shown >= groupFrom {
			shown = 1
		}
		for i := range shown {
			rows = append(rows, []string{string(g.severity), g.subjects[i], g.messages[i]})
		}
		if rest := g.subjects[shown:]; len(rest) > 0 {
			const named = 10
			names := strings.Join(rest[:min(len(rest), named)], ", ")
			if len(rest) > named {
				names += ", and others; --json lists all"
			}
			rows = append(rows, []string{" ", fmt.Sprintf("and %d like it", len(rest)), names})
		}
	}
	if len(rows) == 0 {
		rows = [][]string{{"none"}}
	}
	r.section("Problems", nil, rows)
}
