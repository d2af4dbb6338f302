package models

import (
	"cmp"
	"slices"
)

const defaultPort = 4646

// WithDefaults returns a deep copy with every default filled in. ID and Enabled have no default. Port defaults to the port in
// Address, if that has one, and stays nil for a unix:// address. A valid source stays valid.
func (n Nomad) WithDefaults() Nomad {
	n.Enabled = clone(n.Enabled)
	n.Port = clone(n.Port)
	if a, err := parseAddress(n.Address, "secret_id"); n.Port == nil && err == nil && a.socket == "" {
		n.Port = new(cmp.Or(a.port, defaultPort))
	}
	n.Namespace = cmp.Or(n.Namespace, "*")
	n.RetryTimeout = cloneOr(n.RetryTimeout, 15)
	n.ServerSlotsBase = cloneOr(n.ServerSlotsBase, 10)
	n.ServerSlotsGrowthType = cmp.Or(n.ServerSlotsGrowthType, GrowthLinear)
	n.ServerSlotsGrowthIncrement = cloneOr(n.ServerSlotsGrowthIncrement, 10)
	n.Balance = cmp.Or(n.Balance, "roundrobin")
	n.TagPrefix = cmp.Or(n.TagPrefix, "haproxy")
	n.ExposedByDefault = cloneOr(n.ExposedByDefault, true)

	if n.Consul != nil {
		n.Consul = new(*n.Consul)
		n.Consul.ExposedByDefault = clone(n.Consul.ExposedByDefault)
	}
	n.FallbackAddresses = slices.Clone(n.FallbackAddresses)
	n.Datacenters = slices.Clone(n.Datacenters)
	n.Allowlist = slices.Clone(n.Allowlist)
	n.Denylist = slices.Clone(n.Denylist)
	n.AllowedNetworks = slices.Clone(n.AllowedNetworks)
	return n
}

func clone[T bool | int64](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}

func cloneOr[T bool | int64](value *T, fallback T) *T {
	return cmp.Or(clone(value), &fallback)
}
