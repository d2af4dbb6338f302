package writer

import (
	"context"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// orphanGrace is how long backends keep serving when their source was renamed,
// or is not known at the start: a host may add its sources after Run. It lasts
// longer while a source, which may be their successor, has yet to be read.
const orphanGrace = time.Minute

// Source is a source as the writer sees it.
type Source struct {
	Policy  *planner.Policy
	Enabled bool
}

type source struct {
	Source
	// swept is false until the first sweep ends. Reloads wait for it, to be one.
	swept bool
}

type serviceKey struct {
	sourceID, sourceName string
	client.ServiceID
}

func keyOf(owner plan.Owner) serviceKey {
	return serviceKey{owner.SourceID, owner.SourceName, client.ServiceID{Namespace: owner.Namespace, Name: owner.Service}}
}

func (k serviceKey) owner(canary bool) plan.Owner {
	return plan.Owner{SourceID: k.sourceID, SourceName: k.sourceName, Namespace: k.Namespace, Service: k.Name, Canary: canary}
}

// sourceOf returns nil for a service whose source is gone.
func (w *Writer) sourceOf(key serviceKey) *source {
	if s := w.sources[key.sourceID]; s != nil && s.Policy.SourceName == key.sourceName {
		return s
	}
	return nil
}

// SetSources replaces the list of sources. A source with the same Policy as
// before goes on undisturbed.
func (w *Writer) SetSources(sources []Source) {
	w.post(func() {
		now, before := time.Now(), w.sources
		w.sources = make(map[string]*source, len(sources))
		heirs := map[string]*source{}
		for _, s := range sources {
			id, name := s.Policy.SourceID, s.Policy.SourceName
			old := before[id]
			if w.sources[id] = old; old == nil || old.Source != s {
				w.sources[id] = &source{Source: s}
			}
			if heirs[name] == nil && (old == nil || old.Policy.SourceName != name) {
				heirs[name] = w.sources[id]
			}
		}
		// A source in a file gets a new id with a new name, so a deletion is one that comes alone.
		onlyDeleted := len(heirs) == 0
		for key, s := range w.services {
			switch heir := heirs[key.sourceName]; {
			case w.sourceOf(key) != nil:
				s.retireAt = time.Time{}
			case heir != nil:
				// The same name under a new id means the same backends.
				w.bequeath(s, heir)
			case onlyDeleted && before[key.sourceID] != nil && w.sources[key.sourceID] == nil:
				w.retire(s)
			case s.retireAt.IsZero():
				s.retireAt = now.Add(orphanGrace)
			}
		}
		w.retireAt, w.store.frontendsStale, w.router.dirty, w.reconfigured = now, true, true, true
	})
}

func (w *Writer) bequeath(s *service, heir *source) {
	key := s.key
	key.sourceID = heir.Policy.SourceID
	if w.services[key] != nil {
		return
	}
	delete(w.services, s.key)
	s.key, s.retireAt, w.services[key] = key, time.Time{}, s
	for e := range s.entries() {
		e.pool.Reown(e.owner())
		w.store.touch(time.Now())
	}
}

// retireOrphans empties the backends of sources that are gone.
func (w *Writer) retireOrphans(now time.Time) {
	if w.retireAt.IsZero() || !w.allSwept() || !w.due(w.retireAt, now) {
		return
	}
	w.retireAt = time.Time{}
	for _, s := range w.services {
		switch {
		case s.retireAt.IsZero():
		case !w.due(s.retireAt, now):
			// Nothing else has set the alarm yet in this pass.
			w.retireAt = w.alarm
		default:
			w.retire(s)
		}
	}
}

func (w *Writer) retire(s *service) {
	s.retireAt, s.latest = time.Time{}, nil
	w.accept(s, planner.Outcome{Main: s.main.wanted().Emptied(), Canary: s.canary.wanted().Emptied()}, time.Time{})
}

// Known lists the services of a source that the writer has anything for.
func (w *Writer) Known(ctx context.Context, policy *planner.Policy) ([]client.ServiceID, error) {
	return ask(ctx, w, func() (known []client.ServiceID) {
		for key := range w.services {
			if key.sourceID == policy.SourceID && key.sourceName == policy.SourceName {
				known = append(known, key.ServiceID)
			}
		}
		return known
	})
}

// Sink returns where the catalog of a source publishes. It falls silent once
// SetSources drops the policy.
func (w *Writer) Sink(policy *planner.Policy) catalog.Sink { return sink{w, policy} }

type sink struct {
	w      *Writer
	policy *planner.Policy
}

func (s sink) post(work func(*source)) {
	s.w.post(func() {
		if current := s.w.sources[s.policy.SourceID]; current != nil && current.Policy == s.policy {
			work(current)
		}
	})
}

func (s sink) Swept() {
	s.post(func(current *source) {
		if !current.swept {
			s.w.renewGrace(time.Now())
		}
		current.swept = true
	})
}

// renewGrace leaves a successor's backends the time to be loaded.
func (w *Writer) renewGrace(now time.Time) {
	for _, s := range w.services {
		if !s.retireAt.IsZero() {
			s.retireAt = now.Add(orphanGrace)
		}
	}
}

func (s sink) Changed(latest *catalog.Service, noticed time.Time) {
	s.post(func(from *source) {
		if now, at := time.Now(), &s.w.store.frontendsAt; !from.swept && at.After(now) {
			*at = now.Add(frontendWait)
		}
		key := keyOf(s.policy.Owner(latest.ID, false))
		if s.w.services[key] == nil {
			s.w.services[key] = &service{key: key}
		}
		s.w.services[key].latest = latest
		s.w.interpret(s.w.services[key], noticed)
	})
}
