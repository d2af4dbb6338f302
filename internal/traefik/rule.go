package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"go/parser"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Limits on one rule.
const (
	maxRuleSize, maxRuleDepth = 8192, 16
	// maxTerms bounds the alternatives that a rule has once its brackets are multiplied out.
	maxTerms = 256
	// maxPatternSize bounds the work of matching a HostRegexp against every host.
	maxPatternSize = 256
)

// term is one alternative of a rule.
type term struct {
	// host is empty for any host. hostPattern, if set, is a regular expression that the host must match.
	host, hostPattern string
	path              string
	exact             bool
	when              condition.Set
}

// covers reports whether t matches every request that other matches.
func (t term) covers(other term) bool {
	return t.host == other.host && t.hostPattern == "" && (t.when.IsZero() || t.when == other.when) && !t.exact && strings.HasPrefix(cmp.Or(other.path, "/"), t.path)
}

// rule is what a router matches.
type rule struct {
	terms []term
	// unsupported, if set, says why the terms match more than the rule does.
	unsupported error
}

var (
	plainPath = regexp.MustCompile(`^/[A-Za-z0-9._~@+/-]{0,254}$`)
	withPort  = regexp.MustCompile(`^[A-Za-z0-9._-]+:[0-9]+$`)
	// everyHost matches the patterns of a catch-all router, in Traefik 3 and 2.
	everyHost = regexp.MustCompile(`^(\^?\.[*+]\$?|\{\w+:\.[*+]\})$`)
	// namedPart marks a pattern of Traefik 2, which is plain text around parts such as {sub:[a-z]+}.
	namedPart = regexp.MustCompile(`\{[A-Za-z_]\w*[:}]`)
	namedHost = regexp.MustCompile("(?i)host(?:header|sni)?\\s*\\(\\s*[`'\"]?([a-z0-9*._-]+)")
	// unnamedHosts finds a negation, or a host that follows another in one matcher.
	unnamedHosts = regexp.MustCompile(`(?i)!|host\w*\s*\([^)]*,\s*[^\s)]`)
)

type ruleParser struct {
	rest  string
	tcp   bool
	depth int
	// hasPort means that some Host matcher in the rule includes a port.
	hasPort bool
	// pastLimit means that the rule exceeds a limit, so that we don't even guess at its hosts.
	pastLimit bool
	// fault ends the parsing.
	fault, unsupported error
}

// parseRule parses a router's rule, in the syntax of Traefik 2 or 3.
func parseRule(text string, tcp bool) rule {
	p := ruleParser{rest: text, tcp: tcp}
	if len(text) > maxRuleSize {
		p.exceed("it is longer than %d bytes", maxRuleSize)
	}
	terms := p.either()
	if strings.TrimSpace(p.rest) != "" {
		p.fail("it can't be read from %.30q on", p.rest)
	}
	if len(terms) == 0 && p.hasPort {
		p.unsupported = cmp.Or(p.unsupported, errors.New("a host with a port never matches: leave the port out"))
	}
	switch {
	case p.pastLimit:
		return rule{terms: []term{{}}, unsupported: p.fault}
	case p.fault != nil:
		return rule{terms: guessTerms(text), unsupported: p.fault}
	}
	return rule{terms: terms, unsupported: p.unsupported}
}

// guessTerms returns a term for each host that an unreadable rule names. If the rule names no host, or may match other hosts
// too, it returns a single term that matches everything.
func guessTerms(text string) (terms []term) {
	for _, match := range namedHost.FindAllStringSubmatch(text, maxTerms+1) {
		host, _ := options.ParseDomain(strings.ToLower(match[1]))
		terms = append(terms, term{host: host})
	}
	// Traefik parses a rule as a Go expression, so it accepts some that we can't read, such as one with a comment. It drops a
	// rule that is not valid Go, so such a rule matches no other hosts.
	_, err := parser.ParseExpr(text)
	lacksHost := func(alternative string) bool { return !namedHost.MatchString(alternative) }
	matchesOthers := err == nil && (slices.ContainsFunc(strings.Split(text, "||"), lacksHost) || unnamedHosts.MatchString(text))
	if len(terms) == 0 || len(terms) > maxTerms || matchesOthers {
		return []term{{}}
	}
	return terms
}

