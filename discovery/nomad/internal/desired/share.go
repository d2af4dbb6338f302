package desired

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Several jobs, groups and ports may register the same service name, and a route must lead only to the instances that ask for
// it. So the routes are grouped by the set of origins that ask for them. The instances of each such set form a "share", and
// each share gets its own backend.

// origin says where an instance comes from: one service block of one job, across all versions of the job. For an instance that
// Traefik's tags route, it is the Traefik service instead.
type origin struct{ job, group, block string }

func originOf(instance *catalog.Instance) origin {
	// The part of a registration's id that follows the allocation's id names the task or group, and the port.
	_, block, found := strings.Cut(instance.ID, instance.AllocID)
	if !found {
		block = instance.ID
	}
	o := origin{job: instance.JobID, block: block}
	if allocation := instance.Allocation; allocation != nil {
		o.group = allocation.TaskGroup
	}
	return o
}

// keyOf returns a key for the requests that a rule matches. The routes map may store a rule without a priority as two entries,
// a prefix and an exact path. Both get the same key here.
func keyOf(rule route.Rule) route.Key {
	if !rule.Ranked {
		rule.Match = plan.MatchSegments
	}
	return rule.Key
}

// share is the instances of one backend.
type share struct {
	candidates []*candidate
	// keys are the routes that these instances ask for and no others do. Nil stands for all routes that they ask for.
	keys []route.Key
	// name is the backend's Variant.Name. It is valid once named is true.
	name  string
	named bool
}

// backends returns a backend for each share of the candidates. Each previous backend that has no share now is returned too,
// without members.
func (in *interpretation) backends(candidates []*candidate, last []*Wanted, canary bool) (all []*Wanted) {
	shares, unrouted := in.share(in.admissible(candidates), last)
	isLoaded := func(w *Wanted) bool { return in.site.IsLoaded == nil || in.site.IsLoaded(w.Variant) }
	shares = nameShares(shares, last, unrouted, isLoaded)
	for _, s := range shares {
		before := variantNamed(last, s.name)
		w := in.backend(s.candidates, before)
		w.Variant = Variant{Canary: canary, Name: s.name}
		if s.keys != nil {
			w.Routes = slices.DeleteFunc(slices.Clone(w.Routes), func(r route.Rule) bool { return !slices.Contains(s.keys, keyOf(r)) })
		}
		in.keepUnresolved(w, before, s.candidates)
		all = append(all, w)
	}
	live := all
	for _, before := range last {
		if variantNamed(live, before.Variant.Name) != nil {
			continue
		}
		w := before.Emptied()
		// An empty backend keeps its routes and answers 503, unless a route or one of its instances has moved to another backend.
		moved := slices.ContainsFunc(candidates, func(c *candidate) bool { return before.Member(c.address()) != nil })
		w.Routes = slices.DeleteFunc(slices.Clone(w.Routes), func(r route.Rule) bool {
			return moved || slices.ContainsFunc(live, func(other *Wanted) bool { return other.asksFor(keyOf(r)) })
		})
		in.keepUnresolved(w, before, nil)
		all = append(all, w)
	}
	return all
}

func (w *Wanted) asksFor(at route.Key) bool {
	return slices.ContainsFunc(w.Routes, func(r route.Rule) bool { return keyOf(r) == at })
}

func variantNamed(all []*Wanted, name string) *Wanted {
	if at := slices.IndexFunc(all, func(w *Wanted) bool { return w.Variant.Name == name }); at >= 0 {
		return all[at]
	}
	return nil
}

