package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Wanted is what one backend should be. It is never modified once made.
type Wanted struct {
	Settings plan.Settings
	// Link is that of spare slots when no member says otherwise.
	Link plan.Link
	// Growth is the zero value while only the stored backend is known.
	Growth Growth
	// Routes have no Backend yet.
	Routes []plan.Route
	// Since orders rival claims to a host.
	Since uint64
	// CanaryPercent is the share of the members marked Canary.
	CanaryPercent int
	// Members are sorted by address, which is unique.
	Members []Member
}

// Member is an instance that belongs in a backend.
type Member struct {
	Address   netip.AddrPort
	CheckPort uint16
	Check     plan.Check
	Link      plan.Link
	Weight    int
	Canary    bool
	// Instance is nil for a member known only from a slot.
	Instance *catalog.Instance
}

func (w *Wanted) member(address netip.AddrPort) *Member {
	i, found := slices.BinarySearchFunc(w.Members, address, func(m Member, a netip.AddrPort) int { return m.Address.Compare(a) })
	if !found {
		return nil
	}
	return &w.Members[i]
}

// sortMembers keeps the first member at each address.
func (w *Wanted) sortMembers() {
	slices.SortStableFunc(w.Members, func(a, b Member) int { return a.Address.Compare(b.Address) })
	w.Members = slices.CompactFunc(w.Members, func(a, b Member) bool { return a.Address == b.Address })
}

// Emptied is the same backend without members.
func (w *Wanted) Emptied() *Wanted {
	if w == nil {
		return nil
	}
	empty := *w
	empty.Members = nil
	return &empty
}

// Inherit is the wish to keep a backend as it is, until its service has been read.
func Inherit(backend *plan.Backend, routes []plan.Route) *Wanted {
	w := &Wanted{Settings: backend.Settings, Link: backend.Slots[0].Link, Routes: routes}
	for _, slot := range backend.Slots {
		if slot.State != plan.Free {
			w.Members = append(w.Members, Member{
				Address: slot.Address, CheckPort: slot.CheckPort, Check: backend.Settings.Check, Link: slot.Link, Weight: slot.Weight,
			})
		}
	}
	w.sortMembers()
	return w
}

// Site is what the operator's side adds to a policy, for one service.
type Site struct {
	Modes map[string]plan.Mode
	// CAFile verifies servers tagged ssl=verify.
	CAFile string
	// HasTCPPort is true if the operator has mapped a TCP port to the service.
	HasTCPPort bool
}

// Outcome is what becomes of one service.
type Outcome struct {
	// Main and Canary are nil where there neither is nor should be a backend.
	Main, Canary *Wanted
	LeftOut      []models.LeftOut
	Problems     []models.Problem
}

// interpretation carries the inputs and the result of one Interpret.
type interpretation struct {
	Outcome
	policy  *Policy
	site    Site
	service *catalog.Service
}

// Interpret turns a service into its backends. main and canaries are the last
// results, which stand wherever the service gives nothing good to replace them.
func (p *Policy) Interpret(service *catalog.Service, site Site, main, canaries *Wanted) Outcome {
	in := interpretation{policy: p, site: site, service: service}
	var candidates []*candidate
	if out, excluded := p.exclusion(service.ID); !excluded {
		candidates = in.candidates(main != nil && len(main.Members) > 0)
	} else if service.Skipped {
		in.LeftOut = append(in.LeftOut, out)
	}

	var shared, apart []*candidate
	for _, c := range candidates {
		own := ownDomains(c, candidates, main)
		if len(own) > 0 {
			separate := *c
			separate.role, separate.tags.domains, separate.tags.canary = stable, own, nil
			apart = append(apart, &separate)
		}
		if len(own) < len(c.tags.domains) || len(own) == 0 || c.tags.canary != nil {
			c.tags.domains = slices.DeleteFunc(slices.Clone(c.tags.domains), func(d string) bool { return slices.Contains(own, d) })
			shared = append(shared, c)
		}
	}
	in.Main, in.Canary = in.backend(shared, main), in.backend(apart, canaries)
	in.keepUnresolved(in.Main, main)
	in.keepUnresolved(in.Canary, canaries)
	if in.Main != nil && len(in.Main.Members) == 0 && len(in.LeftOut) > 0 &&
		!slices.ContainsFunc(in.LeftOut, func(out models.LeftOut) bool { return !out.Filtered || out.Allocation != "" }) {
		// Unlike a service with no instance, one that is switched off gives up its routes.
		in.Main.Routes = nil
	}
	return in.Outcome
}

