package test

import (
	"context"
	"io"
	"testing"

	"github.com/sirupsen/logrus"
	"go.uber.org/goleak"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// This test is not parallel, so that it sees only its own goroutines.
func TestAnEmbeddedProviderLeaksNoGoroutine(t *testing.T) {
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.haproxy.Start()
	address := s.origin().address
	s.register("default", testbed.Service{Name: "web"}, address)
	h, log := s.haproxy, logrus.New()
	log.Out = io.Discard
	ours := []goleak.Option{goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("net/http.(*conn).serve")}

	target, err := native.New(native.Options{
		ConfigFile: h.ConfigFile, BackendsFile: h.BackendsFile, MasterSocket: h.MasterSocket, HAProxyBin: h.Binary, StateDir: testbed.Dir(t),
	})
	testbed.Must(t, err)
	defer target.Close()
	provider, err := nomad.New(nomad.Options{Target: target, Logger: log})
	testbed.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- provider.Run(ctx) }()

	model := models.Nomad{Address: s.nomad.Address, Enabled: new(true)}
	for range 3 {
		created, err := provider.Create(model)
		testbed.Must(t, err)
		s.serves(webBackend, address)
		_, err = provider.Replace(created.ID, model)
		testbed.Must(t, err)
		testbed.Must(t, provider.Delete(created.ID))
		s.serves(webBackend)
	}
	_, err = provider.Create(model)
	testbed.Must(t, err)
	s.serves(webBackend, address)
	stop()
	testbed.Must(t, <-stopped)
	s.eventually("its goroutines have ended", func() error { return goleak.Find(ours...) })
}
