package client

import (
	"fmt"
	"net/http"

	"github.com/haproxynomad/haproxy-nomad/internal/agentconn"
)

// The sizes of an agent's two connection pools. Their sum is well below the 100 connections that Nomad allows one client
// address.
const (
	maxConnections      = 10
	maxAsideConnections = 40
)

// agent holds the address of one Nomad agent, and the HTTP clients that reach it.
type agent struct {
	address, base string
	// reads is the pool for ordinary reads. aside is for everything else, above all for calls that may take long: event
	// streams, and requests that Nomad forwards to a node.
	reads, aside *http.Client
}

func newAgent(config Config) (*agent, error) {
	reads, base, err := agentconn.NewTransport(config.Address, config.tls(), config.Timeout, maxConnections)
	if err != nil {
		return nil, fmt.Errorf("the Nomad address %q: %w", config.Address, err)
	}
	aside := reads.Clone()
	aside.MaxConnsPerHost = maxAsideConnections
	return &agent{config.Address, base, agentconn.NewClient(reads), agentconn.NewClient(aside)}, nil
}

func (a *agent) forReads() *http.Client   { return a.reads }
func (a *agent) forStreams() *http.Client { return a.aside }

func (a *agent) closeIdle() {
	a.reads.CloseIdleConnections()
	a.aside.CloseIdleConnections()
}

func (c Config) tls() agentconn.TLS {
	return agentconn.TLS{CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile, ServerName: c.TLSServerName, SkipVerify: c.SkipVerify}
}
