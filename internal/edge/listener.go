// Package edge checks the operator's entrypoints and policies, and works out what they mean for a route.
package edge

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Listener is all that a frontend is written from. It travels in plan.Frontend.Options.
type Listener struct {
	// Entrypoint is empty in the relay, which serves them all.
	Entrypoint string   `json:"entrypoint,omitempty"`
	MoreBinds  []string `json:"binds,omitempty"`
	TCP        bool     `json:"tcp,omitempty"`
	// PassesHeaders leaves a client's forwarded headers alone, as --http-bind does without --trusted-proxies.
	PassesHeaders bool     `json:"passes_headers,omitempty"`
	Trusted       []string `json:"trusted,omitempty"`
	AcceptProxy   bool     `json:"accept_proxy,omitempty"`
	HealthPath    string   `json:"health_path,omitempty"`
	// RedirectTo is the TLS entrypoint that requests are sent to, if any, and RedirectPort its port.
	RedirectTo   string `json:"redirect_to,omitempty"`
	RedirectPort uint16 `json:"redirect_port,omitempty"`
	// Thumbprint is that of the ACME account whose challenges are answered.
	Thumbprint string `json:"thumbprint,omitempty"`
	Policies   []Step `json:"policies,omitempty"`
}

// Step is a policy of the operator's, or a middleware from Traefik's tags.
type Step struct {
	Name string `json:"name"`
	models.Policy
	// AuthBackend is where ForwardAuth.Service is, once that exists. AuthIP replaces the host of ForwardAuth.URL.
	AuthBackend string `json:"auth_backend,omitempty"`
	AuthIP      string `json:"auth_ip,omitempty"`
	// UserHeader gets the name from BasicAuth, and HidesPassword removes what the client sent.
	UserHeader    string    `json:"user_header,omitempty"`
	HidesPassword bool      `json:"hides_password,omitempty"`
	StripPrefixes []string  `json:"strip,omitempty"`
	AddPrefix     string    `json:"add,omitempty"`
	Redirect      *Redirect `json:"redirect,omitempty"`
	// Ends answers 418, as Traefik's noop service does.
	Ends bool `json:"ends,omitempty"`
	// HSTS is sent only over HTTPS.
	HSTS string `json:"hsts,omitempty"`
}

// URLBackend names the backend of ForwardAuth.URL. It has a dot where no service's name can.
func (p Step) URLBackend() string {
	address, _ := url.Parse(p.ForwardAuth.URL)
	return convention.BackendPrefix + ".auth-" + Digest(address.Scheme+address.Host+p.AuthIP)
}

// Redirect sends a request to the same path elsewhere. An empty field matches, or keeps, the request's own.
type Redirect struct {
	FromScheme string `json:"from_scheme,omitempty"`
	FromHost   string `json:"from_host,omitempty"`
	Scheme     string `json:"scheme,omitempty"`
	// Host and Port are empty, or Host holds the port too.
	Host      string `json:"host,omitempty"`
	Port      string `json:"port,omitempty"`
	Permanent bool   `json:"permanent,omitempty"`
}

// Chains holds the middlewares of a backend's routes, by plan.Route.Chain. It travels in plan.Settings.Options.
type Chains map[string][]Step

// MaxEncoded keeps a record within the longest line that client-native reads.
const MaxEncoded = 56 << 10

// Encode gives a value as one word.
func Encode[T Listener | Chains | []Step](value T) string {
	// These types hold nothing that JSON can't.
	encoded, _ := json.Marshal(value)
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// Decode gives the zero value for a damaged word. Sections made from that serve nothing that is restricted.
func Decode[T Listener | Chains](word string) (value T) {
	encoded, err := base64.RawURLEncoding.DecodeString(word)
	if err != nil || json.Unmarshal(encoded, &value) != nil {
		return *new(T)
	}
	return value
}

// Digest is a short name for a text.
func Digest(text string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(text))) }

// The kinds of policy that a Target may lack.
const (
	BasicAuth   = "basic_auth"
	ForwardAuth = "forward_auth"
	RateLimit   = "rate_limit"
	Compress    = "compress"
)

// Lacking gives plan.Surroundings.Lacks for kinds that don't work somewhere.
func Lacking(where string, kinds ...string) map[string]string {
	lacks := map[string]string{}
	for _, kind := range kinds {
		lacks[kind] = kind + " does not work " + where
	}
	return lacks
}
