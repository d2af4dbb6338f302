// Package plan describes what the provider wants of HAProxy, and the Target
// that carries it out. Only the author of a Target needs it.
//
// Unless its comment says otherwise, every string in these types has been parsed into a character set that is
// safe in a config line, a runtime command and a map.
package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// Config is every section that the provider owns, each list sorted by name.
type Config struct {
	Frontends []Frontend
	// Backends are never modified once made: the same pointer means the same content.
	Backends []*Backend
}

// Frontend is a listener that the provider writes.
type Frontend struct {
	Name string
	Bind string
	// CertDir, if set, holds the certificates that the listener serves TLS with.
	CertDir string
	// RoutesMap is set on an HTTP frontend, which routes by that map.
	RoutesMap string
	// Backend is set on a TCP frontend, which sends everything there.
	Backend string
	// Defaults names the defaults section to inherit. Empty takes the last one.
	Defaults string
	// Options holds every further setting, as in Settings.
	Options string
}

// Backend is one service in HAProxy.
type Backend struct {
	Name     string
	Owner    Owner
	Settings Settings
	Slots    []Slot
	// Lists are the lists of policies that the backend can run. A Target of your own may ignore them.
	Lists []List
}

// List is the policies and middlewares of some routes, which name it by its version.
type List struct {
	Version string
	// Definition is in an encoding of our own. It may hold secrets, and any character.
	Definition string
	// Retired marks a list that is kept only until its routes have moved to a newer one.
	Retired bool
}

// SameStructure reports whether HAProxy can get from b to other without a reload.
func (b *Backend) SameStructure(other *Backend) bool {
	return b == other || b.Name == other.Name && b.Settings == other.Settings && slices.Equal(b.Lists, other.Lists) &&
		slices.EqualFunc(b.Slots, other.Slots, func(x, y Slot) bool { return x.Link == y.Link })
}

// Owner says which service a backend stands for. It is stored with the
// backend, since a name with hyphens cannot be taken apart again.
type Owner struct {
	SourceID   string
	SourceName string
	Namespace  string
	Service    string
	// Canary marks the backend of canaries that have a domain of their own.
	Canary bool
	// Variant is set in each further backend of a service whose jobs, groups or ports ask for different routes.
	Variant string
}

// Mode is a proxy mode.
type Mode string

// The proxy modes.
const (
	ModeHTTP Mode = "http"
	ModeTCP  Mode = "tcp"
)

// Balance is a balancing algorithm. Empty inherits that of the defaults section.
type Balance string

// Hashes reports whether the algorithm picks servers by a hash of the request.
func (b Balance) Hashes() bool { return b == "source" || b == "uri" }

// Settings are the parts of a backend that only a reload can change. A zero
// value leaves the matter to the defaults section.
type Settings struct {
	Defaults string
	Mode     Mode
	// ForceMode is false where the defaults section gives Mode anyway.
	ForceMode     bool
	Balance       Balance
	MaxConn       int
	ServerTimeout time.Duration
	TunnelTimeout time.Duration
	Cookie        string
	Check         Check
	// Options holds every further setting, as a URL query with sorted keys. A
	// Target of your own may ignore it. It holds no restriction of access.
	Options string
}

// CheckKind is a kind of health check.
type CheckKind string

// The kinds of health check.
const (
	CheckOff  CheckKind = "off"
	CheckTCP  CheckKind = "tcp"
	CheckHTTP CheckKind = "http"
)

// Check is a health check.
type Check struct {
	Kind     CheckKind
	Method   string
	Path     string
	Host     string
	Interval time.Duration
	Timeout  time.Duration
	// Direct makes an HTTP check on a plain connection, or with TLS if that is
	// set, whatever the slot's Link says.
	Direct bool
	TLS    bool
	// OwnHost, if set, replaces an empty Host by the address that is checked, as Nomad does.
	OwnHost AddressFamily
	// Requests, if set, holds all requests of a check that has headers, a body or more
	// than one, in an encoding of its own. Method, Path and Host are those of the first.
	Requests string
}

