// Package desired works out what a service's tags and jobs ask for: its backends
// with their names, settings, members and routes. It does no I/O and reads no clock.
package desired

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/consuljobs"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Policy holds a source's settings for turning services into backends. It is unrelated to the operator's policies for requests.
type Policy struct {
	SourceID   string
	SourceName string

	namespace                         string
	datacenters                       []string
	preferredDatacenter               string
	allowlist                         []string
	denylist                          []string
	networks                          []netip.Prefix
	growth                            Growth
	defaults                          string
	balance                           plan.Balance
	tags                              *options.Parser
	exposedByDefault, exposedInConsul bool
	strictTags, traefikTags           bool
	// agents are the addresses of Nomad's API. An agent that is given by a host name, other than localhost, is left out.
	agents      []netip.AddrPort
	consulAgent netip.AddrPort
}

// NewPolicy derives the policy of a valid source.
func NewPolicy(source models.Nomad) (*Policy, error) {
	source = source.WithDefaults()
	policy := &Policy{
		SourceID: source.ID, SourceName: source.Name,
		namespace: source.Namespace, datacenters: source.Datacenters, preferredDatacenter: source.PreferDatacenter,
		allowlist: source.Allowlist, denylist: source.Denylist,
		growth: Growth{
			Base: int(*source.ServerSlotsBase), Increment: int(*source.ServerSlotsGrowthIncrement),
			Exponential: source.ServerSlotsGrowthType == models.GrowthExponential,
		},
		defaults: source.Defaults, balance: balanceOf(source.Balance),
		tags: options.NewParser(source.TagPrefix), exposedByDefault: *source.ExposedByDefault,
		strictTags: source.StrictTags, traefikTags: source.TraefikTags,
	}
	policy.exposedInConsul = policy.exposedByDefault
	if source.Consul != nil && source.Consul.ExposedByDefault != nil {
		policy.exposedInConsul = *source.Consul.ExposedByDefault
	}
	if source.Consul != nil {
		endpoint, _ := source.Consul.Endpoint()
		policy.consulAgent = addressOf(endpoint)
	}
	first, _ := source.Endpoint()
	for _, endpoint := range append(source.FallbackEndpoints(), first) {
		if agent := addressOf(endpoint); agent.IsValid() {
			policy.agents = append(policy.agents, agent)
		}
	}
	for _, network := range source.AllowedNetworks {
		prefix, err := netip.ParsePrefix(network)
		if err != nil {
			return nil, fmt.Errorf("allowed_networks: %w", err)
		}
		policy.networks = append(policy.networks, prefix)
	}
	return policy, nil
}

// StaticSourceID is the source id under which the loop keeps the services outside Nomad, which have no real source.
const StaticSourceID = "5a71c000-6e0b-4d1f-9c3a-0f5e7b2d8a41"

// NewStaticPolicy derives the policy of the services outside Nomad.
func NewStaticPolicy(services []models.StaticService) *Policy {
	// No real source's name starts with an underscore.
	source := models.Nomad{ID: StaticSourceID, Name: "_static", TraefikTags: true, Denylist: []string{"*/*"}}
	for _, s := range services {
		source.Allowlist = append(source.Allowlist, s.Namespace+"/"+s.Name)
	}
	// NewPolicy can fail only on allowed_networks, which is empty here.
	policy, _ := NewPolicy(source)
	policy.growth.Base = 1
	return policy
}

// isRemote reports whether an instance is outside the preferred datacenter. Such an instance serves only while no instance in
// the preferred datacenter does.
func (p *Policy) isRemote(instance *catalog.Instance) bool {
	return p.preferredDatacenter != "" && instance.Datacenter != p.preferredDatacenter
}

// addressOf returns the IP address and port in an agent's URL. If the URL names a Unix socket, or a host other than localhost,
// the result is not valid.
func addressOf(endpoint string) netip.AddrPort {
	_, hostPort, _ := strings.Cut(endpoint, "://")
	address, _ := netip.ParseAddrPort(strings.Replace(hostPort, "localhost:", "127.0.0.1:", 1))
	return address
}

// exposes reports whether an instance is served without a tag that enables it.
func (p *Policy) exposes(instance *catalog.Instance) bool {
	if instance.Consul.IsRegistered {
		return p.exposedInConsul
	}
	return p.exposedByDefault
}

