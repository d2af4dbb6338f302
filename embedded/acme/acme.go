// Package acme lets a host order certificates. It is a package of its own, so that a host without it stays small.
package acme

import (
	"github.com/haproxynomad/haproxy-nomad/embedded"
	"github.com/haproxynomad/haproxy-nomad/internal/acme"
)

// Client returns the value for embedded.Options.ACME.
func Client() embedded.ACME { return acme.Client{} }
