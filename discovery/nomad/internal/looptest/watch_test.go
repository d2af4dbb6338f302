package looptest

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// watch tells a loop about a cluster, as the catalog of one source does.
type watch struct {
	t       *testing.T
	loop    *reconcile.Loop
	source  models.Nomad
	policy  *desired.Policy
	cluster *cluster
	// told holds what the loop has last been told of each service. It is nil before the first sweep.
	told map[client.ServiceID]*catalog.Service
}

func newWatch(t *testing.T, loop *reconcile.Loop, source models.Nomad, c *cluster) *watch {
	t.Helper()
	policy, err := desired.NewPolicy(source)
	testbed.Must(t, err)
	return &watch{t: t, loop: loop, source: source, policy: policy, cluster: c}
}

func (w *watch) begin() {
	w.cluster.watchers = append(w.cluster.watchers, w)
	w.sweep()
}

func (w *watch) end() {
	w.cluster.watchers = slices.DeleteFunc(w.cluster.watchers, func(other *watch) bool { return other == w })
}

// sweep publishes each service that has changed, unless the cluster is down.
func (w *watch) sweep() {
	if w.cluster.down {
		return
	}
	first := w.told == nil
	if first {
		known, err := w.loop.Known(w.t.Context(), w.policy)
		testbed.Must(w.t, err)
		w.told = map[client.ServiceID]*catalog.Service{}
		for _, id := range known.Services {
			w.told[id] = nil
		}
	}
	instances := w.cluster.instances()
	for id := range w.told {
		if instances[id] == nil {
			instances[id] = []catalog.Instance{}
		}
	}
	sink := w.loop.Sink(w.policy)
	for _, id := range slices.SortedFunc(maps.Keys(instances), func(a, b client.ServiceID) int { return cmp.Compare(a.String(), b.String()) }) {
		if w.source.Namespace != client.AllNamespaces && w.source.Namespace != id.Namespace {
			continue
		}
		if service := w.serviceOf(id, instances[id]); !reflect.DeepEqual(service, w.told[id]) {
			w.told[id] = service
			sink.Changed(service, time.Now())
		}
	}
	if first {
		sink.Swept()
		sink.Read(nil)
	}
}

// serviceOf looks up no name but localhost.
func (w *watch) serviceOf(id client.ServiceID, instances []catalog.Instance) *catalog.Service {
	if !w.policy.Wants(id) {
		return &catalog.Service{ID: id, Skipped: len(instances) > 0}
	}
	service := &catalog.Service{ID: id, Instances: instances}
	for _, instance := range instances {
		if slices.Contains(w.policy.HostsIn(instance.Tags), "localhost") {
			service.Hosts = map[string]catalog.Answer{"localhost": {IP: netip.MustParseAddr("127.0.0.1")}}
		}
	}
	return service
}
