package native

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

const (
	// leastConnections is kept possible where HAProxy derives maxconn from what the checks leave.
	leastConnections = 500
	// descriptorMargin allows for a few more listeners.
	descriptorMargin = 20
	capSysResource   = 1 << 24
)

// footprint is what one worker uses of the machine.
type footprint struct {
	worker plan.Worker
	// overhead is the descriptors that neither connections nor our checks account for.
	overhead int
	maxConn  int
	// hardLimit and ceiling are 0 if unknown. A privileged master can raise the first to the second.
	hardLimit int
	ceiling   int
	// automatic is true if maxconn fills the limit, which is what HAProxy picks by itself.
	automatic bool
	// ports are those that the files named when the worker was first seen.
	ports map[uint16]bool
}

// measure reports false if HAProxy is not running.
func (t *Target) measure(ctx context.Context) (footprint, bool) {
	p, err := t.processes(ctx)
	t.mu.Lock()
	f := t.footprint
	t.mu.Unlock()
	if err != nil || f.worker == p.Worker {
		return f, err == nil
	}
	info, infoErr := t.socket.Info(ctx, p.Worker)
	_, checks, stateErr := t.socket.Servers(ctx, p.Worker)
	others, _, othersErr := t.storage.others()
	if infoErr != nil || stateErr != nil || othersErr != nil {
		return f, false
	}
	f = footprint{worker: p.Worker, maxConn: info["Maxconn"], ports: map[uint16]bool{}}
	f.overhead = info["Maxsock"] - 2*f.maxConn - checks
	f.hardLimit, f.ceiling = descriptorLimits(p.Master, info["Pid"])
	f.automatic = f.hardLimit > 0 && info["Maxsock"] >= f.hardLimit-2
	for _, bind := range bindsOf(others, t.storage.frontends()) {
		f.ports[bind.Port()] = true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.footprint = f
	return f, true
}

// descriptorLimits reads the limits of the first of the processes that is an
// HAProxy here. Across PID namespaces there may be none.
func descriptorLimits(pids ...int) (hard, ceiling int) {
	read := func(path, label string) []string {
		data, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(data), label)
		return append(strings.Fields(rest), "", "")
	}
	for _, pid := range pids {
		status := fmt.Sprintf("/proc/%d/status", pid)
		if !strings.Contains(read(status, "Name:")[0], "haproxy") {
			continue
		}
		hard, _ = strconv.Atoi(read(fmt.Sprintf("/proc/%d/limits", pid), "Max open files")[1])
		if capabilities, _ := strconv.ParseUint(read(status, "CapEff:")[0], 16, 64); capabilities&capSysResource != 0 {
			ceiling, _ = strconv.Atoi(read("/proc/sys/fs/nr_open", "")[0])
		}
		return hard, max(hard, ceiling)
	}
	return 0, 0
}

// checkLimit works out how many checked slots the next worker has room for. Each
// reserves a descriptor, and `haproxy -c` passes a config that has too many.
func (f footprint) checkLimit(others []haproxycfg.Section) *int {
	limit, connections := f.ceiling, f.maxConn
	if f.automatic {
		limit, connections = f.hardLimit, leastConnections
	}
	for _, section := range others {
		if n, err := strconv.Atoi(section.Value("maxconn")); err == nil && section.Kind == "global" {
			limit, connections = f.ceiling, n
		}
	}
	if limit == 0 {
		return nil
	}
	return new(max(0, limit-f.overhead-2*connections-descriptorMargin))
}
