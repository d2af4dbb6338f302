package desired

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// maxProblems bounds the messages about one service.
const maxProblems = 20

// Site holds what Interpret must know about one service's surroundings, beyond the source's Policy: the operator's
// configuration and the Target's abilities.
type Site struct {
	// Defaults names the defaults section that backends inherit. Mode and Inheritance describe that section.
	Defaults string
	Mode     plan.Mode
	plan.Inheritance
	// MakesSlots means that the Target can add servers at run time, and MakesH2Slots that this includes HTTP/2 servers.
	// GuardsPaths means that backends must check a request's path.
	MakesSlots, MakesH2Slots, GuardsPaths bool
	// AddsSlots means that the Target is a plan.SlotAdder.
	AddsSlots bool
	Edge      edge.Site
	// AllowsHostless means that the service's namespace may have routes without a host.
	AllowsHostless bool
	// Own returns a description of our own listener at an address, or "" if we don't listen there. It may be nil.
	Own func(netip.AddrPort) string
	// CAFile verifies servers tagged ssl=verify.
	CAFile string
	// UnverifiedTransports names the serversTransports, in Traefik's tags, that accept any certificate.
	UnverifiedTransports []string
	// HasTCPPort is true if the operator has mapped a TCP port to the service.
	HasTCPPort bool
	// IsLoaded reports whether HAProxy has one of the service's backends. If it is nil, HAProxy has them all.
	IsLoaded func(Variant) bool
	// Middlewares returns the middlewares that the namespace's services define in Traefik's tags. It may be nil.
	Middlewares func() traefik.Middlewares
}

// Outcome is what becomes of one service.
type Outcome struct {
	// Backends has an element for each backend that exists or should exist.
	Backends []*Wanted
	LeftOut  []models.LeftOut
	Problems []models.Problem
	// Borrows means that the outcome depends on Site.Middlewares, which other services may change.
	Borrows bool
}

// interpretation carries the inputs and the result of one Interpret.
type interpretation struct {
	Outcome
	policy  *Policy
	site    Site
	service *catalog.Service
	// job is the id that note puts into each problem. It is set only while the tags of one job are being checked.
	job string
}

// Interpret turns a service into its backends. last is the previous result. Its settings and routes are kept where the
// service's tags have a mistake or its job can't be read.
func (p *Policy) Interpret(service *catalog.Service, site Site, last []*Wanted) Outcome {
	var lastShared, lastApart []*Wanted
	for _, wanted := range last {
		if wanted.Variant.Canary {
			lastApart = append(lastApart, wanted)
		} else {
			lastShared = append(lastShared, wanted)
		}
	}
	in := interpretation{policy: p, site: site, service: service}
	var candidates []*candidate
	if out, excluded := p.exclusion(service.ID); !excluded {
		candidates = in.candidates(slices.ContainsFunc(lastShared, func(w *Wanted) bool { return len(w.Members) > 0 }))
	} else if service.Skipped {
		in.LeftOut = append(in.LeftOut, out)
	}

	// Canaries with a domain or conditions of their own go into apart, and get a canary backend. All other candidates go into
	// shared, for the service's regular backends. A canary that also takes regular traffic goes into both.
	var shared, apart []*candidate
	for _, c := range candidates {
		own := ownDomains(c, candidates, variantNamed(lastShared, ""))
		if c.mayHaveMeantConditions() {
			in.leaveOut(c.instance, c.instance.AllocID, "it is a canary for chosen clients, and has a mistake in its tags: "+c.badValue.Error(), false)
			continue
		}
		if c.hasOwnConditions() {
			separate := *c
			separate.role, separate.tags = stable, new(*c.tags)
			separate.tags.Canary, separate.tags.RedirectFrom = nil, nil
			apart = append(apart, &separate)
			if c.tags.Canary != nil {
				c.tags = new(*c.tags)
				c.tags.When = c.jobConditions()
				c.tags.Domains = slices.DeleteFunc(slices.Clone(c.tags.Domains), func(d string) bool { return slices.Contains(own, d) })
				shared = append(shared, c)
			}
			continue
		}
		if len(own) > 0 {
			separate := *c
			separate.tags = new(*c.tags)
			separate.role, separate.tags.Domains, separate.tags.Canary = stable, own, nil
			separate.tags.Pairs, separate.tags.RedirectFrom = nil, nil
			apart = append(apart, &separate)
		}
		if len(own) == 0 {
			shared = append(shared, c)
		} else if len(own) < len(c.tags.Domains) || c.tags.Canary != nil {
			c.tags = new(*c.tags)
			c.tags.Domains = slices.DeleteFunc(slices.Clone(c.tags.Domains), func(d string) bool { return slices.Contains(own, d) })
			shared = append(shared, c)
		}
	}
	in.Backends = in.backends(shared, lastShared, false)
	switchedOff := len(in.LeftOut) > 0 && !slices.ContainsFunc(in.LeftOut, func(out models.LeftOut) bool { return !out.Filtered || out.Allocation != "" })
	for _, w := range in.Backends {
		if (switchedOff || service.Withdrawn) && len(w.Members) == 0 {
			// Unlike a service with no instance, one that is switched off gives up its routes.
			w.Routes = nil
		}
	}
	in.Backends = append(in.Backends, in.backends(apart, lastApart, true)...)
	return in.Outcome
}

