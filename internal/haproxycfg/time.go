package haproxycfg

import (
	"strconv"
	"strings"
	"time"
)

// Milliseconds parses a time as HAProxy does, and returns it in milliseconds. A number without a unit is in milliseconds.
func Milliseconds(word string) (int64, bool) {
	if word == "" || word[0] < '0' || word[0] > '9' {
		return 0, false
	}
	if number, err := strconv.ParseInt(word, 10, 64); err == nil {
		return number, true
	}
	scale := int64(1)
	if days, inDays := strings.CutSuffix(word, "d"); inDays {
		word, scale = days+"h", 24
	}
	d, err := time.ParseDuration(word)
	return scale * d.Milliseconds(), err == nil
}
