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
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// retention is how long a backend without instances is kept before a reload may remove it.
const retention = time.Hour

// change is one structural change, to a backend or a frontend, that HAProxy may accept or refuse.
type change struct {
	name string
	// reason is empty for a change that is only made since a reload happens anyway.
	reason slots.Reason
	// required marks the addition of a backend that the operator's file refers to, and can't be loaded without.
	required bool

	entry *entry
	shape slots.Shape
	lists []plan.List
	// backend and frontend hold the new section. Both are nil if the change removes a section.
	backend  *plan.Backend
	frontend *plan.Frontend
}

// reshaped returns the backend that a change loads, with its slots filled with the present members.
func (c *change) reshaped(now time.Time) *plan.Backend {
	backend := *c.entry.pool.Reshaped(c.name, c.entry.owner(), c.shape, now)
	backend.Lists = c.lists
	return &backend
}

// cost returns how many more file descriptors the backend reserves after the change. It is negative if the change frees some.
func (c *change) cost() int { return c.shape.Usage().Checks - c.entry.pool.Usage().Checks }

// proposal is a possible reload: the present config, and the changes to make to it.
type proposal struct {
	base    plan.Config
	changes []*change
}

func hasReason(changes []*change) bool {
	return slices.ContainsFunc(changes, func(c *change) bool { return c.reason != "" })
}

// listsInUse holds the lists of policies that the routes map names.
type listsInUse struct {
	// inFrontends is by version, and inBackends by backend and version.
	inFrontends map[string]bool
	inBackends  map[[2]string]bool
}

func listsOf(table route.Table) listsInUse {
	used := listsInUse{map[string]bool{}, map[[2]string]bool{}}
	for i := range table {
		if e := &table[i]; e.Lists != (route.Lists{}) {
			used.inFrontends[e.Lists.Frontend] = true
			used.inBackends[[2]string{e.Backend, e.Lists.Backend}] = true
		}
	}
	return used
}

// listsFor returns the lists of policies that an entry's backend should have after a reload into a shape: those that its wanted
// routes need, and older ones that are still in use.
func (used listsInUse) listsFor(e *entry, shape slots.Shape) []plan.List {
	if shape.Settings.Mode != plan.ModeHTTP {
		return nil
	}
	backend := e.pool.Backend()
	if backend == nil {
		return e.routes.neededLists()
	}
	return listsToLoad(e.routes.neededLists(), backend.Lists, func(version string) bool {
		// Look at the active route entries too: one is missing from the map while another backend has won its route.
		isActive := slices.ContainsFunc(e.routes.active, func(active route.Entry) bool { return active.Lists.Backend == version })
		return isActive || used.inBackends[[2]string{backend.Name, version}]
	})
}

// propose gathers the changes for the next reload.
func (r *reloader) propose(now time.Time) proposal {
	p := proposal{base: plan.Config{Frontends: r.stored, Backends: r.wishes.backends()}}
	around, used := r.wishes.around(), listsOf(r.listener.table())
	names := make(map[string]bool, len(p.base.Backends))
	for _, backend := range p.base.Backends {
		names[backend.Name] = true
	}
	checks, lacksDescriptors := 0, false
	for e := range r.wishes.entries() {
		checks += e.pool.Usage().Checks
		lacksDescriptors = lacksDescriptors || e.pool.Cramped()
	}
	newNames := map[*entry]string{}
	for _, c := range r.backendChanges(used, now) {
		if reason := obstacle(c, checks, around); reason != "" {
			r.refuse(c, reason, now)
			continue
		}
		checks += c.cost()
		if lacksDescriptors && c.reason == "" && c.cost() < 0 {
			// An instance waits for a file descriptor, and dropping these spare slots frees some. That is worth a reload.
			c.reason = slots.FewerSlots
		}
		if e := c.entry; e.pool.Backend() == nil {
			c.name = r.wishes.freeName(e, func(name string) bool { return names[name] })
			names[c.name] = true
			newNames[e] = c.name
			c.required = around.Referenced[c.name]
		}
		if c.shape.Links != nil {
			c.backend = c.reshaped(now)
		}
		p.changes = append(p.changes, c)
	}
	p.changes = append(p.changes, r.frontendChanges(newNames, used, now)...)
	return p
}

// backendChanges returns the wanted changes to backends, in the order in which they get file descriptors.
func (r *reloader) backendChanges(used listsInUse, now time.Time) (changes []*change) {
	mayReshape := func(e *entry) bool { return r.mayReshape(e, now) && (e.needs() != "" || e.pool.Backend() != nil) }
	shapes := r.ledger.allot(r.wishes.entries(), mayReshape, r.wishes.around().CheckLimit)
	for e := range r.wishes.entries() {
		if r.expired(e, now) {
			changes = append(changes, &change{name: e.name(), reason: e.needs(), entry: e})
			continue
		}
		shape, has := shapes[e]
		if !has {
			continue
		}
		c := &change{name: e.name(), reason: e.needs(), entry: e, shape: shape, lists: used.listsFor(e, shape)}
		if c.reason != "" || !shape.Equal(e.pool.Current()) || !slices.Equal(c.lists, e.pool.Backend().Lists) || r.awaitsDescriptors(e) {
			changes = append(changes, c)
		}
	}
	slices.SortFunc(changes, func(a, b *change) int {
		return cmp.Or(cmp.Compare(rankOf(a), rankOf(b)), cmp.Compare(a.entry.wanted().Since, b.entry.wanted().Since),
			cmp.Compare(a.name, b.name), cmp.Compare(a.entry.service.key.Namespace, b.entry.service.key.Namespace),
			cmp.Compare(a.entry.service.key.sourceID, b.entry.service.key.sourceID))
	})
	return changes
}