func (in *interpretation) note(severity models.Severity, format string, args ...any) {
	problem := models.Problem{
		Severity: severity, Namespace: in.service.ID.Namespace, Service: in.service.ID.Name, Message: fmt.Sprintf(format, args...),
	}
	if !slices.Contains(in.Problems, problem) {
		in.Problems = append(in.Problems, problem)
	}
}

func (in *interpretation) leaveOut(allocation, reason string, filtered bool) {
	out := models.LeftOut{
		Namespace: in.service.ID.Namespace, Service: in.service.ID.Name, Allocation: allocation, Reason: reason, Filtered: filtered,
	}
	if !slices.Contains(in.LeftOut, out) {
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
			in.leaveOut(instance.AllocID, reason, filtered)
		} else {
			all = append(all, p.newCandidate(instance))
		}
	}
	slices.SortFunc(all, byPrecedence)
	for _, c := range all {
		if c.role != stable && all[0].role == stable {
			c.inherit(all[0])
		}
		var warnings []string
		c.tags, warnings, c.badValue = parseTags(c.raw, p.tagPrefix, in.site.CAFile)
		exposed := p.exposedByDefault
		if c.tags.enable != nil {
			exposed = *c.tags.enable
		} else if c.raw["enable"] != nil || c.instance.SpecInDoubt || c.role == promoted {
			// The word is garbled, or may stand where we can't read it.
			exposed = exposed || wasExposed
		}
		if !exposed {
			in.leaveOut("", "it is not tagged "+p.tagPrefix+".enable=true", true)
			continue
		}
		var checkWarning string
		if c.check, c.checkPort, checkWarning = checkOf(c.instance, &c.tags); checkWarning != "" {
			warnings = append(warnings, checkWarning)
		}
		for _, warning := range warnings {
			in.note(models.SeverityWarning, "%s", warning)
		}
		if c.badValue != nil {
			in.note(models.SeverityError, "%v; the last good settings and routes, if any, stay", c.badValue)
		}
		enabled = append(enabled, c)
	}
	return enabled
}

// ownDomains gives the domains that a canary has and its service has not.
func ownDomains(c *candidate, all []*candidate, main *Wanted) []string {
	if c.role != canary || c.badValue != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.tags.domains), func(domain string) bool {
		return slices.Contains(c.jobDomains, domain) ||
			main != nil && slices.ContainsFunc(main.Routes, func(r plan.Route) bool { return r.Host == domain }) ||
			slices.ContainsFunc(all, func(other *candidate) bool {
				return other.role == stable && slices.Contains(other.tags.domains, domain)
			})
	})
}

func (in *interpretation) backend(candidates []*candidate, last *Wanted) *Wanted {
	if len(candidates) == 0 {
		return last.Emptied()
	}
	leader := candidates[0]
	w := last.Emptied()
	if trusted := leader.badValue == nil && leader.role == stable && !leader.instance.SpecInDoubt; trusted || last == nil {
		w = in.settings(candidates)
	} else if w.Growth == (Growth{}) {
		w.Growth = in.policy.growth
		// The slots tag is unknown, so don't take away what it may have asked for.
		w.Growth.Base = 0
	}
	percentChosen := false
	for _, c := range candidates {
		m := Member{Address: c.address(), CheckPort: c.checkPort, Check: c.check, Link: c.tags.link, Weight: DefaultWeight, Instance: c.instance}
		if c.tags.weight != nil {
			m.Weight = *c.tags.weight
		}
		if m.Canary = c.role == canary && c.tags.canary != nil; m.Canary && !percentChosen {
			w.CanaryPercent, percentChosen = *c.tags.canary, true
		}
		if unsure := c.badValue != nil || c.instance.SpecInDoubt; unsure && last != nil {
			m.Link, m.Check = last.Link, last.Settings.Check
			m.Canary = m.Canary || c.role == canary && c.raw["canary"] != nil
			if before := last.member(m.Address); before != nil {
				m.CheckPort, m.Check, m.Link, m.Weight = before.CheckPort, before.Check, before.Link, before.Weight
			}
		} else if c.instance.Spec == nil && leader.instance.Spec != nil && leader.checkPort == 0 {
			m.Check = leader.check
		}
		w.Members = append(w.Members, m)
	}
	in.agreeOnCheck(w)
	w.sortMembers()
	if len(w.Members) > MaxSlots {
		in.note(models.SeverityError, "only %d of its %d instances fit in a backend", MaxSlots, len(w.Members))
		w.Members = w.Members[:MaxSlots]
	}
	return w
}