// asExpression returns a regular expression that matches every host that a HostRegexp pattern matches, and perhaps more.
func asExpression(pattern string) string {
	const anyHost = "^"
	if pattern == "" || len(pattern) > maxPatternSize {
		return anyHost
	}
	// A class such as \p{Latin} only looks like a named part.
	if namedPart.MatchString(pattern) && !strings.Contains(strings.ToLower(pattern), `\p{`) {
		before, after := pattern[:strings.Index(pattern, "{")], pattern[strings.LastIndex(pattern, "}")+1:]
		return "(?i)^" + regexp.QuoteMeta(before) + ".*" + regexp.QuoteMeta(after) + "$"
	}
	if _, err := regexp.Compile(pattern); err != nil {
		return anyHost
	}
	return pattern
}

func (p *ruleParser) fail(format string, args ...any) {
	p.fault, p.rest = cmp.Or(p.fault, fmt.Errorf(format, args...)), ""
}

func (p *ruleParser) exceed(format string, limit int) {
	p.pastLimit = true
	p.fail(format, limit)
}

func (p *ruleParser) skip(token string) (found bool) {
	p.rest, found = strings.CutPrefix(strings.TrimLeft(p.rest, " \t"), token)
	return found
}

// skipLines skips white space, including line breaks. A rule may continue on the next line only after an operator, an opening
// bracket or a comma.
func (p *ruleParser) skipLines() { p.rest = strings.TrimLeft(p.rest, " \t\r\n") }

func (p *ruleParser) expect(token string) {
	if !p.skip(token) {
		p.fail("%q is missing before %.30q", token, p.rest)
	}
}

func (p *ruleParser) bounded(terms []term) []term {
	if len(terms) > maxTerms {
		p.exceed("it has more than %d alternatives", maxTerms)
		return nil
	}
	return terms
}

func (p *ruleParser) either() []term {
	terms := p.both()
	for p.skip("||") {
		terms = p.bounded(append(terms, p.both()...))
	}
	return terms
}

func (p *ruleParser) both() []term {
	terms := p.operand()
	for p.skip("&&") {
		var product []term
		right := p.operand()
		for _, a := range terms {
			for _, b := range right {
				if common, exists := intersect(a, b); exists && len(product) <= maxTerms {
					var err error
					common.when, err = a.when.With(b.when.Tests()...)
					p.unsupported = cmp.Or(p.unsupported, err)
					product = append(product, common)
				}
			}
		}
		terms = p.bounded(product)
	}
	return terms
}

func intersect(a, b term) (common term, exists bool) {
	if len(b.path) > len(a.path) || b.path == a.path && b.exact {
		a, b = b, a
	}
	common = term{host: cmp.Or(a.host, b.host), hostPattern: cmp.Or(a.hostPattern, b.hostPattern), path: a.path, exact: a.exact}
	if underWildcard(b.host, a.host) {
		common.host = b.host
	}
	oneHost := a.host == "" || b.host == "" || a.host == b.host || underWildcard(a.host, b.host) || underWildcard(b.host, a.host)
	return common, oneHost && strings.HasPrefix(a.path, b.path) && (!b.exact || a.path == b.path)
}

func underWildcard(host, wildcard string) bool {
	return wildcard == route.WildcardOf(host)
}