func (in *interpretation) note(p models.Problem) {
	p = problem.OfService(p, in.service.ID.Namespace, in.service.ID.Name)
	p.Job = in.job
	if len(in.Problems) < maxProblems && !slices.Contains(in.Problems, p) {
		in.Problems = append(in.Problems, p)
	}
}

func (in *interpretation) fail(code problem.Code, format string, args ...any) {
	in.note(problem.Error(code, problem.About(problem.Backend, ""), fmt.Sprintf(format, args...)))
}

func (in *interpretation) warn(code problem.Code, format string, args ...any) {
	in.note(problem.Warning(code, problem.About(problem.Backend, ""), fmt.Sprintf(format, args...)))
}

func (in *interpretation) noRoute(code problem.Code, reason string) {
	in.note(problem.NoRoute(code, "", reason))
}

// leaveOut records why an instance gets no slot. If allocation is "", the record is about the whole service.
func (in *interpretation) leaveOut(instance *catalog.Instance, allocation, reason string, filtered bool) {
	out := models.LeftOut{
		Namespace: in.service.ID.Namespace, Service: in.service.ID.Name, Allocation: allocation, Reason: reason, Filtered: filtered,
		Hosts: fmt.Sprintf("%.500s", strings.ToLower(strings.Join(in.policy.tags.Collect(instance.Tags)["domain"], ","))),
	}
	if allocation != "" || !slices.Contains(in.LeftOut, out) {
		in.LeftOut = append(in.LeftOut, out)
	}
}

