package options

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func parse(tags ...string) Parsed {
	parser := NewParser("haproxy")
	return parser.Parse(parser.Collect(tags), "")
}

func TestBadValuesNameTheirKey(t *testing.T) {
	for tags, want := range map[string]string{
		"domain=bücher.test":                  "xn-- form",
		"domain=http://a.test":                "without scheme or port",
		"domain=a.*.test":                     "haproxy.domain",
		"domain=a.test path=api":              "haproxy.path",
		"domain=a.test mode=tcp":              "mode=tcp does not go with",
		"timeout.server=30":                   "with a unit",
		"timeout.queue=5":                     "with a unit",
		"weight=257":                          "from 0 to 256",
		"balance=first balance=uri":           "also given as",
		"slots=1001":                          "from 1 to 1000",
		"cookie=" + strings.Repeat("x", 9000): "haproxy.cookie",
	} {
		err := parse(strings.Fields("haproxy." + strings.ReplaceAll(tags, " ", " haproxy."))...).Fault
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", tags, err, want)
		}
	}
}

func TestACarriedValueHasOneSpelling(t *testing.T) {
	if a, b := parse("haproxy.timeout.queue=90s"), parse("HAProxy.timeout_queue = 1M 30S"); a.Carried != b.Carried || a.Carried == "" {
		t.Errorf("got %q and %q", a.Carried, b.Carried)
	}
}

func TestTagsAndWarningsAreCapped(t *testing.T) {
	var tags []string
	for i := range 60_000 {
		tags = append(tags, fmt.Sprint("haproxy.unknown", i))
	}
	if got := parse(tags...); len(got.Warnings) != maxWarnings+1 || got.Fault == nil || !strings.Contains(got.Fault.Error(), "more than 1024") {
		t.Errorf("%d warnings, and the fault %v", len(got.Warnings), got.Fault)
	}
}

func TestTheManualHasTheTable(t *testing.T) {
	want := "| Key | Value | Default | Applies to | A change reloads |\n|---|---|---|---|---|\n"
	for _, option := range NewTable() {
		want += fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n", option.Key, option.Values, option.Default, option.Scope, option.Reloads)
	}
	const path = "../../docs/tags.md"
	manual := testbed.ReadFile(t, path)
	table := regexp.MustCompile(`(?m)^\| Key \| Value .*\n(\|.*\n)+`)
	if *update {
		testbed.Must(t, os.WriteFile(path, []byte(table.ReplaceAllLiteralString(manual, want)), 0o644))
	} else if table.FindString(manual) != want {
		t.Errorf("docs/tags.md is not the table: run `make golden`. It should have\n%s", want)
	}
}

var update = flag.Bool("update", false, "rewrite the manual's table")

func TestEveryOptionHasAGoldenFile(t *testing.T) {
	paths, err := filepath.Glob("../../test/testdata/golden/tags/*.cfg")
	testbed.Must(t, err)
	var tags []string
	for _, path := range paths {
		for line := range strings.Lines(testbed.ReadFile(t, path)) {
			tags = append(tags, strings.TrimPrefix(line, "# tag: "))
		}
	}
	parser := NewParser("haproxy")
	used := parser.Collect(tags)
	for _, option := range parser.Table {
		if used[option.Key] == nil {
			t.Errorf("no golden file has the tag %s", option.Key)
		}
	}
}
