package migrate

import (
	"maps"
	"slices"
	"strings"
)

// leftover says what to tell the operator about some of Traefik's settings, if nothing has carried them over.
type leftover struct {
	// keys are patterns, in which * matches one name. A pattern also matches the keys below it. A pattern of the form key=value
	// matches only that key with that value.
	keys []string
	// advice is empty for a setting that is harmless to drop.
	advice string
	// restricts means that the setting may make Traefik refuse or separate traffic where we would not. The operator must then
	// look at it before the switch.
	restricts bool
}

// leftovers returns the table of advice. The first row that covers a setting applies.
func leftovers() []leftover {
	return []leftover{
		{keys: []string{
			// These concern only Traefik's own running.
			"global", "log", "pilot", "core", "providers.providersthrottleduration", "providers.file.watch", "providers.file.debugloggeneratedtemplate",
			"providers.*.refreshinterval", "providers.*.watch", "providers.*.throttleduration", "providers.*.stale", "providers.*.requireconsistent",
			"providers.*.cache", "providers.*.allowemptyservices", "providers.*.endpoint.endpointwaittime", "providers.consulcatalog.servicename",
			"entrypoints.*.reuseport", "entrypoints.*.observability", "entrypoints.*.udp",
			// Each routed host of a TLS entrypoint gets a certificate, and the HTTP challenge is always on.
			"entrypoints.*.http.tls.certresolver", "entrypoints.*.http.tls.domains", "certificatesresolvers.*.acme.httpchallenge",
			// These are Traefik's defaults, which its API fills in.
			"entrypoints.*.transport.lifecycle.gracetimeout=10s", "entrypoints.*.transport.respondingtimeouts.readtimeout=1m0s",
			"entrypoints.*.transport.respondingtimeouts.idletimeout=3m0s", "entrypoints.*.forwardedheaders=true", "entrypoints.*.http=true",
			"entrypoints.*.http.sanitizepath=true", "entrypoints.*.http.maxheaderbytes=1048576", "entrypoints.*.http2.maxconcurrentstreams=250",
			"entrypoints.*.http2.maxdecoderheadertablesize=4096", "entrypoints.*.http2.maxencoderheadertablesize=4096",
			"entrypoints.*.http.redirections.entrypoint.scheme=https", "entrypoints.*.http.redirections.entrypoint.permanent=true",
			"entrypoints.*.http.redirections.entrypoint.priority=9223372036854775806", "entrypoints.*.http.redirections.entrypoint.priority=2147483646",
			"providers.consulcatalog.connectaware=false", "providers.consulcatalog.connectbydefault=false", "providers.consulcatalog.strictchecks=passing,warning",
		}},
		{keys: []string{"accesslog"}, advice: "With --start-haproxy each request is logged to standard output, in HAProxy's form and unfiltered. Otherwise your HAProxy config decides."},
		{keys: []string{"tracing"}, advice: "No spans are made. Trace headers reach the apps untouched."},
		{keys: []string{"metrics"}, advice: "Scrape --metrics-bind, whose series have other names."},
		{keys: []string{"api"}, advice: "The status page takes the place of the dashboard."},
		{keys: []string{"ping"}, advice: "Give an entrypoint a health_path, or ask /readyz."},
		{
			keys:   []string{"entrypoints.*.transport", "serverstransport.forwardingtimeouts", "http.serverstransports.*.forwardingtimeouts"},
			advice: "The timeouts are HAProxy's: set them in its defaults section, or with the tags haproxy.timeout.*.",
		},
		{keys: []string{"serverstransport.rootcas", "http.serverstransports.*.rootcas"}, advice: "Put those CAs into one file, and set backend_ca_file."},
		{keys: []string{"certificatesresolvers.*.acme.tlschallenge"}, advice: "The TLS challenge is not supported: the CA must reach port 80, or set acme_dns.", restricts: true},
		{keys: []string{"certificatesresolvers.*.acme.cacertificates"}, advice: "Put those CAs into one file, and set acme_ca_file."},
		{keys: []string{"entrypoints.*.http3"}, advice: "HTTP/3 is not served, so clients fall back to HTTP/2."},
		{keys: []string{"entrypoints.*.http.redirections"}, advice: "redirect_to sends every request to HTTPS, permanently."},
		{keys: []string{"experimental"}, advice: "Plug-ins and Traefik's experiments don't run here."},
		{keys: []string{"http.services", "tcp.services"}, advice: "Only the plain load balancers that a router of these files uses become services."},
		{keys: []string{"udp"}, advice: "UDP is not supported: publish those ports without the proxy."},
		{keys: []string{"providers.*.endpoint.tls", "providers.*.endpoint.httpauth"}, advice: "Give the source, or its consul, the TLS files that it needs."},
		{keys: []string{"providers.consulcatalog.connectaware", "providers.consulcatalog.connectbydefault"}, advice: "Consul Connect is not supported."},
		{keys: []string{"providers.consulcatalog.strictchecks"}, advice: "An instance serves while its checks pass or warn.", restricts: true},
		{keys: []string{"providers.consulcatalog.endpoint.datacenter"}, advice: "Consul's datacenter is that of the agent that is asked.", restricts: true},
		{keys: []string{nomadKey, consulKey, "entrypoints", "tls"}, advice: "Check that it does not keep clients or services out.", restricts: true},
		{keys: []string{"providers"}, advice: "Only Nomad's jobs and Traefik's files are taken over."},
		{keys: []string{"*"}, advice: "There is nothing like it here."},
	}
}

func (l leftover) covers(key, value string) bool {
	names := strings.Split(key, ".")
	return slices.ContainsFunc(l.keys, func(pattern string) bool {
		pattern, only, hasValue := strings.Cut(pattern, "=")
		wanted := strings.Split(pattern, ".")
		if len(wanted) > len(names) || hasValue && (len(wanted) < len(names) || !strings.EqualFold(only, value)) {
			return false
		}
		return slices.EqualFunc(wanted, names[:len(wanted)], func(want, name string) bool { return want == "*" || want == name })
	})
}

// reportLeftovers names each setting that nothing has read. It shows no value, since that may be a secret.
func (m *migration) reportLeftovers() {
	table := leftovers()
	spellings := make([][]string, len(table))
	for _, key := range slices.Sorted(maps.Keys(m.settings)) {
		if found := m.settings[key]; !found.isRead {
			row := slices.IndexFunc(table, func(l leftover) bool { return l.covers(key, strings.Join(found.values, ",")) })
			spellings[row] = append(spellings[row], found.spelling)
		}
	}
	for row, l := range table {
		switch keys := strings.Join(spellings[row], ", "); {
		case keys == "" || l.advice == "":
		case l.restricts:
			m.block("Not carried over: %s. %s", keys, l.advice)
		default:
			m.note("Not carried over: %s. %s", keys, l.advice)
		}
	}
}
