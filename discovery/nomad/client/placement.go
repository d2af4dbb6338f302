package client

import (
	"context"
	"net/url"
)

// Blockage is a job of which Nomad can't place all allocations.
type Blockage struct {
	Namespace, JobID string
	// FailedTGAllocs says, by the name of each such group, why no node took it.
	FailedTGAllocs map[string]PlacementFailure
}

// PlacementFailure counts the nodes that each constraint has ruled out, and those that lack each resource.
type PlacementFailure struct {
	ConstraintFiltered, DimensionExhausted map[string]int
}

// Blockages lists the first 20 blocked evaluations of a namespace, or of AllNamespaces.
func (c *Client) Blockages(ctx context.Context, namespace string) ([]Blockage, error) {
	blockages, _, err := get[[]Blockage](ctx, c, "/v1/evaluations", url.Values{"namespace": {namespace}, "status": {"blocked"}, "per_page": {"20"}}, Blocking{})
	return blockages, err
}

// RunningJob reads a job's newest version. It has no groups if the job has been stopped.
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
