package migrate

import (
	"cmp"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// tlsOptions makes a policy of each set of TLS options that demands a verified client certificate.
func (m *migration) tlsOptions() {
	m.tlsPolicies = map[string]string{}
	for _, name := range m.names("tls.options") {
		key := "tls.options." + name
		policy := name
		if name == "default" {
			policy = "tls-default"
		}
		_, nameErr := options.ParseName(policy)
		_, isTaken := m.edge.Policies[policy]
		files := strings.Split(m.text(key+".clientauth.cafiles"), ",")
		m.markRead(key)
		switch {
		case !m.has(key + ".clientauth"):
			m.note("The TLS options %s are not carried over: set versions, ciphers and the like in HAProxy's config.", name)
			continue
		case !m.is(key+".clientauth.clientauthtype", "RequireAndVerifyClientCert") || files[0] == "":
			m.block("The TLS options %s are not carried over: only RequireAndVerifyClientCert with caFiles has a policy.", name)
			continue
		case nameErr != nil || isTaken:
			m.block("The TLS options %s need a client_certificate policy, and can't have one of that name. Rename them, here and in the routers.", name)
			continue
		case len(files) > 1 || strings.Contains(files[0], "-----BEGIN"):
			files[0] = policy + "-clients.pem"
			m.block("Put the caFiles of the TLS options %s into %s. The config does not load without it.", name, files[0])
		}
		if len(m.names(key)) > 1 {
			m.note("Of the TLS options %s, only clientAuth is carried over.", name)
		}
		m.tlsPolicies[name] = policy
		m.edge.Policies[policy] = models.Policy{ClientCertificate: &models.ClientCertificate{CAFile: files[0]}}
	}
}

// mayAskForCertificate reports whether the named TLS options may require a client certificate. Options that are not in the
// input are assumed to, except for the default ones.
func (m *migration) mayAskForCertificate(name string) bool {
	key := "tls.options." + name
	if !m.has(key) {
		return name != "default"
	}
	kind := strings.ToLower(m.text(key + ".clientauth.clientauthtype"))
	return strings.HasPrefix(kind, "require") || kind == "" && m.has(key+".clientauth.cafiles")
}

func (m *migration) certificates(d *daemonBlock) {
	var stores []string
	for _, name := range m.names("certificatesresolvers") {
		key := "certificatesresolvers." + name + ".acme."
		if !m.has(strings.TrimSuffix(key, ".")) {
			m.note("The resolver %s is left out: it does not use ACME.", name)
			m.markRead("certificatesresolvers." + name)
			continue
		}
		if store := cmp.Or(m.text(key+"storage"), "acme.json"); !m.isForTrials(name) && !slices.Contains(stores, store) {
			stores = append(stores, store)
		}
		if name != m.mainResolver() {
			m.note("The resolver %s is left out: there is one ACME account, with an email address, for all hosts.", name)
			m.markRead(strings.TrimSuffix(key, "."))
			continue
		}
		d.ACMEEmail, d.ACMEDirectory, d.ACMEProfile = m.text(key+"email"), m.text(key+"caserver"), m.text(key+"profile")
		if m.has(key + "eab") {
			m.note("Set acme_eab_key_id and acme_eab_hmac from the resolver %s.", name)
			m.markRead(key + "eab")
		}
		if files := m.settings[key+"cacertificates"]; files != nil && len(files.values) == 1 && !strings.Contains(files.values[0], ",") {
			d.ACMECAFile = m.text(key + "cacertificates")
			m.note("acme_ca_file is the caCertificates of the resolver %s. Correct the path if Traefik sees other folders than the daemon.", name)
		}
	}
	m.dnsChallenge(d)
	m.certificateFolder(d, stores)
}

func (m *migration) isForTrials(resolver string) bool {
	return strings.Contains(m.text("certificatesresolvers."+resolver+".acme.caserver"), "staging")
}

// mainResolver returns the name of the first resolver with an email address. A resolver for a staging CA counts only if there
// is no other.
func (m *migration) mainResolver() (main string) {
	for _, name := range m.names("certificatesresolvers") {
		if m.has("certificatesresolvers."+name+".acme.email") && (main == "" || m.isForTrials(main) && !m.isForTrials(name)) {
			main = name
		}
	}
	return main
}

// dnsChallenge takes the DNS provider of any resolver, since our one account can use both kinds of challenge.
func (m *migration) dnsChallenge(d *daemonBlock) {
	for _, name := range m.names("certificatesresolvers") {
		key := "certificatesresolvers." + name + ".acme.dnschallenge"
		provider := strings.ToLower(m.text(key + ".provider"))
		switch {
		case !m.has(key) || d.ACMEEmail == "" || provider != "" && provider == d.ACMEDNS:
		case d.ACMEDNS == "" && slices.Contains([]string{"cloudflare", "route53", "rfc2136"}, provider):
			d.ACMEDNS = provider
			d.ACMEResolvers = slices.DeleteFunc(m.list(key+".resolvers"), func(address string) bool {
				_, withPort := netip.ParseAddrPort(address)
				_, withoutPort := netip.ParseAddr(address)
				return withPort != nil && withoutPort != nil
			})
			m.note("Give the daemon the variables that Traefik has for %s.", provider)
		default:
			m.note("The resolver %s uses DNS, with a provider that is not built in or not the first. Set acme_dns_hook, for wildcards and private hosts.", name)
		}
	}
}

// certificateFolder sets cert_dir. Where possible it names Traefik's own acme.json, so that the daemon also gets a certificate
// that Traefik renews before the switch.
func (m *migration) certificateFolder(d *daemonBlock, stores []string) {
	hasFiles := m.has("tls.certificates") || m.has("tls.stores") || len(stores) == 0
	if !hasFiles && len(stores) == 1 && strings.EqualFold(filepath.Ext(stores[0]), ".json") {
		d.CertDir = stores[0]
		m.note("cert_dir is Traefik's own %s, whose certificates are served from the start. Correct the path if Traefik sees other folders than the daemon.", stores[0])
		return
	}
	d.CertDir = "certs"
	if hasFiles {
		m.note("Put your certificates into the folder certs, or set acme_email.")
	}
	for _, key := range []string{"tls.certificates", "tls.stores"} {
		if m.has(key) {
			m.note("The folder certs takes the place of %s.", key)
			m.markRead(key)
		}
	}
	for _, store := range stores {
		m.note("Copy or link %s into the folder certs, as acme.json or acme-NAME.json, so that its certificates are served from the start.", store)
	}
}
