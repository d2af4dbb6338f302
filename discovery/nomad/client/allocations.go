package client

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// allocationsPerPage keeps each reply at a few megabytes.
const allocationsPerPage = "2000"

// Allocation is the part of an allocation that discovery needs.
type Allocation struct {
	ID        string
	Namespace string
	JobID     string
	// JobVersion is not set in an event.
	JobVersion         uint64
	ModifyIndex        uint64
	TaskGroup          string
	NodeID             string
	NodeName           string
	ClientStatus       string
	DesiredStatus      string
	DeploymentStatus   struct{ Canary bool }
	AllocatedResources struct{ Shared struct{ Ports []Port } }
	TaskStates         map[string]TaskState
}

// TaskState is how one task of an allocation is doing.
type TaskState struct {
	State     string
	Restarts  uint64
	StartedAt time.Time
}

// Restarts returns the total number of restarts of all tasks, and the time of the latest restart.
func (a Allocation) Restarts() (count uint64, last time.Time) {
	for _, task := range a.TaskStates {
		if count += task.Restarts; task.Restarts > 0 && task.StartedAt.After(last) {
			last = task.StartedAt
		}
	}
	return count, last
}

// Port is a port that Nomad gave an allocation.
type Port struct {
	Label string
	Value int
	// To is the port inside the allocation's network, if it is above 0.
	To     int
	HostIP string
}

// Ended reports whether the allocation is lost or finished.
func (a Allocation) Ended() bool {
	return a.ClientStatus == "lost" || a.ClientStatus == "complete" || a.ClientStatus == "failed"
}

// Job is the part of a job specification that discovery needs. Nothing in it is interpolated.
type Job struct {
	CreateIndex    uint64
	JobModifyIndex uint64
	TaskGroups     []TaskGroup
}

// TaskGroup is a group block.
type TaskGroup struct {
	Name     string
	Services []ServiceBlock
	Tasks    []Task
}

// Task is a task block.
type Task struct {
	Name     string
	Services []ServiceBlock
}

// ServiceBlock is a service block.
type ServiceBlock struct {
	Name        string
	PortLabel   string
	Tags        []string
	CanaryTags  []string
	Meta        map[string]string
	CanaryMeta  map[string]string
	Checks      []CheckBlock
	Address     string
	AddressMode string
	// Provider is "nomad", or else means Consul.
	Provider string
	// Connect is nil unless the block uses Consul Connect.
	Connect *struct{}
}

// InConsul reports whether the block registers its service in Consul, which is Nomad's default.
func (b ServiceBlock) InConsul() bool { return b.Provider != "nomad" }

// CheckBlock is a check block.
type CheckBlock struct {
	Type          string
	Protocol      string
	Method        string
	Path          string
	Body          string
	Header        map[string][]string
	PortLabel     string
	OnUpdate      string
	Interval      time.Duration
	Timeout       time.Duration
	AddressMode   string
	TLSSkipVerify bool
	// SuccessBeforePassing is how often a check in Consul must pass in a row.
	SuccessBeforePassing int
}

func allocationsQuery(namespace string) url.Values {
	return url.Values{"namespace": {namespace}, "task_states": {"true"}, "resources": {"true"}}
}

// Allocations lists the allocations of a namespace, or of AllNamespaces.
func (c *Client) Allocations(ctx context.Context, namespace string) ([]Allocation, error) {
	query := allocationsQuery(namespace)
	query.Set("per_page", allocationsPerPage)
	var all []Allocation
	for {
		page, meta, err := get[[]Allocation](ctx, c, "/v1/allocations", query, Blocking{})
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		if meta.nextToken == "" {
			return all, nil
		}
		if meta.nextToken == query.Get("next_token") {
			return nil, fmt.Errorf("%w: the same page of allocations twice", ErrBadReply)
		}
		query.Set("next_token", meta.nextToken)
	}
}

// Allocation looks up one allocation without fetching its job. It reports
// false if Nomad no longer has it.
func (c *Client) Allocation(ctx context.Context, namespace, id string) (Allocation, bool, error) {
	query := allocationsQuery(namespace)
	query.Set("prefix", id)
	found, _, err := get[[]Allocation](ctx, c, "/v1/allocations", query, Blocking{})
	for _, allocation := range found {
		if allocation.ID == id {
			return allocation, true, err
		}
	}
	return Allocation{}, false, err
}

// AllocationJob returns the version of the job that an allocation runs, and the number of that version.
func (c *Client) AllocationJob(ctx context.Context, namespace, id string) (Job, uint64, error) {
	type versionedJob struct {
		Job
		Version uint64
	}
	path := "/v1/allocation/" + url.PathEscape(id)
	reply, _, err := get[struct{ Job versionedJob }](ctx, c, path, url.Values{"namespace": {namespace}}, Blocking{})
	return reply.Job.Job, reply.Job.Version, err
}

// CheckResult is the latest result of one check that Nomad runs.
type CheckResult struct {
	Check, Service, Task string
	// Status is "pending", "success" or "failure".
	Status string
	Output string
	// Timestamp is in Unix seconds, by the clock of the allocation's node.
	Timestamp int64
}

// Checks returns the results of an allocation's checks, by check id. Nomad forwards the request to the allocation's node, which
// may hang. So the call uses a separate pool of connections, where it can't hold up ordinary reads.
func (c *Client) Checks(ctx context.Context, namespace, id string) (map[string]CheckResult, error) {
	return getAside[map[string]CheckResult](ctx, c, nil, "/v1/client/allocation/"+url.PathEscape(id)+"/checks", url.Values{"namespace": {namespace}})
}

// JobRuns reports whether a job exists and has not been stopped.
func (c *Client) JobRuns(ctx context.Context, namespace, id string) (bool, error) {
	// Listing the jobs would give a smaller reply, but a token with only the capability read-job may not list them.
	job, _, err := get[struct{ Stop bool }](ctx, c, "/v1/job/"+url.PathEscape(id), url.Values{"namespace": {namespace}}, Blocking{})
	// If the id has a slash, a 404 does not prove that the job is gone: Nomad may take "team/services" for the endpoint
	// "services" of a job named "team".
	if errors.Is(err, ErrNotFound) && !strings.Contains(id, "/") {
		return false, nil
	}
	return !job.Stop, err
}

// Datacenter returns the datacenter that a node is in.
func (c *Client) Datacenter(ctx context.Context, nodeID string) (string, error) {
	node, _, err := get[struct{ Datacenter string }](ctx, c, "/v1/node/"+url.PathEscape(nodeID), url.Values{}, Blocking{})
	return node.Datacenter, err
}
