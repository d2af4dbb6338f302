package section

import (
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

//go:embed forward_auth.lua
var forwardAuthScript string

//go:embed body_limit.lua
var bodyLimitScript string

//go:embed hold.lua
var holdScript string

// directPrefix starts the name of a marker, which is an empty backend. The marker directPrefix+X tells the script that it may
// connect straight to the servers of backend X, without the relay.
// This is not written into the script because only a marker is sure to be loaded together with those servers.
const directPrefix = "nomad-direct-"

// DefaultBufferSize is HAProxy's own tune.bufsize.
const DefaultBufferSize = 16384

// Script gives our Lua script. keyMap is the file with the relay's secret, and bufferSize at most HAProxy's tune.bufsize.
func Script(keyMap string, bufferSize int) string {
	return strings.NewReplacer(
		"KEY_MAP", keyMap, "RESULTS_MAP", convention.AuthResultsMap, "DIRECT_PREFIX", directPrefix, "BUFFER_SIZE", strconv.Itoa(bufferSize),
	).Replace(forwardAuthScript + holdScript + bodyLimitScript)
}

// ScriptKeyword loads the script in a global section.
const ScriptKeyword = "lua-load-per-thread"

// LackingScript returns plan.Surroundings.Lacks for a Target that can't write a global section. The result is empty if the
// operator's own global section loads the script from path.
func LackingScript(operators []haproxycfg.Section, path string) map[string]string {
	for _, s := range operators {
		loadsIt := func(words []string) bool { return slices.Equal(words, []string{ScriptKeyword, path}) }
		if s.Kind == "global" && slices.ContainsFunc(s.Lines, loadsIt) {
			return map[string]string{}
		}
	}
	return policy.Lacking(fmt.Sprintf("until your global section has the line `%s %s`", ScriptKeyword, path), policy.ForwardAuth{})
}

// NeedsScript reports whether the config that was last printed needs our Lua script.
func (p *Printer) NeedsScript() bool {
	return len(p.support.authBackends) > 0 || p.support.countsBodies || p.support.holdsRequests
}

// directBackends returns the sorted names of the auth backends that the script can ask without the relay.
func (p *Printer) directBackends(needed *support) (direct []string) {
	for server := range needed.authServers {
		if server.TLSName == "" {
			direct = append(direct, server.Backend)
		}
	}
	if len(needed.authBackends) > 0 && p.Inherited != nil {
		byDefaults := p.Inherited()
		for name := range needed.authBackends {
			if b := p.backends[name].backend; b != nil && isPlain(b, byDefaults[b.Settings.Defaults]) {
				direct = append(direct, name)
			}
		}
	}
	slices.Sort(direct)
	return direct
}

func directMarker(backend, defaults string) *Section {
	name := directPrefix + backend
	return &Section{ID: ID{Backends, name}, Backend: &models.Backend{Name: name, From: defaults, Description: record.Placeholder}}
}

// isPlain reports whether the script can connect to a backend's servers by plain HTTP/1, with the same effect as a
// connection by HAProxy. The backend must also never add servers at run time: HAProxy 2.6 gives Lua a list of
// servers that it never updates.
func isPlain(b *plan.Backend, inherited plan.Inheritance) bool {
	hasLink := slices.ContainsFunc(b.Slots, func(slot plan.Slot) bool { return slot.Link != plan.Link{} })
	return !hasLink && inherited.Link == plan.Link{} && !inherited.Unprobed && b.Settings.MaxConn == 0 && !options.GrowsAtRunTime(b.Settings)
}
