package native_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestOurReloadFollowsOneThatIsUnderWay(t *testing.T) {
	t.Parallel()
	h := testbed.NewHAProxy(t)
	// A last file that takes a while to load keeps each reload going after ours has been read.
	var ballast strings.Builder
	for i := range 500 {
		fmt.Fprintf(&ballast, "backend b%d\n  server-template s 10 127.0.0.1:80 disabled\n", i)
	}
	last := filepath.Join(h.Dir, "last.cfg")
	testbed.WriteFile(t, last, ballast.String())
	testbed.WriteFile(t, h.ConfigFile, operatorConfig(t))
	h.Start(h.ConfigFile, h.BackendsFile, last)
	target := reopener(t, func() (*native.Target, error) { return native.New(optionsFor(t, h)) })()
	_, err := target.Worker(t.Context())
	testbed.Must(t, err)

	h.Signal(syscall.SIGUSR2)
	worker, err := target.Reload(t.Context(), oneBackend())
	testbed.Must(t, err)
	// On a machine so slow that the master seems stopped, the next look must say so.
	confirmed := worker != ""
	if !confirmed {
		worker = plan.Worker(h.Worker())
	}
	if running, err := target.Observe(t.Context(), worker); err != nil || confirmed && len(running.Backends) != 1 || !confirmed && !running.Outdated {
		t.Errorf("confirmed: %t, running: %+v (%v)", confirmed, running, err)
	}
}

func TestRoutesReachAMapThatHAProxyKnowsByAnotherPath(t *testing.T) {
	h := testbed.NewHAProxy(t)
	linked := filepath.Join(testbed.Dir(t), "linked.map")
	testbed.Must(t, os.Symlink(h.RoutesMap, linked))
	testbed.WriteFile(t, h.ConfigFile, operatorConfig(t)+"  use_backend %[req.hdr(host),map_beg("+linked+")]\n")
	target := reopener(t, func() (*native.Target, error) { return native.New(optionsFor(t, h)) })()
	h.Start()
	testbed.Must(t, target.SetRoutes(t.Context(), plan.Worker(h.Worker()), []plan.Route{{Host: "shop.test", Backend: "nomad-backend-default-web"}}))
	if entries := h.Command("show map " + linked); !strings.Contains(entries, "shop.test/") {
		t.Errorf("the map holds %q", entries)
	}
}
