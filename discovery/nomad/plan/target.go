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
	// Apply makes the changes in the worker, in order and without a reload. If it returns Refusals, the changes to the backends
	// that are not in the Refusals have been made.
	Apply(ctx context.Context, worker Worker, changes []Change) error
	// SetRoutes stores the routes and, unless worker is empty, swaps them in
	// atomically and without a reload. It is repeated now and then, so that
	// entries changed by hand are put back.
	SetRoutes(ctx context.Context, worker Worker, routes []Route) error

	// Check tests whether HAProxy would load the config, and changes nothing. If HAProxy would refuse it, the error wraps
	// ErrInvalid.
	Check(ctx context.Context, config Config) error
	// Save stores a config without a reload. The config differs from the stored one only by changes that Apply can make. If
	// nothing differs, Save writes nothing. It is repeated now and then, so that lines changed by hand are put back.
	// Just after someone else has reloaded HAProxy, a backend in config may still have the number of slots that the previous
	// worker had. The next Save then has the slots of the new worker.
	Save(ctx context.Context, config Config) error
	// Reload stores a config, reloads, and returns the new worker once it serves.
	// If HAProxy is not running it stores the config and returns an empty worker.
	// After an error, the previous config is still the stored one. A Save follows.
	Reload(ctx context.Context, config Config) (Worker, error)
}

var (
	// ErrUnavailable means that HAProxy, or the socket or API that leads to it, is down for now.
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

// Change takes one slot from one state to another. From.Link and To.Link are always equal. The address of a slot changes only
// while From.State is Free.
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
	// Outdated means that the worker does not run the stored config. It started before the last Reload stored that config, or
	// before a Save repaired lines that only a reload can change.
	Outdated bool
	// CheckRoom is how many checked slots the worker has file descriptors for. More than that need a reload. 0 means no limit.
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
	// Missing marks a slot for which the worker has no server. Unchecked marks a server without a health check, and only a
	// SlotMaker sets it.
	Missing, Unchecked bool
	// Added marks a server that a SlotAdder has added, and that HAProxy therefore does not check.
	Added bool
	// CheckStatus is the HTTP status that the server's last check got, or 0 if this call did not read it.
	CheckStatus int
	// CheckResult is HAProxy's code for the result of that check, such as L4CON, or empty if this call did not read it.
	CheckResult string
}

// Surroundings is what the provider must know of the operator's configuration.
type Surroundings struct {
	// Proxies holds the names of the operator's frontends, backends and listens.
	Proxies map[string]bool
	// Referenced holds the names of our backends that the operator's lines use.
	Referenced map[string]bool
	// Modes holds the mode of each named defaults section. Under "" it holds the mode of a backend that names no defaults
	// section. A mode is empty if it can't be determined.
	Modes map[string]Mode
	// RoutesMap is the path by which HAProxy finds the routes.
	RoutesMap string
	// CheckLimit is how many checked slots of ours fit in HAProxy's file
	// descriptor limit. Nil means that it is not known.
	CheckLimit *int
	// Listeners holds the TCP addresses that the operator's sections bind.
	Listeners []Listener
	// ClientRoom is how many client connections HAProxy would accept if we had no checked slots. Every two checked slots reduce
	// that number by one. It is nil if checked slots don't reduce the number, or if that is not known.
	ClientRoom *int
	// MaxConn is HAProxy's global maxconn, or a low estimate of it that rarely changes. It is 0 if not known.
	MaxConn int
	// Inherited holds what our sections get from each defaults section, under the same keys as Modes. A Target may leave it
	// nil.
	Inherited map[string]Inheritance
	// A defaults section that has rules can be inherited by frontends or by backends, but HAProxy refuses both at once. If the
	// last defaults section has rules, FrontendDefaults or BackendDefaults names another section for the kind that can't use
	// it.
	FrontendDefaults, BackendDefaults string
	// MakesH2Slots means that HTTP/2 servers can be made at run time. In HAProxy 2.6, such a server does not keep its HTTP/2
	// connections.
	MakesH2Slots bool
	// RoutesByHand means that the operator has put the lines that route by our map into a frontend of their own.
	RoutesByHand bool
	// Relay is the frontend by which an old worker hands requests to the newest, if the Target has one.
	Relay Frontend
	// RelaysByHand means that one of the operator's own frontends uses the relay.
	RelaysByHand bool
	// SharedFile means that other programs also edit the file that holds our sections. Each of our writes can make their edits
	// fail.
	SharedFile bool
	// Lacks holds the kinds of policy that the Target can't enforce, each with the reason. If it is nil, as opposed to empty,
	// the Target supports no entrypoints or policies at all, and a restricted service gets no route.
	Lacks map[string]string
	// Enforces lists the kinds of policy that the Target supports. Any other kind, such as one from a later release, is
	// refused.
	// Only a Target that runs Backend.Lists sets it. A Target that leaves it nil enforces Route.Policies by their names.
	Enforces []string
}

// Inheritance is what our sections get from one defaults section.
type Inheritance struct {
	// Link is what the section's default-server lines add to every slot.
	Link Link
	// Unprobed means that the daemon's probe can't check an instance in the way that those lines ask, so only HAProxy checks
	// it.
	Unprobed bool
	// FixedSlots means that those lines have options that a server made at run time can't have.
	FixedSlots bool
	// ServerWords are the default-server options that must be repeated for a server that is made at run time.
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
	// Section is the section that has the bind line, as in "frontend www".
	Section string
	// Address is in any spelling that a bind line allows.
	Address string
	V6Only  bool
}
