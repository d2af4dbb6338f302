package looptest

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/ingress"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/probe"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

type visit = rig.Visit

// stack is a loop with its HAProxy. The exported fields and methods come from the rig.
type stack struct {
	rig.Rig
	// cluster feeds every source that has none in clusters.
	*cluster
	clusters map[string]*cluster

	// flags stand for the daemon's routing flags. They are read at each start and each change of the config.
	flags ingress.Settings
	// targetOptions, loopOptions and wrap are read at each start.
	targetOptions native.Options
	loopOptions   reconcile.Options
	// wrap, if set, gives the loop another Target. One that embeds the native Target keeps its abilities.
	wrap func(*native.Target) plan.Target

	configFile string
	// nomadAddress is the address in each source. Nothing listens there.
	nomadAddress string
	// process is the loop's present run, or its last.
	*process
}

// newStack starts HAProxy. The test starts the loop.
func newStack(t *testing.T) *stack {
	s := prepareStack(t)
	s.HAProxy.Start()
	return s
}

// newRoutingStack is newStack with an HTTP bind on Ingress.
func newRoutingStack(t *testing.T) *stack {
	s := newStack(t)
	s.flags.HTTPBind = s.Ingress
	return s
}

// prepareStack makes the test parallel, writes the files of an HAProxy and a loop, and starts neither.
func prepareStack(t *testing.T) *stack {
	t.Parallel()
	return anotherStack(t)
}

// anotherStack is prepareStack for a test that is parallel already.
func anotherStack(t *testing.T) *stack {
	h := testbed.NewHAProxy(t)
	s := &stack{
		Rig: rig.Rig{T: t, HAProxy: h}, cluster: newCluster(t), clusters: map[string]*cluster{},
		configFile: filepath.Join(h.Dir, "haproxy-nomad.yaml"),
		targetOptions: native.Options{
			ConfigFile: h.ConfigFile, BackendsFile: h.BackendsFile, RoutesMap: h.RoutesMap,
			MasterSocket: h.MasterSocket, HAProxyBin: h.Binary, StateDir: testbed.Dir(t),
		},
		loopOptions: reconcile.Options{Probe: probe.Run, MaxProbes: 64, AskNomad: noVerdict, ReloadDelay: 20 * time.Millisecond},
	}
	s.Entrance, s.Ingress, s.nomadAddress, s.Status = s.Listener(), s.Listener(), s.Listener(), s.status
	s.WriteOperatorConfig("")
	s.configure("")
	return s
}

func noVerdict(context.Context, string, slots.Probe) error { return slots.ErrNoVerdict }

// clusterOf gives a named source a cluster of its own. The first call must come before that source is started.
func (s *stack) clusterOf(source string) *cluster {
	if s.clusters[source] == nil {
		s.clusters[source] = newCluster(s.T)
	}
	return s.clusters[source]
}

// addGlobalLines adds to the global section of the operator's file as it is now.
func (s *stack) addGlobalLines(lines string) {
	testbed.WriteFile(s, s.HAProxy.ConfigFile, strings.Replace(testbed.ReadFile(s, s.HAProxy.ConfigFile), "global\n", "global\n"+lines+"\n", 1))
}

// status is that of all sources together.
func (s *stack) status() (status models.NomadStatus) {
	s.Helper()
	for _, w := range s.watches {
		status.ID = w.source.ID
		testbed.Must(s, s.loop.Describe(s.Context(), &status))
	}
	return status
}

// routes are the loop's settled routes.
func (s *stack) routes() []plan.Route {
	s.Helper()
	routes, err := s.loop.Routes(s.Context())
	testbed.Must(s, err)
	return routes
}

// waitUntilReady waits until HAProxy has had every source's services.
func (s *stack) waitUntilReady() {
	s.Helper()
	s.Eventually("the loop is ready", s.loop.Ready)
}

// web registers default/web, and waits until it is served.
func (s *stack) web(addresses ...string) {
	s.Helper()
	s.register("default", testbed.Service{Name: "web"}, addresses...)
	s.Serves(rig.WebBackend, addresses...)
}
