package dataplane

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

type statistics struct {
	Stats []struct {
		Backend string `json:"backend_name"`
		Name    string
		Stats   slotStats
	}
}

// slotStats is a server's line of "show stat".
type slotStats struct {
	Addr, Status string
	Weight       int
	// Throttle is set during a slow start, when Weight is not yet the full one.
	Throttle    *int
	CheckStatus int    `json:"check_code"`
	CheckResult string `json:"check_status"`
	// FailedChecks is missing for a server that has no check.
	FailedChecks *int `json:"chkfail"`
	Sessions     int  `json:"scur"`
	Queued       int  `json:"qcur"`
}

// showsWeight reports whether Weight is the weight that was last set. It is not during a slow start, or in maintenance, where
// the statistics keep showing the earlier weight.
func (s slotStats) showsWeight() bool { return s.Throttle == nil && !s.server().Maintenance }

func (s slotStats) server() plan.Server {
	address, _ := netip.ParseAddrPort(s.Addr) // An unresolved server has none.
	status, _, _ := strings.Cut(s.Status, " ")
	return plan.Server{
		Address: address, CheckStatus: s.CheckStatus, CheckResult: runtime.CheckResult(s.CheckResult),
		Weight: s.Weight, Maintenance: status == "MAINT", Drain: status == "DRAIN",
		Missing: s.Status == "", Up: status == "UP" || status == "DRAIN" || s.Status == "no check",
	}
}

// stats returns the statistics of one backend's slots, or of all backends if backend is empty.
func (t *Target) stats(ctx context.Context, worker plan.Worker, backend string) (map[string][]slotStats, error) {
	get := request{path: "stats/native", long: true}
	if backend != "" {
		get = get.with("type", "server").with("parent", backend)
	}
	process, err := fetch[perProcess[statistics]](ctx, t.api, get)
	if hasStatus(err, http.StatusInternalServerError) {
		return nil, fmt.Errorf("%w: %w", errNoWorker, err)
	}
	if err != nil {
		return nil, err
	}
	backends := map[string][]slotStats{}
	garbled := len(process.reply.Stats) > 0
	for _, line := range process.reply.Stats {
		garbled = garbled && line.Name == ""
		// Some releases of the API write a backend's servers in any order.
		if index, ours := convention.SlotIndex(line.Name); ours {
			slots := backends[line.Backend]
			slots = append(slots, make([]slotStats, max(0, index+1-len(slots)))...)
			slots[index], backends[line.Backend] = line.Stats, slots
		}
	}
	if garbled {
		return nil, errGarbled
	}
	// A reload can cut the list short without an error, so confirm that the same worker still serves.
	return backends, t.confirm(ctx, worker)
}

// Observe reads the state of every slot from HAProxy's statistics.
func (t *Target) Observe(ctx context.Context, worker plan.Worker) (plan.Running, error) {
	backends, err := t.stats(ctx, worker, "")
	if err != nil {
		return plan.Running{}, err
	}
	if !t.memory.knows(worker) {
		doc, err := t.read(ctx)
		if err != nil {
			return plan.Running{}, err
		}
		stored, _ := section.Read(doc.sections) // A damaged section must not stop traffic from being steered.
		t.memory.seed(worker, stored)
	}
	running := plan.Running{Backends: map[string][]plan.Server{}, Outdated: t.workers.outdated()}
	for backend, slots := range backends {
		if running.Backends[backend], err = t.complete(ctx, worker, backend, slots); err != nil {
			return plan.Running{}, err
		}
	}
	return running, nil
}

// complete converts a backend's statistics to servers, and adds what the statistics leave out from t.memory. It needs a
// further request to the API only if a slot that may be drained is down.
func (t *Target) complete(ctx context.Context, worker plan.Worker, backend string, slots []slotStats) ([]plan.Server, error) {
	servers := make([]plan.Server, len(slots))
	var states []runtimeServer
	for i, stats := range slots {
		id, server := slotID{backend, i}, stats.server()
		slot, known := t.memory.recall(worker, id)
		server.CheckPort = slot.checkPort
		// A server added at run time has no check. The first slot always comes from the file, so it shows
		// whether the backend has checks.
		server.Added = stats.FailedChecks == nil && slots[0].FailedChecks != nil
		if known && !stats.showsWeight() {
			server.Weight = slot.weight
		}
		if slot.drain && !server.Up && !server.Maintenance {
			if states == nil {
				d, err := t.api.dialect(ctx)
				if err == nil {
					states, err = fetch[[]runtimeServer](ctx, t.api, d.servers(backend, ""))
				}
				if err != nil {
					return nil, err
				}
			}
			server.Drain = slices.ContainsFunc(states, func(s runtimeServer) bool { return s.Name == plan.SlotName(i) && s.Admin != ready })
		}
		t.memory.sawDrain(worker, id, server.Drain)
		servers[i] = server
	}
	return servers, nil
}

type backendStatistics struct {
	Stats []struct {
		Name, Type string
		Stats      runtime.BackendStatistics
	}
}

// Counters implements plan.Meter.
func (t *Target) Counters(ctx context.Context, worker plan.Worker) (map[string]plan.Counters, error) {
	process, err := fetch[perProcess[backendStatistics]](ctx, t.api, request{path: "stats/native", long: true})
	if err != nil {
		return nil, err
	}
	all := map[string]plan.Counters{}
	for _, line := range process.reply.Stats {
		if line.Stats.Sessions > 0 && runtime.IsCounted(line.Name, line.Type) {
			all[line.Name] = line.Stats.Counters()
		}
	}
	return all, t.confirm(ctx, worker)
}

// SlotCounters implements plan.SlotMeter.
func (t *Target) SlotCounters(ctx context.Context, worker plan.Worker, backend string) (slots []plan.SlotCounters, err error) {
	get := request{path: "stats/native", long: true}.with("type", "server").with("parent", backend)
	process, err := fetch[perProcess[backendStatistics]](ctx, t.api, get)
	if err != nil {
		return nil, err
	}
	for _, line := range process.reply.Stats {
		if index, ours := convention.SlotIndex(line.Name); ours {
			slots = append(slots, make([]plan.SlotCounters, max(0, index+1-len(slots)))...)
			slots[index] = line.Stats.SlotCounters()
		}
	}
	return slots, t.confirm(ctx, worker)
}

// Busy reports which slots of a backend have a session, or one waiting.
func (t *Target) Busy(ctx context.Context, worker plan.Worker, backend string) ([]bool, error) {
	backends, err := t.stats(ctx, worker, backend)
	if err != nil {
		return nil, err
	}
	slots, found := backends[backend]
	if !found {
		return nil, fmt.Errorf("HAProxy's worker has no backend %s", backend)
	}
	busy := make([]bool, len(slots))
	for i, slot := range slots {
		busy[i] = slot.Sessions+slot.Queued > 0
	}
	return busy, nil
}
