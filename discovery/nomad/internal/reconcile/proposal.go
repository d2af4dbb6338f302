package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// retention is how long an empty backend stays before a reload may take it.
const retention = time.Hour

// change is one structural change, to a backend or a frontend, that HAProxy may accept or refuse.
type change struct {
	name string
	// reason is empty for a change that is only made since a reload happens anyway.
	reason slots.Reason
	// required changes add a backend without which the operator's file does not load.
	required bool

	entry *entry
	shape slots.Shape
	// backend is nil, and so is frontend, in a removal.
	backend  *plan.Backend
	frontend *plan.Frontend
}

// proposal is the structure as it is, and the changes to make.
type proposal struct {
	base    plan.Config
	changes []*change
}

func hasReason(changes []*change) bool {
	return slices.ContainsFunc(changes, func(c *change) bool { return c.reason != "" })
}

// propose gathers the changes for the next reload.
func (r *reloader) propose(now time.Time) proposal {
	p := proposal{base: plan.Config{Frontends: r.stored, Backends: r.registry.backends()}}
	names := make(map[string]bool, len(p.base.Backends))
	for _, backend := range p.base.Backends {
		names[backend.Name] = true
	}
	checks, cramped := 0, false
	shapes := r.registry.ledger.allot(r.registry.entries(), func(e *entry) bool {
		return r.mayReshape(r.registry, e, now) && (e.pool.Needs() != "" || e.pool.Backend() != nil)
	}, r.registry.surroundings.CheckLimit)
	var wishes []*change
	for e := range r.registry.entries() {
		checks, cramped = checks+e.pool.Usage().Checks, cramped || e.pool.Cramped()
		if r.expired(e, now) {
			wishes = append(wishes, &change{name: e.name(), reason: e.pool.Needs(), entry: e})
		} else if shape, mayReshape := shapes[e]; mayReshape {
			if reason := e.pool.Needs(); reason != "" || !shape.Equal(e.pool.Current()) || r.awaitsDescriptors(e) {
				wishes = append(wishes, &change{name: e.name(), reason: reason, entry: e, shape: shape})
			}
		}
	}
	// Room goes first to what frees some, then to existing backends, then to the oldest newcomers.
	slices.SortFunc(wishes, func(a, b *change) int {
		return cmp.Or(cmp.Compare(rankOf(a), rankOf(b)), cmp.Compare(a.entry.wanted().Since, b.entry.wanted().Since),
			cmp.Compare(a.name, b.name), cmp.Compare(a.entry.service.key.Namespace, b.entry.service.key.Namespace),
			cmp.Compare(a.entry.service.key.sourceID, b.entry.service.key.sourceID))
	})

	newNames := map[*entry]string{}
	for _, c := range wishes {
		if reason := r.obstacle(c, checks, c.cost()); reason != "" {
			r.refuse(c, reason, now)
			continue
		}
		if checks += c.cost(); cramped && c.reason == "" && c.cost() < 0 {
			// An instance needs the descriptors that these spare slots reserve.
			c.reason = slots.FewerSlots
		}
		if e := c.entry; e.pool.Backend() == nil {
			c.name = r.registry.freeName(e, func(name string) bool { return names[name] })
			names[c.name], newNames[e], c.required = true, c.name, r.registry.surroundings.Referenced[c.name]
		}
		if c.shape.Links != nil {
			c.backend = c.entry.pool.Reshaped(c.name, c.entry.owner(), c.shape, now)
		}
		p.changes = append(p.changes, c)
	}
	p.changes = append(p.changes, r.frontendChanges(newNames, now)...)
	return p
}

// cost is how many more file descriptors a change of a backend reserves.
func (c *change) cost() int { return c.shape.Usage().Checks - c.entry.pool.Usage().Checks }

func rankOf(c *change) int {
	switch c.reason {
	case "":
		return 0
	case slots.NewBackend:
		return 2
	}
	return 1
}

func (r *reloader) expired(e *entry, now time.Time) bool {
	backend := e.pool.Backend()
	return backend != nil && len(e.wanted().Members) == 0 && now.Sub(e.emptySince) > retention && !r.refusals[e].retryAt.After(now) &&
		!r.registry.surroundings.Referenced[backend.Name] &&
		!slices.ContainsFunc(r.stored, func(f plan.Frontend) bool { return f.Backend == backend.Name })
}

// obstacle foresees a refusal that `haproxy -c` would miss or be slow to trace.
func (r *reloader) obstacle(c *change, checks, cost int) string {
	limit, defaults := r.registry.surroundings.CheckLimit, c.shape.Settings.Defaults
	if _, exists := r.registry.surroundings.Modes[defaults]; !exists && defaults != "" && r.registry.surroundings.Modes != nil {
		return fmt.Sprintf("HAProxy's configuration has no defaults section named %q", defaults)
	}
	if limit != nil && cost > 0 && checks+cost > *limit {
		return fmt.Sprintf("its checked slots would take HAProxy past its file descriptor limit, which has room for %d: raise the limit, or lower maxconn", *limit)
	}
	return ""
}

