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
	Daemon       string        `default:"bin/haproxy-nomad" help:"The daemon's program."`
	Sizes        []int         `default:"1,1000,10000" help:"Numbers of services in the cluster."`
	Entries      []entryName   `default:"haproxy-nomad,dynamic,sweeping,certificates,embedded,stock-api,floor,template,traefik,consul,traefik-consul" enum:"haproxy-nomad,dynamic,sweeping,certificates,embedded,stock-api,floor,template,traefik,consul,traefik-consul" help:"Who takes part."`
	Rounds       int           `default:"20" help:"How often an instance is added and removed."`
	Starts       int           `default:"5" help:"How many cold starts are timed."`
	Rest         time.Duration `default:"1s" help:"The least pause before each change."`
	LongAt       int           `default:"1000" help:"The size at which the mass stop, the churn, growth, throughput and Consul are measured."`
	Mass         int           `default:"600" help:"Registrations in the job that is stopped."`
	Idle         time.Duration `default:"130s" help:"How long idling is measured. The default includes a sweep."`
	Churn        time.Duration `default:"5m" help:"How long 20 changes a second go on."`
	Load         time.Duration `default:"10s" help:"How long each of three runs of wrk lasts."`
	NewServices  int           `default:"7" help:"How many new services, and new HTTPS hosts, are timed."`
	Crowd        int           `help:"Further instances of the measured service, with weight 0."`
	NewHAProxy   string        `name:"new-haproxy" help:"HAProxy 3.4 or later, without which the entry dynamic is left out."`
	EmbeddedHost string        `help:"A Data Plane API 2.9 with the provider embedded, without which the entry embedded is left out."`
	DataPlaneAPI string        `name:"dataplaneapi" help:"A stock Data Plane API 2.9, without which the entry stock-api is left out."`
	Chart        string        `default:"bin/bench.svg" help:"Where to draw the chart."`

	OnlyThroughput bool       `help:"Measure only requests a second, at the size of --long-at, and draw no chart."`
	Cases          []caseName `default:"plain,tls,shared-port,login,compression,forward-auth,1-policy,256-policies" enum:"plain,tls,shared-port,login,compression,forward-auth,1-policy,256-policies" help:"The routes whose throughput is measured."`
}

func main() {
	var s settings
	kong.Parse(&s, kong.Name("bench"))
	testbed.Main(func(t testbed.T) {
		results := run(t, s)
		fmt.Print(tables(results))
		if !s.OnlyThroughput {
			testbed.Must(t, os.WriteFile(s.Chart, []byte(chart(results)), 0o644))
		}
	})
}

// result is what one entry did at one size. What was not measured is zero.
type result struct {
	entry entryName
	size  int

	add, remove, coldStart, newService, newCertificate []time.Duration
	// memory and idleCPU are those of all its processes.
	memory  bytes
	idleCPU float64
	// plainRate and edgeRate are requests a second, the second with TLS and policies.
	plainRate, edgeRate int
	// sharedPortRate is edgeRate on a port that also passes TLS through.
	sharedPortRate int
	// policyRates are requests a second on a route whose tags pick a policy.
	policyRates map[caseName]int
	// massStop is timed from the call that stops the job, and so is Nomad's own part in it.
	massStop, massStopInNomad time.Duration

	daemon *daemonResult
}

func run(t testbed.T, s settings) (results []result) {
	if s.OnlyThroughput {
		s.Sizes = []int{s.LongAt}
		s.Entries = slices.DeleteFunc(slices.Clone(s.Entries), func(e entryName) bool { return !e.takesLoad() })
	}
	inNomad := slices.DeleteFunc(slices.Clone(s.Entries), entryName.readsConsul)
	inConsul := slices.DeleteFunc(slices.Clone(s.Entries), func(e entryName) bool { return !e.readsConsul() })
	for _, size := range s.Sizes {
		if len(inNomad) > 0 {
			testbed.Part(t, func(t testbed.T) { results = append(results, runCluster(t, s, size, inNomad)...) })
		}
		if len(inConsul) > 0 && size == s.LongAt {
			testbed.Part(t, func(t testbed.T) { results = append(results, runCluster(t, s, size, inConsul)...) })
		}
	}
	return results
}

// runCluster lets some entries take turns on one cluster.
func runCluster(t testbed.T, s settings, size int, entries []entryName) (results []result) {
	t.Logf("registering %d services", size)
	c := newCluster(t, size, s.Crowd, entries[0].readsConsul())
	for _, entry := range entries {
		lacksProgram := map[entryName]bool{dynamic: s.NewHAProxy == "", embedded: s.EmbeddedHost == "", stockAPI: s.DataPlaneAPI == ""}
		if lacksProgram[entry] || entry == certificates && size != s.LongAt {
			continue
		}
		testbed.Part(t, func(t testbed.T) {
			t.Logf("measuring %s", entry)
			a := arena{t, c, testbed.Loopback(testbed.Port(t)), s}
			r := result{entry: entry, size: size}
			if !s.OnlyThroughput {
				a.part(func(a arena) { r = measure(a, entry) })
			}
			a.measureEdge(&r)
			t.Logf("  %+v", r)
			results = append(results, r)
		})
	}
	return results
}
