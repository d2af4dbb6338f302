package embedded_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/haproxytech/client-native/v5/configuration/options"
	"go.yaml.in/yaml/v3"

	nomadconfig "github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/embedded"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

type reloadAgent struct{ haproxy *testbed.HAProxy }

func (a reloadAgent) ForceReload() error {
	_, _ = a.haproxy.Master("reload")
	return nil
}

func startHAProxy(t *testing.T) *testbed.HAProxy {
	h := testbed.NewHAProxy(t)
	testbed.WriteFile(t, h.ConfigFile, testbed.BaseConfig+"\nfrontend entrance\n  bind "+testbed.Loopback(testbed.Port(t))+"\n")
	h.Start(h.ConfigFile)
	return h
}

func hostOptions(t *testing.T, h *testbed.HAProxy) native.HostOptions {
	client, err := configuration.New(t.Context(), options.ConfigurationFile(h.ConfigFile), options.HAProxyBin(h.Binary),
		options.TransactionsDir(filepath.Join(h.Dir, "transactions")), options.MasterWorker)
	testbed.Must(t, err)
	return native.HostOptions{Configuration: func() (configuration.Configuration, error) { return client, nil }, ReloadAgent: reloadAgent{h}, Socket: h.MasterSocket}
}

func TestOneCallStartsTheSourcesOfTheHostsBlock(t *testing.T) {
	nomad, h := testbed.StartNomad(t, testbed.NomadOptions{}), startHAProxy(t)
	origin := httptest.NewServer(http.NotFoundHandler())
	defer origin.Close()
	nomad.Run(testbed.Job{ID: "web", Services: testbed.At(testbed.Service{Name: "web"}, origin.Listener.Addr().String())})

	var hostConfig struct{ Nomads *nomadconfig.Nomads }
	testbed.Must(t, yaml.Unmarshal([]byte("nomads: [{name: prod, Address: '"+nomad.Address+"'}]"), &hostConfig))
	ctx, stop := context.WithCancel(t.Context())
	discovery, err := embedded.Start(ctx, embedded.Options{
		ConfigFile: "dataplaneapi.yaml", Nomads: hostConfig.Nomads, StateDir: h.Dir,
		Host:         hostOptions(t, h),
		Authenticate: func(user, _ string) bool { return user == "admin" },
	})
	testbed.Must(t, err)
	defer discovery.Stop()
	defer stop()

	testbed.Eventually(t, "the instance serves", func() error {
		if servers, err := h.Servers("nomad-backend-prod-default-web"); err != nil || !servers[0].Enabled {
			return fmt.Errorf("%v: %w", servers, err)
		}
		return nil
	})
	handler := discovery.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "the host") }))
	for path, want := range map[string]string{
		"/v2/service_discovery/nomad": `"name":"prod"`, "/v2/service_discovery/nomadic": "the host", "/v2/specification": "the host",
	} {
		request, reply := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		request.SetBasicAuth("admin", "any")
		if handler.ServeHTTP(reply, request); !strings.Contains(reply.Body.String(), want) {
			t.Errorf("%s: got %s", path, reply.Body)
		}
	}
}
