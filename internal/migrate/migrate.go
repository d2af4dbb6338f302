package migrate

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Service is one of the cluster's, with each distinct set of tags that its instances have.
type Service struct {
	client.ServiceID
	Tags [][]string
}

type migration struct {
	settings
	edge  models.Edge
	notes []string
	// usersFiles are by policy.
	usersFiles map[string]string
	// tlsPolicies names, by TLS options, the policy that stands for them.
	tlsPolicies map[string]string
	// hostless is the namespace that gets the routes without a host, and owners has that of each host.
	hostless string
	owners   map[string]string
}

func (m *migration) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(m.notes, text) {
		m.notes = append(m.notes, text)
	}
}

// block notes what must be done before the switch.
func (m *migration) block(format string, args ...any) { m.note("FIRST: "+format, args...) }

// exposedByDefault is Traefik's own default only where its file shows that nothing changes it.
func (m *migration) exposedByDefault() bool {
	return m.has("providers.nomad") && !m.says("providers.nomad.exposedbydefault", false)
}

func (m *migration) unverifiedTransports() (names []string) {
	if m.says("serverstransport.insecureskipverify", true) {
		names = append(names, "default")
	}
	for _, name := range m.names("http.serverstransports") {
		if m.says("http.serverstransports."+name+".insecureskipverify", true) {
			names = append(names, name)
		}
	}
	return names
}

func (m *migration) namespaces() []string {
	return append(m.list("providers.nomad.namespaces"), m.list("providers.nomad.namespace")...)
}

// Report gives a config file. Its comments say what is left to do, and how each service will fare.
func Report(source models.Nomad, services []Service, files []string) (string, error) {
	m := &migration{settings: settings{}, owners: map[string]string{}}
	for _, path := range files {
		if err := m.read(path); err != nil {
			return "", err
		}
	}
	services = slices.DeleteFunc(slices.Clone(services), func(s Service) bool {
		return len(m.namespaces()) > 0 && !slices.Contains(m.namespaces(), s.Namespace)
	})
	var uses []traefik.Use
	defined := map[string][]traefik.Definitions{}
	for _, s := range services {
		for _, tags := range s.Tags {
			if config := traefik.Read(tags); m.isExposed(config) && config != nil {
				uses = append(uses, config.Uses()...)
				defined[s.Namespace] = append(defined[s.Namespace], traefik.Definitions{Middlewares: config.Middlewares(anywhere)})
			}
		}
	}
	m.policies()
	m.tlsOptions()
	m.entrypoints(uses)
	if _, err := edge.Check(m.edge); err != nil {
		m.block("Correct this: %v", err)
	}
	var verdicts []string
	exposed, working := 0, 0
	for _, s := range services {
		switch missing, routed := m.judge(s, defined[s.Namespace]); {
		case !routed && !m.has("providers.nomad"):
			verdicts = append(verdicts, s.String()+": left out, as it is not tagged traefik.enable=true. If Traefik serves it, set exposed_by_default")
		case !routed:
			verdicts = append(verdicts, s.String()+": Traefik does not serve it")
		case len(missing) == 0:
			exposed, working, verdicts = exposed+1, working+1, append(verdicts, s.String()+": works as it is")
		default:
			exposed, verdicts = exposed+1, append(verdicts, s.String()+": needs a change")
			for _, reason := range missing {
				verdicts = append(verdicts, "    "+reason)
			}
		}
	}
	config, err := m.config(source)
	summary := fmt.Sprintf("%d of %d services work as they are.", working, exposed)
	return comments(m.notes) + config + "\n" + comments(append([]string{summary}, verdicts...)), err
}

func (m *migration) isExposed(config *traefik.Config) bool {
	return !config.Disabled() && (config != nil && config.Enable != nil || m.exposedByDefault())
}

// judge says what a service is missing.
func (m *migration) judge(s Service, defined []traefik.Definitions) (missing []string, routed bool) {
	parser := options.NewParser("haproxy")
	var all []*traefik.Service
	for _, tags := range s.Tags {
		config, own := traefik.Read(tags), parser.Collect(tags)
		if !m.isExposed(config) {
			continue
		}
		if routed = true; config == nil {
			continue
		}
		if middlewares, _ := config.Restrictions(); own.AsksForRoutes() && len(middlewares) > 0 {
			missing = append(missing, "its haproxy.* routes win, and lack the middlewares "+strings.Join(middlewares, ", "))
		} else if !own.AsksForRoutes() {
			resolved := config.Resolve(traefik.Scope{
				Namespace: s.Namespace, Service: s.Name, Site: edge.NewSite(m.edge, plan.Surroundings{}, nil), AllowsHostless: m.hostless == "" || m.hostless == s.Namespace,
				UnverifiedTransports: m.unverifiedTransports(),
				Own:                  own, Parse: func(raw options.Raw) options.Parsed { return parser.Parse(raw, "") }, Locate: anywhere, Borrow: func() traefik.Middlewares { return traefik.Share(defined) },
			})
			missing, all = slices.Concat(missing, resolved.Refusals, resolved.Warnings), append(all, resolved.Services...)
		}
	}
	for _, routing := range traefik.Merge(all) {
		for _, rule := range slices.Concat(routing.Routes, routing.Compressed) {
			switch owner := m.owners[rule.Host]; {
			case rule.HostPattern != "":
				m.block("A router of %s names no host, and gets no route. Until that is mended, it closes what it may be meant to guard on the other services of its namespace.", s)
				missing = append(missing, rule.Closed.Text)
			case rule.Closed != nil:
				missing = append(missing, rule.Closed.Text)
			case rule.Host == plan.AnyHost:
				m.hostless = s.Namespace
			case owner != "" && owner != s.Namespace:
				missing = append(missing, fmt.Sprintf("namespace %s uses %s too: assign the host and its paths under domains", owner, rule.Host))
			default:
				m.owners[rule.Host] = s.Namespace
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(missing))), routed
}

// comments keeps each text on its line, whatever a tag or a file held.
func comments(lines []string) (text string) {
	for _, line := range lines {
		text += "# " + strings.Map(func(r rune) rune {
			if !unicode.IsPrint(r) {
				return ' '
			}
			return r
		}, line) + "\n"
	}
	return text
}
