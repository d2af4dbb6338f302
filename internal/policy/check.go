package policy

import (
	"fmt"
	"regexp"
	"strings"
)

// Limits that several kinds share.
const (
	maxListed      = 24
	maxHeaderValue = 4096
)

var (
	headerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)
	printable  = regexp.MustCompile(`^[ -~]*$`)
)

// allMatch checks that a setting has at most maxListed words, and that each matches a pattern. key
// names the setting in an error.
func allMatch(key string, pattern *regexp.Regexp, words ...string) error {
	if len(words) > maxListed {
		return fmt.Errorf("%s has more than %d entries", key, maxListed)
	}
	for _, word := range words {
		if !pattern.MatchString(word) {
			return fmt.Errorf("%s: %.60q is not valid there", key, word)
		}
	}
	return nil
}

// checkHeaderName refuses an invalid header name, and the headers that only HAProxy or the relay may set.
func checkHeaderName(name string) error {
	lower := strings.ToLower(name)
	isReserved := strings.HasPrefix(lower, "x-nomad-relay") || lower == "content-length" || lower == "transfer-encoding"
	if !headerName.MatchString(name) || isReserved {
		return fmt.Errorf("%.60q is not a header that can be set", name)
	}
	return nil
}
