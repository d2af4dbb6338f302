package configuration

import (
	"math"
	"strings"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
)

// maxKey is the longest key that errors print. It is longer than any valid key, and shorter than any ACL token.
const maxKey = 35

// fold returns a key in lower case and without "_" or "-", so that all its spellings compare equal.
func fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' {
			return -1
		}
		return unicode.ToLower(r)
	}, key)
}

// shown returns the part of a key that is safe to print. If a space or a colon is missing in the file, an ACL token can become
// part of a key.
func shown(key string) string {
	end := strings.IndexFunc(key, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-'
	})
	switch {
	case key == "<<":
		return key
	case end < 0 && key != "" && len(key) <= maxKey:
		return key
	case end > 0 && end <= maxKey:
		return key[:end] + "..."
	}
	return "(key not shown)"
}

// keySet finds keys that come twice, in any spelling.
type keySet map[string]entry

func (s keySet) add(e entry) error {
	earlier, found := s[fold(e.key)]
	makesList := earlier.isBlock && e.isBlock && (e.is("nomads") || e.is("tcp") || e.is("consuls") || e.is("aws_regions"))
	if found && !makesList {
		return e.fail("is already set on line %d", earlier.line)
	}
	s[fold(e.key)] = e
	return nil
}

// nearest returns the name that takes the fewest edits to reach from key.
func nearest(key string, names ...string) (best string, edits int) {
	key, edits = fold(key), math.MaxInt
	for _, name := range names {
		if n := suggest.Distance(key[:min(len(key), 2*maxKey)], fold(name)); n < edits {
			best, edits = name, n
		}
	}
	return best, edits
}
