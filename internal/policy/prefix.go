package policy

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

const maxPrefixes = 16

var plainPath = regexp.MustCompile(`^/[A-Za-z0-9._~@+/-]{0,254}$`)

// wasEmptied is a variable that is set when StripPrefix has removed the whole path. HAProxy shows such a path as "/".
const wasEmptied = "emptied"

// StripPrefix removes the first of these prefixes that matches the request's path.
type StripPrefix []string

// Check implements Kind.
func (s StripPrefix) Check() error {
	isInvalid := func(path string) bool { return !plainPath.MatchString(path) }
	if len(s) == 0 || len(s) > maxPrefixes || slices.ContainsFunc(s, isInvalid) {
		return fmt.Errorf("prefixes must be 1 to %d paths of letters, digits and ._~@+-/", maxPrefixes)
	}
	return nil
}

// Traits implements Kind.
func (s StripPrefix) Traits() Traits {
	return Traits{Key: "strip_prefix", Summary: "strips " + strings.Join(s, " or "), Effect: ChangesRequest, Public: true}
}

// Render implements Kind.
func (s StripPrefix) Render(b *Builder) {
	found, rest := b.Own("prefix"), b.Own("rest")
	for _, prefix := range s {
		isFirstMatch := b.When + rules.Not(rules.Has(found)) + rules.Test("path", "beg "+prefix)
		isWholePath := isFirstMatch + rules.Test("path", "str "+prefix)
		b.Set(rest, fmt.Sprintf("path,bytes(%d),regsub(^/?,/)", len(prefix)), isFirstMatch)
		b.Set(rest, "str(/)", isWholePath)
		b.Mark(wasEmptied, isWholePath)
		b.Set(found, rules.Text(prefix), isFirstMatch)
	}
	stripped := b.When + rules.Has(found)
	b.SetPath(rules.Format(rules.Value(rest)), stripped)
	b.AddHeader("X-Forwarded-Prefix", rules.Format(rules.Value(found)), stripped)
	// Stripping can create a ".." segment that the frontend's check did not see: "/api../x" becomes "/../x".
	b.Deny(http.StatusBadRequest, stripped+" "+rules.HasParentSegment)
}

// AddPrefix puts a prefix before a path.
type AddPrefix string

// Check implements Kind.
func (a AddPrefix) Check() error {
	if !plainPath.MatchString(string(a)) {
		return errors.New("prefix must be a path of letters, digits and ._~@+-/")
	}
	return nil
}

// Traits implements Kind.
func (a AddPrefix) Traits() Traits {
	return Traits{Key: "add_prefix", Summary: "adds " + string(a), Effect: ChangesRequest, Public: true}
}

// Render implements Kind.
func (a AddPrefix) Render(b *Builder) {
	prefix := options.LogFormat(string(a))
	b.SetPath(prefix+"%[path]", b.When)
	// Traefik adds its prefix to the empty path, without a closing slash.
	b.SetPath(prefix, b.When+rules.Has(wasEmptied))
	b.Unset(wasEmptied, b.When)
}
