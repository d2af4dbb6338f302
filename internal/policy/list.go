package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

const (
	// listFormat is the version of a list's stored form.
	listFormat = 1
	// maxCounters is how many stick counters HAProxy tracks for one request.
	maxCounters = 3

	// ByName is the version of the list in a frontend of record format 2. That list holds all of the operator's policies, and
	// a request runs only the policies that its route's entry names.
	ByName = "by-name"
)

// List is all that one section runs for a route. It is never modified once made.
type List struct {
	Format int `json:"format"`
	// FixedVersion is set only in a list that was read from record format 2. The routes map
	// already names such a list by this version, so it is used in place of a digest.
	FixedVersion string `json:"version,omitempty"`
	// Policies run first, interleaved by kind: all their allow-lists, then all their rate
	// limits, and so on. So a policy's name does not decide whether its login precedes another's CORS.
	Policies []Policy `json:"policies,omitempty"`
	// Middlewares then run one after the other. Some may be the operator's policies.
	Middlewares []Policy `json:"middlewares,omitempty"`

	stored plan.List
}

// NewList returns a list of the policies and middlewares that have at least one kind. It returns nil if there are none.
func NewList(policies, middlewares []Policy) *List {
	isEmpty := func(p Policy) bool { return len(p.Kinds) == 0 }
	l := &List{
		Policies:    slices.DeleteFunc(slices.Clone(policies), isEmpty),
		Middlewares: slices.DeleteFunc(slices.Clone(middlewares), isEmpty),
	}
	if len(l.Policies)+len(l.Middlewares) == 0 {
		return nil
	}
	return l.encoded()
}

func (l *List) encoded() *List {
	l.Format = listFormat
	definition := toJSON(l)
	l.stored = plan.List{Version: cmp.Or(l.FixedVersion, convention.Digest(definition)), Definition: definition}
	return l
}

// ParseList is the inverse of Stored. It checks each policy, since the text may come from a file.
func ParseList(definition string) (*List, error) {
	l := &List{}
	if err := json.Unmarshal([]byte(definition), l); err != nil {
		return nil, err
	}
	if l.Format != listFormat {
		return nil, fmt.Errorf("it has format %d and this release reads format %d: %w", l.Format, listFormat, ErrUnknown)
	}
	l.stored = plan.List{Version: cmp.Or(l.FixedVersion, convention.Digest(definition)), Definition: definition}
	return l, l.checkStored()
}

func (l *List) checkStored() error {
	if !convention.IsSafeWord(l.FixedVersion) {
		return errors.New("its version is not one that we write")
	}
	for _, p := range l.Policies {
		if _, err := options.ParseName(p.Name); err != nil {
			return err
		}
	}
	for _, p := range l.All() {
		if err := p.Check(); err != nil {
			return fmt.Errorf("policy %.64q: %w", p.Name, err)
		}
	}
	return nil
}

// Loaded parses the list that has this version. It returns nil if that list is missing or damaged.
func Loaded(lists []plan.List, version string) *List {
	for _, stored := range lists {
		if stored.Version != version {
			continue
		}
		if l, err := ParseList(stored.Definition); err == nil {
			return l
		}
	}
	return nil
}

// Stored gives the list as a Target gets it.
func (l *List) Stored() plan.List { return l.stored }

// Version is the name by which the routes map refers to the list. It is empty for a nil list.
func (l *List) Version() string {
	if l == nil {
		return ""
	}
	return l.stored.Version
}

// All gives the policies and the middlewares. l may be nil.
func (l *List) All() []Policy {
	if l == nil {
		return nil
	}
	return slices.Concat(l.Policies, l.Middlewares)
}

// InOrder yields each kind with its policy, in the order in which they run for a request. l may be nil.
func (l *List) InOrder(yield func(Policy, Kind) bool) {
	if l == nil {
		return
	}
	for _, together := range slices.Concat([][]Policy{l.Policies}, slices.Collect(slices.Chunk(l.Middlewares, 1))) {
		for _, s := range stages() {
			for _, p := range together {
				if kind, has := p.kindAt(s); has && !yield(p, kind) {
					return
				}
			}
		}
	}
}

// Any reports whether some kind in the list has a trait. l may be nil.
func (l *List) Any(has func(Traits) bool) bool {
	return slices.ContainsFunc(l.All(), func(p Policy) bool {
		return slices.ContainsFunc(p.Kinds, func(kind Kind) bool { return has(kind.Traits()) })
	})
}

// CheckTogether refuses policies that together need more stick counters or more hashing time than one request may use.
func CheckTogether(policies []Policy) error {
	counters := 0
	for _, p := range policies {
		for _, kind := range p.Kinds {
			counters += kind.Traits().Counters
		}
	}
	if counters > maxCounters {
		return fmt.Errorf("it has more than %d rate limits", maxCounters)
	}
	return checkLoginsOfRequest(policies)
}
