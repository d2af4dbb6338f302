package main

import (
	"cmp"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// daemonResult is what is measured of the daemon alone.
type daemonResult struct {
	coldReloads, warmReloads int
	warmStart                time.Duration
	churn                    *usage
	// growthReloads is nil unless growth was measured.
	growthReloads *int
}

// daemon is haproxy-nomad with its HAProxy.
type daemon struct {
	arena
	// haproxy has no process if the daemon runs HAProxy itself.
	haproxy  *testbed.HAProxy
	process  *testbed.Process
	restPort int
	// moreConfig is further lines of its config file, and moreFields further keys of its source.
	moreConfig, moreFields string
}

// newDaemon is the README's command: the daemon runs HAProxy on the built-in config.
func newDaemon(a arena) *daemon {
	return &daemon{arena: a, haproxy: testbed.NewHAProxy(a), restPort: testbed.Port(a)}
}

// newDaemonBesideHAProxy starts an operator's HAProxy.
func newDaemonBesideHAProxy(a arena) *daemon {
	d := newDaemon(a)
	testbed.WriteFile(a, d.haproxy.ConfigFile, baseConfig+"userlist controller\n  user bench insecure-password bench\n")
	d.haproxy.Start()
	return d
}

func (d *daemon) start(nomadAddress string, retryTimeout int, flags ...string) {
	h := d.haproxy
	file := filepath.Join(h.Dir, "haproxy-nomad.yaml")
	testbed.WriteFile(d, file, fmt.Sprintf("service_discovery: {nomads: [{name: nomad, address: %q, retry_timeout: %d%s}]}\n", nomadAddress, retryTimeout, d.moreFields)+d.moreConfig)
	if h.Process == nil {
		// Traefik logs no requests either.
		flags = append(flags, "--start-haproxy", "--no-access-log")
	} else {
		flags = append(flags, "-c", h.ConfigFile)
	}
	cmd := exec.Command(d.Daemon, append([]string{
		"run", "-f", file, "-m", h.MasterSocket, "-b", h.Binary, "--http-bind", d.entrance,
		"--state-dir", filepath.Join(h.Dir, "state"), "--port", strconv.Itoa(d.restPort),
	}, flags...)...)
	cmd.Env = testbed.Environment()
	d.process = testbed.Start(d, cmd)
}

// pids gives the programs that were started. Their children count too.
func (d *daemon) pids() []int {
	if d.haproxy.Process == nil {
		return []int{d.process.Pid()}
	}
	return []int{d.process.Pid(), d.haproxy.Pid()}
}

const defaultRetryTimeout = 15

func startDaemon(a arena) proxy {
	began := fromNow()
	d := newDaemon(a)
	d.start(a.nomad.Address, defaultRetryTimeout)
	return proxy{
		began: began, pids: d.pids(), more: d.measureMore,
		started: func(r *result) {
			d.waitUntilReady()
			r.daemon = cmp.Or(r.daemon, &daemonResult{})
			r.daemon.coldReloads = max(r.daemon.coldReloads, d.haproxy.Reloads())
		},
	}
}

func startSweepingDaemon(a arena) {
	d := newDaemon(a)
	d.start(a.nomad.Address, 1, "--sweep-interval", "1s")
}

func (d *daemon) url(path string) string {
	return "http://bench:bench@" + testbed.Loopback(d.restPort) + path
}

func (d *daemon) waitUntilReady() {
	waitUntil(d, "the daemon is ready", func() bool {
		reply, err := http.Get(d.url("/readyz"))
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
}

func (d *daemon) measureMore(r *result) {
	d.process.Stop()
	// What follows restarts the daemon, so HAProxy must outlive it.
	d = newDaemonBesideHAProxy(d.arena)
	d.start(d.nomad.Address, defaultRetryTimeout)
	d.waitUntilReady()
	d.rest()
	d.process.Stop()
	reloads, began := d.haproxy.Reloads(), time.Now()
	d.start(d.nomad.Address, defaultRetryTimeout)
	d.waitUntilReady()
	r.daemon.warmStart = time.Since(began)
	d.rest()
	r.daemon.warmReloads = d.haproxy.Reloads() - reloads

	if d.size != d.LongAt {
		return
	}
	r.daemon.growthReloads = new(d.grow())
	d.process.Stop()
	meter := startMeter(d.arena)
	d.start(meter.url, defaultRetryTimeout)
	d.waitUntilReady()
	if d.Churn > 0 {
		r.daemon.churn = d.churn(meter)
	}
	// The meter's server waits for the daemon's stream.
	d.process.Stop()
}

// grow counts the reloads while a service goes from 2 instances to 200.
func (d *daemon) grow() int {
	const name = "growing"
	addresses, before := serveMany(d, "127.0.3.1", 200), 0
	for _, count := range []int{2, len(addresses)} {
		before = d.haproxy.Reloads()
		d.nomad.Run(testbed.Job{ID: name, Services: testbed.At(testbed.Service{Name: name, Tags: []string{"haproxy.domain=" + name}}, addresses[:count]...)})
		answered := map[string]bool{"": true}
		waitUntil(d, "every instance answers", func() bool {
			for range count {
				answered[d.ask(name)] = true
			}
			return len(answered) > count
		})
		d.rest()
	}
	d.nomad.StopJob(testbed.Job{ID: name})
	d.waitForSize(d, d.size)
	return d.haproxy.Reloads() - before
}
