// Package native drives an HAProxy on the same machine: membership through its
// Runtime API, and configuration through client-native transactions, either in
// a file of our own (New) or in a host's configuration (NewHosted).
package native

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// storage is where the configuration lives.
type storage interface {
	load() (plan.Config, error)
	// others returns the sections that are not ours; before has those that HAProxy reads ahead of ours.
	others() (all, before []haproxycfg.Section, err error)
	// canCopyDefaults reports whether sections may inherit plainDefaults.
	canCopyDefaults() bool
	// lacks is plan.Surroundings.Lacks.
	lacks(ctx context.Context, others []haproxycfg.Section) map[string]string
	// frontends returns ours, as last loaded or saved.
	frontends() []plan.Frontend
	// edits compares what is stored with a config.
	edits(config plan.Config) ([]section.Edit, error)
	// drifted reports whether saving a config would repair lines that only a reload can change.
	drifted(config plan.Config) (bool, error)
	check(ctx context.Context, config plan.Config) error
	save(config plan.Config) error
	// snapshot returns how to put back what is stored now.
	snapshot() (restore func() error, err error)
	// reload asks for the reload, which the Target then confirms.
	reload(ctx context.Context) error
	// inspect is called for each new worker. It fails if the worker does not load our configuration.
	inspect(ctx context.Context, p runtime.Processes) error
	close() error
}

// Target is a plan.Target.
type Target struct {
	socket    *runtime.Socket
	storage   storage
	routesMap string
	pending   pendingReload
	// descriptorsFile keeps the last measurement of HAProxy's limit.
	descriptorsFile string
	readOnly        bool
	// statisticsDue is when the check statuses may next be read from HAProxy's statistics, in Unix nanoseconds.
	statisticsDue atomic.Int64
	relay         plan.Frontend
	// closedInOldWorkers holds the map lines of closed routes that the old workers have been given. Only SetRoutes
	// uses it, one call at a time.
	closedInOldWorkers map[string]bool

	mu sync.Mutex
	// inspected is the last worker that passed storage.inspect.
	inspected  runtime.Processes
	answeredAt time.Time
	footprint  footprint
}

// Close releases the target's files. It leaves HAProxy as it is.
func (t *Target) Close() error { return t.storage.close() }

// Load implements plan.Target.
func (t *Target) Load(context.Context) (plan.Config, []plan.Route, error) {
	config, err := t.storage.load()
	if err != nil {
		return config, nil, err
	}
	routes, err := t.loadRoutes()
	return config, routes, err
}

// Worker implements plan.Target.
func (t *Target) Worker(ctx context.Context) (plan.Worker, error) {
	p, err := t.processes(ctx)
	return p.Worker, err
}

