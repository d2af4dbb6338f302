package traefik

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func backticks(text string) string { return strings.ReplaceAll(text, "'", "`") }

func (r rule) String() string {
	var terms []string
	for _, t := range r.terms {
		terms = append(terms, t.host+t.path+map[bool]string{true: "$"}[t.exact])
	}
	return strings.Join(terms, " ")
}

func TestRules(t *testing.T) {
	for text, want := range map[string]string{
		"Host('A.test')":                                                "a.test",
		"host('a', 'b') && PATHPREFIX(\"/x\")":                          "a/x b/x",
		"HostHeader('a') || Host('b') && Path('/x')":                    "a b/x$",
		"(Host('a') || Host('b')) && (Path('/x') || PathPrefix('/y/'))": "a/x$ a/y/ b/x$ b/y/",
		"Host(\n'a',\r\n) &&\r\n  Path('/x',)":                          "a/x$",
		"PathPrefix('/a') && PathPrefix('/ab')":                         "/ab",
		"Path('/a') && PathPrefix('/ab') || Host('a') && Host('b')":     "",
	} {
		if got := parseRule(backticks(text), false); got.String() != want || got.unsupported != nil {
			t.Errorf("%s: %q (%v), want %q", text, got, got.unsupported, want)
		}
	}
}

func TestAnUnsupportedRuleIsWidened(t *testing.T) {
	for text, want := range map[string][2]string{
		"Host('a') && HeaderRegexp('X', 'y')":                {"a a", "HeaderRegexp is not"},
		"Host('a') && !Path('/x')":                           {"a", "negation"},
		"Host('a') && PathRegexp('^/admins?(/.+)*')":         {"a/admin", "no group"},
		"Host('a') && PathRegexp('^/a|(/b+)+')":              {"a", "no group"},
		"Host('a') && Path('/u/{id:[0-9]+}')":                {"a/u/", "plain path"},
		"Host('a') /**/ || HostRegexp('^b')":                 {"", "can't be read"},
		"Host('a', 'b') /**/":                                {"", "can't be read"},
		"!Host('a') /**/":                                    {"", "can't be read"},
		"Host('a')\n|| Host('b')":                            {"a b", "can't be read"},
		"Host('a') && (Path('/x') || Path('/y')":             {"a", `")" is missing`},
		"Host('a'":                                           {"a", `")" is missing`},
		strings.Repeat("(", 17) + "Host('a')":                {"", "nested"},
		strings.Repeat("Host('a') || ", 700):                 {"", "longer"},
		strings.Repeat("Host('a','a') && ", 9) + "Host('a')": {"", "alternatives"},
	} {
		if got := parseRule(backticks(text), false); got.String() != want[0] || !strings.Contains(fmt.Sprint(got.unsupported), want[1]) {
			t.Errorf("%.60s: %q (%v), want %q", text, got, got.unsupported, want)
		}
	}
}

func TestAHostRegexpOfEitherVersionKeepsToItsHosts(t *testing.T) {
	for _, pattern := range []string{`{sub:[a-z]{2}}.preview.test`, `{sub}.Preview.test`, `^[a-z]{1,5}\.preview[.]test$`, `^\p{Latin}+[.]preview[.]test$`} {
		if hosts := regexp.MustCompile(asExpression(pattern)); !hosts.MatchString("pr.preview.test") || hosts.MatchString("shop.test") {
			t.Errorf("%s gives %s", pattern, hosts)
		}
	}
}

// Whatever a rule is, its terms are few and safe in a map.
func FuzzRule(f *testing.F) {
	for _, seed := range []string{"Host('a') && (Path('/x') || !PathRegexp('^/y?'))", "HostSNI('*')", "Host(\"a\\n\")", "Path('/a b')", "((", "Host('*.a','b')"} {
		f.Add(backticks(seed), false)
	}
	safe := regexp.MustCompile(`^[a-z0-9_.*-]* [A-Za-z0-9._~@+/-]*$`)
	f.Fuzz(func(t *testing.T, text string, tcp bool) {
		got := parseRule(text, tcp)
		if len(got.terms) > maxTerms || slices.ContainsFunc(got.terms, func(each term) bool { return !safe.MatchString(each.host + " " + each.path) }) {
			t.Errorf("%q gives %q", text, got)
		}
	})
}
