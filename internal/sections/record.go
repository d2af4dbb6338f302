package sections

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// A section is ours if its description is a record: this prefix, the format
// version, "?" and a URL query. A description, unlike a comment, survives
// every way of writing a configuration.
const (
	recordPrefix  = "haproxy-nomad/"
	recordVersion = "1"
)

// BackendRecord gives the description that marks a backend as ours.
func BackendRecord(b *plan.Backend) string {
	owner, settings := b.Owner, b.Settings
	return encode(backendFields(&owner, &settings))
}

// FrontendRecord gives the description that marks a frontend as ours.
func FrontendRecord(f plan.Frontend) string { return encode(frontendFields(&f)) }

// field binds a key of the record to a variable. Zero values are not written.
type field struct {
	key    string
	format func() string
	parse  func(string) error
}

func backendFields(o *plan.Owner, s *plan.Settings) []field {
	return []field{
		text("id", &o.SourceID), text("source", &o.SourceName),
		text("namespace", &o.Namespace), text("service", &o.Service), flag("canary", &o.Canary),
		text("defaults", &s.Defaults), text("mode", &s.Mode), flag("force-mode", &s.ForceMode),
		text("balance", &s.Balance), number("maxconn", &s.MaxConn, 1),
		number("timeout.server", &s.ServerTimeout, time.Millisecond),
		number("timeout.tunnel", &s.TunnelTimeout, time.Millisecond),
		text("cookie", &s.Cookie),
		text("check", &s.Check.Kind), text("check.method", &s.Check.Method),
		text("check.path", &s.Check.Path), text("check.host", &s.Check.Host),
		number("check.interval", &s.Check.Interval, time.Millisecond),
		number("check.timeout", &s.Check.Timeout, time.Millisecond),
		flag("check.direct", &s.Check.Direct), flag("check.tls", &s.Check.TLS),
	}
}

func frontendFields(f *plan.Frontend) []field {
	return []field{text("bind", &f.Bind), text("certs", &f.CertDir), text("map", &f.RoutesMap), text("backend", &f.Backend)}
}

// safeWord is all that any value of a plan may hold.
var safeWord = regexp.MustCompile(`^[A-Za-z0-9_.:/?&=%+,@~\[\]*-]*$`)

func text[T ~string](key string, target *T) field {
	return field{key, func() string { return string(*target) }, func(value string) error {
		if !safeWord.MatchString(value) {
			return errors.New("it holds a character that we never write")
		}
		*target = T(value)
		return nil
	}}
}

func flag(key string, target *bool) field {
	return field{key, func() string { return when(*target, "1") }, func(value string) (err error) {
		*target, err = strconv.ParseBool(value)
		return err
	}}
}

func number[T ~int | ~int64](key string, target *T, unit T) field {
	format := func() string { return when(*target != 0, strconv.FormatInt(int64(*target/unit), 10)) }
	return field{key, format, func(value string) error {
		n, err := strconv.ParseUint(value, 10, 31)
		*target = T(n) * unit
		return err
	}}
}

func encode(fields []field) string {
	var pairs []string
	for _, f := range fields {
		if value := f.format(); value != "" {
			pairs = append(pairs, f.key+"="+url.QueryEscape(value))
		}
	}
	return recordPrefix + recordVersion + "?" + strings.Join(pairs, "&")
}

func decode(record string, fields []field) error {
	version, query, _ := strings.Cut(strings.TrimPrefix(record, recordPrefix), "?")
	if version != recordVersion {
		return fmt.Errorf("it has format %q and this release reads format %s: upgrade haproxy-nomad", version, recordVersion)
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return fmt.Errorf("its description is damaged: %w", err)
	}
	for _, f := range fields {
		if value := values.Get(f.key); value != "" {
			if err := f.parse(strings.Clone(value)); err != nil {
				return fmt.Errorf("%s in its description is damaged: %w", f.key, err)
			}
		}
	}
	return nil
}
