package models

import "time"

// Edge is what the operator defines for jobs to pick from. docs/edge.md describes each field.
type Edge struct {
	Entrypoints []Entrypoint
	Policies    map[string]Policy
	// NamespacePolicies lists, by namespace, the policies that apply to every route of that namespace.
	NamespacePolicies map[string][]string
	// TraefikMiddlewares names the policies that a router in Traefik's tags may use as middlewares without the suffix @file, as
	// if a service's tags had defined them.
	TraefikMiddlewares []string
	// Services are the services outside Nomad.
	Services []StaticService
}

// Entrypoint is a listener with routes of its own.
type Entrypoint struct {
	Name string
	Bind []string
	TLS  bool
	// TCP routes connections by the name in their TLS handshake.
	TCP bool
	// Default says whether the entrypoint gets the routes of services that name no entrypoint. Nil means true.
	Default        *bool
	Namespaces     []string
	RedirectTo     string
	TrustedProxies []string
	AcceptProxy    bool
	HealthPath     string
	DefaultHost    string
	Policies       []string
	Defaults       string
	// MoreDefaultHosts are further templates like DefaultHost. A service that names no host gets a host from each.
	MoreDefaultHosts []string
	// ProxyProtocolFrom lists the addresses and networks whose connections must start with a PROXY protocol header. Being
	// listed here does not make them TrustedProxies.
	ProxyProtocolFrom []string
	// PeerIsClient makes allow-lists and rate limits go by the address of the peer, even if that is a trusted proxy. The
	// proxy's forwarded headers still reach the app.
	PeerIsClient bool
	// OnlyTLSRouters means that a router in Traefik's tags gets a route on this entrypoint only if the router has tls.
	OnlyTLSRouters bool
}

// Policy says what happens to a route's requests. Each field is one kind of policy. Its JSON key names the kind, and its JSON
// value is the form in which it is stored.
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

// ClientCertificate lets in the clients that present a certificate from one of the Issuers. It works only in the daemon and
// with package embedded, which make the TLS handshake ask for a certificate and watch the files. With a bare Provider, the
// policy lets nobody in.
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

// ForwardAuth lets a request in only if an auth server accepts it. That server is either Service, as "namespace/name", or URL.
type ForwardAuth struct {
	Service     string   `json:"service,omitempty"`
	URL         string   `json:"url,omitempty"`
	Path        string   `json:"path,omitempty"`
	CopyHeaders []string `json:"copy_headers,omitempty"`
	// Source names the source that Service is in. It is needed only if several sources have that service.
	Source string `json:"source,omitempty"`
	// LoginPaths are path prefixes whose requests go to the auth service itself and need no login. They apply on each host that
	// has the policy.
	LoginPaths []string `json:"login_paths,omitempty"`
	// CopyCookies names the cookies in the auth server's 2xx reply that are passed on to the client.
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

// Rewrite replaces what a regular expression matches. Regex and Replacement are in the syntax of Go's regexp package.
type Rewrite struct {
	Regex       string `json:"regex,omitempty"`
	Replacement string `json:"replacement"`
	// Permanent makes a redirect permanent. It applies only to RedirectRegex.
	Permanent bool `json:"permanent,omitempty"`
}
