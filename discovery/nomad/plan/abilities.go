package plan

import (
	"context"
	"time"
)

// The interfaces in this file are optional. The provider uses those that its Target has.

// Differ is a Target that can show what storing a config would change.
type Differ interface {
	// Diff changes nothing. It does not overlap Check, Save or Reload.
	Diff(ctx context.Context, config Config) ([]Difference, error)
}

// Difference is a section whose stored text is not the planned one. One of the two may be empty.
type Difference struct {
	// Section is its kind and name, as in "backend web".
	Section         string
	Stored, Planned string
	// Drifted means that the stored lines were edited, or written by another
	// release, so that only a reload brings HAProxy in line.
	Drifted bool
}

// SlotMaker is a Target that can make servers at run time. Its backends then grow
// without a reload, and their free slots are stored without a check.
type SlotMaker interface {
	// MakeSlots replaces Bare slots by servers in maintenance. It is called as Apply is, and fails as Apply does.
	MakeSlots(ctx context.Context, worker Worker, slots []NewSlot) error
}

// SlotAdder is a Target that can add only plain servers without a check at run time. A backend whose slots run out gets
// such servers, and the provider checks those itself until the next reload.
type SlotAdder interface {
	// AddSlots appends servers in maintenance. It is called as Apply is, and fails as Apply does.
	AddSlots(ctx context.Context, worker Worker, slots []NewSlot) error
}

// NewSlot is a server to make, as Backend.Slots has it at Index.
type NewSlot struct {
	Backend *Backend
	Index   int
	// Inherited is what the backend's defaults section gives it.
	Inherited Inheritance
}

// BackendMaker is a SlotMaker that may be able to make backends at run time.
type BackendMaker interface {
	// MakeBackend adds a backend whose slots are all Bare, and its routes, to the
	// worker. A Save follows. It does not overlap SetRoutes or Reload. After an error,
	// which says why, a reload adds the backend.
	MakeBackend(ctx context.Context, worker Worker, backend *Backend, routes []Route) error
	// MakesBackends reports whether the operator has asked for this.
	MakesBackends() bool
}

// Meter is a Target that can count requests.
type Meter interface {
	// Counters gives those of our backends that have had a request, since the worker started. It may overlap any call.
	Counters(ctx context.Context, worker Worker) (map[string]Counters, error)
}

// Counters are a backend's. A TCP connection counts as a request.
type Counters struct {
	Requests int64
	// Served got a status below 400, Refused one below 500, and Failed any other.
	Served, Refused, Failed int64
	// Unconnected counts the failures to connect to a server, and Unanswered the replies that were late, cut short or invalid.
	Unconnected, Unanswered int64
	// Active is how many requests it has now.
	Active int64
	// Latency is the mean time until a reply begins, over the last 1024 requests.
	Latency time.Duration
}

// SlotMeter is a Target that can count each slot's requests. The tag eject needs it.
type SlotMeter interface {
	// SlotCounters gives those of one backend's slots, in order, since the worker started. It may overlap any call.
	SlotCounters(ctx context.Context, worker Worker, backend string) ([]SlotCounters, error)
}

// SlotCounters are one server's.
type SlotCounters struct {
	// Failed counts the tries that got 5xx, no valid reply or no connection.
	Succeeded, Failed int64
}

// Adviser is a Target that can tell what the operator's configuration lacks.
type Adviser interface {
	Advise(ctx context.Context) ([]Advice, error)
}

// Advice is a weakness of the operator's configuration, and the lines that end it.
type Advice struct{ Subject, Detail, Fix string }
