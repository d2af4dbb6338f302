package models

import "time"

// Edge is what the operator defines for jobs to pick from. docs/edge.md describes each field.
type Edge struct {
	Entrypoints []Entrypoint
	Policies    map[string]Policy
	// NamespacePolicies names the policies of every route in a namespace.
	NamespacePolicies map[string][]string
	// TraefikMiddlewares names the policies that a router of Traefik's tags may use as if some service's tags defined them.
	TraefikMiddlewares []string
	// Services are those outside Nomad.
	Services []StaticService
}

// Entrypoint is a listener with routes of its own.
type Entrypoint struct {
	Name string
	Bind []string
	TLS  bool
	// TCP routes connections by the name in their TLS handshake.
	TCP bool
	// Default is true if nil.
	Default        *bool
	Namespaces     []string
	RedirectTo     string
	TrustedProxies []string
	AcceptProxy    bool
	HealthPath     string
	DefaultHost    string
	Policies       []string
	Defaults       string
	// MoreDefaultHosts are further forms of DefaultHost.
	MoreDefaultHosts []string
	// ProxyProtocolFrom must speak the PROXY protocol. Their forwarded headers are not trusted for that.
	ProxyProtocolFrom []string
	// PeerIsClient keeps a trusted proxy's headers for the app, and takes the proxy itself for the client.
	PeerIsClient bool
	// OnlyTLSRouters leaves off it each router of Traefik's tags that lacks tls.
	OnlyTLSRouters bool
}

// Policy is what happens to a route's requests. Each JSON key is a kind of policy, and its value is stored in that form.
type Policy struct {
	Allow             []string           `json:"allow,omitempty"`
	ClientCertificate *ClientCertificate `json:"client_certificate,omitempty"`
	BasicAuth         *BasicAuth         `json:"basic_auth,omitempty"`
	ForwardAuth       *ForwardAuth       `json:"forward_auth,omitempty"`
	RateLimit         *RateLimit         `json:"rate_limit,omitempty"`
	MaxBody           int64              `json:"max_body,omitempty"`
	RequestHeaders    map[string]string  `json:"request_headers,omitempty"`
	ResponseHeaders   map[string]string  `json:"response_headers,omitempty"`
	CORS              *CORS              `json:"cors,omitempty"`
	Compress          bool               `json:"compress,omitempty"`
	RedirectRegex     *Rewrite           `json:"redirect_regex,omitempty"`
	ReplacePath       *Rewrite           `json:"replace_path,omitempty"`
	// ErrorPages holds, by status, the HTML of the replies that HAProxy itself gives.
	ErrorPages map[int][]byte `json:"error_pages,omitempty"`
	// HAProxy holds http-request and http-response lines.
	HAProxy []string `json:"haproxy,omitempty"`
}

// ClientCertificate lets in the clients that show a certificate from one of the Issuers. The handshake asks for one only in the
// daemon and under package embedded, which also watch the files. Elsewhere it lets nobody in.
type ClientCertificate struct {
	// CAFile and CRLFile are where Issuers was read from. CRLFile may be empty.
	CAFile  string         `json:"-"`
	CRLFile string         `json:"-"`
	Issuers []ClientIssuer `json:"issuers"`
}

// ClientIssuer is a CA of client certificates.
type ClientIssuer struct {
	// Certificate is in DER.
	Certificate []byte `json:"certificate"`
	// Revoked holds serial numbers, in upper-case hex.
	Revoked []string `json:"revoked,omitempty"`
}

// BasicAuth lets in the users that know their password.
type BasicAuth struct {
	// Users are "name:hash".
	Users []string `json:"users"`
	Realm string   `json:"realm,omitempty"`
}

// ForwardAuth lets in the requests that a service, as "namespace/name", or a URL accepts.
type ForwardAuth struct {
	Service     string   `json:"service,omitempty"`
	URL         string   `json:"url,omitempty"`
	Path        string   `json:"path,omitempty"`
	CopyHeaders []string `json:"copy_headers,omitempty"`
	// Source names the source of Service. It is needed where several have that service.
	Source string `json:"source,omitempty"`
	// LoginPaths are prefixes that go to the auth service itself, with no login, on each host that has the policy.
	LoginPaths []string `json:"login_paths,omitempty"`
	// CopyCookies names the cookies of a 2xx reply that go on to the client.
	CopyCookies []string `json:"copy_cookies,omitempty"`
	// CAFile verifies an https URL, in place of the system's roots.
	CAFile string `json:"ca_file,omitempty"`
}

// RateLimit bounds the requests of each client to each service.
type RateLimit struct {
	Requests int64         `json:"requests"`
	Per      time.Duration `json:"per"`
}

// CORS lets pages from other origins call a service.
type CORS struct {
	Origins     []string      `json:"origins"`
	Methods     []string      `json:"methods,omitempty"`
	Headers     []string      `json:"headers,omitempty"`
	Expose      []string      `json:"expose,omitempty"`
	Credentials bool          `json:"credentials,omitempty"`
	MaxAge      time.Duration `json:"max_age,omitempty"`
}

// Rewrite replaces what a regular expression matches. Both are in Go's syntax.
type Rewrite struct {
	Regex       string `json:"regex,omitempty"`
	Replacement string `json:"replacement"`
	// Permanent is for a redirect.
	Permanent bool `json:"permanent,omitempty"`
}
