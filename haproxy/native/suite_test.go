package native_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/haproxytech/client-native/v5/configuration/options"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/targettest"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func optionsFor(t *testing.T, h *testbed.HAProxy) native.Options {
	return native.Options{
		ConfigFile: h.ConfigFile, BackendsFile: h.BackendsFile, MasterSocket: h.MasterSocket, HAProxyBin: h.Binary, StateDir: testbed.Dir(t),
	}
}

// reopener gives a function that closes the last target and opens another.
func reopener(t *testing.T, open func() (*native.Target, error)) func() plan.Target {
	var last *native.Target
	closeLast := func() {
		if last != nil {
			testbed.Must(t, last.Close())
		}
	}
	t.Cleanup(closeLast)
	return func() plan.Target {
		closeLast()
		var err error
		last, err = open()
		testbed.Must(t, err)
		return last
	}
}

func TestOwnFile(t *testing.T) {
	t.Parallel()
	targettest.Run(t, "The daemon", func(t *testing.T, operatorConfig string) (func() plan.Target, *testbed.HAProxy) {
		h := testbed.NewHAProxy(t)
		testbed.WriteFile(t, h.ConfigFile, operatorConfig)
		h.Start()
		options := optionsFor(t, h)
		return reopener(t, func() (*native.Target, error) { return native.New(options) }), h
	})
}

// host stands for a Data Plane API: it owns the configuration, and replaces its client at each use.
type host struct{ haproxy *testbed.HAProxy }

func (h host) configuration() (configuration.Configuration, error) {
	return configuration.New(context.Background(), options.ConfigurationFile(h.haproxy.ConfigFile), options.HAProxyBin(h.haproxy.Binary),
		options.TransactionsDir(filepath.Join(h.haproxy.Dir, "transactions")), options.UseMd5Hash, options.MasterWorker)
}

func (h host) ForceReload() error {
	if reply, _ := h.haproxy.Master("reload"); strings.HasPrefix(reply, "Success=0") {
		return errors.New(reply)
	}
	return nil
}

func startHost(t *testing.T, operatorConfig string) (native.HostOptions, *testbed.HAProxy) {
	h := testbed.NewHAProxy(t)
	testbed.WriteFile(t, h.ConfigFile, operatorConfig)
	h.Start(h.ConfigFile)
	return native.HostOptions{Configuration: host{h}.configuration, ReloadAgent: host{h}, Socket: h.MasterSocket, RoutesMap: h.RoutesMap}, h
}

func TestHosted(t *testing.T) {
	// Not parallel: client-native sets a global variable when it parses a defaults section.
	targettest.Run(t, "Embedded", func(t *testing.T, operatorConfig string) (func() plan.Target, *testbed.HAProxy) {
		options, h := startHost(t, operatorConfig)
		return reopener(t, func() (*native.Target, error) { return native.NewHosted(options) }), h
	})
}

// Asked the wrong way, a 3.x master leaves some of these unanswered, and runs out of connections.
func TestAWorkerThatIsGoneIsRefusedEveryTime(t *testing.T) {
	h := testbed.NewHAProxy(t)
	testbed.WriteFile(t, h.ConfigFile, operatorConfig(t))
	h.Start()
	target := reopener(t, func() (*native.Target, error) { return native.New(optionsFor(t, h)) })()
	for range 200 {
		if _, err := target.Observe(t.Context(), "1"); !errors.Is(err, plan.ErrUnavailable) || !strings.Contains(err.Error(), "Can't find") {
			t.Fatalf("got %v", err)
		}
	}
}