func (t *Target) processes(ctx context.Context) (runtime.Processes, error) {
	p, err := t.socket.Processes(ctx)
	t.mu.Lock()
	if err != nil {
		// In a container, a restarted HAProxy has the same process ids.
		t.inspected = runtime.Processes{}
	}
	known := t.inspected.Worker == p.Worker
	t.mu.Unlock()
	if err == nil && !known {
		err = t.storage.inspect(ctx, p)
	}
	if err != nil {
		return runtime.Processes{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inspected, t.answeredAt = p, time.Now()
	return p, nil
}

// Observe implements plan.Target.
func (t *Target) Observe(ctx context.Context, worker plan.Worker) (plan.Running, error) {
	backends, _, err := t.socket.Servers(ctx, worker)
	if err == nil {
		err = t.addCheckStatuses(ctx, worker, backends)
	}
	if err != nil {
		return plan.Running{}, err
	}
	return plan.Running{Backends: backends, Outdated: t.pending.outdates(ctx, t.socket, worker), CheckRoom: t.checkRoom(ctx, worker)}, nil
}

// statisticsShare limits the reading of HAProxy's statistics to about 1/400 of the time. They are several times the size of
// the reply to "show servers state".
const statisticsShare = 400

func (t *Target) addCheckStatuses(ctx context.Context, worker plan.Worker, backends map[string][]plan.Server) error {
	began := time.Now()
	if began.UnixNano() < t.statisticsDue.Load() {
		return nil
	}
	err := t.socket.AddCheckStatuses(ctx, worker, backends)
	// On a busy machine even a small read can be slow. So the pause is also limited by the number of backends.
	longest := min(time.Duration(len(backends))*20*time.Millisecond, time.Minute)
	t.statisticsDue.Store(began.Add(min(statisticsShare*time.Since(began), longest)).UnixNano())
	return err
}

// Counters implements plan.Meter.
func (t *Target) Counters(ctx context.Context, worker plan.Worker) (map[string]plan.Counters, error) {
	counters, err := t.socket.Counters(ctx, worker)
	if err != nil {
		return nil, err
	}
	return counters, t.socket.AddAuthResults(ctx, worker, counters)
}

// SlotCounters implements plan.SlotMeter.
func (t *Target) SlotCounters(ctx context.Context, worker plan.Worker, backend string) ([]plan.SlotCounters, error) {
	return t.socket.SlotCounters(ctx, worker, backend)
}

// Busy implements plan.Target.
func (t *Target) Busy(ctx context.Context, worker plan.Worker, backend string) ([]bool, error) {
	return t.socket.Busy(ctx, worker, backend)
}

// Apply implements plan.Target.
func (t *Target) Apply(ctx context.Context, worker plan.Worker, changes []plan.Change) error {
	return t.socket.Apply(ctx, worker, changes)
}

// MakeSlots implements plan.SlotMaker.
func (t *Target) MakeSlots(ctx context.Context, worker plan.Worker, slots []plan.NewSlot) error {
	return t.socket.MakeSlots(ctx, worker, slots)
}

// Advise implements plan.Adviser.
func (t *Target) Advise(context.Context) ([]plan.Advice, error) {
	all, before, err := t.storage.others()
	advice := scanner.Advise(all)
	isDefaults := func(s haproxycfg.Section) bool { return s.Kind == "defaults" }
	if !slices.ContainsFunc(before, isDefaults) && slices.ContainsFunc(all, isDefaults) {
		advice = append(advice, plan.Advice{
			Subject: "order of files",
			Detail:  "HAProxy loads the backends file before your defaults section, so our sections inherit no timeouts",
			Fix:     "give the backends file the last -f, or a name that sorts last in its folder",
		})
	}
	return advice, err
}

// Surroundings implements plan.Target.
func (t *Target) Surroundings(ctx context.Context) (plan.Surroundings, error) {
	footprint, _ := t.measure(ctx)
	all, before, err := t.storage.others()
	if err != nil {
		return plan.Surroundings{}, err
	}
	s := scanner.Surroundings(all, before)
	s.RoutesMap, s.Listeners = t.routesMap, scanner.ResolveHosts(ctx, s.Listeners)
	s.CheckLimit, s.ClientRoom = footprint.room(all)
	s.MaxConn = cmp.Or(s.MaxConn, footprint.estimateMaxConn())
	if exist, forFrontends, _ := scanner.Rules(before); exist && t.storage.canCopyDefaults() {
		s.Modes[plainDefaults], s.Inherited[plainDefaults] = s.Modes[""], s.Inherited[""]
		scanner.AvoidRules(&s, plainDefaults, forFrontends)
	}
	s.Lacks, s.Enforces = t.storage.lacks(ctx, all), append(policy.PortableKeys(), policy.ClientCertificate{}.Traits().Key)
	if t.relay.Name == "" {
		s.Lacks = policy.Lacking("with a routes map at this path", policy.BasicAuth{}, policy.ForwardAuth{}, policy.RateLimit{}, policy.CountedBody(0))
	}
	relayDefaults := s.Relay.Defaults
	s.Relay = t.relay
	s.Relay.Defaults = relayDefaults
	if f, isOwnFile := t.storage.(*ownFile); isOwnFile {
		f.addAbilities(ctx, &s, before)
	} else {
		s.SharedFile = true
	}
	t.socket.SetBufferSize(scanner.BufferSize(all))
	return s, nil
}

// Check implements plan.Target.
func (t *Target) Check(ctx context.Context, config plan.Config) error {
	if len(config.Frontends) > 0 {
		if err := convention.CheckPath(t.routesMap); err != nil {
			return fmt.Errorf("%w: %w", plan.ErrInvalid, err)
		}
	}
	if err := t.storage.check(ctx, config); err != nil {
		return err
	}
	footprint, running := t.measure(ctx)
	if !running {
		return nil
	}
	all, _, err := t.storage.others()
	if err != nil {
		return err
	}
	return checkBinds(bindsOf(all, config.Frontends), footprint.ports)
}

// Diff implements plan.Differ.
func (t *Target) Diff(_ context.Context, config plan.Config) ([]plan.Difference, error) {
	edits, err := t.storage.edits(config)
	return section.Differences(edits), err
}

// Save implements plan.Target.
func (t *Target) Save(ctx context.Context, config plan.Config) error {
	drifted, err := t.storage.drifted(config)
	if err == nil && drifted {
		// These lines have not been validated, and the worker may have the old ones.
		if err = t.storage.check(ctx, config); err == nil {
			running, _ := t.processes(ctx)
			err = t.pending.mark(running.Worker)
		}
	}
	if err != nil {
		return err
	}
	return t.storage.save(config)
}
