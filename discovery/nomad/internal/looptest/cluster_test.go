package looptest

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// cluster stands for a Nomad: it holds jobs, and each change reaches its watches at once.
// Only the test's own goroutine may use it. Namespaces need not be created.
type cluster struct {
	t *testing.T
	// index rises with each change, as Nomad's Raft index does.
	index uint64
	// created holds the index at which each job was first run.
	created  map[jobKey]uint64
	versions []*version
	watchers []*watch
	down     bool
}

type jobKey struct{ namespace, id string }

func keyOf(job testbed.Job) jobKey { return jobKey{cmp.Or(job.Namespace, "default"), job.ID} }

func newCluster(t *testing.T) *cluster { return &cluster{t: t, created: map[jobKey]uint64{}} }

// register runs a job of one service at fixed addresses. Running it again changes them in place.
func (c *cluster) register(namespace string, service testbed.Service, addresses ...string) testbed.Job {
	job := testbed.Job{ID: service.Name, Namespace: namespace, Services: testbed.At(service, addresses...)}
	c.run(job)
	return job
}

// run makes a job's only version one allocation, whose services have the addresses that testbed.At gave them.
func (c *cluster) run(job testbed.Job) *version {
	// The loop takes a registration with a new CreateIndex for a task that has restarted.
	registered := map[string]uint64{}
	for _, old := range c.versions {
		for _, instance := range old.instances {
			registered[instance.ID] = instance.CreateIndex
		}
	}
	c.remove(job)
	v := c.newVersion(job)
	v.allocate(fmt.Sprintf("%08d-in-place", c.created[v.job]), "", false)
	for _, instance := range v.instances {
		instance.CreateIndex = cmp.Or(registered[instance.ID], instance.CreateIndex)
	}
	c.changed()
	return v
}

// deploy starts a new version of a job beside its older ones, with an allocation at each address.
// Its services give no address themselves, as with a dynamic port.
func (c *cluster) deploy(job testbed.Job, addresses ...string) *version {
	return c.place(job, addresses, false)
}

// deployCanaries is deploy for canaries, which wear their CanaryTags.
func (c *cluster) deployCanaries(job testbed.Job, addresses ...string) *version {
	return c.place(job, addresses, true)
}

func (c *cluster) place(job testbed.Job, addresses []string, canary bool) *version {
	v := c.newVersion(job)
	for i, address := range addresses {
		v.allocate(fmt.Sprintf("%08d-%04d", c.index, i), address, canary)
	}
	c.changed()
	return v
}

// stopJob ends every version of a job.
func (c *cluster) stopJob(job testbed.Job) {
	c.remove(job)
	c.changed()
}

func (c *cluster) remove(job testbed.Job) {
	c.versions = slices.DeleteFunc(c.versions, func(v *version) bool { return v.job == keyOf(job) })
}

// goDown keeps everything from the watches, also from those that start later, until comeBack.
func (c *cluster) goDown() { c.down = true }

func (c *cluster) comeBack() {
	c.down = false
	c.changed()
}

func (c *cluster) changed() {
	for _, w := range c.watchers {
		w.sweep()
	}
}

// instances lists those of each service in the catalog's order.
func (c *cluster) instances() map[client.ServiceID][]catalog.Instance {
	services := map[client.ServiceID][]catalog.Instance{}
	for _, v := range c.versions {
		for _, instance := range v.instances {
			id := client.ServiceID{Namespace: instance.Namespace, Name: instance.ServiceName}
			services[id] = append(services[id], instance)
		}
	}
	for _, instances := range services {
		slices.SortFunc(instances, func(a, b catalog.Instance) int { return cmp.Compare(a.ID, b.ID) })
	}
	return services
}
