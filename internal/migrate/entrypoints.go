package migrate

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// use describes how a router uses an entrypoint. entrypoint is "" for a router that names none.
type use struct {
	entrypoint string
	// tls means that the proxy ends the client's TLS.
	tls, tcp bool
	// passthrough means that the client's TLS goes on to the service.
	passthrough bool
}

func (m *migration) listUses(others []router) (uses []use) {
	all := slices.Clone(others)
	for _, s := range m.services {
		all = append(all, s.theirs...)
	}
	for _, r := range all {
		if len(r.tagged.Entrypoints) == 0 {
			uses = appendNew(uses, use{"", r.tagged.TLS, r.TCP, r.tagged.Passthrough})
		}
		for _, name := range r.tagged.Entrypoints {
			uses = appendNew(uses, use{name, r.tagged.TLS, r.TCP, r.tagged.Passthrough})
		}
	}
	return uses
}

// entrypoints converts Traefik's entrypoints to ours. Where Traefik's settings don't say what an entrypoint is for, that is
// inferred from the routers which use it.
func (m *migration) entrypoints(others []router) {
	uses := m.listUses(others)
	if !m.has("entrypoints") {
		m.guessEntrypoints(uses)
	}
	names := m.names("entrypoints")
	isChosen := func(name string) bool { return m.says("entrypoints."+name+".asdefault", true) }
	m.defaultEntrypoints = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isChosen(name) })
	if len(m.defaultEntrypoints) == 0 {
		m.defaultEntrypoints = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "traefik" })
	}
	defaultHosts := m.chooseDefaultHosts()
	for _, name := range names {
		key := "entrypoints." + name
		address, protocol, _ := strings.Cut(m.text(key+".address"), "/")
		isNamed := slices.ContainsFunc(uses, func(u use) bool { return u.entrypoint == name })
		if strings.EqualFold(protocol, "udp") || name == "traefik" || m.is("metrics.prometheus.entrypoint", name) && !isNamed && !isUsualPort(address) {
			m.note("Entrypoint %s is left out: it is for UDP, or for Traefik's dashboard or metrics.", name)
			m.markRead(key)
			continue
		}
		if _, isPlain := haproxycfg.ParseBind(address); !isPlain || strings.ContainsAny(address, "${") {
			m.block("Give entrypoint %s a bind such as :80, in place of %q.", name, address)
		}
		e := models.Entrypoint{Name: name, Bind: []string{address}, RedirectTo: m.redirectOf(name)}
		m.chooseProtocol(&e, uses)
		if !slices.Contains(m.defaultEntrypoints, name) {
			e.Default = new(false)
		}
		if !e.TCP && len(defaultHosts) > 0 {
			e.DefaultHost, e.MoreDefaultHosts = defaultHosts[0], defaultHosts[1:]
		}
		if m.answersPing(name) && !e.TCP {
			e.HealthPath = "/ping"
			m.markRead("ping.entrypoint")
		}
		m.trustProxies(&e)
		if m.restrict(&e) {
			m.edge.Entrypoints = append(m.edge.Entrypoints, e)
			m.sharePort(e, uses)
		} else {
			m.markRead(key)
		}
	}
}

// chooseProtocol decides whether an entrypoint serves HTTP, HTTPS or TCP. Traefik serves all three on each port, and our
// entrypoint serves only one.
func (m *migration) chooseProtocol(e *models.Entrypoint, uses []use) {
	key, address := "entrypoints."+e.Name+".http", e.Bind[0]
	isUsed := func(tcp, tls bool) bool {
		return slices.ContainsFunc(uses, func(u use) bool { return u.entrypoint == e.Name && u.tls == tls && u.tcp == tcp })
	}
	isTarget := slices.ContainsFunc(m.names("entrypoints"), func(other string) bool { return m.redirectOf(other) == e.Name })
	endsAllTLS := m.isOn(key + ".tls")
	hasHTTP := isUsed(false, true) || isUsed(false, false) || endsAllTLS || isTarget || e.RedirectTo != "" || m.has(key+".middlewares")
	e.TCP = (isUsed(true, true) || isUsed(true, false)) && !hasHTTP
	// A router with tls often names the plain entrypoint too, where Traefik sends it no plain request. That alone must not make
	// the entrypoint a TLS one.
	seemsTLS := isUsed(e.TCP, true) && !isUsed(e.TCP, false) && e.RedirectTo == "" && !isUsualPlain(*e)
	isUsualTLS := !e.TCP && e.RedirectTo == "" && (strings.HasSuffix(address, ":443") || slices.Contains(uses, use{tls: true}) && (e.Name == "websecure" || e.Name == "https"))
	e.TLS = endsAllTLS || isTarget || seemsTLS || isUsualTLS
	e.OnlyTLSRouters = e.TLS && !e.TCP && !endsAllTLS
}

