package runtime

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
)

// AddCheckStatuses sets CheckStatus and CheckResult in each server to the outcome of its last health check.
func (s *Socket) AddCheckStatuses(ctx context.Context, worker plan.Worker, backends map[string][]plan.Server) error {
	reply, err := s.RunOne(ctx, worker, "show stat -1 4 -1 no-maint")
	if err != nil {
		return err
	}
	const backendColumn, nameColumn, checkResultColumn, checkCodeColumn = 0, 1, 36, 37
	for line := range strings.Lines(reply) {
		columns := strings.SplitN(line, ",", checkCodeColumn+2)
		if len(columns) <= checkCodeColumn {
			continue
		}
		servers := backends[columns[backendColumn]]
		if index, ours := convention.SlotIndex(columns[nameColumn]); ours && index < len(servers) {
			// The column is empty unless the check got a reply.
			servers[index].CheckStatus, _ = strconv.Atoi(columns[checkCodeColumn])
			servers[index].CheckResult = CheckResult(columns[checkResultColumn])
		}
	}
	return nil
}

// CheckResult returns the column check_status without the "* " that marks a check in progress. It returns a copy, so that the
// result does not keep HAProxy's whole reply in memory.
func CheckResult(column string) string { return strings.Clone(strings.TrimPrefix(column, "* ")) }

// BackendStatistics are the columns of "show stat" that plan.Counters come from, by their names.
type BackendStatistics struct {
	Mode         string `json:"mode"`
	Sessions     int64  `json:"stot"`
	Status1xx    int64  `json:"hrsp_1xx"`
	Status2xx    int64  `json:"hrsp_2xx"`
	Status3xx    int64  `json:"hrsp_3xx"`
	Status4xx    int64  `json:"hrsp_4xx"`
	Status5xx    int64  `json:"hrsp_5xx"`
	Unconnected  int64  `json:"econ"`
	Unanswered   int64  `json:"eresp"`
	CutShort     int64  `json:"srv_abrt"`
	LatencyMs    int64  `json:"rtime"`
	Active       int64  `json:"scur"`
	Retried      int64  `json:"wretr"`
	Redispatched int64  `json:"wredis"`
	// Requests is needed for a frontend, where Sessions counts connections and not requests.
	Requests int64 `json:"req_tot"`
}

// Counters converts the columns of a backend's or frontend's line.
func (b BackendStatistics) Counters() plan.Counters {
	c := plan.Counters{
		Requests: max(b.Sessions, b.Requests), Served: b.Status1xx + b.Status2xx + b.Status3xx, Refused: b.Status4xx, Failed: b.Status5xx,
		Unconnected: b.Unconnected, Unanswered: b.Unanswered, Active: b.Active, Latency: time.Duration(b.LatencyMs) * time.Millisecond,
	}
	// HAProxy counts a reply that the server cut short under its status, usually 2xx. Count it as failed instead.
	broken := min(b.CutShort, b.Status2xx)
	c.Served, c.Failed = c.Served-broken, c.Failed+broken
	if b.Mode == "tcp" {
		c.Served, c.Failed = b.Sessions-b.Unconnected, b.Unconnected
	}
	return c
}

// SlotCounters converts the same columns of a server's line.
func (b BackendStatistics) SlotCounters() plan.SlotCounters {
	failed := b.Status5xx + b.Unconnected + b.Unanswered + b.Retried + b.Redispatched
	if b.Mode == "tcp" {
		return plan.SlotCounters{Succeeded: b.Sessions - failed, Failed: failed}
	}
	return plan.SlotCounters{Succeeded: b.Status1xx + b.Status2xx + b.Status3xx + b.Status4xx, Failed: failed}
}

// columnPlaces holds the position of each column of "show stat", by its name.
type columnPlaces map[string]int

func (s *Socket) statistics(ctx context.Context, worker plan.Worker, filter string) (places columnPlaces, rows string, err error) {
	reply, err := s.RunOne(ctx, worker, "show stat "+filter)
	header, rows, _ := strings.Cut(strings.TrimPrefix(reply, "# "), "\n")
	places = columnPlaces{}
	for i, name := range strings.Split(header, ",") {
		places[name] = i
	}
	return places, rows, err
}

// read parses one row of "show stat" into the names of its proxy and server, and its statistics.
func (places columnPlaces) read(row string) (proxy, server string, figures BackendStatistics) {
	columns := append(strings.Split(row, ","), make([]string, len(places)+1)...)
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(columns[places[name]], 10, 64)
		return n
	}
	return columns[0], columns[1], BackendStatistics{
		columns[places["mode"]], number("stot"), number("hrsp_1xx"), number("hrsp_2xx"), number("hrsp_3xx"), number("hrsp_4xx"), number("hrsp_5xx"),
		number("econ"), number("eresp"), number("srv_abrt"), number("rtime"), number("scur"), number("wretr"), number("wredis"), number("req_tot"),
	}
}

// Counters implements plan.Meter.
func (s *Socket) Counters(ctx context.Context, worker plan.Worker) (map[string]plan.Counters, error) {
	places, rows, err := s.statistics(ctx, worker, "-1 3 -1")
	if err != nil {
		return nil, err
	}
	all := map[string]plan.Counters{}
	for row := range strings.Lines(rows) {
		// Most backends of a large cluster are idle.
		if start := strings.SplitN(row, ",", places["stot"]+2); !strings.HasPrefix(row, edge.FrontendPrefix) || len(start) <= places["stot"] || start[places["stot"]] == "0" {
			continue
		}
		if name, kind, figures := places.read(row); IsCounted(name, kind) {
			all[strings.Clone(name)] = figures.Counters()
		}
	}
	return all, nil
}

// SlotCounters implements plan.SlotMeter.
func (s *Socket) SlotCounters(ctx context.Context, worker plan.Worker, backend string) (slots []plan.SlotCounters, err error) {
	places, rows, err := s.statistics(ctx, worker, backend+" 4 -1")
	for row := range strings.Lines(rows) {
		_, server, figures := places.read(row)
		if index, ours := convention.SlotIndex(server); ours {
			slots = append(slots, make([]plan.SlotCounters, max(0, index+1-len(slots)))...)
			slots[index] = figures.SlotCounters()
		}
	}
	return slots, err
}

// IsCounted reports whether a proxy is one of our services' backends, or a frontend of ours.
func IsCounted(name, kind string) bool {
	if strings.EqualFold(kind, "frontend") {
		return strings.HasPrefix(name, edge.FrontendPrefix)
	}
	return strings.EqualFold(kind, "backend") && strings.HasPrefix(name, convention.BackendPrefix)
}
