package section

import (
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// HAProxy 3.4 makes a backend at run time from a named defaults section. A template
// is such a section with the lines of our backends. The path of a check differs
// from service to service, so it comes from a map.
const (
	// TemplatePrefix starts the name of each template.
	TemplatePrefix = "nomad-template-"
	// CheckPathsMap has no file. It gives the check's path by the name of a backend made at run time.
	CheckPathsMap = "virt@nomad-check-paths"
)

// TemplateSettings leaves out the settings that a template does not fix.
func TemplateSettings(settings plan.Settings) plan.Settings {
	settings.MaxConn, settings.Check.Interval, settings.Check.Path, settings.ForceMode = 0, 0, "", true
	return settings
}

// Template gives the lines that a backend with these settings adds to its defaults section.
func (p *Printer) Template(settings plan.Settings) (string, error) {
	s := Backend(&plan.Backend{Name: TemplatePrefix, Settings: TemplateSettings(settings)})
	s.Backend.From, s.Backend.Description, s.Backend.DefaultServer = "", "", nil
	for _, rule := range s.Checks {
		if rule.Type == "send" {
			rule.URI, rule.URILogFormat = "", "%[be_name,map("+CheckPathsMap+")]"
		}
	}
	printed, err := p.print([]*Section{s})
	_, lines, _ := strings.Cut(printed[s.ID], "\n")
	return lines, err
}
