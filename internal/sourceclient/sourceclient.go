// Package sourceclient makes the Nomad and Consul clients from a source's settings.
package sourceclient

import (
	"fmt"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/agentconn"
	"github.com/haproxynomad/haproxy-nomad/internal/consul"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// New returns the Nomad client for a source. It reads no file and sends no request.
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

// NewConsul returns the Consul client for a source, whose Consul must be set. It reads no file and sends no request.
func NewConsul(source models.Nomad) (*consul.Client, error) {
	c := source.Consul
	endpoint, err := c.Endpoint()
	if err != nil {
		return nil, err
	}
	tls := agentconn.TLS{CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile, ServerName: c.TLSServerName, SkipVerify: c.SkipVerify}
	if tls == (agentconn.TLS{}) {
		tls = agentconn.TLS{CAFile: source.CAFile, CertFile: source.CertFile, KeyFile: source.KeyFile}
	}
	return consul.New(consul.Config{Address: endpoint, Token: c.Token, TokenFile: c.TokenFile, HTTPAuth: c.HTTPAuth, TLS: tls})
}

// CheckFiles returns an error if a token file or a TLS file that the source names can't be used at this moment.
func CheckFiles(source models.Nomad) error {
	nomad, err := New(source)
	if err == nil {
		err = nomad.CheckFiles()
	}
	if err != nil || source.Consul == nil {
		return err
	}
	agent, err := NewConsul(source)
	if err == nil {
		err = agent.CheckFiles()
	}
	if err != nil {
		return fmt.Errorf("consul: %w", err)
	}
	return nil
}
