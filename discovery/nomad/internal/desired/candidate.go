package desired

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

// role is an instance's part in a deploy.
type role int

const (
	// stable instances decide the service's settings and routes.
	stable role = iota
	// promoted instances are no longer canaries, but Nomad still lists them with their canary tags.
	promoted
	canary
)

// candidate is a usable instance with its own settings.
type candidate struct {
	instance *catalog.Instance
	origin   origin
	// group is the index of the candidate's origin. byOrigin sets it.
	group int
	role  role
	raw   options.Raw
	// tags is shared by candidates with equal raw tags, so that a large service parses them once.
	tags *options.Tags
	// badValue, if set, is a mistake in the tags. Their settings and routes are then not used.
	badValue error
	// closed, if set, says why the candidate must get no route.
	closed error
	// jobAccess is set for a canary. It holds the job's regular tags, parsed, whose restrictions the canary tags can't loosen.
	jobAccess *options.Parsed
	// jobTags returns our tags as they are written in the job, before Nomad interpolates them. It is nil if the job is not
	// known.
	jobTags func() options.Raw
	// jobDomains is set for a canary. It holds the domains in the job's regular tags, as opposed to its canary tags.
	jobDomains []string
	Judgement
	// traefik is nil if the instance has none of Traefik's tags.
	traefik *traefik.Config
	// routed is nil unless those tags route it.
	routed *traefikRouting
	// isTraefikCanary marks a canary that Traefik's tags route. It sorts after the other candidates, even if its role is stable.
	isTraefikCanary bool
}

// rejection returns the reason why an instance cannot be a server, or "" if it can. filtered means that leaving the instance
// out is expected, and not a mistake.
func (p *Policy) rejection(instance *catalog.Instance, own options.Raw) (reason string, filtered bool) {
	switch {
	case len(p.datacenters) > 0 && !slices.Contains(p.datacenters, instance.Datacenter):
		return fmt.Sprintf("datacenter %.80q is not among the source's", instance.Datacenter), true
	case instance.Ended:
		return "its allocation is lost or finished, but Nomad left the registration behind", false
	case strings.TrimFunc(instance.Address, unicode.IsSpace) == "":
		return "it has no address: give the service a port label or an address", false
	case instance.Port < 1 || instance.Port > 65535:
		return fmt.Sprintf("it has port %d: give the service a port", instance.Port), false
	case instance.LookupFailure != "":
		return fmt.Sprintf("host name %s has not resolved: %s", instance.Address, instance.LookupFailure), instance.LookupFailure == catalog.LookupPending
	case !instance.IP.IsValid():
		return fmt.Sprintf("address %.80q is neither an IP address nor a host name", instance.Address), false
	case !p.allows(instance.IP):
		return fmt.Sprintf("address %s is outside allowed_networks", instance.IP), false
	case hasLineBreak(instance) && !p.followsTraefik(instance, own) && !p.restricts(instance, own):
		return lineBreak, false
	}
	return "", false
}

// lineBreak is the reason given for an instance with a line break in a tag. Such an instance is left out, unless it asks for
// a restriction. Then it gets closed routes, since its requests might otherwise reach the same server by a shorter, open
// path. Package traefik checks Traefik's tags for line breaks itself.
const lineBreak = "one of its tags holds a line break"

func hasLineBreak(instance *catalog.Instance) bool {
	return slices.ContainsFunc(instance.Tags, func(tag string) bool { return strings.ContainsAny(tag, "\r\n\x00") })
}

func (p *Policy) followsTraefik(instance *catalog.Instance, own options.Raw) bool {
	return p.traefikTags && !own.AsksForRoutes() && traefik.Read(instance.Tags).AsksForRoutes()
}

// restricts reports whether an instance's own tags or meta ask for a restriction. A restriction with a mistake in it counts
// too.
func (p *Policy) restricts(instance *catalog.Instance, own options.Raw) bool {
	return p.tags.Parse(p.newCandidate(instance, own).raw, "").Restricts()
}

