// Package condition is what a route can ask of a request beyond its host and its path. It does no I/O.
package condition

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/pattern"
)

// maxTests is the most tests in one Set. They all go on one config line, which can hold only 64 words.
const maxTests = 6

// Kind is the part of a request that a test looks at.
type Kind string

// The kinds.
const (
	Header Kind = "header"
	Cookie Kind = "cookie"
	Query  Kind = "query"
	Method Kind = "method"
	Client Kind = "client"
	Host   Kind = "host"
	Path   Kind = "path"
)

// Test is one thing that a request must have. Its JSON form is stored.
type Test struct {
	Kind Kind `json:"kind"`
	// Name is the name of the header, cookie or query parameter.
	Name string `json:"name,omitempty"`
	// Value is what that header, cookie or parameter must equal. For Client it is a network, and for Host and
	// Path a regular expression.
	Value string `json:"value,omitempty"`
	// Methods are the HTTP methods that a test of the kind Method accepts.
	Methods []string `json:"methods,omitempty"`
}

var (
	plainName   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$`)
	plainValue  = regexp.MustCompile(`^[ -~]{0,256}$`)
	plainMethod = regexp.MustCompile(`^[A-Z][A-Z-]{0,23}$`)
)

func (t Test) check() (err error) {
	const mostMethods = 12
	switch t.Kind {
	case Header, Cookie, Query:
		if !plainName.MatchString(t.Name) || !plainValue.MatchString(t.Value) || t.Value == "" && t.Kind != Query {
			return errors.New("expected a name of letters, digits and _.-, and a value of up to 256 ASCII characters")
		}
		if t.Kind == Cookie && strings.ContainsAny(t.Value, `;,"`) {
			return errors.New(`a cookie's value can't hold ;, " or a comma`)
		}
	case Method:
		if len(t.Methods) == 0 || len(t.Methods) > mostMethods || slices.ContainsFunc(t.Methods, func(m string) bool { return !plainMethod.MatchString(m) }) {
			return fmt.Errorf("expected 1 to %d methods, such as GET,HEAD", mostMethods)
		}
	case Client:
		_, err = netip.ParsePrefix(t.Value)
	case Host, Path:
		_, err = pattern.Parse(t.Value)
	default:
		err = fmt.Errorf("this release does not know the condition %.20q: upgrade haproxy-nomad", t.Kind)
	}
	return err
}

// Pattern returns the parsed regular expression of a Host or Path test. The test must come from a Set.
func (t Test) Pattern() *pattern.Pattern {
	// Set.With has checked the expression, so parsing can't fail.
	p, _ := pattern.Parse(t.Value)
	return p
}

func (t Test) String() string {
	switch t.Kind {
	case Method:
		return "the method " + strings.Join(t.Methods, " or ")
	case Client:
		return "a client in " + t.Value
	case Host, Path:
		return fmt.Sprintf("a %s that matches %s", t.Kind, t.Value)
	default:
		return fmt.Sprintf("the %s %s=%s", t.Kind, t.Name, t.Value)
	}
}

// Set is tests that must all hold. The zero value has none. Equal sets compare equal, so a set can be part of a key.
type Set struct {
	// word is the sorted tests, as JSON in base64.
	word string
}

// With returns a set that has the tests of s and some more. It fails if a test is invalid, or if there are too many.
func (s Set) With(more ...Test) (Set, error) {
	tests := s.Tests()
	for _, t := range more {
		if t.Kind == Header {
			t.Name = strings.ToLower(t.Name)
		}
		t.Methods = slices.Compact(slices.Sorted(slices.Values(t.Methods)))
		if err := t.check(); err != nil {
			return s, err
		}
		tests = append(tests, t)
	}
	compare := func(a, b Test) int { return cmp.Compare(a.String(), b.String()) }
	slices.SortFunc(tests, compare)
	tests = slices.CompactFunc(tests, func(a, b Test) bool { return compare(a, b) == 0 })
	if len(tests) > maxTests {
		return s, fmt.Errorf("a route can have at most %d conditions", maxTests)
	}
	if len(tests) == 0 {
		return s, nil
	}
	// Strings always encode.
	encoded, _ := json.Marshal(tests)
	return Set{base64.RawURLEncoding.EncodeToString(encoded)}, nil
}

// Size is the number of bytes that the set takes in a stored list of sets, with its quotes and a comma.
func (s Set) Size() int { return len(s.word) + len(`"",`) }

// Tests returns the set's tests in a fixed order.
func (s Set) Tests() []Test {
	// Only With sets s.word, so decoding can't fail.
	tests, _ := decode(s.word)
	return tests
}

func decode(word string) (tests []Test, err error) {
	encoded, err := base64.RawURLEncoding.DecodeString(word)
	if err == nil && word != "" {
		err = json.Unmarshal(encoded, &tests)
	}
	return tests, err
}

// IsZero reports whether every request meets the set.
func (s Set) IsZero() bool { return s.word == "" }

// ID is a short name, by which the routes map and the frontends refer to the set.
func (s Set) ID() string { return convention.Digest(s.word) }

// Word returns the set's stored form, which is a single word without spaces.
func (s Set) Word() string { return s.word }

// Parse is the inverse of Word. It checks each test, since the word may come from a file.
func Parse(word string) (Set, error) {
	tests, err := decode(word)
	if err != nil {
		return Set{}, err
	}
	return Set{}.With(tests...)
}

// MarshalText implements encoding.TextMarshaler.
func (s Set) MarshalText() ([]byte, error) { return []byte(s.word), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Set) UnmarshalText(word []byte) (err error) {
	*s, err = Parse(string(word))
	return err
}

// Compare gives sets an order.
func (s Set) Compare(other Set) int { return cmp.Compare(s.word, other.word) }

func (s Set) String() string {
	var parts []string
	for _, t := range s.Tests() {
		parts = append(parts, t.String())
	}
	return strings.Join(parts, " and ")
}
