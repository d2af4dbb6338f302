package models

import (
	"cmp"
	"net/netip"
	"path"
	"strings"

	"github.com/go-openapi/strfmt"
)

const (
	namePattern      = `^[A-Za-z0-9][A-Za-z0-9_.-]*$`
	namespacePattern = `^(\*|[a-zA-Z0-9-]{1,128})$`
	sectionPattern   = `^[A-Za-z0-9_.:-]+$`

	maxName         = 64
	maxLabel        = 128
	maxHost         = 253
	maxEntry        = 256
	maxText         = 1024
	maxPath         = 4096
	maxToken        = 8192 // room for a workload identity's JWT
	maxFallbacks    = 16
	maxItems        = 1024
	maxRetryTimeout = 3600
	maxSlots        = 10000
)

// Validate returns the source's first fault, or nil. The error is an Error of
// github.com/go-openapi/errors with the Data Plane API's code, and errors.As
// finds a *Validation in it whose Name is the JSON field, or "field.index" for
// an entry of a list. It never holds the token. A nil registry is the default one.
func (n Nomad) Validate(formats strfmt.Registry) error {
	_, endpointErr := n.Endpoint()
	return cmp.Or(
		text("address", n.Address, maxText),
		endpointErr,
		n.validateFallbacks(),
		required("enabled", n.Enabled != nil),
		canonicalUUID("id", n.ID, formats),
		matching("name", n.Name, namePattern, maxName),
		atMost("description", n.Description, maxText),
		matching("namespace", n.Namespace, namespacePattern, maxLabel),
		word("region", n.Region, maxLabel),
		word("prefer_datacenter", n.PreferDatacenter, maxLabel),
		list("datacenters", n.Datacenters, func(name, entry string) error { return text(name, entry, maxLabel) }),
		n.validateCredentials(),
		n.Consul.validate(),
		within("retry_timeout", n.RetryTimeout, maxRetryTimeout),
		list("allowlist", n.Allowlist, glob),
		list("denylist", n.Denylist, glob),
		within("server_slots_base", n.ServerSlotsBase, maxSlots),
		oneOf("server_slots_growth_type", n.ServerSlotsGrowthType, GrowthLinear, GrowthExponential),
		within("server_slots_growth_increment", n.ServerSlotsGrowthIncrement, maxSlots),
		matching("defaults", n.Defaults, sectionPattern, maxLabel),
		oneOf("balance", n.Balance, "roundrobin", "leastconn", "random", "source", "uri", "first", "static-rr", "inherit"),
		list("allowed_networks", n.AllowedNetworks, network),
		matching("tag_prefix", n.TagPrefix, namePattern, maxName),
	)
}

func (n Nomad) validateCredentials() error {
	if n.SecretID != "" && n.SecretIDFile != "" {
		return malformed("secret_id_file", "cannot be set together with secret_id")
	}
	return cmp.Or(
		word("secret_id", n.SecretID, maxToken),
		text("secret_id_file", n.SecretIDFile, maxPath),
		validateTLS("", n.CAFile, n.CertFile, n.KeyFile, n.TLSServerName),
	)
}

// validateTLS checks the TLS settings for Nomad or Consul. In its errors, each field's name starts with prefix.
func validateTLS(prefix, caFile, certFile, keyFile, serverName string) error {
	switch {
	case certFile != "" && keyFile == "":
		return missing(prefix+"key_file", "is required with cert_file")
	case keyFile != "" && certFile == "":
		return missing(prefix+"cert_file", "is required with key_file")
	}
	return cmp.Or(
		text(prefix+"ca_file", caFile, maxPath),
		text(prefix+"cert_file", certFile, maxPath),
		text(prefix+"key_file", keyFile, maxPath),
		word(prefix+"tls_server_name", serverName, maxHost),
	)
}

func glob(name, entry string) error {
	if _, err := path.Match(entry, ""); err != nil {
		return malformed(name, "should be a valid glob, such as shop/web-*")
	}
	// No service has a comma in its name, so this glob would never match. In a denylist, that would expose the services that it
	// was meant to hide.
	if strings.Contains(entry, ",") {
		return malformed(name, "should be one glob: use a list for several")
	}
	return word(name, entry, maxEntry)
}

func network(name, entry string) error {
	if _, err := netip.ParsePrefix(entry); err != nil {
		return malformed(name, "should be a network in CIDR form, such as 10.0.0.0/8")
	}
	return nil
}
