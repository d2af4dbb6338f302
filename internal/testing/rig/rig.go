// Package rig holds what the end-to-end tests and the loop tests share: instances
// that live in the test, clients, and waits for HAProxy and for the status.
package rig

import (
	"fmt"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Rig is an HAProxy under test. It has no state of its own, so a copy with another T serves a subtest.
type Rig struct {
	*testing.T
	HAProxy *testbed.HAProxy
	// Entrance is the operator's frontend, which takes the Host for a backend's name.
	Entrance string
	// Ingress is the HTTP bind, which routes by tags.
	Ingress string
	// Status reads the status of whatever keeps HAProxy up to date.
	Status func() models.NomadStatus
}

// Eventually waits until check returns nil.
func (s *Rig) Eventually(what string, check func() error) {
	s.Helper()
	testbed.Eventually(s, what, check)
}

// Same returns an error unless two values are equal.
func Same[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}

// Listener reserves a loopback address.
func (s *Rig) Listener() string { return testbed.Loopback(testbed.Port(s)) }
