package routing

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// maxPatterns bounds the patterns of one namespace, and so the work that it can cause. Further patterns are merged into one
// pattern for each entrypoint, which matches every host and path, and has the highest of their priorities.
const maxPatterns = 64

// pattern is a refused Traefik router that has a regular expression in place of a host. It may have been meant to guard any
// service of its namespace, so the routes that it outranks are closed.
type pattern struct {
	route.Entry
	claim *Claim
	// hosts is nil in a pattern that stands for all those past maxPatterns.
	hosts *regexp.Regexp
	// ending is a suffix that all matching hosts have. It may be empty.
	ending string
}

// takePatterns removes the entries that have a HostPattern from their claims. It returns them by namespace, except those of
// idle claims.
func takePatterns(claims []Claim) map[string][]pattern {
	patterns := map[string][]pattern{}
	hasPattern := func(e route.Entry) bool { return e.HostPattern != "" }
	for i := range claims {
		claim := &claims[i]
		for _, e := range claim.Entries {
			if hasPattern(e) && !claim.Idle {
				patterns[claim.Namespace] = addPattern(patterns[claim.Namespace], pattern{Entry: e, claim: claim})
			}
		}
		claim.Entries = slices.DeleteFunc(claim.Entries, hasPattern)
	}
	return patterns
}

func addPattern(all []pattern, p pattern) []pattern {
	if len(all) < maxPatterns {
		// Package traefik has checked that the expression compiles.
		p.hosts, _ = regexp.Compile(p.HostPattern)
		p.ending = endingOf(p.HostPattern)
		return append(all, p)
	}
	// Each entrypoint gets one more pattern, which matches every host and path.
	if at := slices.IndexFunc(all[maxPatterns:], func(wide pattern) bool { return wide.Entrypoint == p.Entrypoint }); at >= 0 {
		all[maxPatterns+at].Priority = max(all[maxPatterns+at].Priority, p.Priority)
		return all
	}
	p.Path, p.Match = "", plan.MatchPrefix
	return append(all, p)
}

// endingOf returns the literal text before the "$" that ends a regular expression, or "" if there is none.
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

func (p pattern) outranks(e route.Entry) bool {
	overlaps := strings.HasPrefix(e.Path, p.Path) || strings.HasPrefix(p.Path, e.Path)
	return e.Entrypoint == p.Entrypoint && e.Closed == nil && overlaps && p.Priority > priorityOf(e) && p.mayMatch(e.Host)
}

// spreadPatterns turns patterns into closed entries. A pattern's path is closed on each host of its namespace where the
// pattern outranks an open route.
func (s *settlement) spreadPatterns(claims []Claim) {
	patterns, isSpread := takePatterns(claims), map[route.Key]bool{}
	for _, claim := range claims {
		for _, p := range patterns[claim.Namespace] {
			for _, e := range claim.Entries {
				// priorityOf needs the backend, which addClaim has yet to set.
				e.Backend = claim.Backend
				if !p.outranks(e) {
					continue
				}
				closed := p.Entry
				closed.Host, closed.HostPattern = e.Host, ""
				if granted, _ := s.hosts.grant(e.Key); len(granted) > len(closed.Path) {
					// The rest of the host may be another namespace's.
					closed.Path, closed.Match = granted, plan.MatchSegments
				}
				if !isSpread[closed.Key] {
					isSpread[closed.Key] = true
					p.claim.Entries = append(p.claim.Entries, closed)
				}
				if claim.Backend != p.claim.Backend {
					text := fmt.Sprintf("%s is closed, since %s may be meant to guard it: %s", closed.Key, p.claim.Service, p.Closed.Text)
					s.refuse(&claim, closed.Key, route.Reason{Code: problem.RouteGuarded, Text: text})
				}
			}
		}
	}
}
