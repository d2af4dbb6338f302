package test

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// mixedCluster has the service web in both providers, and the service only in Consul.
type mixedCluster struct {
	*consulStack
	inConsul, native, only string
}

func (s *consulStack) runMixedCluster() mixedCluster {
	m := mixedCluster{s, s.origin().address, s.origin().address, s.origin().address}
	s.register("default", inConsul("web", "domain=web.test"), m.inConsul)
	s.nomad.Run(testbed.Job{ID: "native", Services: testbed.At(routed("web", "web.test"), m.native)})
	s.register("default", inConsul("only", "domain=only.test"), m.only)
	m.isWhole()
	s.answersOnly("only.test", m.only)
	return m
}

func (m mixedCluster) isWhole() {
	m.Helper()
	m.serves(webBackend, m.inConsul, m.native)
	m.serves(backendOf("default", "only"), m.only)
}

// keepsWorking shows that the daemon has gone on reading Nomad, and has removed nothing meanwhile.
func (m mixedCluster) keepsWorking() {
	m.Helper()
	next := m.origin().address
	m.register("default", tagged("moving"), next)
	m.serves(backendOf("default", "moving"), next)
	m.isWhole()
}

func TestAConsulTokenThatLosesItsRightsRemovesNothing(t *testing.T) {
	ca := testbed.NewCA(t)
	s := newConsulStack(t, testbed.ConsulOptions{ACL: true, TLS: ca})
	rules, tokenFile := testbed.ReadFile(t, "../deploy/consul-policy.hcl"), filepath.Join(s.haproxy.Dir, "consul.token")
	first, second := s.consul.NewToken("first", rules), s.consul.NewToken("second", rules)
	testbed.WriteFile(t, tokenFile, "\ufeff"+first.SecretID+"\r\n")
	cert, key := ca.Issue("client")
	s.configure("", fmt.Sprintf("consul: {address: %q, token_file: consul.token, ca_file: %q, cert_file: %q, key_file: %q}", s.consul.SecureURL, ca.File, cert, key))
	s.start()
	m := s.runMixedCluster()
	patrol := s.rig().StartPatrol(rig.Visit{URL: "http://only.test/", Status: http.StatusOK})

	s.consul.SetRules(first, `node_prefix "" { policy = "read" }`)
	s.waitForProblem("Consul does not show instances")
	s.expect(s.command("check"), 1, "the token may read no service")
	m.keepsWorking()

	s.consul.SetRules(first, `service_prefix "" { policy = "read" }`)
	s.expect(s.command("check"), 1, "but not their nodes")
	s.daemon.Stop()
	s.start()
	s.waitForProblem("Consul does not show instances")
	m.keepsWorking()

	s.consul.Call(http.MethodDelete, "/v1/acl/token/"+first.AccessorID, nil, nil)
	s.waitForProblem("Consul refuses the token")
	m.keepsWorking()

	testbed.WriteFile(t, tokenFile, second.SecretID)
	s.waitForNoProblem()
	m.isWhole()
	patrol.Stop()

	// Nomad's word still counts while Consul shows nothing.
	s.consul.SetRules(second, `key "none" { policy = "read" }`)
	s.waitForProblem("Consul lists no service")
	s.nomad.StopJob(testbed.Job{ID: "web"})
	s.serves(webBackend, m.native)
	if log := s.daemon.Log(); strings.Contains(log, first.SecretID) || strings.Contains(log, second.SecretID) {
		t.Error("a token is in the log")
	}
}

func TestAConsulThatIsAwayOrForgetsRemovesNothing(t *testing.T) {
	s := newConsulStack(t, testbed.ConsulOptions{})
	// One agent can't be made to lose its leader.
	var hasNoLeader atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.consul.Address})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hasNoLeader.Load() {
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(relay.Close)
	s.configure("", "consul: {address: '"+relay.URL+"'}")
	s.start()
	m := s.runMixedCluster()
	stopped := s.register("default", inConsul("stopped", "domain=stopped.test"), m.only)
	s.answersOnly("stopped.test", m.only)
	patrol := s.rig().StartPatrol(rig.Visit{URL: "http://only.test/", Status: http.StatusOK})

	hasNoLeader.Store(true)
	s.waitForProblem("No cluster leader", "stay as they are")
	testbed.Must(t, same(s.status().Stale, "Consul can't be read"))
	m.keepsWorking()
	s.daemon.Stop()
	s.nomad.StopJob(stopped)
	s.awaitInConsul("stopped", 0)
	s.start()
	s.await(visit{url: "http://stopped.test/", status: 503})
	m.keepsWorking()
	hasNoLeader.Store(false)
	s.waitForProbe("/readyz")

	s.consul.Kill()
	s.waitForProblem("Consul answered 502")
	s.consul.Restart()
	s.daemon.WaitForLog("Consul's index fell")
	m.keepsWorking()
	// A new job has Nomad register everything again.
	s.register("default", inConsul("late", "domain=late.test"), m.only)
	s.answersOnly("late.test", m.only)
	m.isWhole()
	patrol.Stop()
}

func TestAConsulSourceOverREST(t *testing.T) {
	s := newConsulStack(t, testbed.ConsulOptions{ACL: true})
	token, app := s.consul.NewToken("reader", testbed.ReadFile(t, "../deploy/consul-policy.hcl")).SecretID, s.origin().address
	testbed.WriteFile(t, s.configFile, "haproxy_nomad: {}\n")
	s.start()
	const sources = "/v3/service_discovery/nomad"
	source := func(consul string) string {
		return fmt.Sprintf(`{"enabled": true, "address": %q, "retry_timeout": 1, "consul": {%s}}`, s.nomad.Address, consul)
	}
	address := fmt.Sprintf(`"address": %q`, s.consul.Address)
	replies := s.rest(http.MethodPost, sources, source(address+`, "token": "`+token+`"`), http.StatusCreated)
	var created struct{ ID string }
	testbed.Must(t, json.Unmarshal([]byte(replies), &created))
	replies += s.rest(http.MethodPut, sources+"/"+created.ID, source(address), http.StatusOK)
	replies += s.rest(http.MethodPut, sources+"/"+created.ID, source(address+`, "token_file": "/etc/passwd"`), http.StatusUnprocessableEntity)
	s.daemon.Stop()
	s.start()
	s.register("default", inConsul("web", "domain=web.test"), app)
	s.answersOnly("web.test", app)
	if replies += s.rest(http.MethodGet, sources, "", http.StatusOK); strings.Contains(replies, token) {
		t.Errorf("the token is in a reply: %s", replies)
	}

	s.rest(http.MethodPut, sources+"/"+created.ID, source(`"address": "`+closedPort+`"`), http.StatusOK)
	if stored := testbed.ReadFile(t, filepath.Join(s.stateDir, "sources.json")); strings.Contains(stored, token) || !strings.Contains(stored, `"version": 3`) {
		t.Errorf("after a change of the address, the store has:\n%s", stored)
	}
}