// candidates returns the usable, enabled instances in order of precedence. wasExposed says whether the service's regular
// backends had members in the previous result.
func (in *interpretation) candidates(wasExposed bool) []*candidate {
	p := in.policy
	var all, enabled []*candidate
	var own options.Raw
	// unserved is why an instance that asks for routes is left out.
	var unserved string
	for i := range in.service.Instances {
		instance := &in.service.Instances[i]
		if i == 0 || !slices.Equal(instance.Tags, in.service.Instances[i-1].Tags) {
			own = p.tags.Collect(instance.Tags)
		}
		reason, filtered := p.rejection(instance, own)
		if reason == "" {
			all = append(all, p.newCandidate(instance, own))
			continue
		}
		in.leaveOut(instance, instance.AllocID, reason, filtered)
		if unserved == "" && !filtered && !instance.Ended && p.wantsRoutes(instance, own) {
			unserved = reason
		}
	}
	if len(all) == 0 && unserved != "" {
		in.fail(problem.NoUsableAddress, "it asks for routes, and has no instance that can be a server: %s", unserved)
	}
	slices.SortFunc(all, byPrecedence)
	// After sorting, the instances of one job version are adjacent. Most have the same tags, so the previous result is reused.
	var previous *candidate
	var parsed *options.Parsed
	for _, c := range all {
		if c.role != stable {
			if at := slices.IndexFunc(all, func(other *candidate) bool { return other.origin == c.origin }); all[at].role == stable {
				c.inherit(all[at])
			}
		}
		if previous == nil || !maps.EqualFunc(previous.raw, c.raw, slices.Equal) {
			parsed = new(p.tags.Parse(c.raw, in.site.CAFile))
		}
		if previous != nil && slices.Equal(previous.instance.Tags, c.instance.Tags) {
			c.traefik = previous.traefik
		} else {
			c.traefik = traefik.Read(c.instance.Tags)
		}
		previous = c
		c.tags, c.badValue, c.closed = &parsed.Tags, parsed.Fault, parsed.Closed
		if parsed.HasUnknown && p.strictTags {
			c.closed = cmp.Or(c.closed, errors.New("the source has strict_tags, and it has an "+parsed.Warnings[0]))
		}
		if p.hasMetaInDoubt(c.instance) {
			c.closed = cmp.Or(c.closed, errors.New("two service blocks with interpolated names fit it, and their meta differs: give them different tags or ports"))
		}
		if hasLineBreak(c.instance) && !p.followsTraefik(c.instance, c.raw) {
			c.closed = cmp.Or(c.closed, errors.New(lineBreak))
		}
		if len(c.tags.Paths) > 0 && len(c.tags.Domains) == 0 && !in.site.AllowsHostless {
			c.badValue = cmp.Or(c.badValue, fmt.Errorf(`%s.path needs a domain, unless the operator grants "*" to the namespace`, p.tags.Prefix()))
		}
		exposed := p.exposes(c.instance)
		if enable := cmp.Or(c.tags.Enable, in.traefikEnables(c)); enable != nil {
			exposed = *enable
		} else if c.raw["enable"] != nil || c.instance.SpecInDoubt || c.role == promoted {
			// The enable tag has a bad value, or may be in a part of the job that can't be read. An exposed service stays exposed.
			exposed = exposed || wasExposed
		}
		if exposed || c.tags.Enable == nil && !c.raw.AsksForRoutes() {
			in.hintAtTraefik(c)
		}
		if !exposed {
			tag := p.tags.Prefix()
			if p.traefikTags && c.traefik != nil && c.tags.Enable == nil {
				tag = "traefik"
			}
			in.leaveOut(c.instance, "", "it is not tagged "+tag+".enable=true", true)
			continue
		}
		c.Judgement = judgementOf(c.instance, c.tags)
		if c.instance.Stranded && c.Check.Kind == plan.CheckOff {
			// Nomad no longer lists the instance, and without a check nothing would notice when it stops.
			continue
		}
		in.job = c.instance.JobID
		for _, warning := range parsed.Warnings {
			in.warn(problem.UnknownTag, "%s", warning)
		}
		in.warnOfOwnAddress(c)
		if c.badValue != nil && c.closed == nil {
			in.fail(problem.BadTag, "%v; the last good settings and routes, if any, stay", c.badValue)
		}
		in.job = ""
		enabled = append(enabled, c)
	}
	return in.withTraefik(enabled)
}

// warnOfOwnAddress warns of an instance whose address is that of Nomad's API or of one of our own listeners.
func (in *interpretation) warnOfOwnAddress(c *candidate) {
	own := ""
	if slices.Contains(in.policy.agents, c.address()) {
		own = "Nomad's API"
	} else if in.policy.consulAgent == c.address() {
		own = "Consul's API"
	} else if in.site.Own != nil {
		own = in.site.Own(c.address())
	}
	if own != "" {
		in.warn(problem.OwnAddress, "its instance %s is %s, which a route would publish; allowed_networks can forbid that", c.address(), own)
	}
}

// hasOwnConditions reports whether the candidate is a canary whose match.* conditions differ from its job's regular ones.
func (c *candidate) hasOwnConditions() bool {
	return c.role == canary && c.badValue == nil && c.routed == nil && !c.tags.When.IsZero() && c.tags.When != c.jobConditions()
}

// mayHaveMeantConditions reports whether a canary with a mistake in its tags asks for chosen clients alone.
// Its conditions can't be used, and without them it would get everyone's requests.
func (c *candidate) mayHaveMeantConditions() bool {
	if c.role != canary || c.badValue == nil || c.routed != nil || !c.raw.HasConditions() {
		return false
	}
	return c.jobConditions().IsZero() || c.tags.When != c.jobConditions()
}

func (c *candidate) jobConditions() condition.Set {
	if c.jobAccess == nil {
		return condition.Set{}
	}
	return c.jobAccess.When
}

// ownDomains returns the domains that only a canary asks for, and the rest of its service does not.
func ownDomains(c *candidate, all []*candidate, main *Wanted) []string {
	if c.role != canary || c.badValue != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.tags.Domains), func(domain string) bool {
		return slices.Contains(c.jobDomains, domain) ||
			main != nil && slices.ContainsFunc(main.Routes, func(r route.Rule) bool { return r.Host == domain }) ||
			slices.ContainsFunc(all, func(other *candidate) bool {
				return other.role == stable && slices.Contains(other.tags.Domains, domain)
			})
	})
}