// settings takes the backend's settings from the leader, and its routes from
// every stable instance, so that an old domain works until its last instance goes.
func (in *interpretation) settings(candidates []*candidate) *Wanted {
	leader := candidates[0]
	w := &Wanted{Settings: in.settingsOf(leader), Link: leader.tags.link, Growth: in.policy.growth, Since: leader.since()}
	w.Growth.Base = cmp.Or(leader.tags.slots, w.Growth.Base)
	for _, c := range candidates {
		if c.badValue != nil || c.role != leader.role {
			continue
		}
		routes := c.routes(c.tags.domains)
		if c != leader {
			if keys := disagreements(leader.raw, c.raw); len(keys) > 0 {
				in.note(models.SeverityWarning, "its instances disagree on %s: the newest job version decides, and all routes stay", strings.Join(keys, ", "))
			}
		}
		for _, route := range routes {
			same := func(r plan.Route) bool { return r.Host == route.Host && r.Path == route.Path }
			if w.Settings.Mode == plan.ModeHTTP || leader.tags.mode == "" {
				if !slices.ContainsFunc(w.Routes, same) && len(w.Routes) < 2*maxRoutes {
					w.Routes, w.Since = append(w.Routes, route), min(w.Since, c.since())
				}
			}
		}
	}
	if len(w.Routes) > 0 && w.Settings.Mode != plan.ModeHTTP {
		w.Settings.Mode, w.Settings.ForceMode = plan.ModeHTTP, true
	}
	return w
}

func (in *interpretation) settingsOf(c *candidate) plan.Settings {
	t, inherited := c.tags, in.site.Modes[in.policy.defaults]
	s := plan.Settings{
		Defaults: in.policy.defaults, Mode: t.mode, Balance: in.policy.balance, MaxConn: t.maxConn,
		ServerTimeout: t.serverTimeout, TunnelTimeout: t.tunnelTimeout, Cookie: t.cookie, Check: c.check,
	}
	if t.balance != "" {
		s.Balance = balanceOf(t.balance)
	}
	switch {
	case t.needsHTTP():
		s.Mode = plan.ModeHTTP
	case s.Mode == "" && in.site.HasTCPPort:
		s.Mode = plan.ModeTCP
	case s.Mode == "":
		s.Mode = inherited
	}
	if s.Mode != plan.ModeHTTP && s.Mode != plan.ModeTCP {
		s.Mode = ""
	}
	s.ForceMode = s.Mode != "" && (t.mode != "" || s.Mode != inherited)
	return s
}

// disagreements lists the keys that apply to a whole backend and differ.
func disagreements(a, b rawTags) []string {
	return slices.DeleteFunc(tagKeys(), func(key string) bool {
		perInstance := slices.Contains([]string{"enable", "weight", "backup", "canary", "ssl", "proto", "send-proxy"}, key)
		return perInstance || slices.Equal(a[key], b[key])
	})
}

// agreeOnCheck picks HAProxy's check, of which a backend has one. Where members
// differ, either's check could take the other down, so it only connects.
func (in *interpretation) agreeOnCheck(w *Wanted) {
	first := w.Members[0].Check
	w.Settings.Check = first
	if slices.ContainsFunc(w.Members, func(m Member) bool { return !sameTest(m.Check, first) }) {
		w.Settings.Check = tcpCheck()
		in.note(models.SeverityWarning, "its instances have different checks: each must pass its own to get in, and HAProxy checks TCP until they agree")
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
		if len(kept) < len(unresolved) && next.member(m.Address) == nil && in.policy.allows(m.Address.Addr()) &&
			(m.Instance == nil || unresolved[m.Instance.ID] == m.Instance.Address) {
			kept = append(kept, m)
		}
	}
	next.Members = append(next.Members, kept...)
	next.sortMembers()
}
