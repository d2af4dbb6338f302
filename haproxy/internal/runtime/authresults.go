package runtime

import (
	"context"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// AddAuthResults adds to the counters of auth backends the questions that the forward-auth script has put
// to their servers directly. Those pass no backend, so HAProxy counts none. The script reports each
// failure, but of a run of answers only the first: enough to tell whether the last questions have all failed.
func (s *Socket) AddAuthResults(ctx context.Context, worker plan.Worker, counters map[string]plan.Counters) error {
	reply, err := s.RunOne(ctx, worker, "show map "+convention.AuthResultsMap)
	for line := range strings.Lines(reply) {
		// An entry is its id, "backend/thread" and "served/failed".
		var id, key string
		var served, failed int64
		if _, err := fmt.Sscanf(line, "%s %s %d/%d", &id, &key, &served, &failed); err != nil {
			continue
		}
		backend, _, _ := strings.Cut(key, "/")
		c := counters[backend]
		c.Requests += served + failed
		c.Served += served
		c.Failed += failed
		counters[backend] = c
	}
	return err
}
