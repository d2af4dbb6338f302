package desired

import (
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"

	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// maxProblems bounds the messages about one service.
const maxProblems = 20

// Site is what the operator's side adds to a policy, for one service.
type Site struct {
	// Defaults names the section that backends inherit, which has this Mode and gives this Inheritance.
	Defaults string
	Mode     plan.Mode
	plan.Inheritance
	// MakesSlots means that the Target can, and GuardsPaths that backends must check a request's path.
	MakesSlots, MakesH2Slots, GuardsPaths bool
	Edge                                  edge.Site
	// AllowsHostless means that the service's namespace may have routes without a host.
	AllowsHostless bool
	// Own says which of our own listeners is at an address, or "". It may be nil.
	Own func(netip.AddrPort) string
	// CAFile verifies servers tagged ssl=verify.
	CAFile string
	// UnverifiedTransports are those of Traefik's tags that take any certificate.
	UnverifiedTransports []string
	// HasTCPPort is true if the operator has mapped a TCP port to the service.
	HasTCPPort bool
	// Middlewares gives those that the namespace's services define in Traefik's tags. It may be nil.
	Middlewares func() traefik.Middlewares
}

// Outcome is what becomes of one service.
type Outcome struct {
	// Backends has one for each backend that there is or should be.
	Backends []*Wanted
	LeftOut  []models.LeftOut
	Problems []models.Problem
	// Borrows means that it depends on Site.Middlewares.
	Borrows bool
}

// interpretation carries the inputs and the result of one Interpret.
type interpretation struct {
	Outcome
	policy  *Policy
	site    Site
	service *catalog.Service
}

// Interpret turns a service into its backends. last is the previous
// result, which stands wherever the service gives nothing good to replace it.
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

	var shared, apart []*candidate
	for _, c := range candidates {
		own := ownDomains(c, candidates, variantNamed(lastShared, ""))
		if len(own) > 0 {
			separate := *c
			separate.role, separate.tags.Domains, separate.tags.Canary = stable, own, nil
			separate.tags.Pairs, separate.tags.RedirectFrom = nil, nil
			apart = append(apart, &separate)
		}
		if len(own) < len(c.tags.Domains) || len(own) == 0 || c.tags.Canary != nil {
			c.tags.Domains = slices.DeleteFunc(slices.Clone(c.tags.Domains), func(d string) bool { return slices.Contains(own, d) })
			shared = append(shared, c)
		}
	}
	in.Backends = in.backends(shared, lastShared, false)
	switchedOff := len(in.LeftOut) > 0 && !slices.ContainsFunc(in.LeftOut, func(out models.LeftOut) bool { return !out.Filtered || out.Allocation != "" })
	for _, w := range in.Backends {
		if switchedOff && len(w.Members) == 0 {
			// Unlike a service with no instance, one that is switched off gives up its routes.
			w.Routes = nil
		}
	}
	in.Backends = append(in.Backends, in.backends(apart, lastApart, true)...)
	return in.Outcome
}

func (in *interpretation) note(severity models.Severity, format string, args ...any) {
	problem := models.Problem{
		Severity: severity, Namespace: in.service.ID.Namespace, Service: in.service.ID.Name, Message: fmt.Sprintf(format, args...),
	}
	if len(in.Problems) < maxProblems && !slices.Contains(in.Problems, problem) {
		in.Problems = append(in.Problems, problem)
	}
}

// leaveOut tells of one instance, or without its allocation of the whole service.
func (in *interpretation) leaveOut(instance *catalog.Instance, allocation, reason string, filtered bool) {
	out := models.LeftOut{
		Namespace: in.service.ID.Namespace, Service: in.service.ID.Name, Allocation: allocation, Reason: reason, Filtered: filtered,
		Hosts: fmt.Sprintf("%.500s", strings.ToLower(strings.Join(in.policy.tags.Collect(instance.Tags)["domain"], ","))),
	}
	if allocation != "" || !slices.Contains(in.LeftOut, out) {
		in.LeftOut = append(in.LeftOut, out)
	}
}

