// Package policy defines what happens to a request after its route is found and before it reaches an instance.
//
// A Kind is one behaviour, such as a login or a rate limit, and has a file of its own.
// A Policy is a named set of kinds. The operator defines it, or it is a middleware from
// Traefik's tags. A List is all the policies that one section (a frontend or a backend)
// runs for a route, and Render turns lists into HAProxy's rules. The package does no I/O.
package policy

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Kind is one behaviour with its settings. Its JSON form is stored, and must match the JSON of its field in models.Policy.
type Kind interface {
	// Check refuses settings that are not valid. Whatever passes is safe to render.
	Check() error
	// Traits may be called on the zero value.
	Traits() Traits
	// Render adds the kind's rules, and names the sections that they need.
	Render(*Builder)
}

// Traits are what the rest of the program must know of a kind. A kind that leaves Effect, Public
// and WorksOnTCP unset is treated as one that restricts access, holds secrets and needs HTTP.
type Traits struct {
	// Key names the kind in the config file, in a stored list and in plan.Surroundings.
	Key string
	// Summary describes the kind for a human reader. It holds no secret.
	Summary string
	Effect  Effect
	// Public means that its settings hold no secret.
	Public bool
	// WorksOnTCP means that it needs no HTTP.
	WorksOnTCP bool
	// SectionWide means that it changes a whole section or table, so that two versions of it can't run side by side.
	SectionWide bool
	// Counters is how many stick counters the kind uses. HAProxy has three for each request.
	Counters int
}

// Effect classifies a kind by the strongest thing that it can do to a request.
type Effect int

// The effects, strongest first.
const (
	// KeepsOut may refuse a client because of its address or its credentials.
	KeepsOut Effect = iota
	// ChangesRequest may change, limit or redirect a request, and does so for any client alike.
	ChangesRequest
	// ChangesReply lets every request through as it is.
	ChangesReply
)

// Policy is a named set of kinds. It is never modified once made.
type Policy struct {
	Name string `json:"name"`
	// Operator is false for a middleware, which a job defines.
	Operator bool  `json:"operator,omitempty"`
	Kinds    Kinds `json:"kinds"`
}

// FromConfig converts one of the operator's policies from the config file, and checks it.
func FromConfig(name string, config models.Policy) (Policy, error) {
	p := Policy{Name: name, Operator: true}
	// The conversion goes through JSON so that a field of models.Policy with no matching Kind
	// is an error. Copying field by field could silently drop a new restriction.
	encoded, err := json.Marshal(config)
	if err == nil {
		err = json.Unmarshal(encoded, &p.Kinds)
	}
	if err != nil {
		return p, err
	}
	return p, p.Check()
}

// Check refuses a policy that is not safe to render.
func (p Policy) Check() error {
	for _, kind := range p.Kinds {
		if err := kind.Check(); err != nil {
			return err
		}
	}
	return nil
}

// Version is a digest of the name and all settings.
func (p Policy) Version() string { return convention.Digest(toJSON(p)) }

// Effect is the strongest of its kinds' effects.
func (p Policy) Effect() Effect {
	strongest := ChangesReply
	for _, kind := range p.Kinds {
		strongest = min(strongest, kind.Traits().Effect)
	}
	return strongest
}

// Summary says what the policy does, without any secret.
func (p Policy) Summary() string {
	var parts []string
	for _, kind := range p.Kinds {
		parts = append(parts, kind.Traits().Summary)
	}
	return cmp.Or(strings.Join(slices.Compact(parts), ", "), "nothing")
}

// kindAt returns the policy's kind that runs in a stage, if it has one.
func (p Policy) kindAt(s stage) (kind Kind, has bool) {
	at := slices.IndexFunc(p.Kinds, func(kind Kind) bool { return kind.Traits().Key == s.key })
	if at < 0 {
		return nil, false
	}
	return p.Kinds[at], true
}

// Find returns the policy's kind of type K, if it has one.
func Find[K Kind](p Policy) (found K, has bool) {
	for _, kind := range p.Kinds {
		if found, has = kind.(K); has {
			break
		}
	}
	return found, has
}

// Without returns a copy of the policy that has no kind of type K.
func Without[K Kind](p Policy) Policy {
	p.Kinds = slices.DeleteFunc(slices.Clone(p.Kinds), func(kind Kind) bool {
		_, is := kind.(K)
		return is
	})
	return p
}

// With returns the policy with one more kind, which replaces any of the same type.
func (p Policy) With(kind Kind) Policy {
	others := slices.DeleteFunc(slices.Clone(p.Kinds), func(other Kind) bool { return other.Traits().Key == kind.Traits().Key })
	p.Kinds = append(others, kind)
	slices.SortFunc(p.Kinds, func(a, b Kind) int { return stageOf(a) - stageOf(b) })
	return p
}

func toJSON[T Policy | *List](value T) string {
	// These types hold nothing that JSON can't.
	encoded, _ := json.Marshal(value)
	return string(encoded)
}
