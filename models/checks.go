package models

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-openapi/errors"
	"github.com/go-openapi/strfmt"
	"github.com/go-openapi/validate"
)

// The checks in this file accept a value that is not set. Validate says which fields are required.

// body is the location that validation errors give for a field, as in the Data Plane API's "name in body is required".
const body = "body"

// explained is a validation error with a message of our own, for a rule that a schema cannot express. It keeps the code and the
// field of the schema error that it wraps.
type explained struct {
	*errors.Validation
	cause string
}

func (e explained) Error() string { return e.Name + " in " + e.In + " " + e.cause }
func (e explained) Unwrap() error { return e.Validation }

func malformed(name, cause string) error {
	return explained{errors.FailedPattern(name, body, "its documented form", nil), cause}
}

func missing(name, cause string) error {
	return explained{errors.Required(name, body, nil), cause}
}

// first returns the first fault that is not nil, or nil. It exists because a nil *Validation would become a non-nil error.
func first(faults ...*errors.Validation) error {
	if fault := cmp.Or(faults...); fault != nil {
		return fault
	}
	return nil
}

func required(name string, present bool) error {
	if present {
		return nil
	}
	return errors.Required(name, body, nil)
}

func within(name string, value *int64, limit int64) error {
	if value == nil {
		return nil
	}
	return first(validate.MinimumInt(name, body, *value, 1, false), validate.MaximumInt(name, body, *value, limit, false))
}

// atMost is like validate.MaxLength, but keeps the value out of the error, since the value may be a token.
func atMost(name, value string, limit int) error {
	if utf8.RuneCountInString(value) > limit {
		return errors.TooLong(name, body, int64(limit), nil)
	}
	return nil
}

func text(name, value string, limit int) error {
	if strings.ContainsFunc(value, unicode.IsControl) {
		return malformed(name, "should have no control characters")
	}
	return atMost(name, value, limit)
}

func word(name, value string, limit int) error {
	if strings.ContainsFunc(value, isBlankOrControl) {
		return malformed(name, "should have no white space or control characters")
	}
	return atMost(name, value, limit)
}

func isBlankOrControl(r rune) bool {
	return unicode.IsSpace(r) || unicode.IsControl(r)
}

func matching(name, value, pattern string, limit int) error {
	if value == "" {
		return nil
	}
	return cmp.Or(atMost(name, value, limit), first(validate.Pattern(name, body, value, pattern)))
}

func oneOf[T ~string](name string, value T, allowed ...T) error {
	if value == "" {
		return nil
	}
	return first(validate.Enum(name, body, value, allowed))
}

// canonicalUUID accepts a UUID only in its 36-character form. The format "uuid" also allows braces, a urn: prefix and missing
// hyphens, but ids are compared as text.
func canonicalUUID(name, value string, formats strfmt.Registry) error {
	const length = 36
	if value == "" || len(value) == length && validate.FormatOf(name, body, "uuid", value, formats) == nil {
		return nil
	}
	return errors.InvalidType(name, body, "uuid", nil)
}

func list(name string, entries []string, check func(name, entry string) error) error {
	if fault := validate.MaxItems(name, body, int64(len(entries)), maxItems); fault != nil {
		return fault
	}
	for i, entry := range entries {
		name := fmt.Sprintf("%s.%d", name, i)
		if err := cmp.Or(first(validate.MinLength(name, body, entry, 1)), check(name, entry)); err != nil {
			return err
		}
	}
	return nil
}
