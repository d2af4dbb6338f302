package desired

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

// With traefik_tags, Traefik's tags route each instance that asks for no route in our own tags. Those tags may define several
// Traefik services, and the instance becomes one candidate for each of them.

// traefikRouting holds the Traefik service that a candidate belongs to, and the routes to that service.
type traefikRouting struct {
	*traefik.Service
	// Routing is merged from all instances of the Traefik service.
	traefik.Routing
}

// Middlewares returns the middlewares that a service's tags define. Other services of its namespace may use them.
func (p *Policy) Middlewares(service *catalog.Service) (all []traefik.Definitions) {
	if !p.traefikTags || service == nil {
		return nil
	}
	var previous *catalog.Instance
	for i := range service.Instances {
		instance := &service.Instances[i]
		if instance.Ended || previous != nil && slices.Equal(instance.Tags, previous.Tags) && instance.Spec == previous.Spec {
			continue
		}
		previous = instance
		config := traefik.Read(instance.Tags)
		if config == nil || config.Disabled() || config.Enable == nil && !p.exposes(instance) {
			continue
		}
		if defined := config.Middlewares(p.locator(service)); len(defined) > 0 {
			all = append(all, traefik.Definitions{Job: instance.JobID, Revision: revisionOfTags(instance), Middlewares: defined})
		}
	}
	return all
}

// revisionOfTags returns a Raft index that says how recent an instance's tags are. For a canary it returns 0, so that its tags
// count as the oldest until it is promoted.
func revisionOfTags(instance *catalog.Instance) uint64 {
	switch {
	case instance.Allocation != nil && instance.Allocation.DeploymentStatus.Canary:
		return 0
	case instance.Spec != nil && (len(instance.Spec.CanaryTags) == 0 || instance.Consul.IsRegistered):
		// A Consul registration's ModifyIndex can't be compared with Nomad's indexes, so the job's index is used for it too.
		return instance.Spec.JobModified
	}
	// The job is not known, or one version of it has both tags and canary tags.
	return instance.ModifyIndex
}

// HostsIn returns the host names in some tags that the catalog must resolve: the hosts of Traefik's forwardauth middlewares.
func (p *Policy) HostsIn(tags []string) []string {
	if !p.traefikTags {
		return nil
	}
	return traefik.AuthHosts(tags)
}

func (p *Policy) locator(service *catalog.Service) traefik.Locate {
	return func(host string) (netip.Addr, error) {
		ip, err := netip.ParseAddr(host)
		if err != nil {
			ip = service.Hosts[host].IP
		}
		switch ip = ip.Unmap(); {
		case !ip.IsValid() || ip.Zone() != "":
			return ip, fmt.Errorf("%.80q has not resolved: %s", host, cmp.Or(service.Hosts[host].Failure, "it is no host name"))
		case !p.allows(ip):
			return ip, fmt.Errorf("%s is outside allowed_networks", ip)
		}
		return ip, nil
	}
}

// traefikEnables returns the value of a candidate's traefik.enable, or nil if that tag is missing or does not count.
// traefik.enable=false does not count if our own tags ask for routes.
func (in *interpretation) traefikEnables(c *candidate) *bool {
	if !in.policy.traefikTags || c.traefik == nil || c.traefik.Disabled() && c.raw.AsksForRoutes() {
		return nil
	}
	return c.traefik.Enable
}

// hintAtTraefik warns of Traefik tags on a candidate that have no effect.
func (in *interpretation) hintAtTraefik(c *candidate) {
	if !c.traefik.AsksForRoutes() {
		return
	}
	if !c.raw.AsksForRoutes() {
		if !in.policy.traefikTags {
			in.warn(problem.IgnoredTag, "it has only Traefik's tags to route it, and those are ignored: set traefik_tags: true on the source, or pass --traefik-tags")
		}
		return
	}
	middlewares, entrypoints := c.traefik.Restrictions()
	entrypoints = slices.DeleteFunc(entrypoints, func(name string) bool { return slices.Contains(c.tags.Entrypoints, name) })
	if len(middlewares) > 0 && len(c.tags.Policies)+len(c.tags.Allow) == 0 {
		in.warn(problem.IgnoredTag, "its routes lack Traefik's middlewares %.200s: name a policy in %s.policies", strings.Join(middlewares, ", "), in.policy.tags.Prefix())
	} else if len(middlewares) > 0 {
		in.warn(problem.IgnoredTag, "Traefik's middlewares %.200s are not applied: remove those tags once its policies do the same", strings.Join(middlewares, ", "))
	}
	if len(entrypoints) > 0 {
		in.warn(problem.IgnoredTag, "its routes are not limited to Traefik's entrypoints %.200s: name them in %s.entrypoints", strings.Join(entrypoints, ", "), in.policy.tags.Prefix())
	}
}