func (p *ruleParser) operand() []term {
	p.depth++
	defer func() { p.depth-- }()
	p.skipLines()
	switch {
	case p.depth > maxRuleDepth:
		p.exceed("it is nested more than %d deep", maxRuleDepth)
		return nil
	case p.skip("!"):
		p.operand()
		return p.widen(term{}, "it has a negation: give the excepted path a router of its own")
	case p.skip("("):
		defer p.expect(")")
		return p.either()
	}
	name := p.rest[:len(p.rest)-len(strings.TrimLeftFunc(p.rest, unicode.IsLetter))]
	p.rest = p.rest[len(name):]
	p.expect("(")
	var values []string
	for more := true; more && p.fault == nil; more = p.hasNextValue() {
		values = append(values, p.quoted())
	}
	p.expect(")")
	if len(values) > 0 && !p.tcp && slices.Contains([]string{"header", "headers", "query"}, strings.ToLower(name)) {
		return p.pairs(name, values)
	}
	var terms []term
	for _, value := range values {
		terms = p.bounded(append(terms, p.matcher(name, value)...))
	}
	return terms
}

// hasNextValue skips a comma, and reports whether another value follows. The last value may have a trailing comma.
func (p *ruleParser) hasNextValue() bool {
	if !p.skip(",") {
		return false
	}
	p.skipLines()
	return !strings.HasPrefix(p.rest, ")")
}

func (p *ruleParser) quoted() string {
	p.skipLines()
	literal, err := strconv.QuotedPrefix(p.rest)
	if err != nil || literal[0] == '\'' {
		p.fail("a value in backticks is missing before %.30q", p.rest)
		return ""
	}
	p.rest = p.rest[len(literal):]
	value, _ := strconv.Unquote(literal)
	return value
}

// widen handles an unsupported matcher. It records the reason, and returns wider, which must match at least what the matcher
// does.
func (p *ruleParser) widen(wider term, format string, args ...any) []term {
	p.unsupported = cmp.Or(p.unsupported, fmt.Errorf(format, args...))
	return []term{wider}
}

func (p *ruleParser) matcher(name, value string) []term {
	switch kind := strings.ToLower(name); {
	case p.tcp && kind == "hostsni" && value == "*":
		return []term{{}}
	case !p.tcp && kind == "host" && withPort.MatchString(value):
		// Traefik strips the port from the request's host before it compares, so this value never matches.
		p.hasPort = true
		return nil
	case !p.tcp && kind == "hostregexp" && everyHost.MatchString(value):
		return []term{{}}
	case p.tcp && kind == "hostsni", !p.tcp && (kind == "host" || kind == "hostheader"):
		host, err := options.ParseDomain(strings.ToLower(value))
		if err != nil {
			p.widen(term{}, "%s(%.80q): %w", name, value, err)
			return nil
		}
		return []term{{host: host}}
	case p.tcp:
		return p.widen(term{}, "%.30s is not supported: a TCP router can have only HostSNI", name)
	case (kind == "path" || kind == "pathprefix") && plainPath.MatchString(value):
		return []term{{path: value, exact: kind == "path"}}
	case kind == "path" || kind == "pathprefix":
		return p.widen(term{path: plainStart(value)}, "%s(%.80q) is not a plain path of letters, digits and ._~@+-/: use a shorter PathPrefix", name, value)
	case kind == "pathregexp":
		return p.pathRegexp(value)
	case kind == "hostregexp":
		return p.hostRegexp(value)
	case kind == "clientip":
		return p.clientIP(value)
	case kind == "method":
		return p.conditional(name, condition.Test{Kind: condition.Method, Methods: []string{strings.ToUpper(value)}})
	}
	return p.widen(term{}, "%.30s is not supported: match by a plain value, or leave it to a policy's haproxy lines", name)
}

var plainRun = regexp.MustCompile(`^/[A-Za-z0-9_~@/-]{0,254}`)

func plainStart(path string) string { return plainRun.FindString(path) }

// anchoredStart returns a literal prefix of every path that a regular expression matches, or "" if it finds none.
func anchoredStart(pattern string) string {
	rest, anchored := strings.CutPrefix(pattern, "^")
	start := plainStart(rest)
	if !anchored || start == "" || strings.Contains(rest, "|") {
		return ""
	}
	if len(rest) > len(start) && strings.ContainsRune("?*{", rune(rest[len(start)])) {
		return start[:len(start)-1]
	}
	return start
}
