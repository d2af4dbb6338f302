// Command bench measures how fast changes in Nomad reach a proxy, for the
// daemon and its peers. docs/performance.md gives the method.
package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

type settings struct {
	Daemon  string        `default:"bin/haproxy-nomad" help:"The daemon's program."`
	Sizes   []int         `default:"1,1000,10000" help:"Numbers of services in the cluster."`
	Entries []entryName   `default:"haproxy-nomad,sweeping,floor,template,traefik" enum:"haproxy-nomad,sweeping,floor,template,traefik" help:"Who takes part."`
	Rounds  int           `default:"20" help:"How often an instance is added and removed."`
	Starts  int           `default:"5" help:"How many cold starts are timed."`
	Rest    time.Duration `default:"1s" help:"The least pause before each change."`
	LongAt  int           `default:"1000" help:"The size at which the mass stop and the churn are measured."`
	Mass    int           `default:"600" help:"Registrations in the job that is stopped."`
	Idle    time.Duration `default:"130s" help:"How long idling is measured. The default includes a sweep."`
	Churn   time.Duration `default:"5m" help:"How long 20 changes a second go on."`
	Chart   string        `default:"bin/bench.svg" help:"Where to draw the chart."`
}

func main() {
	var s settings
	kong.Parse(&s, kong.Name("bench"))
	testbed.Main(func(t testbed.T) {
		results := run(t, s)
		fmt.Print(tables(results))
		testbed.Must(t, os.WriteFile(s.Chart, []byte(chart(results)), 0o644))
	})
}

// result is what one entry did at one size. What was not measured is zero.
type result struct {
	entry entryName
	size  int

	add, remove, coldStart []time.Duration
	peakMemory             bytes
	// massStop is timed from the call that stops the job, and so is Nomad's own part in it.
	massStop, massStopInNomad time.Duration

	daemon *daemonResult
}

func run(t testbed.T, s settings) (results []result) {
	for _, size := range s.Sizes {
		testbed.Part(t, func(t testbed.T) {
			t.Logf("registering %d services", size)
			c := newCluster(t, size)
			for _, entry := range s.Entries {
				testbed.Part(t, func(t testbed.T) {
					t.Logf("measuring %s", entry)
					r := measure(arena{t, c, testbed.Loopback(testbed.Port(t)), s}, entry)
					t.Logf("  start %v\n  add %v\n  remove %v", r.coldStart, slices.Sorted(slices.Values(r.add)), slices.Sorted(slices.Values(r.remove)))
					results = append(results, r)
				})
			}
		})
	}
	return results
}