// answersPing reports whether Traefik answers /ping on an entrypoint, by its files or by its API.
func (m *migration) answersPing(entrypoint string) bool {
	if m.has("ping.entrypoint") {
		return strings.EqualFold(m.settings["ping.entrypoint"].values[0], entrypoint)
	}
	return m.running != nil && slices.ContainsFunc(m.running.routers, func(r router) bool {
		return r.Service == "ping@internal" && r.provider == "internal" && slices.Contains(r.Entrypoints, entrypoint)
	})
}

// sharePort adds an entrypoint in mode tcp on the port of an HTTPS one, if some router passes TLS through there.
func (m *migration) sharePort(https models.Entrypoint, uses []use) {
	passesHere := func(u use) bool {
		return u.passthrough && (u.entrypoint == https.Name || u.entrypoint == "" && https.Default == nil)
	}
	if https.TLS && !https.TCP && slices.ContainsFunc(uses, passesHere) {
		tcp := models.Entrypoint{Name: https.Name + "-passthrough", Bind: https.Bind, TCP: true, Default: https.Default}
		m.edge.Entrypoints = append(m.edge.Entrypoints, tcp)
	}
}

// counterpart returns the entrypoint of ours that takes over a router's connections from Traefik's entrypoint of that name, or
// nil if there is none. For a passthrough router on a shared port, that is the TCP entrypoint.
func (m *migration) counterpart(r router, name string) *models.Entrypoint {
	e := m.site.Find(name)
	if e != nil && r.Passthrough {
		return cmp.Or(edge.PortPartner(m.site.Entrypoints, *e), e)
	}
	return e
}

// fits reports whether one of our entrypoints serves the protocol that a router expects: TCP or HTTP, with or without TLS.
func (m *migration) fits(r router, e models.Entrypoint) bool {
	return r.TCP == e.TCP && (r.TLS == e.TLS || !r.TCP && e.TLS && !e.OnlyTLSRouters)
}

func isUsualPort(address string) bool {
	return strings.HasSuffix(address, ":80") || strings.HasSuffix(address, ":443")
}

func isUsualPlain(e models.Entrypoint) bool {
	return strings.HasSuffix(e.Bind[0], ":80") || e.Name == "web" || e.Name == "http"
}

// isUsual reports whether an entrypoint has the usual port or name for HTTP or HTTPS. Clients don't speak TLS to the first, or
// plain HTTP to the second, so nothing is lost by serving only one protocol there.
func isUsual(e models.Entrypoint) bool {
	return isUsualPlain(e) || strings.HasSuffix(e.Bind[0], ":443") || e.Name == "websecure" || e.Name == "https"
}

// redirectOf returns the name of the entrypoint to which the named one redirects, or "". Traefik's setting may give that target
// by its port alone.
func (m *migration) redirectOf(name string) string {
	to := strings.ToLower(m.text("entrypoints." + name + ".http.redirections.entrypoint.to"))
	if !strings.HasPrefix(to, ":") {
		return to
	}
	names := m.names("entrypoints")
	if at := slices.IndexFunc(names, func(other string) bool { return strings.HasSuffix(m.text("entrypoints."+other+".address"), to) }); at >= 0 {
		return names[at]
	}
	for _, other := range names {
		if m.has("entrypoints."+other+".http.tls") || other == "websecure" || other == "https" {
			m.doubtEntrypoint(name, "it redirects to another port than in Traefik",
				"Entrypoint %s redirects to the port of %s, and in Traefik to %s. Bind that port.", name, other, to)
			return other
		}
	}
	return to
}

func (m *migration) doubtEntrypoint(name, doubt, format string, args ...any) {
	m.block(format, args...)
	m.entrypointDoubts[name] = appendNew(m.entrypointDoubts[name], "entrypoint "+name+": "+doubt)
}

