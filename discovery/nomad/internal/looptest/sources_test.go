package looptest

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

func TestTwoSourcesKeepTheirServicesApart(t *testing.T) {
	s := newRoutingStack(t)
	east, west := s.Origin().Address, s.Origin().Address
	s.clusterOf("east").register("default", rig.Routed("web", "east.test"), east)
	s.clusterOf("west").register("default", rig.Routed("web", "west.test"), west)
	s.configureSources("", []string{"name: east"}, []string{"name: west"})
	s.start()
	s.AnswersOnly("east.test", east)
	s.AnswersOnly("west.test", west)

	s.clusterOf("west").goDown()
	s.restart()
	moved := s.Origin().Address
	s.clusterOf("east").register("default", rig.Routed("web", "east.test"), moved)
	s.AnswersOnly("east.test", moved)
	s.AnswersOnly("west.test", west)
	s.clusterOf("west").comeBack()
	s.waitUntilReady()

	s.configureSources("", []string{"name: east"})
	s.Eventually("the removed source's instance is not reached", func() error {
		return rig.Same(rig.Ask(s.Ingress, "west.test", "/").Body == west, false)
	})
	s.AnswersOnly("east.test", moved)
}
