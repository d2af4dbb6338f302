package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const (
	// measured is the service that is scaled. Its instance with index i is at 127.0.1.(10+i).
	measured       = "measured"
	servicesPerJob = 500
)

// cluster is a Nomad with its jobs, and the servers that they register.
type cluster struct {
	nomad *testbed.Nomad
	api   *client.Client
	// consul, if set, is where all jobs register.
	consul *consulCatalog
	size   int
	// crowd is how many instances the measured service has besides those that are scaled.
	crowd int
	// first and second are the addresses of the measured service's instances.
	first, second string
	idle          []string
}

func newCluster(t testbed.T, size, crowd int, inConsul bool) *cluster {
	c := &cluster{size: size, crowd: crowd}
	var options testbed.NomadOptions
	if inConsul {
		c.consul = startConsul(t)
		options.Consul = c.consul.Consul
	}
	c.nomad = testbed.StartNomad(t, options)
	var err error
	c.api, err = client.New(client.Config{Address: c.nomad.Address, Timeout: patience})
	testbed.Must(t, err)
	port := strconv.Itoa(testbed.Port(t))
	c.first, c.second = serve(t, "127.0.1.10:"+port), serve(t, "127.0.1.11:"+port)

	c.run(testbed.Job{ID: measured, Services: []testbed.Service{{
		Name: measured, Address: "127.0.1.1${NOMAD_ALLOC_INDEX}", PortLabel: port, Checks: testbed.HTTPCheck("/health", 2*time.Second),
		Tags: []string{
			"haproxy.domain=" + measured,
			"traefik.http.services.measured.loadbalancer.healthcheck.path=/health",
			"traefik.http.services.measured.loadbalancer.healthcheck.interval=2s",
		},
	}}})
	for job := 0; len(c.idle) < size-1; job++ {
		c.idle = append(c.idle, c.runIdle(fmt.Sprintf("idle%d", job), min(servicesPerJob, size-1-len(c.idle)), c.first)...)
	}
	for job := 0; job*servicesPerJob < crowd; job++ {
		addresses := serveMany(t, fmt.Sprintf("127.0.2.%d", job+1), min(servicesPerJob, crowd-job*servicesPerJob))
		tags := []string{"haproxy.domain=" + measured, "haproxy.weight=0"}
		c.run(testbed.Job{ID: fmt.Sprint("crowd", job), Services: testbed.At(testbed.Service{Name: measured, Tags: tags}, addresses...)})
	}
	c.waitForSize(t, size)
	c.listedAfter(t, measured, 1+crowd, func() {})
	return c
}

// run has a job register where the cluster's do.
func (c *cluster) run(job testbed.Job) {
	for i, service := range job.Services {
		if c.consul != nil {
			job.Services[i] = testbed.InConsul(service)
		}
	}
	c.nomad.Run(job)
}

func serveMany(t testbed.T, ip string, count int) (addresses []string) {
	for range count {
		addresses = append(addresses, serve(t, ip+":0"))
	}
	return addresses
}

// serve answers on an address with that address.
func serve(t testbed.T, address string) string {
	listener, err := net.Listen("tcp", address)
	testbed.Must(t, err)
	address = listener.Addr().String()
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, address)
	})}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	t.Cleanup(func() { server.Close() })
	return address
}

// runIdle runs a job of services with one instance each, and returns their names, which are also their hosts.
func (c *cluster) runIdle(id string, count int, address string) (names []string) {
	job := testbed.Job{ID: id}
	for i := range count {
		name := fmt.Sprintf("%s-%d", id, i)
		tags := []string{"haproxy.domain=" + name}
		names, job.Services = append(names, name), append(job.Services, testbed.At(testbed.Service{Name: name, Tags: tags}, address)...)
	}
	c.run(job)
	return names
}

func (c *cluster) waitForSize(t testbed.T, size int) {
	waitUntil(t, fmt.Sprintf("Nomad lists %d services", size), func() bool {
		if c.consul != nil {
			listed, err := c.consul.size()
			return err == nil && listed == size
		}
		services, _, err := c.api.Services(context.Background(), "default", client.Blocking{})
		return err == nil && len(services) == size
	})
}

// scale sets the measured service's count, and returns when Nomad first lists that many.
func (c *cluster) scale(t testbed.T, count int) time.Time {
	return c.listedAfter(t, measured, count+c.crowd, func() { c.nomad.Scale(testbed.Job{ID: measured}, count) })
}

// listedAfter starts a change, and returns when Nomad first lists so many instances of a service.
func (c *cluster) listedAfter(t testbed.T, service string, count int, change func()) time.Time {
	if c.consul != nil {
		return c.consul.listedAfter(t, service, count, change)
	}
	id := client.ServiceID{Namespace: "default", Name: service}
	listed, index, err := c.api.Service(context.Background(), id, client.Blocking{})
	if testbed.Must(t, err); len(listed) == count {
		return time.Now()
	}
	go change()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		listed, index, err = c.api.Service(context.Background(), id, client.Blocking{Index: index, Wait: time.Minute})
		if testbed.Must(t, err); len(listed) == count {
			return time.Now()
		}
	}
	t.Fatalf("Nomad does not list %d instances", count)
	return time.Time{}
}
