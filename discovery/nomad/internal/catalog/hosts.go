package catalog

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

const (
	lookupWorkers  = 4
	lookupTimeout  = 5 * time.Second
	lookupInterval = 10 * time.Second
)

// host is a host name that must be resolved, because a registration has it as its address or in its tags.
type host struct {
	services map[client.ServiceID]bool
	ip       netip.Addr
	failure  string
}

func (h *host) answer() (ip netip.Addr, failure string) {
	if h.ip.IsValid() {
		return h.ip, ""
	}
	return h.ip, h.failure
}

// useHost records that a service uses an address, and queues a look-up if it is a new host name. It does nothing for an IP
// address. The caller holds mu.
func (c *Catalog) useHost(id client.ServiceID, address string) {
	if _, literal := parseIP(address); literal || !hostName.MatchString(address) {
		return
	}
	if c.hosts[address] == nil {
		c.hosts[address] = &host{services: map[client.ServiceID]bool{}, ip: c.config.Resolved.recall(address), failure: LookupPending}
		c.lookups.push(address, hint{})
	}
	c.hosts[address].services[id] = true
}

// useHosts calls useHost for each of hostsOf. The caller holds mu.
func (c *Catalog) useHosts(id client.ServiceID, r *client.Registration) {
	for _, name := range c.hostsOf(r) {
		c.useHost(id, name)
	}
}

// hostsOf returns a registration's address, and the host names in its tags.
func (c *Catalog) hostsOf(r *client.Registration) []string {
	return append([]string{r.Address}, c.hostsInTags(r)...)
}

func (c *Catalog) hostsInTags(r *client.Registration) []string {
	if c.config.HostsIn == nil {
		return nil
	}
	return c.config.HostsIn(r.Tags)
}

// addAnswers adds to s.Hosts the look-up results for the host names in a registration's tags. The caller holds mu.
func (c *Catalog) addAnswers(s *Service, r *client.Registration) {
	for _, name := range c.hostsInTags(r) {
		if h := c.hosts[name]; h != nil {
			if s.Hosts == nil {
				s.Hosts = map[string]Answer{}
			}
			ip, failure := h.answer()
			s.Hosts[name] = Answer{ip, failure}
		}
	}
}

// LookupPending is the LookupFailure of a name whose first look-up is under way.
const LookupPending = "the look-up is under way"

func (c *Catalog) refreshHosts(ctx context.Context) {
	for pause(ctx, lookupInterval) {
		c.mu.Lock()
		for name, h := range c.hosts {
			if len(h.services) == 0 {
				delete(c.hosts, name)
			} else {
				c.lookups.push(name, hint{})
			}
		}
		c.mu.Unlock()
	}
}

func (c *Catalog) lookUp(ctx context.Context, name string) {
	limited, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := c.config.Lookup(limited, name)
	for i := range ips {
		ips[i] = ips[i].Unmap().WithZone("")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.hosts[name]
	switch {
	case h == nil || ctx.Err() != nil:
		return
	case err != nil || len(ips) == 0:
		h.failure = "no address"
		// The error's own text names a source port that differs each time, so each look-up would seem to change the service.
		if dns, ok := errors.AsType[*net.DNSError](err); ok && !dns.IsNotFound {
			h.failure = "the name server does not answer"
		}
		c.config.Log.WithError(err).Debugf("looking up %s", name)
	case !slices.Contains(ips, h.ip):
		// A registration becomes one server, so it needs one address. Taking the lowest makes every replica choose the same.
		h.ip = slices.MinFunc(ips, netip.Addr.Compare)
	}
	c.config.Resolved.remember(name, h.ip)
	for id := range h.services {
		c.publish(id, time.Time{})
	}
}
