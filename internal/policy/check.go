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

// allMatch checks the words of the setting that is named by key.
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

// checkHeaderName refuses what is no header, or one that HAProxy or the relay must set.
func checkHeaderName(name string) error {
	lower := strings.ToLower(name)
	isReserved := strings.HasPrefix(lower, "x-nomad-relay") || lower == "content-length" || lower == "transfer-encoding"
	if !headerName.MatchString(name) || isReserved {
		return fmt.Errorf("%.60q is not a header that can be set", name)
	}
	return nil
}