// candidates gives the usable, enabled instances in order of precedence.
func (in *interpretation) candidates(wasExposed bool) []*candidate {
	p := in.policy
	var all, enabled []*candidate
	for i := range in.service.Instances {
		instance := &in.service.Instances[i]
		if reason, filtered := p.rejection(instance); reason != "" {
			in.leaveOut(instance, instance.AllocID, reason, filtered)
		} else {
			all = append(all, p.newCandidate(instance))
		}
	}
	slices.SortFunc(all, byPrecedence)
	// The instances of one job version lie together, and mostly have the same tags.
	var previous *candidate
	var parsed options.Parsed
	for _, c := range all {
		if c.role != stable {
			if at := slices.IndexFunc(all, func(other *candidate) bool { return other.origin() == c.origin() }); all[at].role == stable {
				c.inherit(all[at])
			}
		}
		if previous == nil || !maps.EqualFunc(previous.raw, c.raw, slices.Equal) {
			parsed = p.tags.Parse(c.raw, in.site.CAFile)
		}
		if previous != nil && slices.Equal(previous.instance.Tags, c.instance.Tags) {
			c.traefik = previous.traefik
		} else {
			c.traefik = traefik.Read(c.instance.Tags)
		}
		previous, c.tags, c.badValue = c, parsed.Tags, parsed.Fault
		if c.closed = parsed.Closed; parsed.HasUnknown && p.strictTags {
			c.closed = cmp.Or(c.closed, errors.New("the source has strict_tags, and it has an "+parsed.Warnings[0]))
		}
		if len(c.tags.Paths) > 0 && len(c.tags.Domains) == 0 && !in.site.AllowsHostless {
			c.badValue = cmp.Or(c.badValue, fmt.Errorf(`%s.path needs a domain, unless the operator grants "*" to the namespace`, p.tags.Prefix()))
		}
		exposed := p.exposedByDefault
		if enable := cmp.Or(c.tags.Enable, in.traefikEnables(c)); enable != nil {
			exposed = *enable
		} else if c.raw["enable"] != nil || c.instance.SpecInDoubt || c.role == promoted {
			// The word is garbled, or may stand where we can't read it.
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
		if c.Judgement = judgementOf(c.instance, &c.tags); c.instance.Stranded && c.Check.Kind == plan.CheckOff {
			// Nothing would tell when it is gone for good.
			continue
		}
		for _, warning := range parsed.Warnings {
			in.note(models.SeverityWarning, "%s", warning)
		}
		in.warnOfOwnAddress(c)
		if c.badValue != nil && c.closed == nil {
			in.note(models.SeverityError, "%v; the last good settings and routes, if any, stay", c.badValue)
		}
		enabled = append(enabled, c)
	}
	return in.withTraefik(enabled)
}

// warnOfOwnAddress tells of a job that may publish what was never meant to be.
func (in *interpretation) warnOfOwnAddress(c *candidate) {
	own := ""
	if slices.Contains(in.policy.agents, c.address()) {
		own = "Nomad's API"
	} else if in.site.Own != nil {
		own = in.site.Own(c.address())
	}
	if own != "" {
		in.note(models.SeverityWarning, "its instance %s is %s, which a route would publish; allowed_networks can forbid that", c.address(), own)
	}
}

// ownDomains gives the domains that a canary has and its service has not.
func ownDomains(c *candidate, all []*candidate, main *Wanted) []string {
	if c.role != canary || c.badValue != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.tags.Domains), func(domain string) bool {
		return slices.Contains(c.jobDomains, domain) ||
			main != nil && slices.ContainsFunc(main.Routes, func(r plan.Route) bool { return r.Host == domain }) ||
			slices.ContainsFunc(all, func(other *candidate) bool {
				return other.role == stable && slices.Contains(other.tags.Domains, domain)
			})
	})
}

