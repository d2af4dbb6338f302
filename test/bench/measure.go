package main

import (
	"crypto/rand"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// patience bounds each wait. A peer may take minutes at the largest size.
const patience = 5 * time.Minute

// arena is one entry's turn on a cluster.
type arena struct {
	testbed.T
	*cluster
	// entrance is where the entry's proxy listens.
	entrance string
	settings
}

// part cleans up after some work.
func (a arena) part(work func(arena)) {
	testbed.Part(a.T, func(t testbed.T) { work(arena{t, a.cluster, a.entrance, a.settings}) })
}

func measure(a arena, entry entryName) result {
	r := result{entry: entry, size: a.size}
	for i := 1; i < a.Starts && entry.competes(); i++ {
		a.part(func(a arena) { a.coldStart(&r) })
	}
	p := a.coldStart(&r)
	for range a.Rounds {
		a.rest()
		r.add = append(r.add, a.timeAdd())
		a.rest()
		r.remove = append(r.remove, a.timeRemove())
	}
	if p.pids != nil {
		r.memory, r.idleCPU = a.atRest(p.pids)
		r.newService = a.timeNewServices(nil, func(host string) bool { return a.ask(host) != "" })
	}
	if a.size == a.LongAt && entry.competes() {
		r.massStop, r.massStopInNomad = a.timeMassStop()
	}
	if p.more != nil {
		p.more(&r)
	}
	return r
}

func (a arena) coldStart(r *result) proxy {
	a.rest()
	p := start(a, r.entry)
	served := a.waitForAll(slices.Concat(a.idle, []string{measured}))
	if r.entry.competes() {
		r.coldStart = append(r.coldStart, served.Sub(p.began()))
	}
	if p.started != nil {
		p.started(r)
	}
	return p
}

// rest lets the last change die down. Its length varies, so that no periodic work is always hit or missed.
func (a arena) rest() { time.Sleep(a.Rest + mathrand.N(a.Rest/2+1)) }

// ask returns who answered a request for a host, or "". Each request has a new
// connection, since a kept one would stay with an old HAProxy worker.
func (a arena) ask(host string) string {
	request, err := http.NewRequest(http.MethodGet, "http://"+a.entrance, nil)
	testbed.Must(a, err)
	request.Host, request.Close = host, true
	reply, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

// waitUntil polls with pauses of a 50th of the time so far, which bounds both the error and the load.
func waitUntil(t testbed.T, what string, done func() bool) {
	for began := time.Now(); !done(); {
		if time.Since(began) > patience {
			t.Fatalf("waiting until %s: gave up after %s", what, patience)
		}
		// time.Sleep rounds up to a millisecond.
		pause := syscall.NsecToTimespec(int64(time.Since(began) / 50))
		_ = syscall.Nanosleep(&pause, nil)
	}
}

// waitForAll returns when the last of the hosts began to answer.
func (a arena) waitForAll(hosts []string) (last time.Time) {
	for _, host := range hosts {
		if last.IsZero() || a.ask(host) == "" {
			waitUntil(a, host+" answers", func() bool { return a.ask(host) != "" })
			last = time.Now()
		}
	}
	return last
}

func (a arena) timeAdd() time.Duration {
	listed := a.scale(a, 2)
	waitUntil(a, "the new instance answers", func() bool { return a.ask(measured) == a.second })
	return time.Since(listed)
}

// timeRemove ends at the first of a run of replies that shows the instance to have left the rotation.
func (a arena) timeRemove() time.Duration {
	const proof = 8
	listed, run := a.scale(a, 1), 0
	var runBegan time.Time
	waitUntil(a, "the old instance has left", func() bool {
		if run++; a.ask(measured) != a.first {
			run = 0
		} else if run == 1 {
			runBegan = time.Now()
		}
		return run == proof
	})
	return runBegan.Sub(listed)
}

// timeNewServices gives the times from Nomad listing a new service until its host answers. tags adds to a service's.
func (a arena) timeNewServices(tags func(name string) []string, answers func(host string) bool) (times []time.Duration) {
	var jobs []testbed.Job
	for len(times) < a.NewServices {
		name := "new-" + strings.ToLower(rand.Text())
		host := name + ".test"
		service := testbed.Service{Name: name, Tags: []string{"haproxy.domain=" + host, "traefik.http.routers." + name + ".rule=Host(`" + host + "`)"}}
		if tags != nil {
			service.Tags = append(service.Tags, tags(name)...)
		}
		job := testbed.Job{ID: name, Services: testbed.At(service, a.first)}
		a.rest()
		listed := a.listedAfter(a, name, 1, func() { a.run(job) })
		// Traefik has been seen to miss a service for good.
		missed := func() bool { return time.Since(listed) > 30*time.Second+time.Duration(a.size)*10*time.Millisecond }
		waitUntil(a, host+" answers", func() bool { return answers(host) || missed() })
		if jobs = append(jobs, job); !missed() {
			times = append(times, time.Since(listed))
		} else if a.Logf("  %s was missed, and is not counted", host); len(jobs)-len(times) > 2 {
			a.Fatalf("three new services were missed")
		}
	}
	for _, job := range jobs {
		a.nomad.StopJob(job)
	}
	a.waitForSize(a, a.size)
	return times
}

func (a arena) timeMassStop() (proxy, nomad time.Duration) {
	hosts := a.runIdle("mass", a.Mass, a.first)
	a.waitForAll(hosts)
	a.rest()
	began := time.Now()
	a.nomad.StopJob(testbed.Job{ID: "mass"})
	a.waitForSize(a, a.size)
	nomad = time.Since(began)
	proxy = nomad
	for _, host := range hosts {
		if a.ask(host) != "" {
			waitUntil(a, host+" is gone", func() bool { return a.ask(host) == "" })
			proxy = time.Since(began)
		}
	}
	// A proxy that was down would have seemed quick.
	if a.ask(measured) == "" {
		a.Fatalf("the proxy has stopped answering")
	}
	return proxy, nomad
}
