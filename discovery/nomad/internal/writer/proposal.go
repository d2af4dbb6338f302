package writer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// retention is how long an empty backend stays before a reload may take it.
const retention = time.Hour

// change is one structural change, to a backend or a frontend, that HAProxy may accept or refuse.
type change struct {
	name string
	// reason is empty for a change that is only made since a reload happens anyway.
	reason planner.Reason
	// required changes add a backend without which the operator's file does not load.
	required bool

	entry *entry
	shape planner.Shape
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
func (w *Writer) propose(now time.Time) proposal {
	p := proposal{base: w.config(nil)}
	names := make(map[string]bool, len(p.base.Backends))
	for _, backend := range p.base.Backends {
		names[backend.Name] = true
	}
	checks := 0
	var wishes []*change
	for e := range w.entries() {
		current := e.pool.Current()
		checks += current.Checks()
		if w.expired(e, now) {
			wishes = append(wishes, &change{name: e.name(), reason: e.pool.Needs(), entry: e})
		} else if reason := e.pool.Needs(); w.mayReshape(e, now) && (reason != "" || e.pool.Backend() != nil) {
			if shape := e.pool.Ideal(); reason != "" || !shape.Equal(current) {
				wishes = append(wishes, &change{name: e.name(), reason: reason, entry: e, shape: shape})
			}
		}
	}
	// Room goes first to what frees some, then to existing backends, then to the oldest newcomers.
	cost := func(c *change) int { return c.shape.Checks() - c.entry.pool.Current().Checks() }
	slices.SortFunc(wishes, func(a, b *change) int {
		return cmp.Or(cmp.Compare(rankOf(a), rankOf(b)), cmp.Compare(a.entry.wanted().Since, b.entry.wanted().Since),
			cmp.Compare(a.name, b.name), cmp.Compare(a.entry.service.key.Namespace, b.entry.service.key.Namespace),
			cmp.Compare(a.entry.service.key.sourceID, b.entry.service.key.sourceID))
	})

	newNames := map[*entry]string{}
	for _, c := range wishes {
		if reason := w.obstacle(c, checks, cost(c)); reason != "" {
			w.refuse(c, reason, now)
			continue
		}
		checks += cost(c)
		if e := c.entry; e.pool.Backend() == nil {
			c.name = planner.BackendName(e.owner(), func(name string) bool { return names[name] || w.surroundings.Proxies[name] })
			names[c.name], newNames[e], c.required = true, c.name, w.surroundings.Referenced[c.name]
		}
		if c.shape.Links != nil {
			c.backend = c.entry.pool.Reshaped(c.name, c.entry.owner(), c.shape, now)
		}
		p.changes = append(p.changes, c)
	}
	p.changes = append(p.changes, w.frontendChanges(newNames, now)...)
	return p
}

func rankOf(c *change) int {
	switch c.reason {
	case "":
		return 0
	case planner.NewBackend:
		return 2
	}
	return 1
}

func (w *Writer) expired(e *entry, now time.Time) bool {
	backend := e.pool.Backend()
	return backend != nil && len(e.wanted().Members) == 0 && now.Sub(e.emptySince) > retention && w.due(e.refusal.retryAt, now) &&
		!w.surroundings.Referenced[backend.Name] &&
		!slices.ContainsFunc(w.store.frontends, func(f plan.Frontend) bool { return f.Backend == backend.Name })
}

// obstacle foresees a refusal that `haproxy -c` would miss or be slow to trace.
func (w *Writer) obstacle(c *change, checks, cost int) string {
	limit, defaults := w.surroundings.CheckLimit, c.shape.Settings.Defaults
	if _, exists := w.surroundings.Modes[defaults]; !exists && defaults != "" && w.surroundings.Modes != nil {
		return fmt.Sprintf("HAProxy's configuration has no defaults section named %q", defaults)
	}
	if limit != nil && cost > 0 && checks+cost > *limit {
		return fmt.Sprintf("its checked slots would take HAProxy past its file descriptor limit, which has room for %d: raise the limit, lower maxconn, or use fewer slots", *limit)
	}
	return ""
}

func (w *Writer) frontendChanges(newNames map[*entry]string, now time.Time) (changes []*change) {
	wanted := w.wantedFrontends(func(e *entry) string {
		if backend := e.pool.Backend(); backend != nil {
			return backend.Name
		}
		return newNames[e]
	})
	for i := range wanted {
		if !slices.Contains(w.store.frontends, wanted[i]) {
			changes = append(changes, &change{name: wanted[i].Name, reason: planner.ChangedFrontend, frontend: &wanted[i]})
		}
	}
	for _, stored := range w.store.frontends {
		if !slices.ContainsFunc(wanted, func(f plan.Frontend) bool { return f.Name == stored.Name }) {
			changes = append(changes, &change{name: stored.Name, reason: planner.ChangedFrontend})
		}
	}
	for name := range w.store.frontendRefusals {
		if !slices.ContainsFunc(changes, func(c *change) bool { return c.name == name }) {
			delete(w.store.frontendRefusals, name)
			w.resolve(topic(name))
		}
	}
	return slices.DeleteFunc(changes, func(c *change) bool { return w.store.frontendRefusals[c.name].retryAt.After(now) })
}

func (w *Writer) refuse(c *change, reason string, now time.Time) {
	if c.entry == nil {
		w.store.frontendRefusals[c.name] = w.store.frontendRefusals[c.name].next(reason, now)
		w.raise(topic(c.name), "frontend "+c.name+" is not written: "+reason)
		return
	}
	if c.entry.refusal.reason == "" {
		w.journal.countError()
		w.logFor(c.entry.service).Error("the backend is not changed: " + reason)
	}
	c.entry.refusal = c.entry.refusal.next(reason, now)
}

// with gives the base with some of the changes made.
func (p proposal) with(changes []*change) plan.Config {
	replaced := map[string]bool{}
	var config plan.Config
	for _, c := range changes {
		if replaced[c.name] = true; c.backend != nil {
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
		if frontends = slices.DeleteFunc(frontends, func(f plan.Frontend) bool { return f.Name == c.name }); c.frontend != nil {
			frontends = append(frontends, *c.frontend)
		}
	}
	return sortedFrontends(frontends)
}
