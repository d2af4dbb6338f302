package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

type bytes int64

// usage is what the daemon used under churn.
type usage struct {
	// cpu is the daemon's own share of one core.
	cpu         float64
	connections int

	// The samples are from after each fifth of the time.
	changesPerSecond float64
	memory           []bytes
	goroutines       []int
}

// meter is a relay to Nomad that counts the connections.
type meter struct {
	url string

	mu             sync.Mutex
	open, mostOpen int
}

func startMeter(a arena) *meter {
	target, err := url.Parse(a.nomad.Address)
	testbed.Must(a, err)
	m, relay := &meter{}, httputil.NewSingleHostReverseProxy(target)
	relay.Transport, relay.ErrorLog = &http.Transport{MaxIdleConnsPerHost: 20}, log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(relay)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		change := map[http.ConnState]int{http.StateNew: 1, http.StateClosed: -1}[state]
		m.update(func() {
			m.open += change
			m.mostOpen = max(m.mostOpen, m.open)
		})
	}
	server.Start()
	a.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *meter) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (d *daemon) during(m *meter, work func()) *usage {
	cpu, began := cpuOf(d, d.process.Pid()), time.Now()
	work()
	u := &usage{cpu: float64(cpuOf(d, d.process.Pid())-cpu) / float64(time.Since(began))}
	m.update(func() { u.connections = m.mostOpen })
	return u
}

// churn moves services between two addresses, 20 a second.
func (d *daemon) churn(m *meter) *usage {
	const jobs, servicesEach, samples = 10, 2, 5
	run := func(update int) []string {
		return d.runIdle(fmt.Sprintf("churn%d", update%jobs), servicesEach, []string{d.first, d.second}[update/jobs%2])
	}
	for update := range jobs {
		d.waitForAll(run(update))
	}
	var memory []bytes
	var goroutines []int
	changes := d.metric("haproxy_nomad_propagation_seconds_count")
	u := d.during(m, func() {
		pace := time.NewTicker(time.Second / jobs)
		defer pace.Stop()
		for update, began := jobs, time.Now(); len(memory) < samples; update++ {
			run(update)
			if <-pace.C; time.Since(began) > d.Churn*time.Duration(len(memory)+1)/samples {
				memory, goroutines = append(memory, memoryOf(d, d.process.Pid(), "VmRSS")), append(goroutines, d.metric("go_goroutines"))
			}
		}
	})
	u.memory, u.goroutines = memory, goroutines
	u.changesPerSecond = float64(d.metric("haproxy_nomad_propagation_seconds_count")-changes) / d.Churn.Seconds()
	for job := range jobs {
		d.nomad.StopJob(testbed.Job{ID: fmt.Sprintf("churn%d", job)})
	}
	d.waitForSize(d, d.size)
	return u
}

func (d *daemon) metric(name string) int {
	reply, err := http.Get(d.url("/metrics"))
	testbed.Must(d, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	testbed.Must(d, err)
	return numberAfter(d, string(text), "\n"+name+" ", 0)
}

// numberAfter parses the word that follows a label, after skipping some.
func numberAfter(t testbed.T, text, label string, skip int) int {
	_, rest, found := strings.Cut(text, label)
	if !found {
		t.Fatalf("no %q in %.200q", label, text)
	}
	number, err := strconv.Atoi(strings.Fields(rest)[skip])
	testbed.Must(t, err)
	return number
}

func memoryOf(t testbed.T, pid int, field string) bytes {
	return bytes(numberAfter(t, testbed.ReadFile(t, fmt.Sprintf("/proc/%d/status", pid)), field+":", 0)) << 10
}

func cpuOf(t testbed.T, pid int) time.Duration {
	const userTime, systemTime, tick = 11, 12, 10 * time.Millisecond
	stat := testbed.ReadFile(t, fmt.Sprintf("/proc/%d/stat", pid))
	return tick * time.Duration(numberAfter(t, stat, ") ", userTime)+numberAfter(t, stat, ") ", systemTime))
}

// family lists some processes with all their descendants.
func family(roots ...int) (all []int) {
	for _, pid := range roots {
		all = append(all, pid)
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
		for _, list := range lists {
			// A thread may have ended meanwhile.
			children, _ := os.ReadFile(list)
			for word := range strings.FieldsSeq(string(children)) {
				child, _ := strconv.Atoi(word)
				all = append(all, family(child)...)
			}
		}
	}
	return all
}

// atRest gives the resident memory of some programs, and their share of a core while nothing changes.
func (a arena) atRest(programs []int) (memory bytes, cpu float64) {
	a.rest()
	pids, began := family(programs...), time.Now()
	used := func() (sum time.Duration) {
		for _, pid := range pids {
			sum += cpuOf(a, pid)
		}
		return sum
	}
	before := used()
	time.Sleep(a.Idle)
	for _, pid := range pids {
		memory += memoryOf(a, pid, "VmRSS")
	}
	return memory, float64(used()-before) / float64(time.Since(began))
}
