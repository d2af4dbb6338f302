package explain

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
)

func TestAQueryIsReadAsHAProxyReadsIt(t *testing.T) {
	for query, want := range map[string]bool{"do=edit": true, "x;%64o=%65dit": true, "x=1%26do=edit": true, "do=edits": false, "undo=edit": false} {
		r, err := parse("http://wiki.test/?" + query)
		if got := r.meets(condition.Test{Kind: condition.Query, Name: "do", Value: "edit"}); got != want || err != nil {
			t.Errorf("%s: got %t (%v)", query, got, err)
		}
	}
}