func (in *interpretation) backend(candidates []*candidate, last *Wanted) *Wanted {
	leader := candidates[0]
	w := last.Emptied()
	if trusted := leader.badValue == nil && leader.role == stable && !leader.instance.SpecInDoubt; trusted || last == nil {
		w = in.settings(candidates)
	} else if w.Growth == (Growth{}) {
		w.Growth = in.policy.growth
		// The slots tag is unknown, so don't take away what it may have asked for.
		w.Growth.Base = 0
	}
	if leader.foreign != nil {
		leader.foreign.route(w)
	}
	w.InheritedLink, w.Unprobed, w.Revision, w.origins = in.site.Link, in.site.Unprobed, 0, nil
	percentChosen, origins := false, map[origin]bool{}
	var own *plan.Settings
	for _, c := range candidates {
		origins[c.origin()], w.Revision = true, max(w.Revision, c.revision())
		m := Member{Address: c.address(), Judgement: c.Judgement, Link: c.tags.Link, Weight: options.DefaultWeight, Pending: c.instance.SpecPending, Instance: c.instance}
		if c.tags.Weight != nil {
			m.Weight = *c.tags.Weight
		}
		if m.Canary = c.role == canary && c.tags.Canary != nil; m.Canary && !percentChosen {
			w.CanaryPercent, percentChosen = *c.tags.Canary, true
		}
		if c.instance.SpecInDoubt {
			// Its job may have a check or a restriction that its tags don't show.
			m.Pending = m.Pending || last == nil || last.Member(m.Address) == nil || last.Member(m.Address).Pending
		}
		if unsure := c.badValue != nil || c.instance.SpecInDoubt; unsure && last != nil {
			m.Link, m.Check = last.Link, last.Settings.Check
			m.Canary = m.Canary || c.role == canary && c.raw["canary"] != nil
			if before := last.Member(m.Address); before != nil {
				m.Judgement, m.Link, m.Weight = before.Judgement, before.Link, before.Weight
			}
		} else if c.instance.Spec == nil && !c.instance.Unmatched && leader.instance.Spec != nil && leader.CheckPort == 0 {
			m.Judgement = leader.Judgement
		}
		if c.badValue == nil && !c.instance.SpecInDoubt {
			// Members mostly ask for the same, and then share one copy.
			if settings := in.settingsOf(c); own == nil || *own != settings {
				own = &settings
			}
			m.Settings = own
		}
		w.Members = append(w.Members, m)
	}
	w.origins = slices.Collect(maps.Keys(origins))
	allowed := in.accessOf(candidates)
	if w.Routes = allowed.restrict(append(slices.Clip(w.Routes), in.shields(candidates, w)...)); allowed.closed != nil {
		in.note(models.SeverityError, "no route: %v", allowed.closed)
	}
	in.warnOfDeadEnds(allowed)
	in.agreeOnCheck(w)
	in.levelWeights(w)
	w.sortMembers()
	if len(w.Members) > convention.MaxSlots {
		in.note(models.SeverityError, "only %d of its %d instances fit in a backend", convention.MaxSlots, len(w.Members))
		w.Members = w.Members[:convention.MaxSlots]
	}
	return w
}

// settings takes the backend's settings from the leader, and its routes from
// every stable instance, so that an old domain works until its last instance goes.
func (in *interpretation) settings(candidates []*candidate) *Wanted {
	leader := candidates[0]
	w := &Wanted{Settings: in.settingsOf(leader), Link: leader.tags.Link, Growth: in.policy.growth, Since: leader.since()}
	w.Growth.Base = cmp.Or(leader.tags.Slots, w.Growth.Base)
	isTCP := leader.tags.Mode == plan.ModeTCP || len(leader.tags.SNI) > 0
	for _, c := range candidates {
		if c.badValue != nil || c.role != leader.role {
			continue
		}
		routes := c.routes()
		if c != leader && !c.instance.Stranded {
			if keys := in.disagreements(leader.raw, c.raw); len(keys) > 0 {
				in.note(models.SeverityWarning, "its instances disagree on %s: the newest job version decides, and all routes stay", strings.Join(keys, ", "))
			}
		}
		for _, route := range routes {
			if route.TCP == isTCP && !w.asksFor(placeOf(route)) && len(w.Routes) < 2*options.MaxRoutes {
				w.Routes, w.Since = append(w.Routes, route), min(w.Since, c.since())
			}
		}
	}
	if len(w.Routes) == 0 && !isTCP && !in.site.HasTCPPort && leader.badValue == nil {
		w.Routes = in.defaultRoutes(in.accessOf(candidates).entrypoints)
	}
	if len(w.Routes) > 0 && !isTCP && w.Settings.Mode != plan.ModeHTTP {
		w.Settings.Mode, w.Settings.ForceMode = plan.ModeHTTP, true
	}
	return w
}

