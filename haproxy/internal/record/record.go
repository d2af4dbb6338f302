// Package record writes and reads a section's record. That is the description line which marks the section as ours, and holds
// the plan that the section was written from.
package record

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// A record is this prefix, the format version, "?" and a URL query. A
// description, unlike a comment, survives every way of writing a configuration.
const (
	prefix = "haproxy-nomad/"
	// plainVersion is written whenever the record has no options, since every release can read it.
	plainVersion = "1"
	// optionsVersion adds options. It is a separate version so that a release which knows only version 1 refuses the record,
	// and does not silently drop them.
	optionsVersion = "2"
	// listsVersion names lists of policies that are defined elsewhere. Version 2 held the policies themselves.
	listsVersion = "3"
	// optionKey starts the key of each option.
	optionKey = "o."
)

// Is reports whether a description is a record, of any version.
func Is(description string) bool { return strings.HasPrefix(description, prefix) }

// Placeholder is the record of an empty backend that only keeps the operator's file valid.
const Placeholder = prefix + optionsVersion + "?placeholder=1"

// OfBackend gives the record of a backend.
func OfBackend(b *plan.Backend) string {
	owner, settings := b.Owner, b.Settings
	carried := withListIDs(options.Carried(settings.Options), b.Lists)
	for _, f := range laterBackendFields(&owner, &settings) {
		carried = carried.With(f.key, f.format())
	}
	return encode(backendFields(&owner, &settings), string(carried))
}

// ReadBackend fills in a backend's owner, settings and lists from its record. defined holds lists by ListID.
func ReadBackend(b *plan.Backend, record string, defined map[string]plan.List) error {
	found, err := decode(record, backendFields(&b.Owner, &b.Settings), options.NewTable().CheckCarried)
	carried, lists := takeLists(options.Carried(found), defined)
	for _, f := range laterBackendFields(&b.Owner, &b.Settings) {
		err = cmp.Or(err, f.parse(carried.Get(f.key)))
		carried = carried.With(f.key, "")
	}
	legacy, legacyErr := legacyChains(carried.Get(options.Chains))
	b.Settings.Options, b.Lists = string(carried.With(options.Chains, "")), append(lists, legacy...)
	if err = cmp.Or(err, legacyErr); err != nil {
		return err
	}
	if b.Owner.Namespace == "" || b.Owner.Service == "" || b.Settings.Check.Kind == "" {
		return errors.New("its description is incomplete")
	}
	return nil
}

// OfFrontend gives the record of a frontend.
func OfFrontend(f plan.Frontend) string {
	carried := options.Carried(edge.WithLists(f, nil).Options).With(options.Defaults, f.Defaults)
	return encode(frontendFields(&f), string(withListIDs(carried, edge.ListsOf(f))))
}

// ReadFrontend parses the record of a frontend. defined holds lists by ListID.
func ReadFrontend(name, record string, defined map[string]plan.List) (plan.Frontend, error) {
	f := plan.Frontend{Name: name}
	found, err := decode(record, frontendFields(&f), options.Table{}.CheckCarried)
	carried, lists := takeLists(options.Carried(found), defined)
	f.Defaults, f.Options = carried.Get(options.Defaults), string(carried.With(options.Defaults, ""))
	legacy, legacyErr := legacyPolicies(carried.Get(options.Listener))
	if l, has := edge.ListenerOf(f); has {
		// This drops the policies that a listener of format 2 holds.
		f = edge.WithListener(f, l)
	}
	return edge.WithLists(f, append(lists, legacy...)), cmp.Or(err, legacyErr)
}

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

// laterBackendFields were added after version 1. They are stored among the options, which need version 2 or later.
func laterBackendFields(o *plan.Owner, s *plan.Settings) []field {
	return []field{text(options.Variant, &o.Variant), text(options.OwnHost, &s.Check.OwnHost), text(options.Requests, &s.Check.Requests)}
}

func frontendFields(f *plan.Frontend) []field {
	return []field{text("bind", &f.Bind), text("certs", &f.CertDir), text("map", &f.RoutesMap), text("backend", &f.Backend)}
}

func text[T ~string](key string, target *T) field {
	return field{key, func() string { return string(*target) }, func(value string) error {
		if !convention.IsSafeWord(value) {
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

func encode(fields []field, carried string) string {
	var pairs []string
	for _, f := range fields {
		if value := f.format(); value != "" {
			pairs = append(pairs, f.key+"="+url.QueryEscape(value))
		}
	}
	if carried == "" {
		return prefix + plainVersion + "?" + strings.Join(pairs, "&")
	}
	for pair := range strings.SplitSeq(carried, "&") {
		pairs = append(pairs, optionKey+pair)
	}
	version := optionsVersion
	if options.Carried(carried).Has(listsKey) || options.Carried(carried).Has(retiredKey) {
		version = listsVersion
	}
	return prefix + version + "?" + strings.Join(pairs, "&")
}

// decode fills the fields, and returns the options, each of which must pass checkOption.
func decode(record string, fields []field, checkOption func(key, value string) error) (carried string, err error) {
	version, query, _ := strings.Cut(strings.TrimPrefix(record, prefix), "?")
	if version != plainVersion && version != optionsVersion && version != listsVersion {
		return "", fmt.Errorf("it has format %q and this release reads formats up to %s: upgrade haproxy-nomad", version, listsVersion)
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return "", fmt.Errorf("its description is damaged: %w", err)
	}
	for _, f := range fields {
		if value := values.Get(f.key); value != "" {
			if err := f.parse(strings.Clone(value)); err != nil {
				return "", fmt.Errorf("%s in its description is damaged: %w", f.key, err)
			}
		}
	}
	var found options.Carried
	for key := range values {
		if name, isOption := strings.CutPrefix(key, optionKey); isOption {
			if err := checkOption(name, values.Get(key)); err != nil && name != listsKey && name != retiredKey {
				return "", err
			}
			found = found.With(name, values.Get(key))
		}
	}
	return string(found), nil
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
