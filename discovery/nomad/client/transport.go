package client

import (
	"fmt"
	"net/http"

	"github.com/haproxynomad/haproxy-nomad/internal/agentconn"
)

// Together these stay well below the 100 connections that Nomad allows one address.
const (
	maxConnections      = 10
	maxAsideConnections = 40
)

// agent is the way to one Nomad agent.
type agent struct {
	address, base string
	// aside carries what may last long: streams, and questions to nodes.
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
