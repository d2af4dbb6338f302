// Package sourceclient makes the Nomad client for a source.
package sourceclient

import (
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// New returns the client. It reads no file and sends nothing.
func New(source models.Nomad) (*client.Client, error) {
	endpoint, err := source.Endpoint()
	if err != nil {
		return nil, err
	}
	return client.NewWithFallbacks(client.Config{
		Address: endpoint, Region: source.Region, Token: source.SecretID, TokenFile: source.SecretIDFile,
		CAFile: source.CAFile, CertFile: source.CertFile, KeyFile: source.KeyFile, TLSServerName: source.TLSServerName,
		SkipVerify: source.SkipVerify, HTTPAuth: source.HTTPAuth,
	}, source.FallbackEndpoints())
}