func (r *reloader) frontendChanges(newNames map[*entry]string, now time.Time) (changes []*change) {
	r.frontendsStale = false
	wanted := r.registry.wantedFrontends(r.stored, func(e *entry) string {
		if backend := e.pool.Backend(); backend != nil {
			return backend.Name
		}
		return newNames[e]
	})
	// unsettled holds the frontends that are not as wanted, and kept those that may stay as stored.
	unsettled, kept := map[string]bool{}, map[string]bool{}
	for _, frontend := range wanted {
		c := &change{name: frontend.Name, reason: slots.ChangedFrontend, frontend: &frontend}
		isStored := slices.ContainsFunc(r.stored, func(f plan.Frontend) bool { return f.Name == c.name })
		if c.name == convention.RelayFrontend && !isStored && !r.registry.surroundings.RelaysByHand {
			// It is of use only with the frontend that needs it.
			c.reason = ""
		}
		overlap := r.registry.overlap(frontend)
		kept[c.name], unsettled[c.name] = true, overlap != "" || !slices.Contains(r.stored, frontend)
		switch {
		case !unsettled[c.name] || r.frontendRefusals[c.name].retryAt.After(now):
		case overlap != "":
			r.refuse(c, overlap, now)
		case c.name == convention.RelayFrontend:
			// The others name it, so validating must come to it first.
			changes = slices.Insert(changes, 0, c)
		default:
			changes = append(changes, c)
		}
	}
	for _, stored := range r.stored {
		replaced := slices.ContainsFunc(changes, func(c *change) bool { return c.name == stored.Name })
		if !replaced && (!kept[stored.Name] || r.registry.overlap(stored) != "") {
			changes = append(changes, &change{name: stored.Name, reason: slots.ChangedFrontend})
		}
	}
	for name := range r.frontendRefusals {
		if !unsettled[name] {
			r.acceptFrontend(name)
		}
	}
	return changes
}

// with gives the base with some of the changes made.
func (p proposal) with(changes []*change) plan.Config {
	replaced := map[string]bool{}
	var config plan.Config
	for _, c := range changes {
		replaced[c.name] = true
		if c.backend != nil {
			config.Backends = append(config.Backends, c.backend)
		}
	}
	for _, backend := range p.base.Backends {
		if !replaced[backend.Name] {
			config.Backends = append(config.Backends, backend)
		}
	}
	config.Frontends = frontendsWith(p.base.Frontends, changes, config.Backends)
	return sorted(config)
}

// frontendsWith makes the frontend changes, but for those that lead to no backend.
func frontendsWith(base []plan.Frontend, changes []*change, backends []*plan.Backend) []plan.Frontend {
	frontends := slices.Clone(base)
	for _, c := range changes {
		leadsNowhere := c.frontend != nil && c.frontend.Backend != "" &&
			!slices.ContainsFunc(backends, func(b *plan.Backend) bool { return b.Name == c.frontend.Backend })
		if c.entry != nil || leadsNowhere {
			continue
		}
		frontends = slices.DeleteFunc(frontends, func(f plan.Frontend) bool { return f.Name == c.name })
		if c.frontend != nil {
			frontends = append(frontends, *c.frontend)
		}
	}
	return sortedFrontends(frontends)
}

func (c *change) describe() string {
	switch {
	case c.backend == nil:
		return "removed the backend, which was empty for an hour"
	case c.reason == "":
		return fmt.Sprintf("tidied the spare slots: %d slots", len(c.backend.Slots))
	}
	return fmt.Sprintf("%s: %d slots, check %s", c.reason, len(c.backend.Slots), c.backend.Settings.Check)
}

// summarize gives a reload's first reason, and all of them in a line. otherwise is the reason if no change has one.
func summarize(changes []*change, otherwise slots.Reason) (slots.Reason, string) {
	const shown = 3
	reasoned := slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return c.reason == "" })
	if len(reasoned) == 0 {
		// The need may have passed while the reload was under way.
		otherwise = cmp.Or(otherwise, slots.NotLoaded)
		return otherwise, string(otherwise)
	}
	var parts []string
	for _, c := range reasoned[:min(len(reasoned), shown)] {
		parts = append(parts, fmt.Sprintf("%s (%s)", c.reason, c.name))
	}
	if len(reasoned) > shown {
		parts = append(parts, fmt.Sprintf("and %d more", len(reasoned)-shown))
	}
	return reasoned[0].reason, strings.Join(parts, ", ")
}
