// Package edge is the operator's entrypoints and policies. It checks them, turns
// a service's rules into the entries of the routes map, and plans the frontends. It does no I/O.
package edge

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// Listener is the settings of an entrypoint that its frontend is built from. It is encoded in plan.Frontend.Options.
type Listener struct {
	// Entrypoint is empty in the relay, which serves them all.
	Entrypoint string   `json:"entrypoint,omitempty"`
	MoreBinds  []string `json:"binds,omitempty"`
	TCP        bool     `json:"tcp,omitempty"`
	// PassesHeaders leaves a client's forwarded headers alone, as --http-bind does without --trusted-proxies.
	PassesHeaders bool           `json:"passes_headers,omitempty"`
	Trusted       []netip.Prefix `json:"trusted,omitempty"`
	AcceptProxy   bool           `json:"accept_proxy,omitempty"`
	ProxySenders  []netip.Prefix `json:"proxy_senders,omitempty"`
	PeerIsClient  bool           `json:"peer_is_client,omitempty"`
	HealthPath    string         `json:"health_path,omitempty"`
	// RedirectTo is the TLS entrypoint that requests are sent to, if any, and RedirectPort its port.
	RedirectTo   string `json:"redirect_to,omitempty"`
	RedirectPort uint16 `json:"redirect_port,omitempty"`
	// Thumbprint identifies the ACME account whose challenges the frontend answers.
	Thumbprint string `json:"thumbprint,omitempty"`
	// CertList, if set, is loaded in place of the frontend's CertDir.
	CertList  string    `json:"cert_list,omitempty"`
	ClientCAs ClientCAs `json:"client_cas,omitempty"`
	// Conditions are the sets of conditions that the listener's routes have, sorted.
	Conditions []condition.Set `json:"conditions,omitempty"`
	// Shared is set if an entrypoint in mode tcp shares the port.
	Shared *SharedPort `json:"shared,omitempty"`
}

// ClientCAs says how many different sets of CAs the operator's client_certificate policies have. It is empty for none.
type ClientCAs string

// The values of ClientCAs.
const (
	OneClientCA      ClientCAs = "one"
	SeveralClientCAs ClientCAs = "several"
)

// RoutesOf names the entrypoint whose routes and policies apply to the listener's requests.
// For a listener that redirects, that is the TLS entrypoint: the only requests that it does
// not redirect are those which reached a trusted proxy over HTTPS.
func (l Listener) RoutesOf() string { return cmp.Or(l.RedirectTo, l.Entrypoint) }

// ListenerOf decodes a frontend's Listener. It reports false for a frontend that is neither an entrypoint nor the relay.
func ListenerOf(f plan.Frontend) (l Listener, has bool) {
	word := options.Carried(f.Options).Get(options.Listener)
	return decode[Listener](word), word != ""
}

// WithListener is the inverse of ListenerOf.
func WithListener(f plan.Frontend, l Listener) plan.Frontend {
	f.Options = string(options.Carried(f.Options).With(options.Listener, encode(l)))
	return f
}

// ListsOf gives the lists of policies that a frontend can run.
func ListsOf(f plan.Frontend) []plan.List {
	return decode[[]plan.List](options.Carried(f.Options).Get(options.Chains))
}

// WithLists is the inverse of ListsOf. A plan.Frontend must stay comparable, so it can't hold them in a field.
func WithLists(f plan.Frontend, lists []plan.List) plan.Frontend {
	word := ""
	if len(lists) > 0 {
		word = encode(lists)
	}
	f.Options = string(options.Carried(f.Options).With(options.Chains, word))
	return f
}

// WithoutRetired returns a frontend without its retired lists. A frontend keeps a retired list only until the routes that name
// it have switched to a newer one.
func WithoutRetired(f plan.Frontend) plan.Frontend {
	return WithLists(f, slices.DeleteFunc(ListsOf(f), func(l plan.List) bool { return l.Retired }))
}

func encode[T Listener | []plan.List](value T) string {
	// These types hold nothing that JSON can't.
	encoded, _ := json.Marshal(value)
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// decode is the inverse of encode. It returns the zero value for a damaged word. That is safe, since a section built from the
// zero value serves no restricted route.
func decode[T Listener | []plan.List](word string) (value T) {
	encoded, err := base64.RawURLEncoding.DecodeString(word)
	if err != nil || json.Unmarshal(encoded, &value) != nil {
		return *new(T)
	}
	return value
}
