package options

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
)

// meantKey recognises a tag whose prefix is a misspelling of ours, as in "haprxy.domain" or "haproxy_domain". It returns the
// key that was probably meant, or "" if the tag does not look like ours.
func (p *Parser) meantKey(typed string) string {
	const shortest = 5
	if len(typed) > 64 {
		return ""
	}
	typed, ours := withDots(typed), withDots(p.prefix)
	if rest, found := strings.CutPrefix(typed, ours+"."); found {
		return p.keyLike(rest)
	}
	if rest, found := strings.CutPrefix(lettersAndDigits(typed), lettersAndDigits(ours)); found && len(ours) >= shortest && rest != "" && rest[0] > '9' {
		return p.keyLike(rest)
	}
	prefix, rest, _ := strings.Cut(typed, ".")
	// A prefix that differs only by a number, such as "haproxy2", more likely belongs to a second installation than to a typo.
	numbered := strings.TrimRight(prefix, "0123456789") == strings.TrimRight(ours, "0123456789")
	if !numbered && len(ours) >= shortest && isSlipOf(prefix, ours) {
		return p.keyLike(rest)
	}
	return ""
}

// isSlipOf reports whether typed is a likely typo of meant. One edit always counts. Two edits count only if the first letter is
// right, so that "proxy" is not taken for "haproxy".
func isSlipOf(typed, meant string) bool {
	if typed == "" || max(len(typed)-len(meant), len(meant)-len(typed)) > 2 {
		return false
	}
	distance := suggest.Distance(typed, meant)
	return distance <= 1 || distance == 2 && typed[0] == meant[0]
}

func lettersAndDigits(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, text)
}

// keyLike returns the key that word spells, or the restricting key that it nearly spells, or "". The whole word must match,
// because a longer word such as "internal.domain" may hold the prefix of a second installation.
func (p *Parser) keyLike(word string) string {
	if key := p.spellings[word]; key != "" {
		return key
	}
	if word == "auth" {
		return "policies"
	}
	for i := range p.Table {
		if o := &p.Table[i]; o.FailsClosed && min(suggest.Distance(word, o.Key), suggest.Distance(word, cmp.Or(o.Alias, o.Key))) <= 1 {
			return o.Key
		}
	}
	return ""
}

// mayRestrict reports whether an unknown key was probably meant to keep clients out.
func (p *Parser) mayRestrict(key string) bool {
	first, _, _ := strings.Cut(key[:min(len(key), 64)], ".")
	for _, guess := range []string{"auth", "middleware", "allow", "whitelist", "deny", "acl", "polic", "entry", "private", "internal", "match"} {
		if strings.Contains(strings.ReplaceAll(key[:min(len(key), 64)], ".", ""), guess) {
			return true
		}
	}
	return slices.ContainsFunc(p.Table, func(o Option) bool {
		return o.FailsClosed && min(suggest.Distance(first, o.Key), suggest.Distance(first, cmp.Or(o.Alias, o.Key))) <= 2
	})
}

// AsksForRoutes reports whether some key makes a route, whatever its value.
func (r Raw) AsksForRoutes() bool {
	return r["domain"] != nil || r["path"] != nil || r["route"] != nil || r["sni"] != nil
}

// HasConditions reports whether some key is one of match.*, whatever its value.
func (r Raw) HasConditions() bool {
	return r["match.header"] != nil || r["match.cookie"] != nil || r["match.query"] != nil || r["match.method"] != nil
}
