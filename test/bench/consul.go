package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/consul"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// The entries of this file run on a cluster of their own, all of whose jobs register in Consul.

func (e entryName) readsConsul() bool { return e == oursOnConsul || e == traefikOnConsul }

// consulCatalog is a Consul with a client for it.
type consulCatalog struct {
	*testbed.Consul
	api *consul.Client
}

func startConsul(t testbed.T) *consulCatalog {
	agent := testbed.StartConsul(t, testbed.ConsulOptions{})
	api, err := consul.New(consul.Config{Address: "http://" + agent.Address})
	testbed.Must(t, err)
	return &consulCatalog{agent, api}
}

// size leaves out Consul's own service.
func (c *consulCatalog) size() (count int, err error) {
	services, _, err := c.api.Services(context.Background(), consul.Blocking{})
	return len(services) - 1, err
}

// await is a blocking query for the number of a service's instances.
func (c *consulCatalog) await(t testbed.T, service, index string) (count int, newIndex string) {
	reply, err := http.Get("http://" + c.Address + "/v1/catalog/service/" + service + "?wait=60s&index=" + index)
	testbed.Must(t, err)
	defer reply.Body.Close()
	var instances []struct{}
	testbed.Must(t, json.NewDecoder(reply.Body).Decode(&instances))
	return len(instances), reply.Header.Get("X-Consul-Index")
}

// listedAfter starts a change, and returns when Consul first lists so many instances of a service, whatever their health.
func (c *consulCatalog) listedAfter(t testbed.T, service string, count int, change func()) time.Time {
	listed, index := c.await(t, service, "0")
	if listed == count {
		return time.Now()
	}
	go change()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if listed, index = c.await(t, service, index); listed == count {
			return time.Now()
		}
	}
	t.Fatalf("Consul does not list %d instances", count)
	return time.Time{}
}

func startDaemonOnConsul(a arena) proxy {
	d := newDaemon(a)
	d.moreFields = fmt.Sprintf(", consul: {address: %q}", a.consul.Address)
	d.start(a.nomad.Address, defaultRetryTimeout)
	return proxy{pids: d.pids()}
}

func startTraefikOnConsul(a arena) proxy {
	cmd := exec.Command(testbed.Program(a, "TRAEFIK_BIN", "traefik"),
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--entrypoints.web.address="+a.entrance,
		"--providers.consulcatalog.endpoint.address="+a.consul.Address, "--providers.consulcatalog.watch=true", "--providers.providersthrottleduration=0s")
	cmd.Dir, cmd.Env = testbed.Dir(a), testbed.Environment()
	return proxy{pids: []int{testbed.Start(a, cmd).Pid()}}
}
