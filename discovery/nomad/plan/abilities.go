package plan

import (
	"context"
	"time"
)

// The interfaces in this file are optional. The provider uses each one that its Target implements.

// Differ is a Target that can show what storing a config would change.
type Differ interface {
	// Diff returns the sections that storing config would change, and changes nothing itself. It is never called at the same
	// time as Check, Save or Reload.
	Diff(ctx context.Context, config Config) ([]Difference, error)
}

// Difference is a section whose stored text differs from its planned text. Stored is empty for a section that would be added,
// and Planned for a section that would be removed.
type Difference struct {
	// Section is the section's kind and name, as in "backend web".
	Section         string
	Stored, Planned string
	// Drifted means that the stored lines were edited, or written by another
	// release, so that only a reload brings HAProxy in line.
	Drifted bool
}

// SlotMaker is a Target that can make servers at run time. Its backends then grow
// without a reload, and their free slots are stored without a check.
type SlotMaker interface {
	// MakeSlots creates a server, in maintenance, for each of these Bare slots. Target's rules for Apply hold for it too: when
	// it may be called, and how it reports errors.
	MakeSlots(ctx context.Context, worker Worker, slots []NewSlot) error
}

// SlotAdder is a Target that can add servers at run time, but only plain servers without a health check. A backend that runs
// out of slots gets such servers, and the provider checks their health itself until the next reload.
type SlotAdder interface {
	// AddSlots appends servers, in maintenance, to their backends. Target's rules for Apply hold for it too: when it may be
	// called, and how it reports errors.
	AddSlots(ctx context.Context, worker Worker, slots []NewSlot) error
}

// NewSlot is a server to create. Backend.Slots[Index] describes it.
type NewSlot struct {
	Backend *Backend
	Index   int
	// Inherited is what the server gets from its backend's defaults section.
	Inherited Inheritance
}

// BackendMaker is a SlotMaker that may be able to make backends at run time.
type BackendMaker interface {
	// MakeBackend adds a backend and its routes to the running worker. All of the backend's slots are Bare. The provider calls
	// Save afterwards, and never calls MakeBackend at the same time as SetRoutes or Reload.
	// If the backend can't be made, the error says why, and the provider adds the backend by a reload.
	MakeBackend(ctx context.Context, worker Worker, backend *Backend, routes []Route) error
	// MakesBackends reports whether the operator has asked for backends to be made at run time.
	MakesBackends() bool
}

// Meter is a Target that can count requests.
type Meter interface {
	// Counters returns, by name, the counters of each of our backends that has had a request. They count from the start of the
	// worker. It may be called at the same time as any other method.
	Counters(ctx context.Context, worker Worker) (map[string]Counters, error)
}

// Counters are the request counters of one backend. A TCP connection counts as a request.
type Counters struct {
	Requests int64
	// Served counts the requests that got a status below 400, Refused those with a 4xx status, and Failed all others.
	Served, Refused, Failed int64
	// Unconnected counts the failures to connect to a server, and Unanswered the replies that were late, cut short or invalid.
	Unconnected, Unanswered int64
	// Active is the number of requests in progress.
	Active int64
	// Latency is the mean time until a reply begins, over the last 1024 requests.
	Latency time.Duration
}

// SlotMeter is a Target that can count each slot's requests. The tag eject needs it.
type SlotMeter interface {
	// SlotCounters returns the counters of each slot of one backend, in the order of the slots. They count from the start of
	// the worker. It may be called at the same time as any other method.
	SlotCounters(ctx context.Context, worker Worker, backend string) ([]SlotCounters, error)
}

// SlotCounters are the request counters of one server.
type SlotCounters struct {
	// Failed counts the tries that got 5xx, no valid reply or no connection.
	Succeeded, Failed int64
}

// Adviser is a Target that can tell what the operator's configuration lacks.
type Adviser interface {
	Advise(ctx context.Context) ([]Advice, error)
}

// Advice describes a weakness in the operator's configuration. Fix holds the lines that remove it.
type Advice struct{ Subject, Detail, Fix string }
