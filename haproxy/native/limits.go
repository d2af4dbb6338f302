package native

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

const (
	// leastConnections is how many connections we leave room for if there is no maxconn line. HAProxy then derives maxconn
	// from the file descriptors that the health checks leave over.
	leastConnections = 500
	// descriptorMargin allows for a few more listeners.
	descriptorMargin = 20
	// leastOverhead is about what a small HAProxy needs for itself.
	leastOverhead  = 40
	capSysResource = 1 << 24
)

// footprint is what one worker uses of the machine.
type footprint struct {
	worker plan.Worker
	descriptors
	// ports are the ports that the configuration listened on when the worker was first seen.
	ports map[uint16]bool
	// checkRoom is plan.Running.CheckRoom.
	checkRoom int
}

// descriptors describes a worker's limit on file descriptors and what uses them. It is stored in a file, so that it is
// known while HAProxy is down.
type descriptors struct {
	Version int `json:"version"`
	// Overhead is the descriptors that neither connections nor our checks account for.
	Overhead int `json:"overhead"`
	MaxConn  int `json:"maxconn"`
	// HardLimit is the process's hard limit on file descriptors. Ceiling is the most that a privileged master can raise it
	// to. Both are 0 if unknown.
	HardLimit int `json:"hard_limit"`
	Ceiling   int `json:"ceiling"`
	// Automatic is true if maxconn uses up the whole limit, as it does when HAProxy picks maxconn by itself.
	Automatic bool `json:"automatic"`
}

const descriptorsVersion = 1

