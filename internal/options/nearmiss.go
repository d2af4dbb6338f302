package options

import (
	"cmp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
)

// meantKey gives the key of a tag whose prefix is ours with a slip, as in "haprxy.domain" or "haproxy_domain", or "".
func (p *Parser) meantKey(typed string) string {
	const shortest = 5
	if len(typed) > 64 {
		return ""
	}
	typed, ours := withDots(typed), withDots(p.prefix)
	if rest, found := strings.CutPrefix(typed, ours+"."); found {
		return p.spellings[rest]
	}
	prefix, rest, _ := strings.Cut(typed, ".")
	// "haproxy2" is rather the prefix of a second installation.
	numbered := strings.TrimRight(prefix, "0123456789") == strings.TrimRight(ours, "0123456789")
	if key := p.spellings[rest]; key != "" && !numbered && len(ours) >= shortest && suggest.Distance(prefix, ours) <= 2 {
		return key
	}
	return ""
}

// mayRestrict reports whether an unknown key was probably meant to keep clients out.
func (p *Parser) mayRestrict(key string) bool {
	first, _, _ := strings.Cut(key[:min(len(key), 64)], ".")
	for _, guess := range []string{"auth", "middleware", "allow", "whitelist", "deny", "acl", "polic", "entry", "private", "internal"} {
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
