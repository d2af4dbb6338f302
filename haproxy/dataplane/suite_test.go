package dataplane

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/targettest"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const (
	testUser     = testbed.DataPlaneUser
	testPassword = testbed.DataPlanePassword
)

// startAPI puts a Data Plane API in front of an HAProxy, and returns its URL.
type startAPI func(*testing.T, *testbed.HAProxy) string

// onEveryAPI runs a test on both fakes, and on the real API if there is one.
func onEveryAPI(t *testing.T, test func(*testing.T, startAPI)) {
	for _, d := range []dialect{v2, v3} {
		t.Run(fmt.Sprintf("fake v%d", d), func(t *testing.T) {
			test(t, func(t *testing.T, h *testbed.HAProxy) string { return startFake(t, h, d).url })
		})
	}
	t.Run("real", func(t *testing.T) {
		if os.Getenv("DATAPLANEAPI_BIN") == "" {
			t.Skip("DATAPLANEAPI_BIN is not set")
		}
		test(t, startReal)
	})
}

func startHAProxy(t *testing.T, config string) *testbed.HAProxy {
	h := testbed.NewHAProxy(t)
	testbed.WriteFile(t, h.ConfigFile, strings.Replace(config, "global\n", "global\n"+testbed.StatsSocketLine(h), 1))
	h.Start(h.ConfigFile)
	return h
}

func connect(t *testing.T, url string) *Target {
	t.Helper()
	target, err := New(Options{URL: url, User: testUser, Password: testPassword})
	testbed.Must(t, err)
	t.Cleanup(target.Close)
	return target
}

func TestSuite(t *testing.T) {
	onEveryAPI(t, func(t *testing.T, start startAPI) {
		targettest.Run(t, "Through the API", func(t *testing.T, operatorConfig string) (func() plan.Target, *testbed.HAProxy) {
			h := startHAProxy(t, operatorConfig)
			url := start(t, h)
			var target *Target
			return func() plan.Target {
				if target != nil {
					target.Close()
				}
				target = connect(t, url)
				return target
			}, h
		})
	})
}
