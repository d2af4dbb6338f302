package reconcile

import (
	"net/netip"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Ingress is the operator's settings for listeners, domains and trust. Its values are safe in a config line.
type Ingress struct {
	Edge models.Edge
	// PassesHeaders names the entrypoints that leave a client's forwarded headers alone.
	PassesHeaders []string
	// Thumbprint identifies the ACME account whose challenges the entrypoints answer.
	Thumbprint string
	// Own maps each address of our own listeners to a description of the listener.
	Own      map[netip.AddrPort]string
	CertDir  string
	CertList string
	// CoveredHosts are the hosts and wildcards for which no ACME certificate is ordered. They are sorted.
	CoveredHosts []string
	CAFile       string
	// UnverifiedTransports names the serversTransports, in Traefik's tags, that accept any certificate.
	UnverifiedTransports []string
	TCP                  []TCPPort
	// Domains assigns hosts to namespaces.
	Domains map[string]string
}

// TCPPort sends a port's connections to a service.
type TCPPort struct {
	Bind string
	// Source is a source's name. If it is empty and several sources have the service, the first in order of name is used.
	Source  string
	Service client.ServiceID
}

func (p TCPPort) leadsTo(key serviceKey) bool {
	return p.Service == key.ServiceID && (p.Source == "" || p.Source == key.sourceName)
}

func (i Ingress) mapsTCP(key serviceKey) bool {
	return slices.ContainsFunc(i.TCP, func(port TCPPort) bool { return port.leadsTo(key) })
}

func (i Ingress) ownListener(address netip.AddrPort) string { return i.Own[address] }

// isGiven is false until the provider has been given its ingress. Checking the settings always sets Own.
func (i Ingress) isGiven() bool { return i.Own != nil }
