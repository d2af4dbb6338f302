// Package scanner describes the operator's part of HAProxy's configuration.
package scanner

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

var backendReference = regexp.MustCompile(convention.BackendPrefix + `[A-Za-z0-9_.-]+`)

// Surroundings describes the sections that are not ours. before holds those of
// them that HAProxy reads ahead of ours, in that order.
func Surroundings(all, before []haproxycfg.Section) plan.Surroundings {
	s := plan.Surroundings{Proxies: map[string]bool{}, Referenced: map[string]bool{}, Modes: modes(before)}
	for _, other := range all {
		if section.IsOurs(other) {
			continue
		}
		if other.IsProxy() {
			s.Proxies[other.Name] = true
		}
		for _, words := range other.Lines {
			for _, name := range backendReference.FindAllString(strings.Join(words, " "), -1) {
				s.Referenced[name] = true
			}
		}
		s.Listeners = append(s.Listeners, listeners(other)...)
	}
	return s
}

func modes(sections []haproxycfg.Section) map[string]plan.Mode {
	modes := map[string]plan.Mode{"": plan.ModeTCP}
	for _, defaults := range sections {
		if defaults.Kind != "defaults" {
			continue
		}
		mode := plan.ModeTCP
		if defaults.From != "" {
			mode = cmp.Or(modes[defaults.From], mode)
		}
		mode = cmp.Or(plan.Mode(defaults.Value("mode")), mode)
		modes[defaults.Name], modes[""] = mode, mode
	}
	return modes
}
