package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// stages lists every kind, in the order in which a policy runs them.
func stages() []stage {
	return []stage{
		stageFor[Allow](),
		stageFor[ClientCertificate](),
		stageFor[RateLimit](),
		// A browser sends no credentials with a preflight, so CORS comes before the logins.
		stageFor[CORS](),
		stageFor[BasicAuth](),
		stageFor[ForwardAuth](),
		stageFor[MaxBody](),
		stageFor[CountedBody](),
		stageFor[RequestHeaders](),
		stageFor[ResponseHeaders](),
		stageFor[HSTS](),
		stageFor[Lines](),
		stageFor[StripPrefix](),
		stageFor[AddPrefix](),
		stageFor[ReplacePath](),
		stageFor[Redirect](),
		stageFor[RedirectRegex](),
		stageFor[Block](),
		stageFor[Compress](),
		stageFor[ErrorPages](),
	}
}

// stage is one step in the order in which a policy runs. Each type that implements Kind has one stage.
type stage struct {
	key    string
	decode func(json.RawMessage) (Kind, error)
}

func stageFor[K Kind]() stage {
	var zero K
	return stage{key: zero.Traits().Key, decode: func(encoded json.RawMessage) (Kind, error) {
		var kind K
		err := json.Unmarshal(encoded, &kind)
		return kind, err
	}}
}

// stageOf gives a kind's place in stages.
func stageOf(kind Kind) int {
	key := kind.Traits().Key
	return slices.IndexFunc(stages(), func(s stage) bool { return s.key == key })
}

// ErrUnknown means that a stored list was written by a newer release.
var ErrUnknown = errors.New("upgrade haproxy-nomad")

// Kinds holds at most one Kind of each type, in the order of stages. In JSON it is an object, with each
// kind under its Traits.Key.
type Kinds []Kind

// MarshalJSON implements json.Marshaler.
func (kinds Kinds) MarshalJSON() ([]byte, error) {
	byKey := make(map[string]Kind, len(kinds))
	for _, kind := range kinds {
		byKey[kind.Traits().Key] = kind
	}
	return json.Marshal(byKey)
}

// UnmarshalJSON implements json.Unmarshaler.
func (kinds *Kinds) UnmarshalJSON(encoded []byte) error {
	var byKey map[string]json.RawMessage
	if err := json.Unmarshal(encoded, &byKey); err != nil {
		return err
	}
	for _, s := range stages() {
		settings, given := byKey[s.key]
		if !given {
			continue
		}
		kind, err := s.decode(settings)
		if err != nil {
			return err
		}
		*kinds = append(*kinds, kind)
		delete(byKey, s.key)
	}
	for key := range byKey {
		return fmt.Errorf("this release does not know the kind of policy %.40q: %w", key, ErrUnknown)
	}
	return nil
}

// ReleasedKeys are the kinds that a Target is assumed to enforce if it has entrypoints but
// leaves plan.Surroundings.Enforces nil. Don't add a new kind here: each Target adds the
// kind to its own Enforces once the kind works there.
func ReleasedKeys() []string {
	return []string{
		"allow", "rate_limit", "cors", "basic_auth", "forward_auth", "max_body", "request_headers", "response_headers",
		"hsts", "haproxy", "strip_prefix", "add_prefix", "redirect", "block", "compress",
	}
}

// PortableKeys returns ReleasedKeys, and the further keys that need nothing from a Target except that it stores the lines of
// our sections. A Target lists them in plan.Surroundings.Enforces.
func PortableKeys() []string {
	return append(ReleasedKeys(), ErrorPages{}.Traits().Key, RedirectRegex{}.Traits().Key, ReplacePath{}.Traits().Key, ConditionsKey)
}

// ConditionsKey is listed in plan.Surroundings.Enforces like a kind's key, but names no kind. A Target lists it if its
// frontends can test a route's conditions.
const ConditionsKey = "conditions"

// Lacking builds a value for plan.Surroundings.Lacks. where completes the message "<kind> does not work ...".
func Lacking(where string, kinds ...Kind) map[string]string {
	lacks := map[string]string{}
	for _, kind := range kinds {
		key := kind.Traits().Key
		lacks[key] = key + " does not work " + where
	}
	return lacks
}
