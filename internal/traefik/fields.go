package traefik

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// fields are the keys of one router, service or middleware, in lower case. Reading a key removes it, so the keys that are left
// at the end are those that we don't support.
type fields struct {
	values map[string]string
	fault  error
}

func newFields(values map[string]string) *fields { return &fields{values: maps.Clone(values)} }

func (f *fields) fail(format string, args ...any) {
	f.fault = cmp.Or(f.fault, fmt.Errorf(format, args...))
}

// take removes a key and returns its value. Unlike text, it allows line breaks.
func (f *fields) take(key string) string {
	value := f.values[key]
	delete(f.values, key)
	return value
}

func (f *fields) text(key string) string { return f.oneLine(key, f.take(key)) }

func (f *fields) oneLine(key, value string) string {
	if strings.ContainsAny(value, "\r\n\x00") {
		f.fail("%.80q holds a line break", key)
		return ""
	}
	return value
}

func (f *fields) list(key string) (items []string) {
	for item := range strings.SplitSeq(f.take(key), ",") {
		if item = f.oneLine(key, strings.TrimSpace(item)); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func parsed[T any](f *fields, key, expected string, parse func(string) (T, error)) (value T) {
	text, given := f.values[key]
	delete(f.values, key)
	if !given {
		return value
	}
	value, err := parse(strings.ToLower(text))
	if err != nil {
		f.fail("%s=%.40q: expected %s", key, text, expected)
	}
	return value
}

func (f *fields) flag(key string) bool { return parsed(f, key, "true or false", strconv.ParseBool) }

func (f *fields) number(key string, least, most int) int {
	return parsed(f, key, fmt.Sprintf("a whole number from %d to %d", least, most), func(text string) (int, error) { return options.ParseInt(text, least, most) })
}

// duration reads a time. A bare number means seconds, as it does in Traefik.
func (f *fields) duration(key string) time.Duration {
	return parsed(f, key, "a time such as 10s", func(text string) (time.Duration, error) {
		if _, err := strconv.Atoi(text); err == nil {
			text += "s"
		}
		return options.ParseDuration(text, 0, 24*time.Hour)
	})
}

// under removes the keys that start with prefix, and returns them, less the prefix, with their values.
func (f *fields) under(prefix string) map[string]string {
	var found map[string]string
	for key := range f.values {
		if rest, has := strings.CutPrefix(key, prefix); has {
			if found == nil {
				found = map[string]string{}
			}
			found[rest] = f.take(key)
		}
	}
	return found
}

// only accepts a key if its value is one of the harmless ones. With any other value the key is left over, and err reports
// it.
func (f *fields) only(key string, harmless ...string) {
	if slices.Contains(harmless, strings.ToLower(f.values[key])) {
		delete(f.values, key)
	}
}

// err returns an error for the first bad value, or else for a key that nothing has read. It returns nil if there is neither.
func (f *fields) err() error {
	if f.fault != nil || len(f.values) == 0 {
		return f.fault
	}
	key := slices.Min(slices.Collect(maps.Keys(f.values)))
	return fmt.Errorf("%.80q is not supported: %s", key, adviceOn(key))
}

func adviceOn(key string) string {
	for _, advice := range [][2]string{
		{"ipstrategy", "remove it, and name the proxies in the entrypoint's trusted_proxies, without peer_is_client"},
		{"usersfile", "have the operator define a basic_auth policy, and use it as name@file"},
		{"serverstransport", "have the operator name it in --unverified-transports, or add haproxy.ssl=noverify or haproxy.ssl=verify"},
		{"passhostheader", "remove it, or have the operator set Host in a policy's request_headers"},
		{"tls.options", "a TCP router takes none"},
		{"healthcheck", "remove it, since the job's own check is used"},
	} {
		if strings.Contains(key, advice[0]) {
			return advice[1]
		}
	}
	return "correct or remove it"
}
