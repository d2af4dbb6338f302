package section

import (
	"cmp"
	_ "embed" // For the script.
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// Some policies need sections beside their rules. Those have no record, and follow from the sections that use them.
const (
	// SupportPrefix starts their names.
	SupportPrefix = "nomad-"
	peersName     = SupportPrefix + "peers"
	// rateTableSize is how many pairs of client and service one table counts at once.
	rateTableSize = "200k"
)

func rateTable(per time.Duration) string { return fmt.Sprintf("rate-%d", per.Milliseconds()) }

func userlistName(p edge.Step) string {
	return SupportPrefix + "users-" + edge.Digest(strings.Join(p.BasicAuth.Users, "\n"))
}

// Support is what a config's policies need.
type Support struct {
	// Texts are whole sections.
	Texts []string
	// NeedsScript means that the forward-auth script must be loaded.
	NeedsScript bool
}

// SupportOf gathers what a config's policies need. relay is the relay's frontend.
func SupportOf(config plan.Config, relay plan.Frontend) (s Support) {
	var steps []edge.Step
	for _, f := range config.Frontends {
		steps = append(steps, edge.Decode[edge.Listener](options.Carried(f.Options).Get(options.Listener)).Policies...)
	}
	for _, b := range config.Backends {
		if encoded := options.Carried(b.Settings.Options).Get(options.Chains); encoded != "" {
			steps = append(steps, slices.Concat(slices.Collect(maps.Values(edge.Decode[edge.Chains](encoded)))...)...)
		}
	}
	texts, tables := map[string]bool{}, map[string]bool{}
	for _, p := range steps {
		if p.BasicAuth != nil {
			texts[userlist(p)] = true
		}
		if p.ForwardAuth != nil && p.ForwardAuth.URL != "" {
			texts[authBackend(p, relay.Defaults)] = true
		}
		if limit := p.RateLimit; limit != nil {
			period := limit.Per.Milliseconds()
			tables[fmt.Sprintf("  table %s type string len 40 size %s expire %d store http_req_rate(%d)\n", rateTable(limit.Per), rateTableSize, 2*period, period)] = true
		}
		s.NeedsScript = s.NeedsScript || p.ForwardAuth != nil
	}
	if len(tables) > 0 {
		// An old worker hands its counts to the new one, as to a peer.
		texts["peers "+peersName+"\n  peer \"$HAPROXY_LOCALPEER\" "+relay.Bind+"-peers\n"+strings.Join(slices.Sorted(maps.Keys(tables)), "")] = true
	}
	s.Texts = slices.Sorted(maps.Keys(texts))
	return s
}

func userlist(p edge.Step) string {
	text := "userlist " + userlistName(p) + "\n"
	for _, user := range p.BasicAuth.Users {
		text += "  user " + strings.Replace(user, ":", " password ", 1) + "\n"
	}
	return text
}

func authBackend(p edge.Step, defaults string) string {
	address, _ := url.Parse(p.ForwardAuth.URL)
	port, link := "80", "no-ssl"
	if address.Scheme == "https" {
		port, link = "443", "ssl verify required ca-file @system-ca sni str("+address.Hostname()+")"
	}
	heading := "backend " + p.URLBackend()
	if defaults != "" {
		heading += " from " + defaults
	}
	// A name that does not resolve must not keep HAProxy from starting.
	return fmt.Sprintf("%s\n  description %s\n  mode http\n  server auth %s %s no-check no-send-proxy no-send-proxy-v2 enabled init-addr libc,none\n",
		heading, record.Placeholder, net.JoinHostPort(cmp.Or(p.AuthIP, address.Hostname()), cmp.Or(address.Port(), port)), link)
}

//go:embed forward_auth.lua
var forwardAuthScript string

// Script gives the forward-auth script for the relay whose secret is in a file.
func Script(keyMap string) string { return strings.Replace(forwardAuthScript, "KEY_MAP", keyMap, 1) }
