package scanner

import (
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

func TestBufferSizeHoldsWhicheverBranchApplies(t *testing.T) {
	for lines, want := range map[string]int{
		"":                                      16384,
		"tune.bufsize 4096\ntune.bufsize 32768": 32768,
		".if defined(A)\ntune.bufsize 32768\n.endif":                           16384,
		".if defined(A)\ntune.bufsize 4096\n.else\ntune.bufsize 32768\n.endif": 4096,
	} {
		if got := BufferSize(haproxycfg.Scan("global\n" + lines + "\n")); got != want {
			t.Errorf("%q gives %d, want %d", lines, got, want)
		}
	}
}

func TestAWarningQuotesAKeywordAsTyped(t *testing.T) {
	sections := haproxycfg.Scan("defaults\n  \"$EXTRA\" 1\n")
	if got := Surroundings(sections, sections).Inherited[""].Warnings; len(got) != 1 || !strings.HasPrefix(got[0], `"$EXTRA"`) {
		t.Errorf("the warnings are %q", got)
	}
}
