package options

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
)

// These bound the work and the messages that one instance's tags can cause.
const (
	maxTags     = 1024
	maxWarnings = 5
	// overflowKey marks a Raw that was cut short. No tag can have this key, which holds "=".
	overflowKey = "=overflow"
	// misspeltKey holds the tags whose prefix is nearly ours.
	misspeltKey = "=misspelt"
)

// Raw holds the untrusted values of our keys, by canonical key.
type Raw map[string][]string

// Overlay merges layers into a new Raw. Where several layers have a key, the values of the last layer replace the others.
func Overlay(layers ...Raw) Raw {
	merged := Raw{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

// Parser reads the tags that start with one prefix.
type Parser struct {
	Table
	prefix string
	// spellings maps each key, written with dots alone, to its canonical form.
	spellings map[string]string
}

// NewParser returns the parser for a prefix such as "haproxy".
func NewParser(prefix string) *Parser {
	p := &Parser{Table: NewTable(), prefix: strings.ToLower(prefix), spellings: map[string]string{}}
	for _, option := range p.Table {
		p.spellings[withDots(option.Key)] = option.Key
		if option.Alias != "" {
			p.spellings[option.Alias] = option.Key
		}
	}
	return p
}

// Prefix returns the prefix of our tags, in lower case.
func (p *Parser) Prefix() string { return p.prefix }

// withDots replaces each "_" and "-" by ".", so that a key may be written with any of the three.
func withDots(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "_", "."), "-", ".")
}

// Collect picks our keys from a service's tags.
func (p *Parser) Collect(tags []string) Raw { return p.collect(p.prefix+".", tags) }

// CollectMeta picks our keys from a service's meta. It accepts "haproxy_mode" for "haproxy.mode", as HCL allows no dot in a
// service's meta keys.
func (p *Parser) CollectMeta(meta map[string]string) Raw {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		pairs = append(pairs, withDots(key)+"="+meta[key])
	}
	return p.collect(withDots(p.prefix)+".", pairs)
}

func (p *Parser) collect(prefix string, pairs []string) Raw {
	var raw Raw
	count := 0
	for _, pair := range pairs {
		key, value, hasValue := strings.Cut(pair, "=")
		key, ours := strings.CutPrefix(strings.ToLower(strings.TrimSpace(key)), prefix)
		if !ours {
			if p.meantKey(key) == "" {
				continue
			}
			key, value, hasValue = misspeltKey, key, true
		}
		if raw == nil {
			raw = Raw{}
		}
		if count++; count > maxTags {
			raw[overflowKey] = []string{""}
			break
		}
		if !hasValue {
			value = "true"
		}
		key = withDots(strings.TrimSpace(key))
		key = cmp.Or(p.spellings[key], key)
		raw[key] = append(raw[key], strings.TrimSpace(value))
	}
	return raw
}

// Parsed is the result of parsing one instance's tags.
type Parsed struct {
	// Tags holds the keys that parsed.
	Tags
	// Warnings name the unknown keys.
	Warnings []string
	// Fault describes the bad values. If it is set, Tags must not be used.
	Fault error
	// Closed is set if the tags seem to ask for a restriction that can't be understood. It says why, and the instance must then
	// get no route.
	Closed     error
	HasUnknown bool
}

// Restricts reports whether the tags limit who may connect, or were probably meant to.
func (p Parsed) Restricts() bool { return len(p.Policies)+len(p.Allow) > 0 || p.Closed != nil }

