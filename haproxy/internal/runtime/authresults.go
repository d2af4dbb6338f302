package runtime

import (
	"context"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// AddAuthResults adds the forward-auth script's direct requests to the counters of the auth backends. Those requests go
// straight to a server and pass through no backend, so HAProxy does not count them.
// The script records every failure, but only the first of several successes in a row. That is enough to tell whether the
// latest requests have all failed.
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
