package native

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

var relayKeyText = regexp.MustCompile(`^version 1\nsocket ([A-Z2-7]{26})\nkey [A-Z2-7]{26}\n$`)

// openRelay gives the relay's frontend. Its secret is in a map beside the routes, which is
// made if missing.
func openRelay(routesMap string, readOnly bool) (plan.Frontend, error) {
	path := relayKeyPath(routesMap)
	if convention.CheckPath(path) != nil {
		return plan.Frontend{}, nil //nolint:nilerr // Without a relay, the Target does what it can.
	}
	relay := plan.Frontend{
		Name: convention.RelayFrontend, Bind: "abns@nomad-", RoutesMap: routesMap, Options: string(options.Carried("").With(options.RelayKey, path)),
	}
	if readOnly && missing(path) {
		return relay, nil
	}
	if missing(path) {
		// The group may read it, for an HAProxy whose master runs as another user.
		if err := atomicfile.Write(path, []byte("version 1\nsocket "+rand.Text()+"\nkey "+rand.Text()+"\n"), 0o640); err != nil {
			return plan.Frontend{}, err
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return plan.Frontend{}, fmt.Errorf("the relay's secret: %w", err)
	}
	parts := relayKeyText.FindSubmatch(text)
	if parts == nil {
		return plan.Frontend{}, fmt.Errorf("%s is damaged, or from a newer release: remove it to have a new one made", path)
	}
	relay.Bind += string(parts[1])
	return relay, nil
}

func relayKeyPath(routesMap string) string {
	dir, name := filepath.Split(routesMap)
	return dir + "." + name + ".relay"
}
