package native

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/relaykey"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// openRelay gives the relay's frontend. Its secret is in a map beside the routes, which is
// made if missing.
func openRelay(routesMap string, readOnly bool) (plan.Frontend, error) {
	path := relayKeyPath(routesMap)
	if convention.CheckPath(path) != nil {
		return plan.Frontend{}, nil //nolint:nilerr // Without a relay, the Target does what it can.
	}
	if readOnly && missing(path) {
		return relaykey.Frontend(path, "", routesMap)
	}
	if missing(path) {
		// The file's group may read it, since HAProxy's master may run as another user.
		if err := atomicfile.Write(path, []byte(relaykey.New()), 0o640); err != nil {
			return plan.Frontend{}, err
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return plan.Frontend{}, fmt.Errorf("the relay's secret: %w", err)
	}
	if len(text) == 0 {
		return plan.Frontend{}, relaykey.Damaged(path)
	}
	return relaykey.Frontend(path, string(text), routesMap)
}

func relayKeyPath(routesMap string) string {
	dir, name := filepath.Split(routesMap)
	return dir + "." + name + ".relay"
}
