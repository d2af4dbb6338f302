package migrate

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// entrypoints takes those of the static file. Where that is silent, the routers tell what an entrypoint is for.
func (m *migration) entrypoints(uses []traefik.Use) {
	if !m.has("entrypoints") {
		m.guessEntrypoints(uses)
	}
	names := m.names("entrypoints")
	anyChosen := slices.ContainsFunc(names, func(name string) bool { return m.is("entrypoints."+name+".asdefault", "true") })
	for _, name := range names {
		key := "entrypoints." + name + "."
		address, protocol, _ := strings.Cut(m.settings[key+"address"], "/")
		if strings.EqualFold(protocol, "udp") || name == "traefik" {
			m.note("Entrypoint %s is left out: it is for UDP, or for Traefik's dashboard.", name)
			continue
		}
		used := func(tcp, tls bool) bool {
			return slices.Contains(uses, traefik.Use{Entrypoint: name, TCP: tcp, TLS: tls})
		}
		isTarget := slices.ContainsFunc(names, func(other string) bool { return m.is("entrypoints."+other+".http.redirections.entrypoint.to", name) })
		e := models.Entrypoint{Name: name, Bind: []string{address}, RedirectTo: strings.ToLower(m.settings[key+"http.redirections.entrypoint.to"])}
		e.TCP = (used(true, true) || used(true, false)) && !used(false, true) && !used(false, false) && !m.has(key+"http") && !isTarget
		e.TLS = m.has(key+"http.tls") || isTarget || used(e.TCP, true) && !used(e.TCP, false) || !e.TCP && strings.HasSuffix(address, ":443")
		if anyChosen && !m.is(key+"asdefault", "true") {
			e.Default = new(false)
		}
		if !e.TCP {
			e.DefaultHost = m.defaultHost()
		}
		e.TrustedProxies = slices.Compact(slices.Sorted(slices.Values(append(m.list(key+"forwardedheaders.trustedips"), m.list(key+"proxyprotocol.trustedips")...))))
		e.AcceptProxy = m.has(key + "proxyprotocol.trustedips")
		if m.is(key+"forwardedheaders.insecure", "true") || m.is(key+"proxyprotocol.insecure", "true") {
			m.note("Entrypoint %s trusted every client's word on its address. Name the proxies in trusted_proxies.", name)
		}
		if m.has(key + "http.tls.options") {
			m.block("Entrypoint %s has TLS options, which are not carried over. If they ask for client certificates, it needs a frontend of your own.", name)
			continue
		}
		for _, middleware := range m.list(key + "http.middlewares") {
			policy := strings.TrimSuffix(strings.ToLower(middleware), "@file")
			if _, defined := m.edge.Policies[policy]; !defined {
				m.block("Entrypoint %s needs a policy for the middleware %s. The config does not load without it.", name, middleware)
			}
			e.Policies = append(e.Policies, policy)
		}
		m.edge.Entrypoints = append(m.edge.Entrypoints, e)
	}
}

func (m *migration) guessEntrypoints(uses []traefik.Use) {
	m.note("No static file was given, so the entrypoints are guessed from the tags. Check each bind.")
	isTaken := func(address string) bool { return slices.Contains(slices.Collect(maps.Values(m.settings)), address) }
	usual := map[string]string{"web": ":80", "http": ":80", "websecure": ":443", "https": ":443"}
	for i, use := range append(slices.Clone(uses), traefik.Use{Entrypoint: "web"}) {
		key, address := "entrypoints."+use.Entrypoint+".", usual[use.Entrypoint]
		switch {
		case m.has(key+"address") || i == len(uses) && isTaken(address):
		case address != "" && !isTaken(address):
			m.settings[key+"address"], m.settings[key+"asdefault"] = address, "true"
		default:
			// It may be a private one.
			m.settings[key+"address"] = fmt.Sprintf("127.0.0.1:%d", 8001+len(m.names("entrypoints")))
		}
	}
}

var defaultRule = regexp.MustCompile("^Host\\(`([A-Za-z0-9.-]*)\\{\\{ *(?:normalize +)?\\.Name *\\}\\}([A-Za-z0-9.-]*)`\\)$")

func (m *migration) defaultHost() string {
	rule := m.settings["providers.nomad.defaultrule"]
	if rule == "" {
		return "{service}"
	}
	parts := defaultRule.FindStringSubmatch(rule)
	if parts == nil {
		m.note("The default rule %q is no host with the service's name in it. Set default_host by hand.", rule)
		return ""
	}
	return parts[1] + "{service}" + parts[2]
}
