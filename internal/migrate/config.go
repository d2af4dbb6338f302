package migrate

import (
	"errors"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// These types are the keys of our config file that a migration sets.

type configFile struct {
	Discovery struct {
		Nomads []sourceBlock `yaml:"nomads"`
	} `yaml:"service_discovery"`
	Daemon daemonBlock `yaml:"haproxy_nomad"`
}

type sourceBlock struct {
	Address          string       `yaml:"address"`
	Region           string       `yaml:"region,omitempty"`
	Namespace        string       `yaml:"namespace,omitempty"`
	Allowlist        []string     `yaml:"allowlist,omitempty,flow"`
	Denylist         []string     `yaml:"denylist,omitempty,flow"`
	TraefikTags      bool         `yaml:"traefik_tags"`
	ExposedByDefault bool         `yaml:"exposed_by_default"`
	Consul           *consulBlock `yaml:"consul,omitempty"`
}

type consulBlock struct {
	Address          string `yaml:"address"`
	ExposedByDefault bool   `yaml:"exposed_by_default"`
}

type daemonBlock struct {
	ACMEEmail            string                     `yaml:"acme_email,omitempty"`
	ACMEDirectory        string                     `yaml:"acme_directory,omitempty"`
	ACMECAFile           string                     `yaml:"acme_ca_file,omitempty"`
	ACMEProfile          string                     `yaml:"acme_profile,omitempty"`
	ACMEDNS              string                     `yaml:"acme_dns,omitempty"`
	ACMEResolvers        []string                   `yaml:"acme_resolvers,omitempty,flow"`
	CertDir              string                     `yaml:"cert_dir,omitempty"`
	UnverifiedTransports []string                   `yaml:"unverified_transports,omitempty,flow"`
	Entrypoints          map[string]entrypointBlock `yaml:"entrypoints"`
	Policies             map[string]policyBlock     `yaml:"policies,omitempty"`
	TraefikMiddlewares   []string                   `yaml:"traefik_middlewares,omitempty,flow"`
	Services             map[string]serviceBlock    `yaml:"services,omitempty"`
	Domains              map[string]string          `yaml:"domains,omitempty"`
}

type serviceBlock struct {
	Servers []string `yaml:"servers,flow"`
	Tags    []string `yaml:"tags"`
}

type entrypointBlock struct {
	Bind              string   `yaml:"bind"`
	Mode              string   `yaml:"mode,omitempty"`
	TLS               bool     `yaml:"tls,omitempty"`
	Default           *bool    `yaml:"default,omitempty"`
	RedirectTo        string   `yaml:"redirect_to,omitempty"`
	HealthPath        string   `yaml:"health_path,omitempty"`
	OnlyTLSRouters    bool     `yaml:"only_tls_routers,omitempty"`
	DefaultHost       []string `yaml:"default_host,omitempty,flow"`
	TrustedProxies    []string `yaml:"trusted_proxies,omitempty,flow"`
	PeerIsClient      bool     `yaml:"peer_is_client,omitempty"`
	ProxyProtocolFrom []string `yaml:"proxy_protocol_from,omitempty,flow"`
	Policies          []string `yaml:"policies,omitempty,flow"`
}

type policyBlock struct {
	Allow             []string `yaml:"allow,omitempty,flow"`
	ClientCertificate struct {
		CAFile string `yaml:"ca_file"`
	} `yaml:"client_certificate,omitempty"`
	BasicAuth struct {
		Users     []string `yaml:"users,omitempty"`
		UsersFile string   `yaml:"users_file,omitempty"`
		Realm     string   `yaml:"realm"`
	} `yaml:"basic_auth,omitempty"`
	ForwardAuth struct {
		URL         string   `yaml:"url"`
		CopyHeaders []string `yaml:"copy_headers,omitempty,flow"`
		CopyCookies []string `yaml:"copy_cookies,omitempty,flow"`
	} `yaml:"forward_auth,omitempty"`
	RateLimit       *models.RateLimit `yaml:"rate_limit,omitempty,flow"`
	RequestHeaders  map[string]string `yaml:"request_headers,omitempty"`
	ResponseHeaders map[string]string `yaml:"response_headers,omitempty"`
	CORS            *corsBlock        `yaml:"cors,omitempty"`
	Compress        bool              `yaml:"compress,omitempty"`
	RedirectRegex   *rewriteBlock     `yaml:"redirect_regex,omitempty"`
	ReplacePath     *rewriteBlock     `yaml:"replace_path,omitempty"`
	HAProxy         []string          `yaml:"haproxy,omitempty"`
}

type rewriteBlock struct {
	Regex       string `yaml:"regex,omitempty"`
	Replacement string `yaml:"replacement"`
	Permanent   bool   `yaml:"permanent,omitempty"`
}

type corsBlock struct {
	Origins     []string      `yaml:"origins,flow"`
	Methods     []string      `yaml:"methods,omitempty,flow"`
	Headers     []string      `yaml:"headers,omitempty,flow"`
	Expose      []string      `yaml:"expose,omitempty,flow"`
	Credentials bool          `yaml:"credentials,omitempty"`
	MaxAge      time.Duration `yaml:"max_age,omitempty"`
}

func policyBlockOf(p models.Policy, usersFile string) policyBlock {
	block := policyBlock{
		Allow: p.Allow, RateLimit: p.RateLimit, RequestHeaders: p.RequestHeaders, ResponseHeaders: p.ResponseHeaders,
		CORS: (*corsBlock)(p.CORS), Compress: p.Compress, HAProxy: p.HAProxy,
		RedirectRegex: (*rewriteBlock)(p.RedirectRegex), ReplacePath: (*rewriteBlock)(p.ReplacePath),
	}
	if p.ClientCertificate != nil {
		block.ClientCertificate.CAFile = p.ClientCertificate.CAFile
	}
	if p.BasicAuth != nil {
		block.BasicAuth.UsersFile, block.BasicAuth.Realm = usersFile, p.BasicAuth.Realm
		block.BasicAuth.Users = slices.DeleteFunc(slices.Clone(p.BasicAuth.Users), func(user string) bool { return user == standInUser })
	}
	if p.ForwardAuth != nil {
		block.ForwardAuth.URL, block.ForwardAuth.CopyHeaders = p.ForwardAuth.URL, p.ForwardAuth.CopyHeaders
		block.ForwardAuth.CopyCookies = p.ForwardAuth.CopyCookies
	}
	return block
}

func entrypointBlockOf(e models.Entrypoint) entrypointBlock {
	block := entrypointBlock{
		Bind: e.Bind[0], TLS: e.TLS, Default: e.Default, RedirectTo: e.RedirectTo, HealthPath: e.HealthPath, OnlyTLSRouters: e.OnlyTLSRouters,
		TrustedProxies: e.TrustedProxies, PeerIsClient: e.PeerIsClient, ProxyProtocolFrom: e.ProxyProtocolFrom, Policies: e.Policies,
	}
	if e.TCP {
		block.Mode = "tcp"
	}
	if e.DefaultHost != "" {
		block.DefaultHost = append([]string{e.DefaultHost}, e.MoreDefaultHosts...)
	}
	return block
}

func (m *migration) config() (string, error) {
	var file configFile
	file.Discovery.Nomads = []sourceBlock{m.source()}
	d := &file.Daemon
	d.Entrypoints, d.Policies = map[string]entrypointBlock{}, map[string]policyBlock{}
	d.UnverifiedTransports, d.TraefikMiddlewares = m.unverifiedTransports(), m.edge.TraefikMiddlewares
	usesTLS := false
	for _, e := range m.edge.Entrypoints {
		d.Entrypoints[e.Name], usesTLS = entrypointBlockOf(e), usesTLS || e.TLS
	}
	for name, p := range m.edge.Policies {
		d.Policies[name] = policyBlockOf(p, m.usersFiles[name])
	}
	d.Services = map[string]serviceBlock{}
	for _, s := range m.services {
		if s.static != nil && s.isServed() {
			d.Services[s.String()] = serviceBlock{s.static.Servers, s.static.Tags}
		}
	}
	if m.hostless != "" {
		d.Domains = map[string]string{"*": m.hostless}
	}
	if usesTLS {
		m.certificates(d)
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(file), encoder.Close())
	return text.String(), err
}