// Parse parses and validates raw tags. caFile is the operator's CA for services tagged ssl=verify.
func (p *Parser) Parse(raw Raw, caFile string) Parsed {
	var parsed Parsed
	var faults, unknown, misspelt []string
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		switch option := p.Find(key); {
		case key == overflowKey:
			faults = append(faults, fmt.Sprintf("it has more than %d %s.* tags", maxTags, p.prefix))
			parsed.Closed = errors.New(faults[len(faults)-1])
		case key == misspeltKey:
			for _, typed := range raw[key][:min(len(raw[key]), maxWarnings)] {
				meant := p.meantKey(typed)
				hint := fmt.Sprintf("the tag %.80q is ignored; did you mean %s.%s?", typed, p.prefix, meant)
				if misspelt = append(misspelt, hint); p.Find(meant).FailsClosed {
					parsed.Closed = errors.New(hint)
				}
			}
		case option == nil:
			if unknown = append(unknown, key); p.mayRestrict(key) {
				parsed.Closed = fmt.Errorf("%.80q looks like a restriction, and is no key: use %[2]s.policies, %[2]s.allow, %[2]s.entrypoints or one of %[2]s.match.*", p.prefix+"."+key, p.prefix)
			}
		default:
			if err := option.parse(&parsed.Tags, raw[key], caFile); err != nil {
				if faults = append(faults, p.prefix+"."+err.Error()); option.FailsClosed {
					parsed.Closed = errors.New(faults[len(faults)-1])
				}
			}
		}
	}
	parsed.Warnings, parsed.HasUnknown = append(p.warnOfUnknown(unknown), misspelt...), len(unknown) > 0
	if len(faults) > 0 {
		parsed.Fault = errors.New(strings.Join(faults, "; "))
	} else if err := parsed.checkTogether(); err != nil {
		parsed.Fault = fmt.Errorf("%s.%w", p.prefix, err)
	}
	return parsed
}

func (o *Option) parse(tags *Tags, values []string, caFile string) error {
	for _, value := range values {
		in := input{caFile: caFile}
		if len(value) <= maxValueSize {
			in.text, in.word = value, strings.ToLower(value)
		}
		var err error
		if o.carry != nil {
			var canonical string
			if o.Repeatable && in.text != "" {
				in.text = tags.Carried.Get(o.Key) + " " + in.text
			}
			if canonical, err = o.carry(in.text); err == nil {
				tags.Carried = tags.Carried.With(o.Key, canonical)
			}
		} else {
			err = o.set(tags, in)
		}
		if err == nil && !o.Repeatable && !strings.EqualFold(value, values[0]) {
			err = fmt.Errorf("it is also given as %.80q", values[0])
		}
		if err != nil {
			return fmt.Errorf("%s=%.80q: %w", o.Key, value, err)
		}
	}
	return nil
}

func (p *Parser) warnOfUnknown(keys []string) (warnings []string) {
	for _, key := range keys[:min(len(keys), maxWarnings)] {
		warning := fmt.Sprintf("unknown key %.80q", p.prefix+"."+key)
		if nearest := suggest.Nearest(key, p.Keys(Route, Backend, Instance)); nearest != "" {
			warning += fmt.Sprintf("; did you mean %s.%s?", p.prefix, nearest)
		}
		warnings = append(warnings, warning)
	}
	if more := len(keys) - maxWarnings; more > 0 {
		warnings = append(warnings, fmt.Sprintf("%d more unknown keys", more))
	}
	return warnings
}

// checkTogether finds tags that are each valid, and contradict each other.
func (t *Tags) checkTogether() error {
	switch {
	case len(t.RedirectFrom) > 0 && (len(t.Domains) == 0 || t.Domains[0][0] == '*'):
		return errors.New("redirect-from needs a first domain that is no wildcard")
	case len(t.SNI) > 0 && (t.Mode == plan.ModeHTTP || t.NeedsHTTP()):
		return errors.New("sni makes a TCP service, so it does not go with domain, path, route, cookie, redirect, hold, maintenance or mode=http")
	case max(len(t.Domains), 1)*max(len(t.Paths), 1)+len(t.Pairs)+len(t.RedirectFrom)+len(t.SNI) > MaxRoutes:
		return fmt.Errorf("domain and path make more than %d routes", MaxRoutes)
	case t.Mode == plan.ModeTCP && t.NeedsHTTP():
		return errors.New("mode=tcp does not go with domain, cookie, redirect, hold, maintenance, proto=h2 or balance=uri")
	}
	return nil
}
