package traefik

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

func TestAPatternForHeadersChoosesWhatItsExpressionMatches(t *testing.T) {
	names := []string{"X-Auth-User", "X-Auth", "x-auth-user", "Remote-User", "Remote-Groups", "My-X-Auth-User", "User", "Cookie"}
	for _, expression := range []string{`^X-Auth-`, `X-Auth`, `^X-Auth$`, `User$`, `^(Remote|X-Auth)-.*`, `(?i)^x-auth-`, `.*-User`, `^Remote-(User|Groups)$`} {
		patterns, err := parseNamePatterns(expression)
		if err != nil {
			t.Errorf("%s: %v", expression, err)
		}
		for _, name := range names {
			isChosen := slices.ContainsFunc(patterns, func(p policy.NamePattern) bool { return chooses(p, name) })
			if isChosen != regexp.MustCompile(expression).MatchString(name) {
				t.Errorf("%s as %+v gives %t for %s", expression, patterns, isChosen, name)
			}
		}
	}
}

func chooses(p policy.NamePattern, name string) bool {
	if p.AnyCase {
		p.Text, name = strings.ToLower(p.Text), strings.ToLower(name)
	}
	switch {
	case p.AtStart && p.AtEnd:
		return name == p.Text
	case p.AtStart:
		return strings.HasPrefix(name, p.Text)
	case p.AtEnd:
		return strings.HasSuffix(name, p.Text)
	}
	return strings.Contains(name, p.Text)
}

func TestAnExpressionThatIsNoShortListOfNamesIsRefused(t *testing.T) {
	for _, expression := range []string{`(a+)+$`, `^X-.*-User$`, `[a-z][a-z]`, `(`, strings.Repeat("a", 1025)} {
		if patterns, err := parseNamePatterns(expression); err == nil {
			t.Errorf("%.40s gives %+v", expression, patterns)
		}
	}
}
