package plan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Target is an HAProxy that the provider keeps up to date.
//
// Check, Save and Reload are called one at a time, and Apply never overlaps
// Reload. All other calls may overlap, and none should make Apply wait. Each
// call's context has a deadline, past which the provider reports a problem.
type Target interface {
	// Load returns the stored sections that the provider owns, and the stored
	// routes. The provider retries on ErrUnavailable and stops on any other error.
	Load(ctx context.Context) (Config, []Route, error)
	// Surroundings describes the rest of HAProxy's configuration.
	Surroundings(ctx context.Context) (Surroundings, error)

	// Worker identifies the serving process. It is called several times a second.
	Worker(ctx context.Context) (Worker, error)
	// Observe reads the state of every server in the worker.
	Observe(ctx context.Context, worker Worker) (Running, error)
	// Busy reports which slots of a backend still have connections.
	Busy(ctx context.Context, worker Worker, backend string) ([]bool, error)
	// Apply makes the changes in the worker, in order and without a reload. With
	// a Refusals error, the changes to all other backends were made.
	Apply(ctx context.Context, worker Worker, changes []Change) error
	// SetRoutes stores the routes and, unless worker is empty, swaps them in
	// atomically and without a reload. It is repeated now and then, so that
	// entries changed by hand are put back.
	SetRoutes(ctx context.Context, worker Worker, routes []Route) error

	// Check reports whether HAProxy would load the config, and changes nothing.
	// A refusal wraps ErrInvalid.
	Check(ctx context.Context, config Config) error
	// Save stores a config that differs from the stored one only as Apply can
	// make it differ. It does not reload, and writes nothing if nothing differs.
	// It is repeated now and then, so that lines changed by hand are put back.
	// Just after someone else's reload, a backend may have as many slots as the
	// earlier worker had. The next Save then brings those of the new one.
	Save(ctx context.Context, config Config) error
	// Reload stores a config, reloads, and returns the new worker once it serves.
	// If HAProxy is not running it stores the config and returns an empty worker.
	// After an error, the previous config is still the stored one. A Save follows.
	Reload(ctx context.Context, config Config) (Worker, error)
}

var (
	// ErrUnavailable means that HAProxy, or the way to it, is down for now.
	ErrUnavailable = errors.New("HAProxy is not reachable")
	// ErrNotLoaded means that HAProxy runs, but was not told to read our sections.
	ErrNotLoaded = errors.New("HAProxy does not load the backends file")
	// ErrInvalid means that HAProxy does not accept a config.
	ErrInvalid = errors.New("HAProxy refuses the configuration")
)

// Refusals holds, by backend name, why HAProxy refused a runtime change.
type Refusals map[string]string

func (r Refusals) Error() string {
	var parts []string
	for _, backend := range slices.Sorted(maps.Keys(r)) {
		parts = append(parts, fmt.Sprintf("%s: %s", backend, r[backend]))
	}
	return "HAProxy refused a change to " + strings.Join(parts, "; ")
}

// Worker identifies one HAProxy worker process. It changes with each reload.
type Worker string

// Change takes one slot from one state to another. Link never differs. The
// address of a slot changes only while From.State is Free.
type Change struct {
	Backend string
	// Index is the slot's place in Backend.Slots.
	Index    int
	From, To Slot
}

// Running is the state of a worker.
type Running struct {
	// Backends holds the slots of each backend, in order.
	Backends map[string][]Server
	// Outdated is true when the worker started before the last Reload stored its
	// config, or before a Save repaired lines that only a reload can change.
	Outdated bool
	// CheckRoom is how many checked slots the worker may have before it needs a reload to get file descriptors for them. 0 means any number.
	CheckRoom int
}

// Server is a slot as HAProxy reports it.
type Server struct {
	Address     netip.AddrPort
	CheckPort   uint16
	Weight      int
	Maintenance bool
	Drain       bool
	Up          bool
	// Missing marks a gap among the slots, and Unchecked a server without a check. Only a SlotMaker sets Unchecked.
	Missing, Unchecked bool
	// Added marks a server of a SlotAdder that HAProxy does not check.
	Added bool
	// CheckStatus is the HTTP status that its last check got, or 0 if that was not read this time.
	CheckStatus int
	// CheckResult is HAProxy's word for how that check ended, such as L4CON, or empty if it was not read.
	CheckResult string
}

// Surroundings is what the provider must know of the operator's configuration.
type Surroundings struct {
	// Proxies holds the names of the operator's frontends, backends and listens.
	Proxies map[string]bool
	// Referenced holds the names of our backends that the operator's lines use.
	Referenced map[string]bool
	// Modes holds the mode of each named defaults section, and under "" the
	// mode that a backend inherits when it names none. A mode in doubt is empty.
	Modes map[string]Mode
	// RoutesMap is the path by which HAProxy finds the routes.
	RoutesMap string
	// CheckLimit is how many checked slots of ours fit in HAProxy's file
	// descriptor limit. Nil means that it is not known.
	CheckLimit *int
	// Listeners holds the TCP addresses that the operator's sections bind.
	Listeners []Listener
	// ClientRoom is how many connections HAProxy would take without our checked
	// slots, of which every two cost one. It is nil if they cost none, or that is not known.
	ClientRoom *int
	// MaxConn is HAProxy's global maxconn, or a low estimate of it that rarely changes. It is 0 if not known.
	MaxConn int
	// Inherited has the keys of Modes. A Target may leave it out.
	Inherited map[string]Inheritance
	// HAProxy lets only frontends or only backends inherit a defaults section with
	// rules. If the last one has some, one of these names the section that the other kind gets.
	FrontendDefaults, BackendDefaults string
	// MakesH2Slots means that a server made at run time keeps its HTTP/2 connections, as one in HAProxy 2.6 does not.
	MakesH2Slots bool
	// RoutesByHand means that a frontend of the operator's has the routing lines.
	RoutesByHand bool
	// Relay is the frontend by which an old worker hands requests to the newest, if the Target has one.
	Relay Frontend
	// RelaysByHand means that a frontend of the operator's uses it.
	RelaysByHand bool
	// SharedFile means that others edit the file which holds our sections, and that each write of ours can make theirs fail.
	SharedFile bool
	// Lacks says, by kind of policy, why the Target can't enforce it. If it is nil, the
	// Target has no entrypoints or policies at all, and a restricted service gets no route.
	Lacks map[string]string
	// Enforces lists the kinds of policy that the Target knows, so that a kind from a later release is refused
	// until it is listed. Only a Target that runs Backend.Lists sets it. Any other enforces Route.Policies by name.
	Enforces []string
}

// Inheritance is what our sections get from one defaults section.
type Inheritance struct {
	// Link is what its default-server lines add to every slot.
	Link Link
	// Unprobed means that only HAProxy can check an instance as these lines ask.
	Unprobed bool
	// FixedSlots means that a server made at run time could not have these lines.
	FixedSlots bool
	// ServerWords are the default-server options that such a server needs.
	ServerWords string
	// DynamicCookie means a `cookie` line with `dynamic`.
	DynamicCookie bool
	// StaticBalance means `balance static-rr`.
	StaticBalance bool
	// Undo lists, with commas, the keywords that our sections must override.
	Undo string
	// Warnings name the lines that work against us and can't be overridden.
	Warnings []string
}

// Listener is a TCP address that the operator's configuration binds.
type Listener struct {
	// Section is where, as in "frontend www".
	Section string
	// Address is in any spelling that a bind line allows.
	Address string
	V6Only  bool
}