// wantsRoutes reports whether an instance would be routed if it could be a server.
func (p *Policy) wantsRoutes(instance *catalog.Instance, own options.Raw) bool {
	enable, follows := p.tags.Parse(own, "").Enable, p.followsTraefik(instance, own)
	if follows {
		enable = cmp.Or(enable, traefik.Read(instance.Tags).Enable)
	}
	return *cmp.Or(enable, new(p.exposes(instance))) && (follows || own.AsksForRoutes())
}

// newCandidate works out an instance's role, and merges its raw tags with its job's tags and meta. own holds our tags from the
// instance's registration, and is not changed.
func (p *Policy) newCandidate(instance *catalog.Instance, own options.Raw) *candidate {
	c := &candidate{instance: instance, origin: originOf(instance), raw: own}
	flagged := instance.Allocation != nil && instance.Allocation.DeploymentStatus.Canary
	if spec := instance.Spec; spec != nil {
		var meta options.Raw
		if len(spec.Meta) > 0 {
			meta = p.tags.CollectMeta(spec.Meta)
		}
		wearsCanaryTags := len(spec.CanaryTags) > 0 &&
			slices.EqualFunc(spec.CanaryTags, instance.Tags, catalog.CouldExpandTo) &&
			!slices.EqualFunc(spec.Tags, instance.Tags, catalog.CouldExpandTo)
		c.jobTags = func() options.Raw { return options.Overlay(meta, p.tags.Collect(spec.Tags)) }
		if flagged || wearsCanaryTags {
			c.jobAccess = new(p.tags.Parse(c.jobTags(), ""))
		}
		switch {
		case flagged:
			// Nomad gives a canary its canary tags in place of the regular tags. We lay the canary tags over the regular tags
			// instead, or a canary would lose tags such as ssl and enable.
			job := options.Overlay(meta, p.tags.Collect(literals(spec.Tags)))
			c.jobDomains = p.tags.Parse(job, "").Domains
			c.raw = options.Overlay(job, p.tags.CollectMeta(spec.CanaryMeta), c.raw)
		case wearsCanaryTags:
			// The instance has been promoted, but still has its canary tags. Use the job's regular tags at once, because Nomad
			// stops the old instances at about the time that it rewrites these tags.
			c.role, c.raw = promoted, options.Overlay(meta, p.tags.Collect(literals(spec.Tags)))
		case len(meta) > 0:
			c.raw = options.Overlay(meta, c.raw)
		}
	}
	if flagged || c.role == stable && c.raw["canary"] != nil {
		c.role = canary
	}
	return c
}

// hasMetaInDoubt reports whether it is unclear which service block made an instance, and the blocks differ in our keys of meta.
func (p *Policy) hasMetaInDoubt(instance *catalog.Instance) bool {
	if instance.Lookalike == nil {
		return false
	}
	own, other := cmp.Or(instance.Spec, &catalog.Spec{}), instance.Lookalike
	differ := func(a, b map[string]string) bool {
		return !maps.EqualFunc(p.tags.CollectMeta(a), p.tags.CollectMeta(b), slices.Equal)
	}
	return differ(own.Meta, other.Meta) || differ(own.CanaryMeta, other.CanaryMeta)
}

// asksAs reports whether two candidates ask for the same settings, routes and restrictions. other may be nil.
func (c *candidate) asksAs(other *candidate) bool {
	return other != nil && c.tags == other.tags && (c.closed == nil) == (other.closed == nil) && c.role == other.role &&
		c.jobAccess == other.jobAccess && c.routed == other.routed
}

func literals(templates []string) []string {
	return slices.DeleteFunc(slices.Clone(templates), isTemplate)
}

func isTemplate(tag string) bool { return strings.Contains(tag, "${") }