// AsksForRoutes reports whether some tags ask for routes, either by our keys or by Traefik's.
func (p *Policy) AsksForRoutes(tags []string) bool {
	return p.tags.Collect(tags).AsksForRoutes() || traefik.Read(tags).AsksForRoutes()
}

// HasProxyTags reports whether a service in Consul asks to be served, and would be if the source read Consul.
func (p *Policy) HasProxyTags(declared consuljobs.Declaration) bool {
	out, isExcluded := p.exclusion(declared.ID())
	// exclusion takes a name that still holds ${...} for an invalid name. So only a filter rules a service out here.
	isFiltered := isExcluded && out.Filtered
	return !isFiltered && declared.HasProxyTags(p.tags)
}

func balanceOf(name string) plan.Balance {
	if name == "inherit" {
		return ""
	}
	return plan.Balance(name)
}

// Growth says how many slots a backend gets.
type Growth struct {
	Base        int
	Increment   int
	Exponential bool
}

// Fit returns the smallest number of slots that the growth steps reach and that holds n instances, up to convention.MaxSlots.
func (g Growth) Fit(n int) int {
	slots := max(g.Base, 1)
	for slots < n {
		if g.Exponential || g.Increment < 1 {
			slots *= 2
		} else {
			slots += g.Increment
		}
	}
	return min(slots, convention.MaxSlots)
}

var safeName = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9_.-]{0,127}$`)

// Defaults names the defaults section that the source's backends inherit.
func (p *Policy) Defaults() string { return p.defaults }

// Wants reports whether a service may get a backend, judged by its name alone.
func (p *Policy) Wants(service client.ServiceID) bool {
	_, excluded := p.exclusion(service)
	return !excluded
}

func (p *Policy) exclusion(service client.ServiceID) (models.LeftOut, bool) {
	out := models.LeftOut{Namespace: service.Namespace, Service: service.Name, Filtered: true}
	switch {
	case p.namespace != client.AllNamespaces && p.namespace != service.Namespace:
		out.Reason = "the source watches only namespace " + p.namespace
	case len(p.allowlist) > 0 && !listed(p.allowlist, service):
		out.Reason = "it is not on the source's allowlist"
	case len(p.allowlist) == 0 && listed(p.denylist, service):
		out.Reason = "it is on the source's denylist"
	case !safeName.MatchString(service.Name) || !safeName.MatchString(service.Namespace):
		out.Reason, out.Filtered = "a name may hold only letters, digits, '-', '_' and '.', at most 128", false
	}
	return out, out.Reason != ""
}

func listed(patterns []string, service client.ServiceID) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		separator := "-"
		if strings.Contains(pattern, "/") {
			separator = "/"
		}
		matched, err := path.Match(pattern, service.Namespace+separator+service.Name)
		return err == nil && matched
	})
}

// UnmatchablePatterns returns the allowlist and denylist entries that can never match, because they lack the namespace.
func (p *Policy) UnmatchablePatterns() []string {
	return slices.DeleteFunc(slices.Concat(p.allowlist, p.denylist), func(pattern string) bool { return strings.ContainsAny(pattern, "/-*?[") })
}

// allows reports whether HAProxy and the daemon's probes may connect to an address.
func (p *Policy) allows(ip netip.Addr) bool {
	if len(p.networks) == 0 {
		return !ip.IsLinkLocalUnicast() && !ip.IsMulticast() && !ip.IsUnspecified()
	}
	return slices.ContainsFunc(p.networks, func(network netip.Prefix) bool { return network.Contains(ip) })
}

// BackendName returns the name for a new backend. If the plain name is taken, it adds a suffix that depends only on the owner.
func BackendName(owner plan.Owner, taken func(name string) bool) string {
	name := convention.BackendPrefix
	if owner.SourceName != "" {
		name += owner.SourceName + "-"
	}
	name += owner.Namespace + "-" + owner.Service
	if owner.Variant != "" {
		name += "." + owner.Variant
	}
	if owner.Canary {
		name += ".canary"
	}
	for taken(name) {
		sum := sha256.Sum256([]byte(owner.SourceName + "/" + owner.Namespace + "/" + owner.Service))
		name += "-" + hex.EncodeToString(sum[:3])
	}
	return name
}
