package haproxycfg

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestQuoting(t *testing.T) {
	for line, want := range map[string][]string{
		"\tuser  a\r\n":         {"user", "a"},
		`user a # comment`:      {"user", "a"},
		`a "b c"'d#e' f\ g \#h`: {"a", "b cd#e", "f g", "#h"},
		`a '\$x' "\$y" $z ""`:   {"a", `\$x`, "$y", "$z", ""},
	} {
		if got := split(line); !slices.Equal(got, want) || slices.ContainsFunc(got, HasVariable) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
	if !HasVariable(split(`"x${SECRET}"`)[0]) {
		t.Error("a variable in double quotes was taken for text")
	}
}

func TestSections(t *testing.T) {
	got := Scan("defaults base\n mode http\n\n# A comment.\ndefaults from base\ncrt-store\n load x\nbackend b from base\n")
	want := []Section{
		{Kind: "defaults", Name: "base", Lines: [][]string{{"mode", "http"}}, Text: "defaults base\n mode http\n"},
		{Kind: "defaults", From: "base", Text: "defaults from base\n"},
		{Kind: "crt-store", Lines: [][]string{{"load", "x"}}, Text: "crt-store\n load x\n"},
		{Kind: "backend", Name: "b", From: "base", Text: "backend b from base\n"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzScan(f *testing.F) {
	f.Add("userlist a\n user \"b\\\" c\" password '$6$x' # d\n")
	f.Fuzz(func(t *testing.T, text string) {
		lines := 0
		for _, section := range Scan(text) {
			if lines += 1 + len(section.Lines); slices.ContainsFunc(section.Lines, func(words []string) bool { return len(words) == 0 }) {
				t.Error("a line without words")
			}
		}
		if lines > strings.Count(text, "\n")+1 {
			t.Error("more directives than lines")
		}
	})
}
