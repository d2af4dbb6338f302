package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// entrypoints takes those of the static file. Where that is silent, the routers tell what an entrypoint is for.
func (m *migration) entrypoints(uses []traefik.Use) {
	if !m.has("entrypoints") {
		m.guessEntrypoints(uses)
	}
	names := m.names("entrypoints")
	anyChosen := slices.ContainsFunc(names, func(name string) bool { return m.says("entrypoints."+name+".asdefault", true) })
	for _, name := range names {
		key := "entrypoints." + name + "."
		address, protocol, _ := strings.Cut(m.settings[key+"address"], "/")
		isNamed := slices.ContainsFunc(uses, func(use traefik.Use) bool { return use.Entrypoint == name })
		if strings.EqualFold(protocol, "udp") || name == "traefik" || m.is("metrics.prometheus.entrypoint", name) && !isNamed && !isUsualPort(address) {
			m.note("Entrypoint %s is left out: it is for UDP, or for Traefik's dashboard or metrics.", name)
			continue
		}
		if _, isPlain := haproxycfg.ParseBind(address); !isPlain || strings.ContainsAny(address, "${") {
			m.block("Give entrypoint %s a bind such as :80, in place of %q.", name, address)
		}
		used := func(tcp, tls bool) bool {
			return slices.Contains(uses, traefik.Use{Entrypoint: name, TCP: tcp, TLS: tls})
		}
		isTarget := slices.ContainsFunc(names, func(other string) bool { return m.redirectOf(other) == name })
		e := models.Entrypoint{Name: name, Bind: []string{address}, RedirectTo: m.redirectOf(name)}
		e.TCP = (used(true, true) || used(true, false)) && !used(false, true) && !used(false, false) && !m.has(key+"http") && !isTarget
		// A TLS router often names the plain entrypoint too, where Traefik gives it no plain request.
		seemsTLS := used(e.TCP, true) && !used(e.TCP, false) && e.RedirectTo == "" && !strings.HasSuffix(address, ":80") && name != "web" && name != "http"
		e.TLS = m.has(key+"http.tls") || isTarget || seemsTLS || !e.TCP && strings.HasSuffix(address, ":443")
		if m.is("ping.entrypoint", name) {
			e.HealthPath = "/ping"
		}
		if anyChosen && !m.says(key+"asdefault", true) {
			e.Default = new(false)
		}
		if !e.TCP {
			e.DefaultHost = m.defaultHost()
		}
		e.TrustedProxies = slices.Compact(slices.Sorted(slices.Values(append(m.list(key+"forwardedheaders.trustedips"), m.list(key+"proxyprotocol.trustedips")...))))
		e.AcceptProxy = m.has(key + "proxyprotocol.trustedips")
		if m.says(key+"forwardedheaders.insecure", true) || m.says(key+"proxyprotocol.insecure", true) {
			m.note("Entrypoint %s trusted every client's word on its address. Name the proxies in trusted_proxies.", name)
		}
		options := strings.TrimSuffix(strings.ToLower(m.settings[key+"http.tls.options"]), "@file")
		switch policy := m.tlsPolicies[cmp.Or(options, "default")]; {
		case policy != "" && e.TLS:
			e.Policies = append(e.Policies, policy)
			m.note("Entrypoint %s asks every route's clients for a certificate, also where a router names other TLS options.", name)
		case options != "" && options != "default":
			m.block("Entrypoint %s has TLS options that are not carried over. Define it by hand, with a client_certificate policy if they ask for one.", name)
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

func isUsualPort(address string) bool {
	return strings.HasSuffix(address, ":80") || strings.HasSuffix(address, ":443")
}

// redirectOf names the entrypoint that another redirects to, which Traefik may know by its port alone.
func (m *migration) redirectOf(name string) string {
	to := strings.ToLower(m.settings["entrypoints."+name+".http.redirections.entrypoint.to"])
	for _, other := range m.names("entrypoints") {
		if strings.HasPrefix(to, ":") && strings.HasSuffix(m.settings["entrypoints."+other+".address"], to) {
			return other
		}
	}
	return to
}

func (m *migration) guessEntrypoints(uses []traefik.Use) {
	m.block("No file has Traefik's entrypoints, so they are guessed from the tags. Check each bind, and add any redirects and middlewares that its flags give them.")
	isTaken := func(address string) bool { return slices.Contains(slices.Collect(maps.Values(m.settings)), address) }
	usual := map[string]string{"web": ":80", "http": ":80", "websecure": ":443", "https": ":443"}
	named := slices.DeleteFunc(slices.Clone(uses), func(use traefik.Use) bool { return use.Entrypoint == "" })
	implied := []traefik.Use{{Entrypoint: "web"}}
	if slices.Contains(uses, traefik.Use{TLS: true}) {
		implied = append(implied, traefik.Use{Entrypoint: "websecure"})
	}
	for i, use := range append(named, implied...) {
		key, address := "entrypoints."+use.Entrypoint+".", usual[use.Entrypoint]
		switch {
		case m.has(key+"address") || i >= len(named) && isTaken(address):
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
