package runtime

import (
	"context"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// AddCheckStatuses fills in what each server's last check got.
func (s *Socket) AddCheckStatuses(ctx context.Context, worker plan.Worker, backends map[string][]plan.Server) error {
	reply, err := s.RunOne(ctx, worker, "show stat -1 4 -1 no-maint")
	if err != nil {
		return err
	}
	const backendColumn, nameColumn, checkCodeColumn = 0, 1, 37
	for line := range strings.Lines(reply) {
		columns := strings.SplitN(line, ",", checkCodeColumn+2)
		if len(columns) <= checkCodeColumn {
			continue
		}
		servers := backends[columns[backendColumn]]
		if index, ours := convention.SlotIndex(columns[nameColumn]); ours && index < len(servers) {
			// The column is empty unless the check got a reply.
			servers[index].CheckStatus, _ = strconv.Atoi(columns[checkCodeColumn])
		}
	}
	return nil
}
