package looptest

import (
	"cmp"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// version is one version of a job, with the instances that run it.
type version struct {
	cluster   *cluster
	job       jobKey
	blocks    []*catalog.Spec
	instances []catalog.Instance
}

// jobOf gives a job of one service, for deploy and deployCanaries.
func jobOf(service testbed.Service) testbed.Job {
	return testbed.Job{ID: service.Name, Services: []testbed.Service{service}}
}

func (c *cluster) newVersion(job testbed.Job) *version {
	c.index++
	v := &version{cluster: c, job: keyOf(job)}
	c.created[v.job] = cmp.Or(c.created[v.job], c.index)
	namesakes := map[string][]*catalog.Spec{}
	for _, service := range job.Services {
		spec := &catalog.Spec{JobCreated: c.created[v.job], JobModified: c.index}
		// Both types have the field names of Nomad's API.
		encoded, err := json.Marshal(service)
		testbed.Must(c.t, errors.Join(err, json.Unmarshal(encoded, &spec.ServiceBlock)))
		spec.PortLabel = cmp.Or(spec.PortLabel, "http")
		v.blocks, namesakes[spec.Name] = append(v.blocks, spec), append(namesakes[spec.Name], spec)
	}
	for _, spec := range v.blocks {
		spec.Namesakes = namesakes[spec.Name]
	}
	c.versions = append(c.versions, v)
	return v
}

// allocate adds an allocation that registers each block, at the block's own address unless one is given.
func (v *version) allocate(id, address string, canary bool) {
	allocation := &client.Allocation{
		ID: id, Namespace: v.job.namespace, JobID: v.job.id, TaskGroup: "group", NodeName: "node", ClientStatus: "running", DesiredStatus: "run",
	}
	allocation.DeploymentStatus.Canary = canary
	for _, spec := range v.blocks {
		at, err := netip.ParseAddrPort(cmp.Or(address, net.JoinHostPort(spec.Address, spec.PortLabel)))
		testbed.Must(v.cluster.t, err)
		if address != "" {
			ports := &allocation.AllocatedResources.Shared.Ports
			*ports = append(*ports, client.Port{Label: spec.PortLabel, Value: int(at.Port()), HostIP: at.Addr().String()})
		}
		registration := &client.Registration{
			ID: "_nomad-task-" + id + "-group-group-" + spec.Name + "-" + spec.PortLabel, ServiceName: spec.Name,
			Namespace: v.job.namespace, NodeID: "node", Datacenter: "dc1", JobID: v.job.id, AllocID: id,
			Tags: spec.Tags, Address: at.Addr().String(), Port: int(at.Port()), CreateIndex: v.cluster.index, ModifyIndex: v.cluster.index,
		}
		if canary && len(spec.CanaryTags) > 0 {
			registration.Tags = spec.CanaryTags
		}
		v.instances = append(v.instances, catalog.Instance{Registration: registration, IP: at.Addr(), Allocation: allocation, Spec: spec})
	}
}

// edit changes each instance. The function gets copies of the registration and the allocation, which it may change too.
func (v *version) edit(change func(*catalog.Instance)) {
	v.cluster.index++
	for i := range v.instances {
		instance := &v.instances[i]
		instance.Registration, instance.Allocation = new(*instance.Registration), new(*instance.Allocation)
		instance.ModifyIndex = v.cluster.index
		change(instance)
	}
	v.cluster.changed()
}

// promote takes Nomad's two steps: the canaries lose their flag, and then their canary tags. Older versions run on.
func (v *version) promote() {
	v.edit(func(i *catalog.Instance) { i.Allocation.DeploymentStatus.Canary = false })
	v.edit(func(i *catalog.Instance) { i.Tags = i.Spec.Tags })
}

// end stops the instances at these addresses, or else all.
func (v *version) end(addresses ...string) {
	v.instances = slices.DeleteFunc(v.instances, func(i catalog.Instance) bool {
		return len(addresses) == 0 || slices.Contains(addresses, net.JoinHostPort(i.Address, strconv.Itoa(i.Port)))
	})
	v.cluster.changed()
}
