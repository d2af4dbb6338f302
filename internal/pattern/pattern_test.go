package pattern_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/pattern"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestOnlyPatternsOfBoundedCostAreTaken(t *testing.T) {
	for expression, want := range map[string]string{
		`^/api/v[0-9]+/[^/]+/x$`:                   "linear",
		`\.(png|jpe?g|css)$`:                       "linear",
		`^https://(.*)/.well-known/(card|cal)dav`:  "linear",
		`https://(.*)/.well-known/(?:card|cal)dav`: "quadratic",
		`.*\.php`:                      "linear",
		`.*a)(b`:                       "unexpected )",
		`^/(.*)/(.*)x`:                 "quadratic",
		`^/.*a.*b.*c`:                  "could take too long",
		`^(a+)+$`:                      "no group",
		`^(a|aa)*$`:                    "no group",
		`^a?a?a?a?a?a?a?a?aaaaaaaa$`:   "alternatives",
		`^(a*)?b`:                      "can be empty",
		`a\b`:                          `\b`,
		`a$b`:                          "only at its end",
		`^/é`:                          "ASCII",
		`^/\pL`:                        "ASCII",
		`(`:                            "missing closing",
		"^" + strings.Repeat("a", 600): "longer than",
		`.*(` + strings.Repeat("a", 200) + `|b)c+d`: "could take too long",
	} {
		got := "linear"
		if p, err := pattern.Parse(expression); err != nil {
			got = err.Error()
		} else if p.IsQuadratic() {
			got = "quadratic"
		}
		if !strings.Contains(got, want) {
			t.Errorf("%.60s: %s, want %s", expression, got, want)
		}
	}
}

func TestAPatternMeansTheSameToHAProxy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	var part func(depth int) string
	part = func(depth int) (text string) {
		for range 1 + random.IntN(3) {
			if depth > 0 && random.IntN(3) == 0 {
				text += pick("(", "(", "(?:", "(?i:") + part(depth-1) + pick("", "|", "|"+part(depth-1), "|"+part(depth-1)) + ")" + pick("", "", "?", "??")
			} else {
				text += pick("a", "b", "/", "ab", `\.`, ".", "[^/]", "[a-b]", `\d`, `\w`, "A", `\$`, "-") + pick("", "", "", "*", "+", "?", "*?", "+?", "{2}", "{1,2}")
			}
		}
		return text
	}
	type sample struct {
		*pattern.Rewrite
		expression, template string
	}
	var samples []sample
	h, listener := testbed.NewHAProxy(t), testbed.Loopback(testbed.Port(t))
	config := "global\n  maxconn 50\ndefaults\n  mode http\n  timeout client 9s\n  timeout server 9s\n  timeout connect 9s\nfrontend all\n  bind " + listener + "\n  http-request set-var(txn.path) path\n  http-request set-var(txn.host) req.hdr(host)\n"
	for len(samples) < 300 {
		expression, template := pick("^", "^/", "^/", "")+part(2)+pick("", "$"), pick("x$1", "${1}-$2", "$0#$$&", "/${2}y$1z", "")
		rewrite, err := pattern.ParseRewrite(expression, template)
		if err != nil {
			continue
		}
		isThis := fmt.Sprintf("if { var(txn.host) -m str p%d }", len(samples))
		config += fmt.Sprintf("  http-request set-var(txn.result) path,%s %s { path -m reg -- '%s' }\n", rewrite.Converter, isThis, rewrite.PCRE())
		samples = append(samples, sample{rewrite, expression, template})
	}
	testbed.WriteFile(t, h.ConfigFile, config+"  http-request return status 404 if !{ var(txn.result) -m found }\n"+
		"  http-request return status 200 content-type text/plain lf-string <%[var(txn.result)]>\n")
	h.Start()

	client, matched := rig.KeptConnection(nil), 0
	for i, s := range samples {
		// The original expression is the measure, since ParseRewrite may have anchored it.
		original := regexp.MustCompile(s.expression)
		for range 30 {
			path := "/"
			for range random.IntN(7) {
				path += pick("a", "a", "b", "/", ".", "A", "1", "$", "-", "ab")
			}
			want := ""
			if original.MatchString(path) {
				want, matched = "<"+original.ReplaceAllString(path, s.template)+">", matched+1
			}
			if got := rig.Send(client, "http://"+listener+path, fmt.Sprint("p", i), nil); got.Err != nil || got.Body != want {
				t.Fatalf("%s to %q on %s: HAProxy gives %s, and Go %q", s.expression, s.template, path, got, want)
			}
		}
	}
	if matched < 1000 {
		t.Errorf("only %d paths have matched", matched)
	}
}
