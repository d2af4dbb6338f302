package test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestASupervisedHAProxyWaitsForTheFirstRead(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	stranger, moved := s.origin(), s.origin()
	s.register("default", routed("web", "web.test"), stranger.address)
	s.start("--start-haproxy", "--http-bind", s.ingress)
	s.waitForAnswer("web.test", "/", http.StatusOK, stranger.address)
	s.daemon.Stop()

	s.register("default", routed("web", "web.test"), moved.address)
	s.eventually("Nomad has the move", func() error {
		registered, err := s.nomad.Registered("default", "web")
		return errors.Join(err, same(fmt.Sprint(registered), "["+moved.address+"]"))
	})
	before := stranger.requests.Load()
	s.nomad.Signal(syscall.SIGSTOP)
	s.start()
	for range 20 {
		ask(s.ingress, "web.test", "/")
		s.waitForProbe("/healthz")
	}
	s.nomad.Signal(syscall.SIGCONT)
	s.waitForAnswer("web.test", "/", http.StatusOK, moved.address)
	if !strings.Contains(s.daemon.Log(), "starts on the stored addresses") {
		testbed.Must(t, same(stranger.requests.Load(), before))
	}
	s.daemon.Stop()

	s.nomad.Signal(syscall.SIGSTOP)
	s.start()
	s.waitForAnswer("web.test", "/", http.StatusOK, moved.address)
	s.daemon.WaitForLog("starts on the stored addresses")
}
