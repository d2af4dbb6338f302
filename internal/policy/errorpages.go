package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	native "github.com/haproxytech/client-native/v5/models"
)

// MaxPageSize is the size limit of an error page. A reply that HAProxy makes itself must fit in one buffer with its headers,
// and this limit leaves room for them in a buffer of the default size.
const MaxPageSize = 12 << 10

// ErrorPages holds the HTML for statuses that HAProxy itself gives. An app's own replies pass unchanged. The pages are written into
// the config, so that no Target needs a way to store files.
type ErrorPages map[int][]byte

// Check implements Kind.
func (e ErrorPages) Check() error {
	known := []int{400, 401, 403, 404, 405, 408, 410, 413, 429, 500, 502, 503, 504}
	for _, status := range slices.Sorted(maps.Keys(e)) {
		if !slices.Contains(known, status) {
			return fmt.Errorf("error_pages: %d is none of the statuses that HAProxy gives, which are %v", status, known)
		}
		if size := len(e[status]); size == 0 || size > MaxPageSize {
			return fmt.Errorf("error_pages: the page for %d has %d bytes, and may have 1 to %d", status, size, MaxPageSize)
		}
	}
	return nil
}

// Traits implements Kind.
func (e ErrorPages) Traits() Traits {
	summary := fmt.Sprint("pages for ", slices.Sorted(maps.Keys(e)))
	return Traits{Key: "error_pages", Summary: strings.NewReplacer("[", "", "]", "").Replace(summary), Effect: ChangesReply, Public: true, SectionWide: true}
}

// Render implements Kind. A section can have only one page for each status, so the first policy with a page for a status wins.
func (e ErrorPages) Render(b *Builder) {
	for _, status := range slices.Sorted(maps.Keys(e)) {
		isTaken := slices.ContainsFunc(b.Needs.ErrorPages, func(page *native.HTTPErrorRule) bool { return page.Status == int64(status) })
		if b.Retired || isTaken {
			continue
		}
		b.Needs.ErrorPages = append(b.Needs.ErrorPages, &native.HTTPErrorRule{
			Index: new(int64(len(b.Needs.ErrorPages))), Type: "status", Status: int64(status),
			ReturnContentType: new(asWord([]byte("text/html; charset=utf-8"))), ReturnContentFormat: "string", ReturnContent: asWord(e[status]),
		})
	}
}

// asWord escapes any bytes so that they form a single word of a config line.
func asWord(content []byte) string {
	var word strings.Builder
	for _, c := range content {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("<>/=.,:;-_()!", c) >= 0 {
			word.WriteByte(c)
		} else {
			fmt.Fprintf(&word, `\x%02x`, c)
		}
	}
	return word.String()
}
