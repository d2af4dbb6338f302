package traefik

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/pattern"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// This file has the matchers that look at more than a plain host and a plain path.

// conditional returns a term whose only condition is test. name is the matcher's name, for an error.
func (p *ruleParser) conditional(name string, test condition.Test) []term {
	when, err := condition.Set{}.With(test)
	if err != nil {
		return p.widen(term{}, "%.30s: %w", name, err)
	}
	return []term{{when: when}}
}

// pairs reads the matchers Header and Query. Their arguments are names and values, where other matchers take a list of
// alternatives. Traefik 2 spells them Headers(`a`, `b`) and Query(`a=b`, `c=d`).
func (p *ruleParser) pairs(name string, values []string) []term {
	var tests []condition.Test
	switch isQuery := strings.EqualFold(name, "query"); {
	case isQuery && strings.Contains(values[0], "="):
		for _, pair := range values {
			key, value, _ := strings.Cut(pair, "=")
			tests = append(tests, condition.Test{Kind: condition.Query, Name: key, Value: value})
		}
	case isQuery && len(values) <= 2:
		tests = append(tests, condition.Test{Kind: condition.Query, Name: values[0], Value: strings.Join(values[1:], "")})
	case !isQuery && len(values) == 2:
		tests = append(tests, condition.Test{Kind: condition.Header, Name: values[0], Value: values[1]})
	default:
		return p.widen(term{}, "%s takes a name and a value", name)
	}
	when, err := condition.Set{}.With(tests...)
	if slices.ContainsFunc(values, namedPart.MatchString) {
		err = errors.New("its value may not be a pattern")
	}
	if err != nil {
		return p.widen(term{}, "%s: %w", name, err)
	}
	return []term{{when: when}}
}

func (p *ruleParser) clientIP(value string) []term {
	network, err := options.ParseNetwork(strings.ToLower(value))
	if err != nil {
		return p.widen(term{}, "ClientIP(%.80q): %w", value, err)
	}
	return p.conditional("ClientIP", condition.Test{Kind: condition.Client, Value: network.String()})
}

// pathRegexp reads a PathRegexp. If the pattern is equivalent to some plain paths and prefixes, it returns a term for each.
// Otherwise each term has the pattern as a condition, under the literal path that the pattern starts with.
func (p *ruleParser) pathRegexp(expression string) (terms []term) {
	parsed, err := pattern.Parse(expression)
	if err != nil {
		return p.widen(term{path: anchoredStart(expression)}, "PathRegexp(%.80q): %w", expression, err)
	}
	outlines := parsed.Outlines()
	isPlain := !slices.ContainsFunc(outlines, func(o pattern.Outline) bool { return !o.IsStart && !o.IsWhole || !plainPath.MatchString(o.Start) })
	for _, o := range outlines {
		t := term{path: o.Start, exact: o.IsWhole}
		if !isPlain {
			t = p.conditional("PathRegexp", condition.Test{Kind: condition.Path, Value: expression})[0]
			t.path = plainStart(o.Start)
		}
		if !slices.Contains(terms, t) {
			terms = append(terms, t)
		}
	}
	return terms
}

// hostRegexp reads a HostRegexp. Where the pattern is equivalent to plain hosts, it returns a term for each. Otherwise the term
// has the pattern as a condition, on the wildcard of the domain that the pattern ends with. The service's namespace must be
// able to own that wildcard. If the pattern ends with no domain, the term has no host.
func (p *ruleParser) hostRegexp(value string) (terms []term) {
	expression := value
	if namedPart.MatchString(value) {
		expression = fromVersion2(value)
	}
	parsed, err := pattern.Parse(expression)
	if err != nil {
		return p.widen(term{hostPattern: value}, "HostRegexp(%.80q): %w", value, err)
	}
	tested := p.conditional("HostRegexp", condition.Test{Kind: condition.Host, Value: expression})[0]
	for _, o := range parsed.Outlines() {
		for _, host := range hostsOf(o, parsed) {
			t := tested
			if t.host = host; host == "" {
				t.hostPattern = value
			} else if o.IsWholeHost {
				t = term{host: host}
			}
			if !slices.Contains(terms, t) {
				terms = append(terms, t)
			}
		}
	}
	return terms
}

// hostsOf returns the hosts and wildcards whose requests must be tested against one alternative of a pattern. "" stands for any
// host.
func hostsOf(o pattern.Outline, p *pattern.Pattern) (hosts []string) {
	if !o.EndsText && !endsInTopLevelDomain(o.Tail) {
		return []string{""}
	}
	if p.MatchString(o.Tail) {
		hosts = append(hosts, o.Tail)
	}
	switch {
	case o.IsWholeHost:
	case !strings.HasPrefix(o.Tail, ".") && p.MatchString("a."+o.Tail):
		hosts = append(hosts, "*."+o.Tail)
	default:
		hosts = append(hosts, route.WildcardOf(o.Tail))
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool {
		parsed, err := options.ParseDomain(host)
		return err != nil || parsed != host
	})
	if len(hosts) == 0 {
		return []string{""}
	}
	return hosts
}

// endsInTopLevelDomain reports whether the literal end of a pattern looks like the end of a host name. If so, we assume that
// the pattern's "$" was merely left out, as it often is. A pattern such as "^shop", in contrast, is meant to match more text.
func endsInTopLevelDomain(tail string) bool {
	dot := strings.LastIndex(tail, ".")
	_, isPublic := publicsuffix.PublicSuffix(tail[dot+1:])
	return dot > 0 && (isPublic || slices.Contains([]string{"test", "example", "localhost", "local", "internal", "consul", "lan"}, tail[dot+1:]))
}

// variable is a part such as {sub:[a-z]{2}} in a pattern of Traefik 2.
var variable = regexp.MustCompile(`\{[A-Za-z_]\w*(?::((?:[^{}]|\{[^{}]*\})*))?\}`)

// fromVersion2 translates a host pattern of Traefik 2, which is plain text around its variables.
func fromVersion2(template string) string {
	expression, end := "^", 0
	for _, at := range variable.FindAllStringSubmatchIndex(template, -1) {
		part := "[^.]+"
		if at[2] >= 0 {
			part = template[at[2]:at[3]]
		}
		expression, end = expression+regexp.QuoteMeta(strings.ToLower(template[end:at[0]]))+"(?:"+part+")", at[1]
	}
	return expression + regexp.QuoteMeta(strings.ToLower(template[end:])) + "$"
}