// share divides the candidates into shares, by the routes that they ask for. unrouted holds the candidates of jobs that ask for
// no route at all.
func (in *interpretation) share(candidates []*candidate, last []*Wanted) (shares []*share, unrouted []*candidate) {
	groups := byOrigin(candidates)
	if len(groups) == 1 && len(last) <= 1 && !in.jobRoutesElsewhere(candidates[0]) {
		return []*share{{candidates: candidates}}, nil
	}
	// askers holds, for each key, the indexes in groups of the origins that ask for it.
	askers, routingJobs, asks := map[route.Key][]int{}, map[string]bool{}, make([]bool, len(groups))
	var keys []route.Key
	for i, group := range groups {
		if i == 0 || !askAlike(group, groups[i-1]) {
			keys = in.keysAskedFor(withTwins(group, candidates), last)
		}
		for _, at := range keys {
			askers[at] = append(askers[at], i)
			routingJobs[group[0].origin.job] = true
			asks[i] = true
		}
	}
	byAskers := map[string]*share{}
	for _, at := range slices.SortedFunc(maps.Keys(askers), route.Key.Compare) {
		key := fmt.Sprint(askers[at])
		if byAskers[key] == nil {
			byAskers[key] = &share{candidates: slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool {
				_, asksForIt := slices.BinarySearch(askers[at], c.group)
				return !asksForIt
			})}
			shares = append(shares, byAskers[key])
		}
		byAskers[key].keys = append(byAskers[key].keys, at)
	}
	for _, c := range candidates {
		switch o := c.origin; {
		case asks[c.group]:
		case c.badValue != nil && c.raw.AsksForRoutes() && len(shares) > 0:
			in.leaveOut(c.instance, c.instance.AllocID, "it asks for routes of its own, but one of its tags has a bad value", false)
		case routingJobs[o.job] || in.jobRoutesElsewhere(c):
			in.leaveOut(c.instance, c.instance.AllocID, "its job routes this name to another group or port, and this one asks for no route", true)
		default:
			unrouted = append(unrouted, c)
		}
	}
	return in.bounded(shares), unrouted
}

// byOrigin groups the candidates by origin, keeping their order. It sets each candidate's group to the index of its group.
func byOrigin(candidates []*candidate) (groups [][]*candidate) {
	numbers := make(map[origin]int, len(candidates))
	for _, c := range candidates {
		number, known := numbers[c.origin]
		if !known {
			number = len(groups)
			groups = append(groups, nil)
			numbers[c.origin] = number
		}
		c.group = number
		groups[number] = append(groups[number], c)
	}
	return groups
}

// askAlike reports whether two origins are sure to ask for the same routes.
func askAlike(a, b []*candidate) bool {
	differs := func(c *candidate) bool { return !c.asksAs(a[0]) || c.badValue != nil || c.instance.SpecInDoubt }
	return !slices.ContainsFunc(a, differs) && !slices.ContainsFunc(b, differs)
}

// maxShares bounds the backends of one service.
const maxShares = 64

func (in *interpretation) bounded(shares []*share) []*share {
	since := func(s *share) uint64 {
		return slices.MinFunc(s.candidates, func(a, b *candidate) int { return cmp.Compare(a.since(), b.since()) }).since()
	}
	slices.SortStableFunc(shares, func(a, b *share) int { return cmp.Compare(since(a), since(b)) })
	if len(shares) > maxShares {
		in.fail(problem.TooLarge, "its jobs, groups and ports ask for more than %d different sets of routes, and the newest get none", maxShares)
	}
	return shares[:min(len(shares), maxShares)]
}

// jobRoutesElsewhere reports whether a candidate asks for no route, while another block with the same service name in its job
// does. That other block counts even while it has no instance.
func (in *interpretation) jobRoutesElsewhere(c *candidate) bool {
	spec := c.instance.Spec
	return spec != nil && c.routed == nil && !c.raw.AsksForRoutes() && c.role == stable && slices.ContainsFunc(spec.Namesakes, func(other *catalog.Spec) bool {
		return other != spec && options.Overlay(in.policy.tags.CollectMeta(other.Meta), in.policy.tags.Collect(other.Tags)).AsksForRoutes()
	})
}

// withTwins returns own, the candidates of one origin. If their tags have a bad value, it adds the candidates of the same job
// that have exactly the same tags.
func withTwins(own, all []*candidate) []*candidate {
	first := own[0]
	if first.badValue == nil {
		return own
	}
	return append(slices.Clone(own), slices.DeleteFunc(slices.Clone(all), func(c *candidate) bool {
		return c.instance.JobID != first.instance.JobID || !maps.EqualFunc(c.raw, first.raw, slices.Equal)
	})...)
}

