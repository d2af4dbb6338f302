package reconcile

import (
	"maps"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
)

// orphanGrace is how long an orphan, a service whose source is gone, keeps serving. The source may have been renamed, or may
// not be known yet, since a program that embeds the provider can add sources after Run. The grace does not end while any source
// has yet to be read, as that source may take the service over.
const orphanGrace = time.Minute

// Source is a source as the loop sees it.
type Source struct {
	Policy  *desired.Policy
	Enabled bool
}

type source struct {
	Source
	// swept is false until the first sweep ends, however it ends. Reloads wait
	// for the first sweep, so that a start needs only one.
	swept bool
	// read is false until a sweep has read every service.
	read bool
	// denied holds the namespaces of orphans that the source's token can't read.
	denied []string
	// middlewares are by namespace.
	middlewares map[string]*sharedMiddlewares
}

// sourceOf returns nil for a service whose source is gone.
func (r *registry) sourceOf(key serviceKey) *source {
	if s := r.sources[key.sourceID]; s != nil && s.Policy.SourceName == key.sourceName {
		return s
	}
	return nil
}

func (r *registry) everySource(test func(*source) bool) bool {
	for _, s := range r.sources {
		if s.Enabled && !test(s) {
			return false
		}
	}
	return true
}

func (r *registry) allSwept() bool { return r.everySource(func(s *source) bool { return s.swept }) }

func (r *registry) allRead() bool { return r.everySource(func(s *source) bool { return s.read }) }

// firstSweep reports how far the enabled sources are with their first sweep. someSwept means that at least one source has
// finished it, and allSwept that all have. heardAt is the last time that a service arrived from a source which had not finished.
func (r *registry) firstSweep() (someSwept, allSwept bool, heardAt time.Time) {
	return !r.everySource(func(s *source) bool { return !s.swept }), r.allSwept(), r.heardAt
}

// heardFrom reports whether a service's source is watched, and has had its first sweep.
func (r *registry) heardFrom(s *service) bool {
	from := r.sourceOf(s.key)
	return from != nil && from.swept && from.Enabled
}

// setSources replaces the list of sources. A source with the same Policy as before goes on undisturbed.
func (r *registry) setSources(sources []Source, now time.Time) {
	before := r.sources
	r.sources = make(map[string]*source, len(sources))
	// newByName holds the sources that are new, or have a new name.
	newByName := map[string]*source{}
	for _, s := range sources {
		id, name := s.Policy.SourceID, s.Policy.SourceName
		old := before[id]
		r.sources[id] = old
		if old == nil || old.Source != s {
			r.sources[id] = &source{Source: s}
		}
		if newByName[name] == nil && (old == nil || old.Policy.SourceName != name) {
			newByName[name] = r.sources[id]
		}
	}
	// Renaming a source in a file also changes its id, which looks like a deletion and an addition. So a source counts as
	// deleted only if no source was added at the same time.
	onlyDeleted := len(newByName) == 0
	for key, s := range r.services {
		switch successor := newByName[key.sourceName]; {
		case r.sourceOf(key) != nil:
			s.retireAt = time.Time{}
		case successor != nil:
			// The same name under a new id means the same backends.
			r.transferToSource(s, successor, now)
		case onlyDeleted && before[key.sourceID] != nil && r.sources[key.sourceID] == nil:
			r.retire(s, now)
		case key.sourceID == desired.StaticSourceID && r.ingress.isGiven():
			// The operator lists no service outside Nomad any more, and no source can take this one over.
			r.retire(s, now)
		case s.retireAt.IsZero():
			s.retireAt = now.Add(orphanGrace)
		}
	}
	r.retireAt, r.reconfigured, r.auth.stale = now, true, true
	r.listener.frontendsChanged()
	r.listener.routesChanged()
}

func (r *registry) transferToSource(s *service, successor *source, now time.Time) {
	key := s.key
	key.sourceID = successor.Policy.SourceID
	if r.services[key] != nil {
		return
	}
	delete(r.services, s.key)
	s.key, s.retireAt, r.services[key] = key, time.Time{}, s
	for _, e := range s.entries {
		e.pool.SetOwner(e.owner())
		r.listener.fileChanged(now)
	}
}

// retireOrphans empties the backends of sources that are gone.
func (r *registry) retireOrphans(now time.Time) (wake time.Time) {
	if r.retireAt.IsZero() || !r.allRead() {
		return time.Time{}
	}
	if r.retireAt.After(now) {
		return r.retireAt
	}
	r.retireAt = time.Time{}
	for _, s := range r.services {
		switch {
		case s.retireAt.IsZero() || r.hiddenFromSources(s):
		case s.retireAt.After(now):
			r.retireAt = earliest(r.retireAt, s.retireAt)
		default:
			r.retire(s, now)
		}
	}
	return r.retireAt
}

// hiddenFromSources reports whether the filters of some sources match a service, but none of those sources' tokens may read its
// namespace.
func (r *registry) hiddenFromSources(s *service) (hidden bool) {
	for _, from := range r.sources {
		if from.Enabled && from.Policy.Wants(s.key.ServiceID) {
			if !slices.Contains(from.denied, s.key.Namespace) {
				return false
			}
			hidden = true
		}
	}
	return hidden
}

func (r *registry) retire(s *service, now time.Time) {
	s.retireAt, s.latest = time.Time{}, nil
	var outcome desired.Outcome
	for _, wanted := range s.wishes() {
		outcome.Backends = append(outcome.Backends, wanted.Emptied())
	}
	r.accept(s, outcome, time.Time{}, now)
}

// known implements Loop.Known.
func (r *registry) known(policy *desired.Policy) (known catalog.Known) {
	orphaned := map[string]bool{}
	for key, s := range r.services {
		if key.sourceID == policy.SourceID && key.sourceName == policy.SourceName {
			known.Services = append(known.Services, key.ServiceID)
		} else if !s.retireAt.IsZero() && policy.Wants(key.ServiceID) {
			orphaned[key.Namespace] = true
		}
	}
	known.Namespaces = slices.Sorted(maps.Keys(orphaned))
	return known
}

func (r *registry) serviceChanged(from *source, latest *catalog.Service, noticed, now time.Time) {
	if !from.swept {
		r.heardAt = now
	}
	s := r.service(serviceKey{from.Policy.SourceID, from.Policy.SourceName, latest.ID})
	s.latest = latest
	for borrower := range from.middlewaresOf(latest.ID.Namespace).define(s, from.Policy.Middlewares(latest)) {
		r.reinterpret(borrower, noticed)
	}
	r.reinterpret(s, noticed)
}

// sourceRead records that a source has read every service. It restarts each orphan's grace, so that the backend which replaces
// the orphan has time to be loaded.
func (r *registry) sourceRead(from *source, denied []string, now time.Time) {
	r.auth.stale = r.auth.stale || !from.read
	from.read, from.denied = true, denied
	for _, s := range r.services {
		if !s.retireAt.IsZero() {
			s.retireAt = now.Add(orphanGrace)
			r.retireAt = s.retireAt
		}
	}
}
