package rig

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// BackendOf names the backend of a service of the unnamed source.
func BackendOf(namespace, service string) string { return "nomad-backend-" + namespace + "-" + service }

// WebBackend is the backend of default/web, which most tests use.
const WebBackend = "nomad-backend-default-web"

// Running maps the addresses that take traffic to their slots, and counts the worker's servers.
func (s *Rig) Running(backend string) (slots map[string]string, total int, err error) {
	servers, err := s.HAProxy.Servers(backend)
	slots = map[string]string{}
	for _, server := range servers {
		if server.Enabled && server.Up && !server.Drain {
			slots[server.Address] = server.Name
		}
	}
	return slots, len(servers), err
}

// Stored is Running for the backends file.
func (s *Rig) Stored(backend string) (slots map[string]string, total int) {
	slots = map[string]string{}
	for _, section := range haproxycfg.Scan(testbed.ReadFile(s, s.HAProxy.BackendsFile)) {
		for _, words := range section.Lines {
			if section.Name == backend && words[0] == "server" {
				if total++; !slices.Contains(words, "disabled") {
					slots[words[2]] = words[1]
				}
			}
		}
	}
	return slots, total
}

// RunsExactly is Running, with an error unless just these addresses take traffic.
func (s *Rig) RunsExactly(backend string, addresses []string) (map[string]string, error) {
	running, _, err := s.Running(backend)
	if got, want := slices.Sorted(maps.Keys(running)), slices.Sorted(slices.Values(addresses)); err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("HAProxy serves %v, want %v", got, want)
	}
	return running, err
}

// Agrees is RunsExactly, and also holds the backends file against the worker.
func (s *Rig) Agrees(backend string, addresses []string) (map[string]string, error) {
	running, err := s.RunsExactly(backend, addresses)
	if stored, _ := s.Stored(backend); err == nil && !maps.Equal(stored, running) {
		err = fmt.Errorf("the file has %v, HAProxy has %v", stored, running)
	}
	return running, err
}

// Serves waits until HAProxy and the file have just these addresses, and gives their slots.
func (s *Rig) Serves(backend string, addresses ...string) (slots map[string]string) {
	s.Helper()
	s.Eventually(backend+" serves "+strings.Join(addresses, " "), func() (err error) {
		slots, err = s.Agrees(backend, addresses)
		return err
	})
	return slots
}

// NoReload returns a check that HAProxy still has the worker that it has now.
func (s *Rig) NoReload() func() {
	before := s.HAProxy.Worker()
	return func() {
		s.Helper()
		if after := s.HAProxy.Worker(); after != before {
			s.Fatalf("HAProxy was reloaded: worker %s, then %s", before, after)
		}
	}
}

// StoredCount counts a text in the backends file.
func (s *Rig) StoredCount(text string) int {
	return strings.Count(testbed.ReadFile(s, s.HAProxy.BackendsFile), text)
}

// HAProxyIsAtLeast compares the version of the HAProxy under test.
func (s *Rig) HAProxyIsAtLeast(version string) bool {
	return exec.Command(s.HAProxy.Binary, "-cc", "version_atleast("+version+")").Run() == nil
}

// WaitForOneWorker waits until the old workers have left.
func (s *Rig) WaitForOneWorker() {
	s.Helper()
	s.Eventually("old workers have left", func() error {
		processes, err := s.HAProxy.Master("show proc")
		return errors.Join(err, Same(strings.Count(processes, " worker "), 1))
	})
}