// trustProxies carries over an entrypoint's trusted addresses, separately for forwarded headers and for the PROXY protocol.
// Traefik's allow-lists and rate limits use the address of the connection or of the PROXY header, and never X-Forwarded-For.
// PeerIsClient keeps that so.
func (m *migration) trustProxies(e *models.Entrypoint) {
	key := "entrypoints." + e.Name
	if e.TrustedProxies = m.list(key + ".forwardedheaders.trustedips"); e.TCP {
		e.TrustedProxies = nil
	}
	e.PeerIsClient = len(e.TrustedProxies) > 0
	if m.says(key+".forwardedheaders.insecure", true) {
		m.note("Entrypoint %s passed on every client's X-Forwarded headers, and now replaces them. Name the proxies in trusted_proxies.", e.Name)
	}
	var ranges []string
	for _, network := range m.list(key + ".proxyprotocol.trustedips") {
		if prefix, err := netip.ParsePrefix(network); err == nil && !prefix.IsSingleIP() {
			ranges = append(ranges, network)
		} else {
			e.ProxyProtocolFrom = append(e.ProxyProtocolFrom, network)
		}
	}
	if m.says(key+".proxyprotocol.insecure", true) {
		ranges = append(ranges, "any address")
	}
	if len(ranges) > 0 {
		m.doubtEntrypoint(e.Name, "a load balancer that speaks the PROXY protocol is refused",
			"Entrypoint %s took the PROXY header, or none, from %s. Here a peer always sends it or never, so those are plain clients now. Name your load balancers in proxy_protocol_from.",
			e.Name, strings.Join(ranges, ", "))
	}
	if len(e.ProxyProtocolFrom) > 0 {
		m.note("On entrypoint %s, %s must now send the PROXY header on each connection, also for a health check.", e.Name, strings.Join(e.ProxyProtocolFrom, ", "))
	}
}

// restrict adds the policies for an entrypoint's TLS options and middlewares. It returns false if the entrypoint must be left out.
func (m *migration) restrict(e *models.Entrypoint) bool {
	key := "entrypoints." + e.Name + ".http"
	options := strings.TrimSuffix(strings.ToLower(m.text(key+".tls.options")), "@file")
	switch policy := m.tlsPolicies[cmp.Or(options, "default")]; {
	case policy != "" && e.TLS:
		e.Policies = append(e.Policies, policy)
		m.note("Entrypoint %s asks every route's clients for a certificate, also where a router names other TLS options.", e.Name)
	case e.TLS && m.mayAskForCertificate(cmp.Or(options, "default")):
		m.block("Entrypoint %s is left out, as it has TLS options that are not carried over. Define it by hand, with a client_certificate policy if they ask for one.", e.Name)
		return false
	}
	for _, middleware := range m.list(key + ".middlewares") {
		policy, provider, _ := strings.Cut(strings.ToLower(middleware), "@")
		_, isDefined := m.edge.Policies[policy]
		if !isDefined || provider != "file" && provider != "" && !slices.Contains(m.edge.TraefikMiddlewares, policy) {
			m.block("Entrypoint %s needs a policy for the middleware %s. The config does not load without it.", e.Name, middleware)
			policy = strings.ReplaceAll(strings.TrimSuffix(strings.ToLower(middleware), "@file"), "@", "-")
		}
		e.Policies = append(e.Policies, policy)
	}
	return true
}

func (m *migration) guessEntrypoints(uses []use) {
	m.block("No file has Traefik's entrypoints, so they are guessed from the tags. Run migrate with --traefik-api, or check each bind and add the redirects and middlewares of its flags.")
	m.doubts = append(m.doubts, "the entrypoints are guessed")
	set := func(key, value string) { m.settings[key] = &setting{spelling: key, values: []string{value}} }
	var taken []string
	usual := map[string]string{"web": ":80", "http": ":80", "websecure": ":443", "https": ":443"}
	named := slices.DeleteFunc(slices.Clone(uses), func(u use) bool { return u.entrypoint == "" })
	implied := []use{{entrypoint: "web"}}
	if slices.Contains(uses, use{tls: true}) {
		implied = append(implied, use{entrypoint: "websecure"})
	}
	for i, u := range append(named, implied...) {
		key, address := "entrypoints."+u.entrypoint+".", usual[u.entrypoint]
		switch {
		case m.has(key+"address") || i >= len(named) && slices.Contains(taken, address):
		case address != "" && !slices.Contains(taken, address):
			taken = append(taken, address)
			set(key+"address", address)
			set(key+"asdefault", "true")
		default:
			// An entrypoint with another name may be a private one, so it is bound to the loopback address.
			set(key+"address", fmt.Sprintf("127.0.0.1:%d", 8001+len(m.names("entrypoints"))))
		}
		if address == ":443" && m.has(key+"address") && slices.Contains(uses, use{entrypoint: u.entrypoint}) {
			// A router without tls would be of no use there otherwise.
			set(key+"http.tls", "true")
		}
	}
}