// withTraefik replaces each candidate that Traefik's tags route by one candidate for each Traefik service that it defines.
func (in *interpretation) withTraefik(candidates []*candidate) (all []*candidate) {
	follows := func(c *candidate) bool { return c.traefik.AsksForRoutes() && !c.raw.AsksForRoutes() }
	if !in.policy.traefikTags || !slices.ContainsFunc(candidates, follows) {
		return candidates
	}
	// If some instance has traefik.enable, the service opts in by that tag. Traefik then leaves out an instance without the
	// tag, such as a canary, and so do we.
	optsIn := slices.ContainsFunc(candidates, func(c *candidate) bool { return c.traefik != nil && c.traefik.Enable != nil && follows(c) })
	var routed []*candidate
	var previous *candidate
	var resolved traefik.Resolved
	for _, c := range candidates {
		switch {
		case c.raw.AsksForRoutes():
			all = append(all, c)
			continue
		case c.traefik.Disabled() || (optsIn || !in.policy.exposes(c.instance)) && !follows(c):
			in.leaveOut(c.instance, c.instance.AllocID, "Traefik's tags route this service, and this instance is not tagged traefik.enable=true", true)
			continue
		case previous == nil || previous.traefik != c.traefik || !maps.EqualFunc(previous.raw, c.raw, slices.Equal):
			previous, resolved = c, in.resolve(c)
		}
		for _, service := range resolved.Services {
			routed = append(routed, in.asTraefikService(*c, service))
		}
	}
	slices.SortStableFunc(routed, byPrecedence)
	var services []*traefik.Service
	for _, c := range routed {
		services = append(services, c.routed.Service)
	}
	merged := traefik.Merge(slices.Compact(services))
	for _, c := range routed {
		c.routed.Routing = merged[c.routed.Name]
		if len(c.routed.Routes) == 0 {
			in.leaveOut(c.instance, c.instance.AllocID, fmt.Sprintf("no router leads to Traefik's service %s", c.routed.Name), true)
			continue
		}
		all = append(all, c)
		if len(c.routed.Compressed) > 0 {
			all = append(all, c.forCompressedRoutes())
		}
	}
	slices.SortStableFunc(all, byPrecedence)
	return all
}

func (in *interpretation) resolve(c *candidate) traefik.Resolved {
	config := cmp.Or(c.traefik, traefik.Read([]string{"traefik.enable=true"}))
	resolved := config.Resolve(traefik.Scope{
		Namespace: in.service.ID.Namespace, Service: in.service.ID.Name, Job: c.instance.JobID, Site: in.site.Edge, AllowsHostless: in.site.AllowsHostless,
		UnverifiedTransports: in.site.UnverifiedTransports,
		Own:                  c.raw, Parse: func(raw options.Raw) options.Parsed { return in.policy.tags.Parse(raw, in.site.CAFile) }, Locate: in.policy.locator(in.service),
		Borrow: func() traefik.Middlewares {
			in.Borrows = true
			if in.site.Middlewares == nil {
				return nil
			}
			return in.site.Middlewares()
		},
	})
	if c.traefik == nil {
		// The instance has none of Traefik's tags, so a refusal of its default router is not worth reporting.
		return resolved
	}
	for _, refusal := range resolved.Refusals {
		in.noRoute(problem.RouterRefused, refusal)
	}
	for _, warning := range resolved.Warnings {
		in.warn(problem.RouterPartial, "%s", warning)
	}
	return resolved
}

func (in *interpretation) asTraefikService(c candidate, service *traefik.Service) *candidate {
	// A canary counts as stable, so that its routers decide which requests it gets, unless our canary tag gives it a percentage.
	c.isTraefikCanary = c.role != stable
	if c.raw["canary"] == nil {
		c.role = stable
	}
	c.routed, c.raw = &traefikRouting{Service: service}, service.Tags
	c.origin, c.tags = origin{block: service.Name}, new(in.policy.tags.Parse(c.raw, in.site.CAFile).Tags)
	c.Judgement = judgementOf(c.instance, c.tags)
	switch own := uint16(c.instance.Port); {
	case service.CheckPort != 0:
		c.CheckPort = service.CheckPort
	case c.tags.CheckPath != "":
		c.CheckPort = 0
	case c.FromJob && c.CheckPort == 0 && c.address().Port() != own:
		c.CheckPort = own
	}
	c.Check.Direct = c.Check.Kind == plan.CheckHTTP && (c.Check.TLS || c.CheckPort != 0 && c.tags.CheckPath == "")
	in.warnOfOwnAddress(&c)
	return &c
}

// forCompressedRoutes returns a copy of the candidate that has only the routes that compress. The copy has another origin,
// so that those routes get a backend of their own.
func (c *candidate) forCompressedRoutes() *candidate {
	twin := *c
	twin.origin.block += " (compressed)"
	twin.routed = &traefikRouting{Service: c.routed.Service, Routing: traefik.Routing{Routes: c.routed.Compressed, KeepsOut: c.routed.KeepsOut}}
	return &twin
}
