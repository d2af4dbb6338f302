// Package scanner describes the operator's part of HAProxy's configuration.
package scanner

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

var backendReference = regexp.MustCompile(convention.BackendPrefix + `[A-Za-z0-9_.-]+`)

// Surroundings describes the sections that are not ours. before is the part of all that HAProxy reads ahead of our
// sections, in the order of reading.
func Surroundings(all, before []haproxycfg.Section) plan.Surroundings {
	s := plan.Surroundings{
		Proxies: map[string]bool{}, Referenced: map[string]bool{}, Modes: map[string]plan.Mode{}, Inherited: map[string]plan.Inheritance{},
	}
	if possible := GlobalNumbers(all, "maxconn"); len(possible) > 0 {
		s.MaxConn = slices.Min(possible)
	}
	defaults := inheritAll(before)
	for name, in := range defaults {
		s.Modes[name], s.Inherited[name] = in.mode, in.inheritance()
	}
	if exist, forFrontends, spare := Rules(before); exist {
		AvoidRules(&s, spare, forFrontends)
	}
	for _, other := range all {
		if section.IsOurs(other) {
			continue
		}
		if other.IsProxy() {
			s.Proxies[other.Name] = true
		}
		for _, words := range other.Lines {
			line := strings.Join(words, " ")
			for _, name := range backendReference.FindAllString(line, -1) {
				s.Referenced[name] = true
			}
			s.RoutesByHand = s.RoutesByHand || strings.Contains(line, "set-var(txn.nomad_route)")
			s.RelaysByHand = s.RelaysByHand || words[0] == "use_backend" && strings.Contains(line, convention.RelayBackend)
		}
		s.Listeners = append(s.Listeners, listeners(other)...)
	}
	return s
}

// AvoidRules makes some of our sections inherit plain, a defaults section without rules, in place of
// the last defaults section.
// HAProxy lets either frontends or backends inherit rules, but not both. So plain goes to our backends if the rules are for
// frontends, and otherwise to our frontends. The relay always gets plain.
func AvoidRules(s *plan.Surroundings, plain string, rulesAreForFrontends bool) {
	s.Relay.Defaults = plain
	if rulesAreForFrontends {
		s.BackendDefaults = plain
	} else {
		s.FrontendDefaults = plain
	}
}

// Global gives the value of a keyword in the global sections, or "".
func Global(sections []haproxycfg.Section, keyword string) (value string) {
	for _, s := range sections {
		if s.Kind == "global" {
			value = cmp.Or(s.Value(keyword), value)
		}
	}
	return value
}

// GlobalNumbers returns the values that a numeric keyword of the global sections may have. There are several if the value
// depends on which .if blocks apply.
func GlobalNumbers(sections []haproxycfg.Section, keyword string) (possible []int) {
	for _, s := range sections {
		for words, inDoubt := range s.Directives() {
			if s.Kind != "global" || words[0] != keyword || len(words) < 2 {
				continue
			}
			if !inDoubt && !s.Conditional {
				possible = nil
			}
			if number, err := strconv.Atoi(words[1]); err == nil {
				possible = append(possible, number)
			}
		}
	}
	return possible
}

// BufferSize returns the smallest value that tune.bufsize may have, whichever .if blocks apply.
func BufferSize(sections []haproxycfg.Section) int {
	unset := haproxycfg.Section{Kind: "global", Lines: [][]string{{"tune.bufsize", strconv.Itoa(section.DefaultBufferSize)}}}
	possible := GlobalNumbers(append([]haproxycfg.Section{unset}, sections...), "tune.bufsize")
	if len(possible) == 0 {
		return section.DefaultBufferSize
	}
	return slices.Min(possible)
}
