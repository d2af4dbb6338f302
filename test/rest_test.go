package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const sourcesPath = "/v3/service_discovery/nomad"

func TestASourceMadeOverREST(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{ACL: true})
	s.configure("", "name: fixed", "enabled: false")
	s.start()
	addresses := s.addresses(2)
	s.register("default", testbed.Service{Name: "web"}, addresses[0])
	body := func(more string) string {
		return fmt.Sprintf(`{"name":"rest","address":"127.0.0.1","port":%d,"retry_timeout":1,%s}`, s.nomad.Port, more)
	}
	withToken := body(`"enabled":true,"secret_id":"` + s.nomad.Token + `"`)
	const backend = "nomad-backend-rest-default-web"

	reply := s.rest(http.MethodPost, "/v2/service_discovery/nomad", withToken, http.StatusCreated)
	s.daemon.Kill()
	s.start()
	var created models.Nomad
	testbed.Must(t, json.Unmarshal([]byte(reply), &created))
	path := sourcesPath + "/" + created.ID
	s.serves(backend, addresses[0])
	if all := reply + s.rest(http.MethodGet, sourcesPath, "", http.StatusOK); strings.Contains(all, s.nomad.Token) {
		t.Errorf("the token came back: %s", all)
	}
	if info, err := os.Stat(filepath.Join(s.stateDir, "sources.json")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the store: %v, %v", info, err)
	}
	s.rest(http.MethodPost, sourcesPath, withToken, http.StatusConflict)
	if reply := s.rest(http.MethodDelete, sourcesPath+"/"+sourceID, "", http.StatusConflict); !strings.Contains(reply, s.configFile) {
		t.Errorf("the refusal does not name the file: %s", reply)
	}

	// Disabled, it leaves the backend as it is. Enabled again, it still has its token.
	s.rest(http.MethodPut, path, body(`"enabled":false`), http.StatusOK)
	s.register("default", testbed.Service{Name: "web"}, addresses[1])
	s.eventually("Nomad has the change", func() error {
		registered, _ := s.nomad.Registered("default", "web")
		return same(strings.Join(registered, " "), addresses[1])
	})
	s.serves(backend, addresses[0])
	s.rest(http.MethodPut, path, body(`"enabled":true`), http.StatusOK)
	s.serves(backend, addresses[1])

	// Another address does not get the token.
	s.rest(http.MethodPut, path, strings.Replace(body(`"enabled":true`), "127.0.0.1", "localhost", 1), http.StatusOK)
	if strings.Contains(testbed.ReadFile(t, filepath.Join(s.stateDir, "sources.json")), s.nomad.Token) {
		t.Error("the token followed the source to another address")
	}

	s.rest(http.MethodDelete, path, "", http.StatusNoContent)
	s.serves(backend)
	s.rest(http.MethodGet, path, "", http.StatusNotFound)
	unreloaded := s.noReload()
	s.rest(http.MethodPost, sourcesPath, withToken, http.StatusCreated)
	s.serves(backend, addresses[1])
	unreloaded()
}

func TestWhatStopsTheStart(t *testing.T) {
	t.Parallel()
	// Nothing listens at this Nomad's address.
	s := stackOn(t, &testbed.Nomad{Address: "http://" + testbed.Loopback(testbed.Port(t))})
	refused := func(want string, args ...string) {
		t.Helper()
		if output, status := s.finish(s.command("run", args...)); status != 1 || !strings.Contains(output, want) {
			t.Errorf("exit status %d and %q, want 1 and %q", status, output, want)
		}
	}
	s.start()
	otherPort := strconv.Itoa(testbed.Port(t))
	refused("another haproxy-nomad is running on", "--port", otherPort)
	refused("another haproxy-nomad is writing", "--port", otherPort, "--state-dir", testbed.Dir(t))
	s.daemon.Stop()

	for path, damage := range map[string]string{
		filepath.Join(s.stateDir, "sources.json"): `{"version":1,"nomads":[{"addr`,
		s.haproxy.BackendsFile:                    "backend handmade\n",
		s.haproxy.RoutesMap:                       "haproxy-nomad:format 99\n",
	} {
		testbed.WriteFile(t, path, damage)
		refused(path)
		if got := testbed.ReadFile(t, path); got != damage {
			t.Errorf("%s was overwritten with %q", path, got)
		}
		testbed.Must(t, os.Remove(path))
	}
	refused("must be a file of its own", "--backends-file", s.haproxy.ConfigFile)
	s.configure("haproxy_nomad:\n  reload_delay: soon\n")
	refused(s.configFile + ":7: reload_delay:")
	s.configure("", "namespase: x")
	refused(s.configFile + ":3: namespase:")
}

func TestRESTOverTLSAndWithoutUsers(t *testing.T) {
	t.Parallel()
	s := stackOn(t, &testbed.Nomad{Address: "http://" + testbed.Loopback(testbed.Port(t))})
	ca, users := testbed.NewCA(t), filepath.Join(s.haproxy.Dir, "users")
	cert, key := ca.Issue("api.test")
	testbed.WriteFile(t, users, "userlist controller\n  user admin insecure-password \"${UNSET}\"\n")
	s.flags = []string{"--tls-certificate", cert, "--tls-key", key, "--userlist-file", users}
	daemon := testbed.Start(t, s.command("run"))
	daemon.WaitForLog("nobody gets in")
	daemon.WaitForLog("starting")
	if output, status := s.finish(s.command("status", "--user", "admin", "--password", "${UNSET}")); status != 1 || !strings.Contains(output, "401") {
		t.Errorf("exit status %d and %q, want a 401", status, output)
	}
	testbed.WriteFile(t, users, "userlist controller\r\n  user admin insecure-password 'a b#c'\r\n")
	s.eventually("the new user gets in", func() error {
		output, status := s.finish(s.command("status", "--user", "admin", "--password", "a b#c"))
		return same(status == 0 && strings.Contains(output, "reaching Nomad"), true)
	})
}
