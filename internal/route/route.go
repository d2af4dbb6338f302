// Package route is the one model of a route, whichever tags it comes from.
//
// A Rule is what a service asks for: which requests (its Key) and for whom (its Access).
// An entrypoint turns a rule into an Entry of the routes map, and a Table is all entries.
// Targets get entries as plan.Route values. The package does no I/O.
package route

import (
	"cmp"
	"reflect"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
)

// Key is the requests that a route matches.
type Key struct {
	// Entrypoint may be empty. In a Rule, that means the default entrypoints. In an Entry,
	// it means the operator's own frontends: hand-written ones that look up the routes map.
	Entrypoint string
	// Host is in lower case, and may be a wildcard or plan.AnyHost.
	Host string
	// Path is empty for the whole host.
	Path  string
	Match plan.Match
	// Ranked routes of one host are tried by Priority, the highest first. Others are tried by the length of their path.
	Ranked   bool
	Priority int
	// When holds further conditions that a request must meet. A request that fails them goes on to the next route.
	When condition.Set
}

// loginPriority is above any priority that a router can have. It marks the entries of login paths.
const loginPriority = plan.BasePriority + 1

// LoginKey is the key of the entry that takes a login path to an auth service.
func LoginKey(entrypoint, host, path string) Key {
	return Key{Entrypoint: entrypoint, Host: host, Path: path, Match: plan.MatchPrefix, Ranked: true, Priority: loginPriority}
}

// IsLoginPath reports whether the key comes from LoginKey. Such a route follows from a policy, not from a service's tags.
func (k Key) IsLoginPath() bool { return k.Priority == loginPriority }

// ChallengesPath is where a CA looks for the answers to its HTTP challenges.
const ChallengesPath = "/.well-known/acme-challenge/"

// challengesSuffix has a dot, so it can't end the name of a real entrypoint.
const challengesSuffix = ".acme"

// ChallengesOf returns the name of the table whose entries send an entrypoint's ACME challenges to jobs. The name
// is used as Key.Entrypoint.
func ChallengesOf(entrypoint string) string { return entrypoint + challengesSuffix }

// IsChallenges reports whether a name comes from ChallengesOf.
func IsChallenges(entrypoint string) bool { return strings.HasSuffix(entrypoint, challengesSuffix) }

// IsDerived reports whether the key's entry is computed from other entries. That is so for login paths, ACME
// challenges and tables of choices.
func (k Key) IsDerived() bool {
	return k.IsLoginPath() || IsChallenges(k.Entrypoint) || IsChoices(k.Entrypoint)
}

// String gives the host and the path.
func (k Key) String() string { return k.Host + k.Path }

// Compare orders keys by host first.
func (k Key) Compare(other Key) int {
	if k.Host != other.Host {
		return cmp.Compare(k.Host, other.Host)
	}
	return cmp.Or(cmp.Compare(k.Path, other.Path), cmp.Compare(k.Entrypoint, other.Entrypoint), cmp.Compare(k.Match, other.Match), cmp.Compare(k.Priority, other.Priority),
		k.When.Compare(other.When))
}

// WildcardOf returns the wildcard that matches a host: "*.example.com" for "www.example.com".
func WildcardOf(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

// Action is what becomes of a request that a route lets in.
type Action struct {
	// TCP means that the route takes TCP connections, not HTTP requests. Its Host is then the server
	// name in the TLS handshake.
	TCP bool
	// Strip removes the route's Path from the request's.
	Strip bool
	// Redirect, if set, is a host to send the client to.
	Redirect string
}

// Rule is a route as tags ask for it. It is never modified in place, so its lists may be shared.
type Rule struct {
	Key
	Action
	Access
	// HostPattern is a regular expression for host names. Only a closed rule has one. Such a rule closes Path on every host
	// of its namespace whose name matches the expression.
	HostPattern string
}

// Equal reports whether two rules ask for the same.
func (r Rule) Equal(other Rule) bool {
	return r.Key == other.Key && r.Action == other.Action && r.HostPattern == other.HostPattern && reflect.DeepEqual(r.Access, other.Access)
}
