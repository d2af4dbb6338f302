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
	// Defaults names the defaults section to inherit. If it is empty, the frontend inherits the last defaults section.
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
	// Lists are the lists of policies that the backend can run. A Target written outside this module may ignore them.
	Lists []List
}

// List is a set of policies and middlewares that a backend runs for some of its routes. A route refers to it by Version.
type List struct {
	Version string
	// Definition is in an encoding of our own. It may hold secrets, and any character.
	Definition string
	// Retired marks a list that is kept only until its routes have moved to a newer one.
	Retired bool
}

// SameStructure reports whether b can be changed into other without a reload.
func (b *Backend) SameStructure(other *Backend) bool {
	return b == other || b.Name == other.Name && b.Settings == other.Settings && slices.Equal(b.Lists, other.Lists) &&
		slices.EqualFunc(b.Slots, other.Slots, func(x, y Slot) bool { return x.Link == y.Link })
}

// Owner says which service a backend stands for. It is stored with the backend, because the backend's name can't be split into
// its parts again: they are joined by hyphens, and may contain hyphens.
type Owner struct {
	SourceID   string
	SourceName string
	Namespace  string
	Service    string
	// Canary marks the backend for canaries that have a domain or conditions of their own.
	Canary bool
	// Variant tells apart the backends of a service whose jobs, groups or ports ask for different routes. It is empty for the
	// service's main backend.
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
	// ForceMode means that the backend needs its own mode line. Without it, the backend inherits Mode from the defaults
	// section.
	ForceMode     bool
	Balance       Balance
	MaxConn       int
	ServerTimeout time.Duration
	TunnelTimeout time.Duration
	Cookie        string
	Check         Check
	// Options holds every further setting, as a URL query with sorted keys. None of them restricts access, so a Target written
	// outside this module may ignore it.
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
	// Direct means that an HTTP check ignores the slot's Link. It then uses a plain connection, or TLS if the field TLS is set.
	Direct bool
	TLS    bool
	// OwnHost, if set, means that a request without a Host sends the checked address as its Host header, as Nomad does. Its
	// value says which address families can occur.
	OwnHost AddressFamily
	// Requests is set for a check that has headers, a body or several requests. It holds all of the requests, in an encoding of
	// our own. Method, Path and Host then describe the first request.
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
	// Bare marks a slot whose server is missing from the worker, or has no health check there. A SlotMaker must create the
	// server before the slot can be used. This field is not stored.
	Bare bool
}

// SlotName returns the server name of the slot at an index of Backend.Slots.
func SlotName(index int) string { return fmt.Sprintf("SRV_%05d", index+1) }

// Route sends a host's requests, at or under a path, to a backend.
type Route struct {
	// Host is in lower case and may start with "*.".
	Host string
	// Path is empty for the whole host, and never ends in a slash.
	Path  string
	Strip bool
	// Backend is empty in a route whose only purpose is to stop a wildcard route from matching Host.
	Backend string
	// Held marks an entry that routes no request. It only records that Backend still owns Host.
	Held bool

	// The other fields are set only for a Target whose Surroundings.Lacks is not nil.

	// Entrypoint is the listener that the route is on. If it is empty, the route is for the operator's own frontends, and of
	// the fields below only Namespace, Service and Refusal are set.
	// For a Target that lists "conditions" in Surroundings.Enforces, a name with a dot stands for one table of routes within a
	// listener.
	Entrypoint string
	// Namespace and Service name the service that Backend belongs to.
	Namespace, Service string
	// Refusal, if set, says why the route is closed. A closed route answers 404, so that its requests don't fall through to
	// another route.
	Refusal string
	// HostPattern is a regular expression in a closed route. The route then applies to each host of its namespace that matches.
	// A Target never gets a route with a HostPattern.
	HostPattern string
	// TCP means that Host is matched against the server name (SNI) in a TLS handshake.
	TCP   bool
	Match Match
	// Priority is above 0 in a route from Traefik's tags. Of several such routes that match a request, the highest priority
	// wins.
	Priority int
	// Policies names the operator's policies for the route. Allow, if set, lists the only networks that clients may come from.
	// Both are separated by commas.
	Policies, Allow string
	// Chain names the middlewares that the backend runs. For a Target that sets
	// Surroundings.Enforces, it names the lists that hold the policies too.
	Chain string
	// Redirect, if set, is the host that clients are redirected to.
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

// BasePriority is added to the priority of a Traefik router, which may be negative, so that Route.Priority is above 0.
const BasePriority = 1 << 40

// AnyHost is the Host of a route that names no host.
const AnyHost = "*"
