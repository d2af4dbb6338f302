// Package scanner describes the operator's part of HAProxy's configuration.
package scanner

import (
	"cmp"
	"fmt"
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

// Surroundings describes the sections that are not ours. before holds those of
// them that HAProxy reads ahead of ours, in that order.
func Surroundings(all, before []haproxycfg.Section) plan.Surroundings {
	s := plan.Surroundings{
		Proxies: map[string]bool{}, Referenced: map[string]bool{}, Modes: map[string]plan.Mode{}, Inherited: map[string]plan.Inheritance{},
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

// AvoidRules gives a defaults section without rules to the sections that can't have the last one's.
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

// GlobalNumbers gives each value that a keyword in the global sections may have, whichever .if blocks apply.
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

// BufferSize gives the least that tune.bufsize may be, whichever .if blocks apply.
func BufferSize(sections []haproxycfg.Section) int {
	const haproxysDefault = 16384
	unset := haproxycfg.Section{Kind: "global", Lines: [][]string{{"tune.bufsize", strconv.Itoa(haproxysDefault)}}}
	possible := GlobalNumbers(append([]haproxycfg.Section{unset}, sections...), "tune.bufsize")
	if len(possible) == 0 {
		return haproxysDefault
	}
	return slices.Min(possible)
}

// Advise tells which lines would bound HAProxy's old workers, and keep idle connections open.
func Advise(sections []haproxycfg.Section) []plan.Advice {
	return append(adviseOnWorkers(sections), adviseOnIdleTime(sections)...)
}

func adviseOnIdleTime(sections []haproxycfg.Section) []plan.Advice {
	timeouts := inheritAll(sections)[""].timeouts
	if timeouts["tunnel"] != "" || timeouts["client"]+timeouts["server"] == "" {
		return nil
	}
	return []plan.Advice{{
		Subject: "idle connections",
		Detail: fmt.Sprintf("WebSockets, gRPC streams and database sessions end when they are idle for `timeout client %s` or `timeout server %s`",
			timeouts["client"], timeouts["server"]),
		Fix: "add `timeout tunnel 1h` to the defaults section, or tag the service haproxy.timeout.tunnel=1h; a gRPC stream needs haproxy.timeout.server=1h",
	}}
}

func adviseOnWorkers(sections []haproxycfg.Section) []plan.Advice {
	var missing []string
	for _, line := range []string{convention.MaxOldWorkers, convention.MaxOldWorkerAge} {
		if keyword, _, _ := strings.Cut(line, " "); Global(sections, keyword) == "" {
			missing = append(missing, "`"+line+"`")
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return []plan.Advice{{
		Subject: "old workers", Detail: "each reload leaves a worker for as long as it has a WebSocket or another open connection, without a bound",
		Fix: "add " + strings.Join(missing, " and ") + " to the global section",
	}}
}