func (in *interpretation) settingsOf(c *candidate) plan.Settings {
	t, inherited := c.tags, in.site.Mode
	s := plan.Settings{
		Defaults: in.site.Defaults, Mode: t.Mode, Balance: in.policy.balance, MaxConn: t.MaxConn,
		ServerTimeout: t.ServerTimeout, TunnelTimeout: t.TunnelTimeout, Cookie: t.Cookie, Check: c.Check,
	}
	if t.Balance != "" {
		s.Balance = balanceOf(t.Balance)
	}
	if s.Balance == "" && in.site.StaticBalance {
		s.Balance = staticBalance
	}
	grows := in.site.MakesSlots && !in.site.FixedSlots && s.Balance != staticBalance && (in.site.MakesH2Slots || !t.Link.H2)
	s.Options = string(t.Carried.WithFlag(options.Grows, grows).With(options.Undo, in.site.Undo).WithFlag(options.GuardsPaths, in.site.GuardsPaths))
	if c.foreign != nil {
		s.Options = string(options.Carried(s.Options).With(options.Chains, c.foreign.Chains))
	}
	switch {
	case t.NeedsHTTP():
		s.Mode = plan.ModeHTTP
	case s.Mode == "" && (in.site.HasTCPPort || len(t.SNI) > 0):
		s.Mode = plan.ModeTCP
	case s.Mode == "":
		s.Mode = inherited
	}
	if s.Mode != plan.ModeHTTP && s.Mode != plan.ModeTCP {
		s.Mode = ""
	}
	s.ForceMode = s.Mode != "" && (t.Mode != "" || s.Mode != inherited)
	return s
}

// staticBalance takes neither new servers nor new weights at run time.
const staticBalance plan.Balance = "static-rr"

// levelWeights gives all members one weight where HAProxy could not change it.
func (in *interpretation) levelWeights(w *Wanted) {
	if w.Settings.Balance != staticBalance {
		return
	}
	for i := range w.Members {
		if m := &w.Members[i]; m.Weight != options.DefaultWeight || m.Canary {
			in.note(models.SeverityWarning, "balance static-rr ignores weight and canary, except that 0 leaves an instance out: use roundrobin")
		}
	}
	w.Members = slices.DeleteFunc(w.Members, func(m Member) bool { return m.Weight == 0 || m.Canary && w.CanaryPercent == 0 })
	for i := range w.Members {
		w.Members[i].Weight, w.Members[i].Canary = options.DefaultWeight, false
	}
}

// disagreements lists the keys that apply to a whole backend and differ.
func (in *interpretation) disagreements(a, b options.Raw) []string {
	return slices.DeleteFunc(in.policy.tags.Keys(options.Route, options.Backend), func(key string) bool { return slices.Equal(a[key], b[key]) })
}

// agreeOnCheck picks HAProxy's check, of which a backend has one. Where members
// differ, either's check could take the other down, so it only connects.
func (in *interpretation) agreeOnCheck(w *Wanted) {
	first := w.Members[0].Check
	w.Settings.Check = first
	if first.OwnHost != "" && slices.ContainsFunc(w.Members, func(m Member) bool { return m.Check.OwnHost == plan.AnyAddress }) {
		w.Settings.Check.OwnHost = plan.AnyAddress
	}
	if slices.ContainsFunc(w.Members, func(m Member) bool { return !SameTest(m.Check, first) && !m.Stranded() }) {
		w.Settings.Check = tcpCheck()
		in.note(models.SeverityWarning, "its instances have different checks: until they agree, HAProxy checks TCP, and the daemon makes the rest")
	}
}

// keepUnresolved keeps the last answers for host names that a new watch has yet
// to resolve. After a restart, those may be any slots that no registration accounts for.
func (in *interpretation) keepUnresolved(next, last *Wanted) {
	if last == nil {
		return
	}
	unresolved := map[string]string{}
	for _, instance := range in.service.Instances {
		if instance.LookupFailure != "" && !instance.Ended {
			unresolved[instance.ID] = instance.Address
		}
	}
	var kept []Member
	for _, m := range last.Members {
		if len(kept) < len(unresolved) && next.Member(m.Address) == nil && in.policy.allows(m.Address.Addr()) &&
			(m.Instance == nil || unresolved[m.Instance.ID] == m.Instance.Address) {
			kept = append(kept, m)
		}
	}
	next.Members = append(next.Members, kept...)
	next.sortMembers()
}
