package reconcile

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const maxEvents = 200

// topic is the key of a problem with HAProxy: the journal holds at most one problem for each. Besides the constants below, a
// frontend's name can be a topic.
type topic string

const (
	topicReach        topic = "reaching HAProxy"
	topicSurroundings topic = "reading HAProxy's configuration"
	topicApply        topic = "changing servers at run time"
	topicDrains       topic = "reading servers' connections"
	topicSave         topic = "storing the backends"
	topicReload       topic = "reloading"
	topicRoutes       topic = "setting the routes"
)

type event struct {
	// sourceID is empty for an event that concerns all sources.
	sourceID string
	models.Event
}

// journal holds what the loop reports about itself: its log, problems, events and counts. It has a lock of its own, so that the
// status can be read before the loop runs.
type journal struct {
	log logrus.FieldLogger

	mu       sync.Mutex
	problems map[topic]models.Problem
	events   []event
	errors   int64
	reloads  map[string]int64
	worker   plan.Worker
	// running is set once the loop makes passes, and caughtUp once HAProxy has had every source's services.
	running, caughtUp bool
	// stored is set once the files have had every source's services too.
	stored bool
}

func newJournal(log logrus.FieldLogger) *journal {
	return &journal{log: log, problems: map[topic]models.Problem{}, reloads: map[string]int64{}}
}

func (j *journal) logFor(s *service) logrus.FieldLogger {
	return j.log.WithFields(logrus.Fields{"ID": s.key.sourceID, "namespace": s.key.Namespace, "service": s.key.Name})
}

func (j *journal) update(change func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
}

func (j *journal) countError() { j.update(func() { j.errors++ }) }

func (j *journal) record(sourceID string, kind models.EventKind, backend, message string) {
	j.update(func() {
		j.events = append(j.events[max(0, len(j.events)+1-maxEvents):],
			event{sourceID, models.Event{Time: time.Now(), Kind: kind, Backend: backend, Message: message}})
	})
}

// changed logs and records a change to a backend.
func (j *journal) changed(e *entry, backend, message string) {
	j.logFor(e.service).WithField("backend", backend).Info(message)
	j.record(e.service.key.sourceID, models.EventChange, backend, message)
}

// reloaded logs, counts and records a reload.
func (j *journal) reloaded(worker plan.Worker, first slots.Reason, summary string) {
	j.log.WithField("reason", summary).WithField("worker", worker).Info("reloaded HAProxy")
	j.update(func() { j.reloads[string(first)]++ })
	j.record("", models.EventReload, "", summary)
}

// raise records a problem for the status. It logs an error when the problem begins, and only a debug line on each repeat.
func (j *journal) raise(about topic, code problem.Code, message string) {
	j.raiseProblem(about, problem.Error(code, problem.About(problem.HAProxy, ""), message))
}

func (j *journal) raiseProblem(about topic, p models.Problem) {
	var known bool
	j.update(func() {
		_, known = j.problems[about]
		j.problems[about] = p
		if !known || about != topicReach {
			j.errors++
		}
	})
	if known {
		j.log.Debug(p.Message)
	} else {
		j.logProblem(p)
	}
}

// raiseUnreachable raises the problem that fits an error from reading HAProxy's worker or its files.
func (j *journal) raiseUnreachable(err error) {
	switch {
	case errors.Is(err, plan.ErrUnavailable):
		j.raise(topicReach, problem.HAProxyUnreachable, err.Error())
	case errors.Is(err, plan.ErrNotLoaded):
		j.raise(topicReach, problem.HAProxyNotLoaded, err.Error())
	default:
		j.raise(topicReach, problem.HAProxyUnreadable, err.Error())
	}
}

func (j *journal) logProblem(p models.Problem) {
	log := j.log.WithField("code", p.Code)
	if p.Severity == models.SeverityError {
		log.Error(p.Message)
	} else {
		log.Warn(p.Message)
	}
}

func (j *journal) resolve(about topic) {
	var known bool
	j.update(func() {
		_, known = j.problems[about]
		delete(j.problems, about)
	})
	if known {
		j.log.Info(string(about) + " works again")
	}
}

// noteProgress is called after each pass. Once caughtUp or stored has returned true, that result is kept and the function is
// not called again.
func (j *journal) noteProgress(worker plan.Worker, caughtUp, stored func() bool) {
	j.update(func() {
		j.worker, j.running, j.caughtUp, j.stored = worker, true, j.caughtUp || caughtUp(), j.stored || stored()
	})
}

func (j *journal) reachable() bool {
	_, fails := j.problems[topicReach]
	return j.worker != "" && !fails
}

func (j *journal) firstSyncStored() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.stored {
		return errors.New("the first sync is not complete")
	}
	return nil
}

func (j *journal) ready() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case !j.reachable():
		return errors.New("HAProxy is not reachable")
	case !j.caughtUp:
		return errors.New("the first sync is not complete")
	}
	return nil
}

// describe fills in the parts of a status that all sources share, and reports
// whether the loop runs.
func (j *journal) describe(status *models.NomadStatus) (running bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	status.HAProxy = models.HAProxyStatus{Errors: j.errors, Reloads: maps.Clone(j.reloads)}
	if j.reachable() {
		status.HAProxy.Reachable, status.HAProxy.Worker = true, string(j.worker)
	}
	for _, about := range slices.Sorted(maps.Keys(j.problems)) {
		status.Problems = append(status.Problems, j.problems[about])
	}
	for _, e := range slices.Backward(j.events) {
		if e.sourceID == "" || e.sourceID == status.ID {
			status.Events = append(status.Events, e.Event)
		}
	}
	return j.running
}
