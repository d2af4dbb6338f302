// Package acme lets a host order certificates. It is a separate package, so that a host that orders none does not link the ACME
// client.
package acme

import (
	"github.com/haproxynomad/haproxy-nomad/embedded"
	"github.com/haproxynomad/haproxy-nomad/internal/acme"
)

// Client returns the value for embedded.Options.ACME.
func Client() embedded.ACME { return acme.Client{} }
