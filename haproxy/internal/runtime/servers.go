package runtime

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Bits and values of "show servers state".
const (
	adminMaintenance = 0x01
	adminDrain       = 0x08
	operationalDown  = 0
	checkConfigured  = 0x02
)

// Servers returns our backends' slots, and how many of them have a check.
func (s *Socket) Servers(ctx context.Context, worker plan.Worker) (map[string][]plan.Server, int, error) {
	reply, err := s.RunOne(ctx, worker, "show servers state")
	if err != nil {
		return nil, 0, err
	}
	return parseServers(reply)
}

func parseServers(reply string) (backends map[string][]plan.Server, checks int, err error) {
	if !strings.HasPrefix(reply, "1\n") {
		return nil, 0, fmt.Errorf("unexpected server state from HAProxy: %.100q", reply)
	}
	const (
		backendColumn, nameColumn, addressColumn, operationalColumn, adminColumn, weightColumn = 1, 3, 4, 5, 6, 7
		checkColumn, portColumn, checkPortColumn                                               = 13, 18, 21
	)
	backends = map[string][]plan.Server{}
	var columns [checkPortColumn + 1]string
	for line := range strings.Lines(reply) {
		// With thousands of slots this loop is most of an idle daemon's work, and strings.Fields is slower.
		found, start := 0, 0
		for i := 0; i < len(line) && found < len(columns); i++ {
			if line[i] == ' ' {
				columns[found], found, start = line[start:i], found+1, i+1
			}
		}
		if found < len(columns) || !strings.HasPrefix(columns[backendColumn], convention.BackendPrefix) {
			continue
		}
		number := func(column int) int {
			n, _ := strconv.Atoi(columns[column])
			return n
		}
		backend := columns[backendColumn]
		index, ours := convention.SlotIndex(columns[nameColumn])
		if !ours {
			continue
		}
		// Servers that were added at run time are listed in the order in which they were added, and
		// their indexes may have gaps.
		servers := backends[backend]
		for len(servers) <= index {
			servers = append(servers, plan.Server{Missing: true, Maintenance: true})
		}
		// An address that does not parse is left invalid. It then differs from the planned address, and so is repaired.
		ip, _ := netip.ParseAddr(columns[addressColumn])
		servers[index] = plan.Server{
			Address: netip.AddrPortFrom(ip, uint16(number(portColumn))), CheckPort: uint16(number(checkPortColumn)),
			Weight: number(weightColumn), Up: number(operationalColumn) != operationalDown,
			Maintenance: number(adminColumn)&adminMaintenance != 0, Drain: number(adminColumn)&adminDrain != 0,
			Unchecked: number(checkColumn)&checkConfigured == 0,
		}
		backends[backend] = servers
		if number(checkColumn)&checkConfigured != 0 {
			checks++
		}
	}
	return backends, checks, nil
}

// Busy reports which slots of a backend have connections.
func (s *Socket) Busy(ctx context.Context, worker plan.Worker, backend string) ([]bool, error) {
	reply, err := s.RunOne(ctx, worker, "show servers conn "+backend)
	if err != nil {
		return nil, err
	}
	header, rows, _ := strings.Cut(reply, "\n")
	// The columns differ between versions.
	column := slices.Index(strings.Fields(strings.TrimPrefix(header, "#")), "used_cur")
	if column < 0 {
		return nil, fmt.Errorf("connections of %s: HAProxy answered %.100q", backend, reply)
	}
	var busy []bool
	for row := range strings.Lines(rows) {
		columns := strings.Fields(row)
		if len(columns) == 0 {
			continue
		}
		if index, ours := convention.SlotIndex(strings.TrimPrefix(columns[0], backend+"/")); ours {
			busy = append(busy, make([]bool, max(0, index+1-len(busy)))...)
			busy[index] = column >= len(columns) || columns[column] != "0"
		}
	}
	return busy, nil
}
