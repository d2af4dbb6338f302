// Package relaykey is the stored form of the relay's socket and secret: an HAProxy map.
package relaykey

import (
	"crypto/rand"
	"fmt"
	"regexp"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

var keyText = regexp.MustCompile(`^version 1\nsocket ([A-Z2-7]{26})\nkey [A-Z2-7]{26}\n$`)

// New gives the text of a map with a new socket and secret.
func New() string { return "version 1\nsocket " + rand.Text() + "\nkey " + rand.Text() + "\n" }

// Frontend returns the relay's frontend, given the path and the text of the map that holds its socket and secret. text is
// empty if a read-only Target has not created that map.
func Frontend(path, text, routesMap string) (plan.Frontend, error) {
	relay := plan.Frontend{
		Name: convention.RelayFrontend, Bind: "abns@nomad-", RoutesMap: routesMap, Options: string(options.Carried("").With(options.RelayKey, path)),
	}
	if text == "" {
		return relay, nil
	}
	parts := keyText.FindStringSubmatch(text)
	if parts == nil {
		return plan.Frontend{}, Damaged(path)
	}
	relay.Bind += parts[1]
	return relay, nil
}

// Damaged is the error for a map that exists and can't be used.
func Damaged(path string) error {
	return fmt.Errorf("%s is damaged, or from a newer release: remove it to have a new one made", path)
}