// keysAskedFor returns the keys of the routes that one origin's instances ask for. An instance whose tags can't be trusted
// keeps the routes of its previous backend.
func (in *interpretation) keysAskedFor(candidates []*candidate, last []*Wanted) (keys []route.Key) {
	seen, allowed := map[route.Key]bool{}, in.accessOf(candidates)
	var trusted *candidate
	for _, c := range candidates {
		var routes []route.Rule
		switch {
		case c.asksAs(trusted) && !c.instance.SpecInDoubt:
		case c.routed != nil && c == candidates[0]:
			routes = c.routed.Routes
		case c.role != candidates[0].role:
		case c.routed != nil:
		case c.badValue == nil && !c.instance.SpecInDoubt:
			routes, trusted = c.routes(), c
		default:
			for _, before := range last {
				if before.Member(c.address()) != nil || slices.Contains(before.origins, c.origin) {
					routes = append(routes, before.Routes...)
				}
			}
			if routes == nil && (c.badValue == nil || !allowed.IsOpen()) {
				routes = c.routes()
			}
		}
		if len(routes) == 0 && allowed.entrypoints != nil && c == candidates[0] {
			// The origin names entrypoints, so it must not join a backend that is on others. The empty rule gives it a key even if its
			// entrypoints have no default host.
			routes = append(in.defaultRoutes(allowed.entrypoints), route.Rule{})
		}
		for _, rule := range allowed.restrict(routes) {
			if at := keyOf(rule); !seen[at] {
				seen[at] = true
				keys = append(keys, at)
			}
		}
	}
	return keys
}

// nameShares gives each share the name of the previous backend that had its routes. Failing that, it takes the name of a
// backend that had its origins, and failing that a new name. The unrouted candidates join the main backend, whose name is "".
func nameShares(shares []*share, last []*Wanted, unrouted []*candidate, isLoaded func(*Wanted) bool) []*share {
	taken := map[string]bool{}
	last = slices.SortedFunc(slices.Values(last), func(a, b *Wanted) int { return cmp.Compare(a.Variant.Name, b.Variant.Name) })
	keepsRoute := func(s *share, w *Wanted) bool { return slices.ContainsFunc(s.keys, w.asksFor) }
	criteria := []func(*share, *Wanted) bool{
		// The best fit is a backend that already has all of the share's instances. It can go on serving its other routes until they
		// have moved.
		func(s *share, w *Wanted) bool {
			return keepsRoute(s, w) && !slices.ContainsFunc(s.candidates, func(c *candidate) bool { return w.Member(c.address()) == nil })
		},
		keepsRoute,
		func(s *share, w *Wanted) bool {
			return slices.ContainsFunc(s.candidates, func(c *candidate) bool { return slices.Contains(w.origins, c.origin) })
		},
	}
	// Match the backends that HAProxy has loaded first. If a share took a backend that is only planned, its routes would lead
	// to an emptied backend until the reload.
	for _, loaded := range []bool{true, false} {
		for _, fits := range criteria {
			for _, before := range last {
				for _, s := range shares {
					if name := before.Variant.Name; !s.named && !taken[name] && isLoaded(before) == loaded && fits(s, before) {
						s.name, s.named, taken[name] = name, true, true
					}
				}
			}
		}
	}
	for _, s := range shares {
		for n := 1; !s.named; n++ {
			if taken[""] {
				s.name = strings.TrimSuffix(fmt.Sprintf("%s.%d", strings.ReplaceAll(cmp.Or(s.keys[0].Host, s.keys[0].Entrypoint, "other"), "*", "_"), n), ".1")
			}
			s.named = !taken[s.name] && (s.name == "" || variantNamed(last, s.name) == nil)
		}
		taken[s.name] = true
	}
	if len(unrouted) == 0 {
		return shares
	}
	at := slices.IndexFunc(shares, func(s *share) bool { return s.name == "" })
	if at < 0 {
		return append(shares, &share{candidates: unrouted})
	}
	shares[at].candidates = slices.SortedFunc(slices.Values(slices.Concat(shares[at].candidates, unrouted)), byPrecedence)
	return shares
}
