package writer

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/planner"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const maxEvents = 200

// topic is what a problem with HAProxy is about. A frontend's name is one too.
type topic string

const (
	topicReach        topic = "reaching HAProxy"
	topicSurroundings topic = "reading HAProxy's configuration"
	topicSave         topic = "storing the backends"
	topicReload       topic = "reloading"
	topicRoutes       topic = "setting the routes"
)

type event struct {
	// sourceID is empty for an event that concerns all sources.
	sourceID string
	models.Event
}

// journal is what the writer tells about itself. It has a lock of its own, so
// that it answers while the loop can't.
type journal struct {
	mu       *sync.Mutex
	problems map[topic]string
	events   []event
	errors   int64
	reloads  map[string]int64
	worker   string
	loaded   bool
	primed   bool
}

func newJournal() journal {
	return journal{mu: new(sync.Mutex), problems: map[topic]string{}, reloads: map[string]int64{}}
}

func (j *journal) update(change func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
}

func (j *journal) countError() { j.update(func() { j.errors++ }) }

func (j *journal) countReload(reason planner.Reason) {
	j.update(func() { j.reloads[string(reason)]++ })
}

func (j *journal) record(sourceID string, kind models.EventKind, backend, message string) {
	j.update(func() {
		j.events = append(j.events[max(0, len(j.events)+1-maxEvents):],
			event{sourceID, models.Event{Time: time.Now(), Kind: kind, Backend: backend, Message: message}})
	})
}

// raise logs a problem when it begins, and not on each retry.
func (w *Writer) raise(about topic, message string) {
	var known bool
	w.journal.update(func() {
		_, known = w.journal.problems[about]
		w.journal.problems[about] = message
		if !known || about != topicReach {
			w.journal.errors++
		}
	})
	if known {
		w.log.Debug(message)
	} else {
		w.log.Error(message)
	}
}

func (w *Writer) resolve(about topic) {
	var known bool
	w.journal.update(func() {
		_, known = w.journal.problems[about]
		delete(w.journal.problems, about)
	})
	if known {
		w.log.Info(string(about) + " works again")
	}
}

func (w *Writer) noteReadiness() {
	j := &w.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.worker, j.loaded = string(w.monitor.last), true
	if j.primed || !w.allSwept() || w.store.busy || w.store.frontendsStale || w.router.dirty || w.router.busy || len(w.dirty) > 0 {
		return
	}
	for e := range w.store.needy {
		if e.refusal.reason == "" && w.mayReshape(e, time.Now()) {
			return
		}
	}
	for _, name := range []string{httpFrontend, httpsFrontend} {
		if _, refused := w.store.frontendRefusals[name]; refused && !slices.ContainsFunc(w.store.frontends, func(f plan.Frontend) bool { return f.Name == name }) {
			return
		}
	}
	j.primed = true
}

// Ready returns nil once HAProxy has had every source's services, and while it can be reached.
func (w *Writer) Ready() error {
	j := &w.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.worker == "" || j.problems[topicReach] != "":
		return errors.New("HAProxy is not reachable")
	case !j.primed:
		return errors.New("the first sync is not complete")
	}
	return nil
}

// describe fills in the parts of a status that all sources share, and reports
// whether the loop runs.
func (j *journal) describe(sourceID string, status *models.NomadStatus) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	status.HAProxy = models.HAProxyStatus{Errors: j.errors, Reloads: maps.Clone(j.reloads)}
	if j.worker != "" && j.problems[topicReach] == "" {
		status.HAProxy.Reachable, status.HAProxy.Worker = true, j.worker
	}
	for _, about := range slices.Sorted(maps.Keys(j.problems)) {
		status.Problems = append(status.Problems, models.Problem{Severity: models.SeverityError, Message: j.problems[about]})
	}
	for _, e := range slices.Backward(j.events) {
		if e.sourceID == "" || e.sourceID == sourceID {
			status.Events = append(status.Events, e.Event)
		}
	}
	return j.loaded
}