// measure returns the footprint of the serving worker. If HAProxy is not running or can't be read, it returns the last
// known footprint and false.
func (t *Target) measure(ctx context.Context) (footprint, bool) {
	p, err := t.processes(ctx)
	t.mu.Lock()
	f := t.footprint
	t.mu.Unlock()
	if f.worker == "" {
		f.descriptors = t.recallDescriptors()
	}
	if err != nil || f.worker == p.Worker {
		return f, err == nil
	}
	info, infoErr := t.socket.Info(ctx, p.Worker)
	_, checks, stateErr := t.socket.Servers(ctx, p.Worker)
	others, _, othersErr := t.storage.others()
	if infoErr != nil || stateErr != nil || othersErr != nil {
		return f, false
	}
	d := descriptors{Version: descriptorsVersion, MaxConn: info["Maxconn"]}
	// Maxsock leaves out the checks of servers that were made at run time.
	d.Overhead = max(info["Maxsock"]-2*d.MaxConn-checks, leastOverhead)
	d.HardLimit, d.Ceiling = descriptorLimits(p.Master, info["Pid"])
	if still, err := t.processes(ctx); err != nil || still.Worker != p.Worker {
		// If HAProxy has ended meanwhile, its limit reads as unknown. That must not replace the limit that we know.
		return f, false
	}
	d.capLimits(others)
	d.Automatic = d.HardLimit > 0 && info["Maxsock"] >= d.HardLimit-2
	f = footprint{worker: p.Worker, descriptors: d, ports: map[uint16]bool{}}
	// A worker's table of descriptors is fixed at its start, and it can crash once that is full.
	// Checks that are added later may borrow a quarter of what is meant for connections.
	f.checkRoom = max(0, info["Maxsock"]-2*d.MaxConn-d.Overhead) + max(d.MaxConn/2, leastOverhead)
	for _, bind := range bindsOf(others, t.storage.frontends()) {
		f.ports[bind.Port()] = true
	}
	if data, err := json.Marshal(d); err == nil && !t.readOnly {
		// A failed write is harmless: if the daemon then starts while HAProxy is down, it assumes that HAProxy
		// has the daemon's own limit.
		_ = writeIfDifferent(t.descriptorsFile, string(data))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.footprint = f
	return f, true
}

// checkRoom gives plan.Running.CheckRoom. It asks HAProxy only about a worker that was not measured yet.
func (t *Target) checkRoom(ctx context.Context, worker plan.Worker) int {
	t.mu.Lock()
	f := t.footprint
	t.mu.Unlock()
	if f.worker != worker {
		f, _ = t.measure(ctx)
	}
	if f.worker != worker {
		return 0
	}
	return f.checkRoom
}

// recallDescriptors gives the stored measurement. For an HAProxy that was never seen, it assumes our own limit.
func (t *Target) recallDescriptors() descriptors {
	var d descriptors
	if data, err := os.ReadFile(t.descriptorsFile); err == nil && json.Unmarshal(data, &d) == nil && d.Version == descriptorsVersion {
		return d
	}
	hard, ceiling := processLimits("self")
	return descriptors{Overhead: leastOverhead, HardLimit: hard, Ceiling: ceiling, Automatic: true}
}

// procWords returns the words that follow a label in a file under /proc. It appends two empty words, so that callers can
// always index the first two.
func procWords(path, label string) []string {
	data, _ := os.ReadFile("/proc/" + path)
	_, rest, _ := strings.Cut(string(data), label)
	return append(strings.Fields(rest), "", "")
}

// isHAProxy reports whether a process id belongs to an HAProxy. It is false if HAProxy runs in another PID namespace, since
// its id then means another process here, or none.
func isHAProxy(pid int) bool {
	return strings.Contains(procWords(strconv.Itoa(pid)+"/status", "Name:")[0], "haproxy")
}

// descriptorLimits reads the limits of the first of the processes that is an HAProxy here.
func descriptorLimits(pids ...int) (hard, ceiling int) {
	if at := slices.IndexFunc(pids, isHAProxy); at >= 0 {
		return processLimits(strconv.Itoa(pids[at]))
	}
	return 0, 0
}

func processLimits(process string) (hard, ceiling int) {
	hard, _ = strconv.Atoi(procWords(process+"/limits", "Max open files")[1])
	if capabilities, _ := strconv.ParseUint(procWords(process+"/status", "CapEff:")[0], 16, 64); capabilities&capSysResource != 0 {
		ceiling, _ = strconv.Atoi(procWords("sys/fs/nr_open", "")[0])
	}
	return hard, max(hard, ceiling)
}

// capLimits lowers the limits to the operator's fd-hard-limit.
func (d *descriptors) capLimits(others []haproxycfg.Section) {
	for _, limit := range scanner.GlobalNumbers(others, "fd-hard-limit") {
		if limit > 0 {
			d.HardLimit, d.Ceiling = min(cmp.Or(d.HardLimit, limit), limit), min(cmp.Or(d.Ceiling, limit), limit)
		}
	}
}

// room returns plan.Surroundings.CheckLimit and ClientRoom: how many checked slots the next worker has file descriptors for,
// and how many clients it could take without those slots.
// Each checked slot reserves a descriptor, and `haproxy -c` does not notice a config that has too many.
func (d descriptors) room(others []haproxycfg.Section) (checks, clients *int) {
	d.capLimits(others)
	limit, connections := d.Ceiling, d.MaxConn
	if possible := scanner.GlobalNumbers(others, "maxconn"); len(possible) > 0 {
		connections = slices.Max(possible)
	} else if d.Automatic {
		limit, connections = d.HardLimit, min(leastConnections, d.HardLimit/4)
		clients = new((limit - d.Overhead) / 2)
	}
	if limit == 0 {
		return nil, nil
	}
	return new(max(0, limit-d.Overhead-2*connections-descriptorMargin)), clients
}

// estimateMaxConn gives plan.Surroundings.MaxConn for a configuration that has no maxconn line.
func (d descriptors) estimateMaxConn() int {
	if !d.Automatic {
		return d.MaxConn
	}
	// HAProxy sets maxconn to half of the descriptors that the checks leave over, so its own figure changes with each reload.
	// This estimate stays the same, and is below HAProxy's figure as long as the checks use less than half of the limit.
	return d.HardLimit / 4
}
