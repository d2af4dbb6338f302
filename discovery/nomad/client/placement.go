package client

import (
	"context"
	"net/url"
)

// Blockage is a blocked evaluation: a job with allocations that Nomad can't place on any node.
type Blockage struct {
	Namespace, JobID string
	// FailedTGAllocs holds, by task group, why no node could take the group.
	FailedTGAllocs map[string]PlacementFailure
}

// PlacementFailure counts the nodes that were ruled out: ConstraintFiltered by the constraint that they fail, and
// DimensionExhausted by the resource that they lack.
type PlacementFailure struct {
	ConstraintFiltered, DimensionExhausted map[string]int
}

// Blockages lists the first 20 blocked evaluations of a namespace, or of AllNamespaces.
func (c *Client) Blockages(ctx context.Context, namespace string) ([]Blockage, error) {
	blockages, _, err := get[[]Blockage](ctx, c, "/v1/evaluations", url.Values{"namespace": {namespace}, "status": {"blocked"}, "per_page": {"20"}}, Blocking{})
	return blockages, err
}

// RunningJob returns the newest version of a job. If the job has been stopped, it returns the zero Job.
func (c *Client) RunningJob(ctx context.Context, namespace, id string) (Job, error) {
	type stoppableJob struct {
		Job
		Stop bool
	}
	reply, _, err := get[stoppableJob](ctx, c, "/v1/job/"+url.PathEscape(id), url.Values{"namespace": {namespace}}, Blocking{})
	if reply.Stop {
		return Job{}, err
	}
	return reply.Job, err
}
