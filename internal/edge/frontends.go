package edge

import (
	"cmp"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// FrontendPrefix starts the name of each of our frontends.
const FrontendPrefix = "nomad-"

// Listening is what the frontends need beside the entrypoints.
type Listening struct {
	// PassesHeaders names the entrypoints that leave a client's forwarded headers alone.
	PassesHeaders []string
	// Thumbprint identifies the ACME account whose challenges the entrypoints answer.
	Thumbprint        string
	CertDir, CertList string
	// Conditions holds the sets of conditions that each entrypoint's routes have, by the entrypoint's name.
	Conditions map[string][]condition.Set
}

// Frontends plans a frontend for each entrypoint. If any frontend needs the relay, by
// which an old worker hands requests to the newest, the relay's frontend comes last.
func (s Site) Frontends(listening Listening, around plan.Surroundings) (frontends []plan.Frontend) {
	needsRelay := around.RelaysByHand
	var relayed []plan.List
	var conditions []condition.Set
	for _, e := range s.Entrypoints {
		if e.TCP && PortPartner(s.Entrypoints, e) != nil {
			// The sections for a shared port are built from the HTTPS entrypoint's frontend, so this entrypoint needs none.
			continue
		}
		f := plan.Frontend{Name: FrontendPrefix + e.Name, Bind: e.Bind[0], RoutesMap: around.RoutesMap, Defaults: cmp.Or(e.Defaults, around.FrontendDefaults)}
		if e.TLS {
			f.CertDir = listening.CertDir
		}
		l := s.listener(e, listening)
		l.Conditions = sortedSets(listening.Conditions[l.RoutesOf()])
		// The relay serves the routes of every entrypoint, also of one that redirects.
		conditions = slices.Concat(conditions, l.Conditions, listening.Conditions[e.Name])
		if e.TCP {
			f = UndoingInherited(f, around)
		} else {
			l.Shared = s.sharedPort(e, f.Defaults, around)
			f.Options, needsRelay = around.Relay.Options, true
			f = WithLists(f, s.storedListOf(l.RoutesOf()))
			relayed = append(relayed, s.storedListOf(e.Name)...)
		}
		switch {
		case s.HasEntrypoints():
			frontends = append(frontends, WithListener(f, l))
		case l.PassesHeaders && l.RedirectPort == 0:
			// A Target without entrypoints supports only the plain frontends of --http-bind and --https-bind.
			frontends = append(frontends, f)
		}
	}
	if around.Relay.Name != "" && needsRelay {
		slices.SortFunc(relayed, func(a, b plan.List) int { return cmp.Compare(a.Version, b.Version) })
		relay := WithListener(UndoingInherited(around.Relay, around), Listener{ClientCAs: s.clientCAs, Conditions: sortedSets(conditions)})
		frontends = append(frontends, WithLists(relay, slices.Compact(relayed)))
	}
	return frontends
}

func sortedSets(sets []condition.Set) []condition.Set {
	return slices.Compact(slices.SortedFunc(slices.Values(sets), condition.Set.Compare))
}

func (s Site) listener(e models.Entrypoint, listening Listening) Listener {
	// Check has parsed them before.
	trusted, _ := policy.ParseNetworks("trusted_proxies", e.TrustedProxies)
	senders, _ := policy.ParseNetworks("proxy_protocol_from", e.ProxyProtocolFrom)
	l := Listener{
		Entrypoint: e.Name, MoreBinds: e.Bind[1:], TCP: e.TCP, Trusted: trusted, AcceptProxy: e.AcceptProxy, HealthPath: e.HealthPath,
		PassesHeaders: slices.Contains(listening.PassesHeaders, e.Name), ProxySenders: senders, PeerIsClient: e.PeerIsClient,
	}
	if !e.TCP {
		l.Thumbprint, l.ClientCAs = listening.Thumbprint, s.clientCAs
	}
	if e.TLS {
		l.CertList = listening.CertList
	}
	if target := s.Find(e.RedirectTo); target != nil {
		bind, _ := haproxycfg.ParseBind(target.Bind[0])
		l.RedirectTo, l.RedirectPort = target.Name, bind.FirstPort
	}
	return l
}

func (s Site) storedListOf(entrypoint string) []plan.List {
	if list := s.EntrypointList(entrypoint); list != nil {
		return []plan.List{list.Stored()}
	}
	return nil
}

// UndoingInherited returns f with an option that makes it override the lines of its defaults section
// that would work against it.
func UndoingInherited(f plan.Frontend, around plan.Surroundings) plan.Frontend {
	f.Options = string(options.Carried(f.Options).With(options.Undo, around.Inherited[f.Defaults].Undo))
	return f
}

// AnswersChallenges reports whether the frontends that HAProxy has are ready for an ACME order.
//
// A CA sends its HTTP challenge without TLS, so an entrypoint without TLS must have the thumbprint.
// If the site has no such entrypoint, we can't tell where the challenge will arrive, or whether it uses DNS.
// Any HTTP entrypoint with the thumbprint then counts. If there are only TCP entrypoints, any of those counts.
func (s Site) AnswersChallenges(loaded []plan.Frontend, thumbprint string) bool {
	hasHTTP := slices.ContainsFunc(s.Entrypoints, func(e models.Entrypoint) bool { return !e.TCP })
	hasPlain := slices.ContainsFunc(s.Entrypoints, func(e models.Entrypoint) bool { return !e.TLS && !e.TCP })
	return slices.ContainsFunc(loaded, func(f plan.Frontend) bool {
		switch l, _ := ListenerOf(f); {
		case l.Entrypoint == "":
			return false
		case l.TCP:
			return !hasHTTP
		default:
			return l.Thumbprint == thumbprint && (f.CertDir == "" || !hasPlain)
		}
	})
}