// inherit copies from the leading stable instance the tags that can't be read from a canary's own job, either because the
// job is not known or because Nomad interpolates them.
func (c *candidate) inherit(leader *candidate) {
	if c.jobAccess == nil || c.jobAccess.Closed != nil && leader.hasTemplatesOf(c) {
		// The job's tags may hold ${...}. The leader's registration has them with the values filled in.
		c.jobAccess = &options.Parsed{Tags: *leader.tags, Closed: leader.closed}
	}
	inherited := options.Overlay(leader.raw)
	if c.instance.Spec != nil {
		// Only interpolated tags are missing. They matter to a canary that has routes of its own, by a path or by conditions.
		if c.raw["path"] == nil && !c.raw.HasConditions() {
			return
		}
		inherited = options.Raw{"domain": leader.raw["domain"]}
		for _, key := range []string{"path", "route"} {
			if c.raw.HasConditions() && slices.ContainsFunc(c.jobTags()[key], isTemplate) {
				inherited[key] = leader.raw[key]
			}
		}
	}
	delete(inherited, "weight")
	delete(inherited, "backup")
	c.raw = options.Overlay(inherited, c.raw)
}

// hasTemplatesOf reports whether every tag with ${...} in the job of other is written the same way in the job of c. Only then
// can the filled-in values be taken from c. Otherwise other's version of the job may have a restriction that c lacks.
func (c *candidate) hasTemplatesOf(other *candidate) bool {
	if c.jobTags == nil {
		return false
	}
	own := c.jobTags()
	for key, values := range other.jobTags() {
		if slices.ContainsFunc(values, isTemplate) && !slices.Equal(values, own[key]) {
			return false
		}
	}
	return true
}

// byPrecedence orders candidates so that the one whose settings count comes first. It puts registered instances before stranded
// ones, then stable instances before canaries, then the newest job version first, and then the newest registration first.
func byPrecedence(a, b *candidate) int {
	order := cmp.Or(
		cmp.Compare(sortLast(a.instance.Stranded), sortLast(b.instance.Stranded)),
		cmp.Compare(a.role, b.role),
		cmp.Compare(sortLast(a.isTraefikCanary), sortLast(b.isTraefikCanary)),
		cmp.Compare(b.revision(), a.revision()),
		cmp.Compare(b.instance.ModifyIndex, a.instance.ModifyIndex))
	if order != 0 {
		return order
	}
	return strings.Compare(a.instance.ID, b.instance.ID)
}

// sortLast returns a sort key that puts true after false.
func sortLast(passes bool) int {
	if passes {
		return 1
	}
	return 0
}

func (c *candidate) revision() uint64 {
	if c.instance.Spec == nil {
		return 0
	}
	return c.instance.Spec.JobModified
}

func (c *candidate) address() netip.AddrPort {
	if c.routed != nil && c.routed.Port != 0 {
		return netip.AddrPortFrom(c.instance.IP, c.routed.Port)
	}
	return netip.AddrPortFrom(c.instance.IP, uint16(c.instance.Port))
}

// since is the Raft index that dates the candidate's claim to its domains. It is the job's creation index where that is
// known: a redeploy does not change it, so all replicas order the claims alike.
func (c *candidate) since() uint64 {
	if c.instance.Spec != nil {
		return c.instance.Spec.JobCreated
	}
	return c.instance.CreateIndex
}

// routes returns the rules that the candidate's tags ask for, without any restriction.
func (c *candidate) routes() (all []route.Rule) {
	t := c.tags
	add := func(host, path string, action route.Action) {
		action.Strip = t.Strip && path != ""
		all = append(all, route.Rule{Key: route.Key{Host: host, Path: path, When: t.When}, Action: action})
	}
	domains, paths := t.Domains, t.Paths
	if len(paths) == 0 {
		paths = []string{""}
	} else if len(domains) == 0 && c.role == stable {
		domains = []string{plan.AnyHost}
	}
	for _, domain := range domains {
		for _, path := range paths {
			add(domain, path, route.Action{})
		}
	}
	for _, pair := range t.Pairs {
		add(pair.Host, pair.Path, route.Action{})
	}
	for _, host := range t.RedirectFrom {
		if len(t.Domains) > 0 {
			add(host, "", route.Action{Redirect: t.Domains[0]})
		}
	}
	for _, host := range t.SNI {
		add(host, "", route.Action{TCP: true})
	}
	return all
}
