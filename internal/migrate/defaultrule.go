package migrate

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"text/template"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

const traefiksDefaultRule = "Host(`{{ normalize .Name }}`)"

// defaultRule is the template for the rule of a router that has none.
type defaultRule struct{ *template.Template }

// parseDefaultRule parses the template of a default rule. It supports only those of Traefik's template functions that are
// commonly applied to a service's name.
func parseDefaultRule(text string) (*defaultRule, error) {
	parsed, err := template.New("defaultRule").Funcs(template.FuncMap{
		"normalize": normalize, "lower": strings.ToLower, "upper": strings.ToUpper, "trim": strings.TrimSpace,
		"replace":    func(from, to, text string) string { return strings.ReplaceAll(text, from, to) },
		"trimPrefix": func(prefix, text string) string { return strings.TrimPrefix(text, prefix) },
		"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
		"default":    func(fallback, text string) string { return cmp.Or(text, fallback) },
		"coalesce":   cmp.Or[string],
	}).Parse(text)
	return &defaultRule{parsed}, err
}

// normalize joins the runs of letters and digits with hyphens, as Traefik does to a name.
func normalize(name string) string {
	return strings.Join(strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) }), "-")
}

// ruleFor returns the default rule for a service with these tags, or "" if the template is not known or fails.
func (d *defaultRule) ruleFor(service string, tags []string) string {
	if d == nil {
		return ""
	}
	data := struct {
		Name   string
		Labels map[string]string
	}{service, map[string]string{}}
	for _, tag := range tags {
		if key, value, _ := strings.Cut(tag, "="); strings.HasPrefix(key, "traefik.") {
			data.Labels[key] = value
		}
	}
	var rule strings.Builder
	if d.Execute(&rule, data) != nil {
		return ""
	}
	return rule.String()
}

// hosts converts the rule to values for default_host. It returns nil unless the rule consists only of hosts that contain the
// service's name.
func (d *defaultRule) hosts() []string {
	const sampleName = "zzsamplezz"
	return hostTemplates(d.ruleFor(sampleName, nil), sampleName)
}

// hostTemplates converts the hosts in one service's rule to values for default_host, with {service} in place of the service's
// name. It returns nil if the rule can't be expressed in that way.
func hostTemplates(rule, service string) (templates []string) {
	matches, isSupported := traefik.Matches(rule, false)
	for _, match := range matches {
		labels := strings.Split(match.Host, ".")
		at := slices.Index(labels, service)
		if at < 0 {
			at = slices.IndexFunc(labels, func(label string) bool { return strings.Contains(label, service) })
		}
		if !isSupported || at < 0 || match.Path != "" || !match.When.IsZero() {
			return nil
		}
		labels[at] = strings.Replace(labels[at], service, "{service}", 1)
		templates = append(templates, strings.Join(labels, "."))
	}
	return templates
}

func (m *migration) readDefaultRule(p *provider) {
	text := m.text(p.key + ".defaultrule")
	if text == "" && m.running != nil && !p.isInFiles {
		return
	}
	rule, err := parseDefaultRule(cmp.Or(text, traefiksDefaultRule))
	if err == nil {
		p.defaultRule = rule
	}
	if p.defaultRule.hosts() == nil {
		m.block("The default rule %q is more than hosts with the service's name in them, so it is not carried over. Give each service a rule, or set default_host.", text)
	}
}

// chooseDefaultHosts returns the default_host values that fit the most routers without a rule. A choice is needed because our
// entrypoint has a single default_host setting, while Traefik has a default rule for each provider.
func (m *migration) chooseDefaultHosts() []string {
	const separator = " "
	votes := map[string]int{}
	vote := func(templates []string) {
		if len(templates) > 0 {
			votes[strings.Join(templates, separator)]++
		}
	}
	for _, p := range []*provider{m.nomad, m.consul} {
		if p.isOn {
			vote(p.defaultRule.hosts())
		}
	}
	for _, s := range m.services {
		for _, r := range s.theirs {
			if r.hasDefaultRule && (m.running != nil || s.provider.defaultRule.hosts() != nil) {
				vote(hostTemplates(r.Rule, strings.ToLower(normalize(s.Name))))
			}
		}
	}
	if len(votes) == 0 {
		if m.running != nil && !m.nomad.isInFiles && !m.consul.isInFiles {
			m.assume("Traefik has no default rule that matters, since no router uses one now. A new service needs a rule, or the entrypoints a default_host.")
		}
		return nil
	}
	chosen := slices.MaxFunc(slices.Sorted(maps.Keys(votes)), func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
	for _, p := range []*provider{m.nomad, m.consul} {
		if own := strings.Join(p.defaultRule.hosts(), separator); p.isOn && own != "" && own != chosen {
			m.note("The default rule of Traefik's provider %s is not carried over, since an entrypoint has one default_host for both providers.", p.name)
		}
	}
	return strings.Split(chosen, separator)
}
