package desired

import (
	"cmp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

// backend builds the backend for some candidates. The first candidate is the leader, whose tags decide the settings. last is
// the previous result, or nil. Its settings stay while the leader's tags can't be trusted.
func (in *interpretation) backend(candidates []*candidate, last *Wanted) *Wanted {
	leader := candidates[0]
	w := last.Emptied()
	if trusted := leader.badValue == nil && leader.role == stable && !leader.instance.SpecInDoubt; trusted || last == nil {
		w = in.settings(candidates)
	} else if w.Growth == (Growth{}) {
		w.Growth = in.policy.growth
		// The value of the slots tag is not known. With a base of 0, no slots that the tag may have asked for are taken away.
		w.Growth.Base = 0
	}
	if leader.routed != nil {
		// Traefik's routes come from the registrations alone, so they are used even while the job can't be read.
		w.Routes = leader.routed.Routes
	}
	w.InheritedLink, w.Unprobed, w.Revision, w.origins = in.site.Link, in.site.Unprobed, 0, nil
	w.TakesPlainServers = in.site.AddsSlots && in.site.needsOnlyPlainServers(w.Settings)
	w.Members = make([]Member, 0, len(candidates))
	percentChosen := false
	var own *plan.Settings
	var ownFrom *candidate
	for _, c := range candidates {
		w.Revision = max(w.Revision, c.revision())
		if len(w.origins) == 0 || w.origins[len(w.origins)-1] != c.origin {
			w.origins = append(w.origins, c.origin)
		}
		m := Member{Address: c.address(), Judgement: c.Judgement, Link: c.tags.Link, Weight: options.DefaultWeight, Pending: c.instance.SpecPending, Instance: c.instance}
		m.IsRemote = !m.Link.Backup && in.policy.isRemote(c.instance)
		m.Link.Backup = m.Link.Backup || m.IsRemote
		if c.tags.Weight != nil {
			m.Weight = *c.tags.Weight
		}
		m.Canary = c.role == canary && c.tags.Canary != nil
		if m.Canary && !percentChosen {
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
			// Most members ask for the same settings, so they share one copy.
			if !c.asksAs(ownFrom) || c.Check != ownFrom.Check {
				own, ownFrom = new(in.settingsOf(c)), c
			}
			m.Settings = own
		}
		w.Members = append(w.Members, m)
	}
	allowed := in.accessOf(candidates)
	w.Routes = allowed.restrict(slices.Concat(w.Routes, in.closedForBadValues(candidates, w)))
	if allowed.Closed != nil {
		in.noRoute(allowed.Closed.Code, allowed.Closed.Text)
	}
	in.warnOfDeadEnds(allowed)
	in.agreeOnCheck(w)
	in.levelWeights(w)
	w.sortMembers()
	if len(w.Members) > convention.MaxSlots {
		in.fail(problem.TooLarge, "only %d of its %d instances fit in a backend", convention.MaxSlots, len(w.Members))
		w.Members = w.Members[:convention.MaxSlots]
	}
	return w
}

// settings returns a Wanted without members. Its settings come from the leader, which is the first candidate. Its routes come
// from every candidate with the leader's role, so that an old domain works until its last instance goes.
func (in *interpretation) settings(candidates []*candidate) *Wanted {
	leader := candidates[0]
	w := &Wanted{Settings: in.settingsOf(leader), Link: leader.tags.Link, Growth: in.policy.growth, Since: leader.since()}
	w.Growth.Base = cmp.Or(leader.tags.Slots, w.Growth.Base)
	isTCP := leader.tags.Mode == plan.ModeTCP || len(leader.tags.SNI) > 0
	var last *candidate
	for _, c := range candidates {
		if c.badValue != nil || c.role != leader.role || c.asksAs(last) {
			continue
		}
		last = c
		routes := c.routes()
		if c != leader && !c.instance.Stranded {
			if keys := in.disagreements(leader.raw, c.raw); len(keys) > 0 {
				in.warn(problem.TagsDisagree, "its instances disagree on %s: the newest job version decides, and all routes stay", strings.Join(keys, ", "))
			}
		}
		for _, rule := range routes {
			if rule.TCP == isTCP && !w.asksFor(keyOf(rule)) && len(w.Routes) < 2*options.MaxRoutes {
				w.Routes = append(w.Routes, rule)
				w.Since = min(w.Since, c.since())
			}
		}
	}
	if len(w.Routes) == 0 && !isTCP && !in.site.HasTCPPort && leader.badValue == nil {
		w.Routes = in.defaultRoutes(in.accessOf(candidates).entrypoints)
		for i := range w.Routes {
			w.Routes[i].When = leader.tags.When
		}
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
	carried := t.Carried.WithFlag(options.Grows, grows).With(options.Undo, in.site.Undo).WithFlag(options.GuardsPaths, in.site.GuardsPaths)
	if err := in.site.Edge.CheckScript(); err != nil && carried.Has(options.Hold) {
		in.warn(problem.IgnoredTag, "its requests don't wait: hold needs our Lua script, which does not work %v", err)
		carried = carried.With(options.Hold, "")
	}
	s.Options = string(carried.WithFlag(options.AllBackups, in.policy.preferredDatacenter != ""))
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

// needsOnlyPlainServers reports whether a backend's servers need no option apart from the health check, neither from the
// backend's settings nor from its defaults section.
func (s Site) needsOnlyPlainServers(settings plan.Settings) bool {
	inheritsNothing := s.Link == plan.Link{} && s.ServerWords == "" && !s.Unprobed && !s.FixedSlots && !s.DynamicCookie
	return inheritsNothing && settings.Balance != staticBalance && settings.MaxConn == 0 && settings.Cookie == "" &&
		!options.Carried(settings.Options).Has(options.SlowStart)
}

// staticBalance is the algorithm under which HAProxy accepts neither new servers nor new weights at run time.
const staticBalance plan.Balance = "static-rr"

// levelWeights gives all members the default weight under static-rr, where HAProxy can't change a weight at run time.
// Members that ask for no traffic are removed.
func (in *interpretation) levelWeights(w *Wanted) {
	if w.Settings.Balance != staticBalance {
		return
	}
	for i := range w.Members {
		if m := &w.Members[i]; m.Weight != options.DefaultWeight || m.Canary {
			in.warn(problem.IgnoredTag, "balance static-rr ignores weight and canary, except that 0 leaves an instance out: use roundrobin")
		}
	}
	w.Members = slices.DeleteFunc(w.Members, func(m Member) bool { return m.Weight == 0 || m.Canary && w.CanaryPercent == 0 })
	for i := range w.Members {
		w.Members[i].Weight, w.Members[i].Canary = options.DefaultWeight, false
	}
}

// disagreements returns the keys whose values differ between a and b, among the keys that apply to routes or to a whole
// backend.
func (in *interpretation) disagreements(a, b options.Raw) []string {
	return slices.DeleteFunc(in.policy.tags.Keys(options.Route, options.Backend), func(key string) bool { return slices.Equal(a[key], b[key]) })
}

// agreeOnCheck picks the one check that HAProxy makes for the whole backend. If the members ask for different checks, one
// member's check could fail on another member, so HAProxy only tests that it can connect.
func (in *interpretation) agreeOnCheck(w *Wanted) {
	first := w.Members[0].Check
	w.Settings.Check = first
	if first.OwnHost != "" && slices.ContainsFunc(w.Members, func(m Member) bool { return m.Check.OwnHost == plan.AnyAddress }) {
		w.Settings.Check.OwnHost = plan.AnyAddress
	}
	if slices.ContainsFunc(w.Members, func(m Member) bool { return !SameTest(m.Check, first) && !m.Stranded() }) {
		w.Settings.Check = tcpCheck()
		in.warn(problem.ChecksDisagree, "its instances have different checks: until they agree, HAProxy checks TCP, and the daemon makes the rest")
	}
}

// keepUnresolved copies into next the members of last whose host names have not resolved yet. After a restart it is not known
// which slot came from which name. Any stored member that next lacks may then be kept, up to one for each unresolved instance.
// It also keeps the stored members that may be in Consul, until Consul has been read.
func (in *interpretation) keepUnresolved(next, last *Wanted, candidates []*candidate) {
	next.routesBeforeUnread = nil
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
		mayBeUnresolved := len(kept) < len(unresolved) && (m.Instance == nil || unresolved[m.Instance.ID] == m.Instance.Address)
		mayBeInConsul := in.service.Incomplete && (m.Instance == nil || m.Instance.Consul.IsRegistered)
		if (mayBeUnresolved || mayBeInConsul) && next.Member(m.Address) == nil && in.policy.allows(m.Address.Addr()) {
			kept = append(kept, m)
		}
	}
	if len(kept) > 0 {
		next.Members = append(next.Members, kept...)
		next.sortMembers()
	}
	if len(kept) > 0 && in.service.Incomplete {
		// Each result is made from the same routes, so that a mistake in the tags leaves no trace once it is corrected.
		next.routesBeforeUnread = last.routesBeforeUnread
		if next.routesBeforeUnread == nil {
			next.routesBeforeUnread = last.Routes
		}
		next.Routes = routesWhileUnread(next.Routes, in.accessOf(candidates).restrict(next.routesBeforeUnread))
	}
}
