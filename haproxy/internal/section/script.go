package section

import (
	_ "embed"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

//go:embed forward_auth.lua
var forwardAuthScript string

// DirectBackendsVariable lists, with slashes between them, the backends whose servers the script connects to itself.
const DirectBackendsVariable = "proc.nomad_direct"

// Script gives the forward-auth script for the relay whose secret is in a file.
func Script(keyMap string) string {
	return strings.NewReplacer("KEY_MAP", keyMap, "RESULTS_MAP", convention.AuthResultsMap, "DIRECT_VARIABLE", DirectBackendsVariable).Replace(forwardAuthScript)
}

// AuthBackends lists, sorted, the backends that the script asks in the config that was last printed.
// direct has those of them that it can ask without the relay. inherited is plan.Surroundings.Inherited.
func (p *Printer) AuthBackends(inherited func() map[string]plan.Inheritance) (all, direct []string) {
	all = slices.Sorted(maps.Keys(p.support.authBackends))
	if len(all) == 0 {
		return nil, nil
	}
	for server := range p.support.authServers {
		if server.TLSName == "" {
			direct = append(direct, server.Backend)
		}
	}
	byDefaults := inherited()
	for _, name := range all {
		if b := p.backends[name].backend; b != nil && isPlain(b, byDefaults[b.Settings.Defaults]) {
			direct = append(direct, name)
		}
	}
	slices.Sort(direct)
	return all, direct
}

// isPlain reports whether a plain HTTP/1 connection to a backend's servers does what HAProxy's own would.
// The servers must also be fixed: HAProxy 2.6 gives Lua a list of them that it never updates.
func isPlain(b *plan.Backend, inherited plan.Inheritance) bool {
	hasLink := slices.ContainsFunc(b.Slots, func(slot plan.Slot) bool { return slot.Link != plan.Link{} })
	return !hasLink && inherited.Link == plan.Link{} && !inherited.Unprobed && b.Settings.MaxConn == 0 && !options.GrowsAtRunTime(b.Settings)
}
