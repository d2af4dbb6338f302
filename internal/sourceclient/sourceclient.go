// Package sourceclient makes the clients for a source.
package sourceclient

import (
	"fmt"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/agentconn"
	"github.com/haproxynomad/haproxy-nomad/internal/consul"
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

// NewConsul returns the client for a source that has Consul. It reads no file and sends nothing.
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

// CheckFiles reports whether the files that a source names can be used now.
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
