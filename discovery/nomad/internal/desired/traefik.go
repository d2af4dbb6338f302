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
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// With traefik_tags, an instance that names no route in our own tags is one candidate for each of Traefik's services that it defines.

// foreign is a candidate's part in one of those.
type foreign struct {
	*traefik.Service
	// Routing is that of all the service's instances.
	traefik.Routing
}

// HostsIn lists the hosts in some tags that the source must look up.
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

// Middlewares gives those that a service defines for its namespace, or nil.
func (p *Policy) Middlewares(service *catalog.Service) (all traefik.Middlewares) {
	if !p.traefikTags || service == nil {
		return nil
	}
	var previous []string
	for _, instance := range service.Instances {
		if instance.Ended || slices.Equal(instance.Tags, previous) {
			continue
		}
		previous = instance.Tags
		if config := traefik.Read(instance.Tags); config != nil && !config.Disabled() && (config.Enable != nil || p.exposedByDefault) {
			if defined := config.Middlewares(p.locator(service)); all != nil {
				all.Add(defined)
			} else if len(defined) > 0 {
				all = defined
			}
		}
	}
	return all
}

// traefikEnables gives what Traefik's tag says of exposing a candidate, or nil. Ours wins.
func (in *interpretation) traefikEnables(c *candidate) *bool {
	if !in.policy.traefikTags || c.traefik == nil || c.traefik.Disabled() && c.raw.AsksForRoutes() {
		return nil
	}
	return c.traefik.Enable
}

// hintAtTraefik tells of Traefik's tags that have no effect.
func (in *interpretation) hintAtTraefik(c *candidate) {
	if !c.traefik.AsksForRoutes() {
		return
	}
	if !c.raw.AsksForRoutes() {
		if !in.policy.traefikTags {
			in.note(models.SeverityWarning, "it has only Traefik's tags to route it, and those are ignored: set traefik_tags: true on the source, or pass --traefik-tags")
		}
		return
	}
	middlewares, entrypoints := c.traefik.Restrictions()
	entrypoints = slices.DeleteFunc(entrypoints, func(name string) bool { return slices.Contains(c.tags.Entrypoints, name) })
	if len(middlewares) > 0 && len(c.tags.Policies)+len(c.tags.Allow) == 0 {
		in.note(models.SeverityWarning, "its routes lack Traefik's middlewares %.200s: name a policy in %s.policies", strings.Join(middlewares, ", "), in.policy.tags.Prefix())
	} else if len(middlewares) > 0 {
		in.note(models.SeverityWarning, "Traefik's middlewares %.200s are not applied: remove those tags once its policies do the same", strings.Join(middlewares, ", "))
	}
	if len(entrypoints) > 0 {
		in.note(models.SeverityWarning, "its routes are not limited to Traefik's entrypoints %.200s: name them in %s.entrypoints", strings.Join(entrypoints, ", "), in.policy.tags.Prefix())
	}
}

// withTraefik replaces the candidates that Traefik's tags route.
func (in *interpretation) withTraefik(candidates []*candidate) (all []*candidate) {
	follows := func(c *candidate) bool { return c.traefik.AsksForRoutes() && !c.raw.AsksForRoutes() }
	if !in.policy.traefikTags || !slices.ContainsFunc(candidates, follows) {
		return candidates
	}
	// Where jobs opt in, an instance without the tag is one that Traefik leaves out, such as a canary.
	optsIn := !in.policy.exposedByDefault || slices.ContainsFunc(candidates, func(c *candidate) bool { return c.traefik != nil && c.traefik.Enable != nil && follows(c) })
	var routed []*candidate
	var previous *candidate
	var resolved traefik.Resolved
	for _, c := range candidates {
		switch {
		case c.raw.AsksForRoutes():
			all = append(all, c)
			continue
		case c.traefik.Disabled() || optsIn && !follows(c):
			in.leaveOut(c.instance, c.instance.AllocID, "Traefik's tags route this service, and this instance is not tagged traefik.enable=true", true)
			continue
		case previous == nil || previous.traefik != c.traefik || !maps.EqualFunc(previous.raw, c.raw, slices.Equal):
			previous, resolved = c, in.resolve(c)
		}
		for _, service := range resolved.Services {
			routed = append(routed, in.asForeign(*c, service))
		}
	}
	slices.SortStableFunc(routed, byPrecedence)
	var services []*traefik.Service
	for _, c := range routed {
		services = append(services, c.foreign.Service)
	}
	merged := traefik.Merge(slices.Compact(services))
	for _, c := range routed {
		if c.foreign.Routing = merged[c.foreign.Name]; len(c.foreign.Routes) > 0 {
			all = append(all, c)
		} else {
			in.leaveOut(c.instance, c.instance.AllocID, fmt.Sprintf("no router leads to Traefik's service %s", c.foreign.Name), true)
		}
	}
	slices.SortStableFunc(all, byPrecedence)
	return all
}

func (in *interpretation) resolve(c *candidate) traefik.Resolved {
	config := cmp.Or(c.traefik, traefik.Read([]string{"traefik.enable=true"}))
	resolved := config.Resolve(traefik.Scope{
		Namespace: in.service.ID.Namespace, Service: in.service.ID.Name, Site: in.site.Edge, AllowsHostless: in.site.AllowsHostless,
		UnverifiedTransports: in.site.UnverifiedTransports,
		Own:                  c.raw, Parse: func(raw options.Raw) options.Parsed { return in.policy.tags.Parse(raw, in.site.CAFile) }, Locate: in.policy.locator(in.service),
		Borrow: func() traefik.Middlewares {
			if in.Borrows = true; in.site.Middlewares == nil {
				return nil
			}
			return in.site.Middlewares()
		},
	})
	if c.traefik == nil {
		// It has asked for nothing.
		return resolved
	}
	for _, refusal := range resolved.Refusals {
		in.note(models.SeverityError, "no route: %s", refusal)
	}
	for _, warning := range resolved.Warnings {
		in.note(models.SeverityWarning, "%s", warning)
	}
	return resolved
}

func (in *interpretation) asForeign(c candidate, service *traefik.Service) *candidate {
	// Its routers say what a canary gets, unless our own tag gives it a share.
	if c.late = c.role != stable; c.raw["canary"] == nil {
		c.role = stable
	}
	c.foreign, c.raw = &foreign{Service: service}, service.Tags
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

// route gives a backend the routes and chains of Traefik's service. They come from the registrations alone, so no doubt about a job holds them up.
func (f *foreign) route(w *Wanted) {
	w.Routes = f.Routes
	w.Settings.Options = string(options.Carried(w.Settings.Options).With(options.Chains, f.Chains))
}
