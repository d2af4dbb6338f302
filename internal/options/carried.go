package options

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Carried is a set of options as a URL query with sorted keys, so that equal
// sets are equal strings. It is the content of plan.Settings.Options.
type Carried string

// Get returns a key's value, or "".
func (c Carried) Get(key string) string {
	for pair := range strings.SplitSeq(string(c), "&") {
		if name, escaped, _ := strings.Cut(pair, "="); name == key {
			value, _ := url.QueryUnescape(escaped)
			return value
		}
	}
	return ""
}

// With returns the set with a key's value replaced. An empty value removes the key.
func (c Carried) With(key, value string) Carried {
	if c.Get(key) == value {
		return c
	}
	values, _ := url.ParseQuery(string(c))
	values.Del(key)
	if value != "" {
		values.Set(key, value)
	}
	return Carried(values.Encode())
}

// CheckCarried validates one stored key and value. It returns an error if the key is unknown, or if the option's parser could
// not have produced the value.
func (t Table) CheckCarried(key, value string) error {
	if isDerived(key) && convention.IsSafeWord(value) {
		return nil
	}
	option := t.Find(key)
	if option == nil || option.carry == nil {
		return fmt.Errorf("this release does not know the option %.40q: upgrade haproxy-nomad", key)
	}
	if canonical, err := option.carry(value); err != nil || canonical != value {
		return fmt.Errorf("the option %s is damaged", key)
	}
	return nil
}
