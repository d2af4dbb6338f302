package test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// This file, visit_test.go and traffic_test.go give the helpers of package rig their names in these tests.

const (
	annsLine     = rig.AnnsLine
	annsLogin    = rig.AnnsLogin
	officePolicy = rig.OfficePolicy
	greeting     = rig.Greeting
	webBackend   = rig.WebBackend
)

func (s *stack) rig() *rig.Rig {
	return &rig.Rig{T: s.T, HAProxy: s.haproxy, Entrance: s.entrance, Ingress: s.ingress, Status: s.status}
}

func (s *stack) eventually(what string, check func() error) {
	s.Helper()
	s.rig().Eventually(what, check)
}

func (s *stack) listener() string { return s.rig().Listener() }

func (s *stack) tally(address, host string, n int) map[string]int {
	s.Helper()
	return s.rig().Tally(address, host, n)
}

func (s *stack) answersOnly(host string, addresses ...string) {
	s.Helper()
	s.rig().AnswersOnly(host, addresses...)
}

func (s *stack) waitForProblem(texts ...string) {
	s.Helper()
	s.rig().WaitForProblem(texts...)
}

func (s *stack) waitForNoProblem() {
	s.Helper()
	s.rig().WaitForNoProblem()
}

func (s *stack) waitForHealth(address string, health models.Health) {
	s.Helper()
	s.rig().WaitForHealth(address, health)
}

func (s *stack) stored(backend string) (slots map[string]string, total int) {
	return s.rig().Stored(backend)
}

func (s *stack) runsExactly(backend string, addresses []string) (map[string]string, error) {
	return s.rig().RunsExactly(backend, addresses)
}

func (s *stack) agrees(backend string, addresses []string) (map[string]string, error) {
	return s.rig().Agrees(backend, addresses)
}

func (s *stack) serves(backend string, addresses ...string) (slots map[string]string) {
	s.Helper()
	return s.rig().Serves(backend, addresses...)
}

func (s *stack) noReload() func() {
	s.Helper()
	return s.rig().NoReload()
}

func (s *stack) storedCount(text string) int { return s.rig().StoredCount(text) }

func (s *stack) haproxyIsAtLeast(version string) bool { return s.rig().HAProxyIsAtLeast(version) }

func (s *stack) waitForOneWorker() {
	s.Helper()
	s.rig().WaitForOneWorker()
}

func (s *stack) authService() *httptest.Server { return s.rig().AuthService() }

func (s *stack) writeOperatorConfig(more string) { s.rig().WriteOperatorConfig(more) }

func (s *stack) writeCertificate(ca *testbed.CA, path, name string) {
	s.rig().WriteCertificate(ca, path, name)
}

func (s *stack) manualBlocks(path, language string) (blocks []string) {
	return s.rig().ManualBlocks(path, language)
}

func same[T comparable](got, want T) error { return rig.Same(got, want) }

func backendOf(namespace, service string) string { return rig.BackendOf(namespace, service) }

func oneShotClient() *http.Client { return rig.OneShotClient() }

func rawRequest(t testbed.T, network, address, text string) int {
	return rig.RawRequest(t, network, address, text)
}

func tagged(name string, tags ...string) testbed.Service { return rig.Tagged(name, tags...) }

func routed(name string, hosts ...string) testbed.Service { return rig.Routed(name, hosts...) }

func traefikTagged(name string, tags ...string) testbed.Service {
	return rig.TraefikTagged(name, tags...)
}

func annsBcrypt(t *testing.T) string { return rig.AnnsBcrypt(t) }
