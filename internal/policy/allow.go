package policy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// Allow lets in only the clients in some networks. Where it can, a route has its
// allow-list in the routes map instead, since that changes without a reload.
type Allow []netip.Prefix

// ParseNetworks reads addresses and CIDRs. key names the setting in an error.
func ParseNetworks(key string, words []string) ([]netip.Prefix, error) {
	if len(words) > options.MaxListed {
		return nil, fmt.Errorf("%s has more than %d networks", key, options.MaxListed)
	}
	networks := make([]netip.Prefix, len(words))
	for i, word := range words {
		var err error
		if networks[i], err = options.ParseNetwork(word); err != nil {
			return nil, fmt.Errorf("%s: %.60q: %w", key, word, err)
		}
	}
	return networks, nil
}

// UnmarshalJSON parses a list of networks. A single address counts as a network.
func (a *Allow) UnmarshalJSON(encoded []byte) (err error) {
	var words []string
	if err := json.Unmarshal(encoded, &words); err != nil {
		return err
	}
	*a, err = ParseNetworks("allow", words)
	return err
}

// Check implements Kind.
func (Allow) Check() error { return nil }

// Traits implements Kind.
func (Allow) Traits() Traits {
	return Traits{Key: "allow", Summary: "allow-list", Effect: KeepsOut, Public: true, WorksOnTCP: true}
}

// Render implements Kind.
func (a Allow) Render(b *Builder) {
	b.MarkSource(b.Own("allowed"), a, b.When)
	b.Deny(http.StatusForbidden, b.When+rules.Not(rules.Has(b.Own("allowed"))))
}