// rankOf puts first the changes that may free descriptors, then those of existing backends, and new backends last.
func rankOf(c *change) int {
	switch c.reason {
	case "":
		return 0
	case slots.NewBackend:
		return 2
	}
	return 1
}

// expired reports whether a backend may be removed: it has had no instance for longer than retention, and nothing refers to it.
func (r *reloader) expired(e *entry, now time.Time) bool {
	backend := e.pool.Backend()
	if backend == nil || len(e.wanted().Members) > 0 || now.Sub(e.emptySince) <= retention || r.refusals[e].retryAt.After(now) {
		return false
	}
	if options.Carried(backend.Settings.Options).Has(options.Hold) && len(e.wanted().Routes) > 0 && r.wishes.heardFrom(e.service) {
		// With the tag hold, the requests that wait in this backend are the signal to start its job, so the backend must stay.
		return false
	}
	return !r.wishes.isNamed(e) && !slices.ContainsFunc(r.stored, func(f plan.Frontend) bool { return f.Backend == backend.Name })
}

// obstacle says why a change must be refused, or returns "". It finds faults that `haproxy -c` would miss, or that would
// take many runs of it to trace. checks is how many checked slots there are without the change.
func obstacle(c *change, checks int, around plan.Surroundings) string {
	defaults := c.shape.Settings.Defaults
	if _, exists := around.Modes[defaults]; !exists && defaults != "" && around.Modes != nil {
		return fmt.Sprintf("HAProxy's configuration has no defaults section named %q", defaults)
	}
	if limit := around.CheckLimit; limit != nil && c.cost() > 0 && checks+c.cost() > *limit {
		return fmt.Sprintf("its checked slots would take HAProxy past its file descriptor limit, which has room for %d: raise the limit, or lower maxconn", *limit)
	}
	return ""
}

func (r *reloader) storedFrontend(name string) (stored plan.Frontend, exists bool) {
	if at := slices.IndexFunc(r.stored, func(f plan.Frontend) bool { return f.Name == name }); at >= 0 {
		return r.stored[at], true
	}
	return stored, false
}

func (r *reloader) frontendChanges(newNames map[*entry]string, used listsInUse, now time.Time) (changes []*change) {
	r.frontendsStale = false
	around := r.wishes.around()
	wanted := r.wishes.wantedFrontends(r.stored, func(e *entry) string {
		if backend := e.pool.Backend(); backend != nil {
			return backend.Name
		}
		return newNames[e]
	})
	// isWanted holds the names of the wanted frontends. unsettled marks those that differ from the stored frontend, or overlap
	// a listener of the operator's.
	isWanted, unsettled := map[string]bool{}, map[string]bool{}
	for _, frontend := range wanted {
		stored, isStored := r.storedFrontend(frontend.Name)
		c := &change{name: frontend.Name, reason: slots.ChangedFrontend, frontend: &frontend}
		// Two changes are not worth a reload of their own: adding the relay when no frontend of the operator's uses it, and a
		// change in nothing but retired lists.
		if c.name == convention.RelayFrontend && !isStored && !around.RelaysByHand || edge.WithoutRetired(stored) == edge.WithoutRetired(frontend) {
			c.reason = ""
		}
		frontend = edge.WithLists(frontend, listsToLoad(edge.ListsOf(frontend), edge.ListsOf(stored), func(version string) bool { return used.inFrontends[version] }))
		overlaps := overlap(frontend, around.Listeners)
		isWanted[c.name] = true
		unsettled[c.name] = overlaps != "" || edge.WithoutRetired(frontend) != edge.WithoutRetired(stored)
		switch {
		case overlaps == "" && frontend == stored:
		case unsettled[c.name] && r.frontendRefusals[c.name].retryAt.After(now):
		case overlaps != "":
			r.refuse(c, overlaps, now)
		case c.name == convention.RelayFrontend:
			// The other frontends refer to the relay, so it must be validated first.
			changes = slices.Insert(changes, 0, c)
		default:
			changes = append(changes, c)
		}
	}
	for _, stored := range r.stored {
		replaced := slices.ContainsFunc(changes, func(c *change) bool { return c.name == stored.Name })
		if !replaced && (!isWanted[stored.Name] || overlap(stored, around.Listeners) != "") {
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

// with returns the base config with the given changes applied, sorted.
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

// frontendsWith returns base with the frontend changes made. It skips a frontend whose backend is not in backends.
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
		return fmt.Sprintf("updated along with a reload that was due anyway: %d slots", len(c.backend.Slots))
	}
	return fmt.Sprintf("%s: %d slots, check %s", c.reason, len(c.backend.Slots), c.backend.Settings.Check)
}

// summarize returns a reload's first reason, and a one-line summary of its reasons. If no change has a reason, it uses
// otherwise.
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