// AddressFamily says which addresses may occur.
type AddressFamily string

// The families.
const (
	OnlyIPv4   AddressFamily = "4"
	AnyAddress AddressFamily = "any"
)

// String describes the check to a person.
func (c Check) String() string {
	switch c.Kind {
	case CheckHTTP:
		return fmt.Sprintf("%s %s every %s", c.Method, c.Path, c.Interval)
	case CheckTCP:
		return fmt.Sprintf("TCP every %s", c.Interval)
	default:
		return string(CheckOff)
	}
}

// Link is how HAProxy uses one server. Only a reload can change it.
type Link struct {
	Backup bool
	TLS    bool
	// CAFile verifies the server's certificate. Empty accepts any.
	CAFile string
	H2     bool
	// ProxyProtocol is the version of the PROXY header to send, or 0.
	ProxyProtocol int
}

// SlotState says what a slot is doing.
type SlotState uint8

// The states of a slot. Only a Serving slot is stored as enabled, because
// HAProxy takes every enabled server for healthy when it loads its files.
const (
	// Free is in maintenance and has no instance.
	Free SlotState = iota
	// Held has an instance and is in maintenance.
	Held
	// Checking is enabled and DOWN: HAProxy's check will let it in.
	Checking
	// Serving is enabled and UP.
	Serving
	// Drained was set to drain by the operator.
	Drained
)

// Slot is one server line.
type Slot struct {
	State SlotState
	// Address is the zero value in a Free slot.
	Address netip.AddrPort
	// CheckPort is 0 when checks go to Address.
	CheckPort uint16
	Weight    int
	Link      Link
	// Bare marks a slot that the worker lacks, or has without its check. A
	// SlotMaker must make it before it can be used. It is not stored.
	Bare bool
}

// SlotName gives the server name of the slot at an index of Backend.Slots.
func SlotName(index int) string { return fmt.Sprintf("SRV_%05d", index+1) }

// Route sends a host's requests, at or under a path, to a backend.
type Route struct {
	// Host is in lower case and may start with "*.".
	Host string
	// Path is empty for the whole host, and never ends in a slash.
	Path  string
	Strip bool
	// Backend is empty in a route that only keeps a wildcard off the host.
	Backend string
	// Held routes nothing: it records that Backend still owns Host.
	Held bool

	// The other fields are set only for a Target whose Surroundings.Lacks is not nil.

	// Entrypoint is the listener that the route is on. A route on none is for the
	// operator's own frontends, and has no field below but Namespace, Service and Refusal.
	// For a Target that lists "conditions" in Surroundings.Enforces, a name with a dot is a table within a listener.
	Entrypoint string
	// Namespace and Service own Backend.
	Namespace, Service string
	// Refusal says why the route answers 404, so that its requests reach no other.
	Refusal string
	// HostPattern makes a refused route one on each of its namespace's hosts that matches. No Target gets such a route.
	HostPattern string
	// TCP makes Host a name in a TLS handshake.
	TCP   bool
	Match Match
	// Priority is above 0 in a route from Traefik's tags, and the highest wins.
	Priority int
	// Policies are the operator's, and Allow the networks of the only clients, each with commas.
	Policies, Allow string
	// Chain names the middlewares that the backend runs. For a Target that sets
	// Surroundings.Enforces, it names the lists that hold the policies too.
	Chain string
	// Redirect is a host to send the client to.
	Redirect string
	Compress bool
}

// Match is how a request's path is compared with a route's.
type Match string

// The ways to match.
const (
	MatchSegments Match = ""
	MatchPrefix   Match = "prefix"
	MatchExact    Match = "exact"
)

// BasePriority is added to a priority of Traefik's, which may be negative.
const BasePriority = 1 << 40

// AnyHost is the Host of a route that has none.
const AnyHost = "*"
