package routing

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// maxPatterns bounds the work that one namespace can cause. Past it, its patterns close all that the highest outranks.
const maxPatterns = 64

// pattern is a refused router of Traefik's that names no host, and may be meant to guard any service of its namespace.
type pattern struct {
	plan.Route
	claim *Claim
	hosts *regexp.Regexp
	// ending is what every host that it matches ends with.
	ending string
}

// takePatterns moves the routes that have a HostPattern out of their claims, and gives them by namespace.
func takePatterns(claims []Claim) map[string][]pattern {
	patterns := map[string][]pattern{}
	for i := range claims {
		claim := &claims[i]
		claim.Routes = slices.DeleteFunc(claim.Routes, func(route plan.Route) bool {
			if route.HostPattern == "" || claim.Idle {
				return route.HostPattern != ""
			}
			all, p := patterns[claim.Namespace], pattern{Route: route, claim: claim}
			if len(all) < maxPatterns {
				// The tags' reader has compiled it before.
				p.hosts, _ = regexp.Compile(route.HostPattern)
				p.ending = endingOf(route.HostPattern)
			} else if at := slices.IndexFunc(all[maxPatterns:], func(wide pattern) bool { return wide.Entrypoint == p.Entrypoint }); at >= 0 {
				all[maxPatterns+at].Priority = max(all[maxPatterns+at].Priority, p.Priority)
				return true
			} else {
				p.Path, p.Match = "", plan.MatchPrefix
			}
			patterns[claim.Namespace] = append(all, p)
			return true
		})
	}
	return patterns
}

// endingOf gives the plain text before the "$" that ends a regular expression, or "".
func endingOf(expression string) string {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil || parsed.Op != syntax.OpConcat {
		return ""
	}
	text, last := parsed.Sub[len(parsed.Sub)-2], parsed.Sub[len(parsed.Sub)-1]
	if text.Op != syntax.OpLiteral || last.Op != syntax.OpEndText {
		return ""
	}
	return strings.ToLower(string(text.Rune))
}

func (p pattern) mayMatch(host string) bool {
	if parent, isWildcard := strings.CutPrefix(host, "*"); isWildcard {
		return strings.HasSuffix(parent, p.ending) || strings.HasSuffix(p.ending, parent)
	}
	return p.hosts == nil || p.hosts.MatchString(host)
}

func (p pattern) outranks(route plan.Route) bool {
	overlaps := strings.HasPrefix(route.Path, p.Path) || strings.HasPrefix(p.Path, route.Path)
	return route.Entrypoint == p.Entrypoint && route.Refusal == "" && overlaps && p.Priority > priorityOf(route) && p.mayMatch(route.Host)
}

// spreadPatterns closes each pattern's path on the hosts where it would take requests from a route.
func (s *settlement) spreadPatterns(claims []Claim) {
	patterns, spread := takePatterns(claims), map[place]bool{}
	for _, claim := range claims {
		for _, p := range patterns[claim.Namespace] {
			for _, route := range claim.Routes {
				// A route gets its backend only once it is heard.
				if route.Backend = claim.Backend; !p.outranks(route) {
					continue
				}
				closed := p.Route
				if closed.Host, closed.HostPattern = route.Host, ""; !spread[placeOf(closed)] {
					spread[placeOf(closed)], p.claim.Routes = true, append(p.claim.Routes, closed)
				}
				if claim.Backend != p.claim.Backend {
					s.refuse(claim, fmt.Sprintf("%s%s is closed, since %s may be meant to guard it: %s", route.Host, p.Path, p.claim.Service, p.Refusal))
				}
			}
		}
	}
}
