// Package consuljobs finds the services that running jobs register in Consul. It reads the jobs from Nomad, and never asks Consul.
package consuljobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

// Declaration is a service block of a running group. Nothing in it is interpolated.
type Declaration struct {
	Namespace, Job string
	client.ServiceBlock
}

// ID names the service.
func (d Declaration) ID() client.ServiceID {
	return client.ServiceID{Namespace: d.Namespace, Name: d.Name}
}

// HasProxyTags reports whether the block asks us or Traefik to serve it.
func (d Declaration) HasProxyTags(parser *options.Parser) bool {
	own := options.Overlay(parser.CollectMeta(d.Meta), parser.Collect(d.Tags))
	if enable := parser.Parse(own, "").Enable; enable != nil {
		return *enable
	}
	return own.AsksForRoutes() || traefik.Read(d.Tags).AsksForRoutes()
}

// Nomad is the part of the client that a survey uses.
type Nomad interface {
	AllocationJob(ctx context.Context, namespace, id string) (client.Job, uint64, error)
}

// Survey finds the Consul service blocks of running allocations. It reads each version of a task group from one allocation, and
// caches the result for as long as that allocation runs.
type Survey struct {
	Nomad Nomad
	// Known, if set, returns the blocks of an allocation's group if the caller has them already, which saves a request.
	Known func(client.Allocation) (blocks []client.ServiceBlock, isKnown bool)
	read  map[sample][]client.ServiceBlock
}

// sample is the allocation that stands for one version of a group.
type sample struct {
	id      string
	version uint64
}

type groupVersion struct {
	namespace, job, group string
	version               uint64
}

// Take returns the service blocks of the running allocations that register in Consul, sorted by namespace and name. After an
// error it makes no further request, and returns the error together with the blocks that it knows.
func (s *Survey) Take(ctx context.Context, allocations []client.Allocation) (found []Declaration, fault error) {
	samples := map[groupVersion]client.Allocation{}
	for _, a := range allocations {
		key := groupVersion{a.Namespace, a.JobID, a.TaskGroup, a.JobVersion}
		_, wasRead := s.read[sample{a.ID, a.JobVersion}]
		if a.DesiredStatus == "run" && !a.Ended() && (wasRead || samples[key].ID == "") {
			samples[key] = a
		}
	}
	read := make(map[sample][]client.ServiceBlock, len(samples))
	for _, a := range samples {
		key := sample{a.ID, a.JobVersion}
		blocks, wasRead := s.read[key]
		if !wasRead && fault == nil {
			blocks, fault = s.blocksOf(ctx, a)
			wasRead = fault == nil
		}
		if wasRead {
			read[key] = blocks
		}
		for _, block := range blocks {
			found = append(found, Declaration{a.Namespace, a.JobID, block})
		}
	}
	s.read = read
	slices.SortFunc(found, func(a, b Declaration) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Job, b.Job), slices.Compare(a.Tags, b.Tags))
	})
	return found, fault
}

func (s *Survey) blocksOf(ctx context.Context, a client.Allocation) (blocks []client.ServiceBlock, err error) {
	isKnown := false
	if s.Known != nil {
		blocks, isKnown = s.Known(a)
	}
	if !isKnown {
		var job client.Job
		if job, _, err = s.Nomad.AllocationJob(ctx, a.Namespace, a.ID); errors.Is(err, client.ErrNotFound) {
			return nil, nil
		}
		for _, group := range job.TaskGroups {
			if group.Name != a.TaskGroup {
				continue
			}
			blocks = append(blocks, group.Services...)
			for _, task := range group.Tasks {
				blocks = append(blocks, task.Services...)
			}
		}
	}
	// The result is cached, and is often empty. Cloning it frees the memory of the blocks that were filtered out.
	return slices.Clone(slices.DeleteFunc(blocks, func(block client.ServiceBlock) bool { return !block.InConsul() })), err
}

// Warning returns a message that names the services which are not served because the source does not read Consul.
func Warning(unserved []client.ServiceID) string {
	const most = 5
	var names []string
	for _, id := range unserved[:min(len(unserved), most)] {
		names = append(names, fmt.Sprintf("%.200s", id))
	}
	if len(unserved) > most {
		names = append(names, fmt.Sprintf("and %d more", len(unserved)-most))
	}
	return "running jobs have proxy tags on services that register in Consul, which this source does not read: " + strings.Join(names, ", ")
}

// Fix is the advice that follows the message of Warning.
const Fix = `add consul to the source, or pass --consul, or give those services provider = "nomad"`
