package section

import (
	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// IsPlaceholder reports whether a section stands in for a service that does not exist yet.
func IsPlaceholder(section haproxycfg.Section) bool {
	return section.Value("description") == record.Placeholder
}

// Placeholders gives the text of an empty backend for each name.
func (p *Printer) Placeholders(names []string, defaults string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	sections := make([]*Section, len(names))
	for i, name := range names {
		// A frontend of either mode can use an HTTP backend.
		sections[i] = &Section{ID: ID{Backends, name}, Backend: &models.Backend{Name: name, From: defaults, Description: record.Placeholder, Mode: string(plan.ModeHTTP)}}
	}
	printed, err := p.print(sections)
	texts := make([]string, len(names))
	for i, s := range sections {
		texts[i] = printed[s.ID]
	}
	return texts, err
}
