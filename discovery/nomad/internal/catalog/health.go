package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// problemKey is what a problem is about: the source, a namespace or a service.
type problemKey struct{ namespace, service string }

// These values of problemKey.service mark problems that are not about one service. No service name starts with a slash.
const (
	jobsProblem       = "/jobs"
	listProblem       = "/list"
	nodesProblem      = "/nodes"
	consulListProblem = "/consul-list"
	consulReadProblem = "/consul-read"
)

// Status is how a watch is doing.
type Status struct {
	Mode        models.WatchMode
	LastSync    time.Time
	LastError   string
	LastErrorAt time.Time
	Errors      int64
	Problems    []models.Problem
	// LeftOut holds the services in Consul that are not served, each with the reason.
	LeftOut []models.LeftOut
}

// health tracks a watch's problems, and logs each when it begins and ends.
type health struct {
	log      logrus.FieldLogger
	mu       *sync.Mutex
	status   Status
	problems map[problemKey]models.Problem
	// remark is a warning about Consul that does not come from a failed request. It is the zero value if there is none.
	remark models.Problem
}

func newHealth(log logrus.FieldLogger) health {
	return health{log: log, mu: new(sync.Mutex), status: Status{Mode: models.WatchConnecting}, problems: map[problemKey]models.Problem{}}
}

// Status returns how the watch is doing. It may be called at any time, from any goroutine.
func (c *Catalog) Status() Status {
	h := &c.health
	h.mu.Lock()
	defer h.mu.Unlock()
	status := h.status
	status.Problems = slices.SortedFunc(maps.Values(h.problems), func(a, b models.Problem) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Message, b.Message))
	})
	if h.remark.Message != "" {
		status.Problems = append(status.Problems, h.remark)
	}
	status.LeftOut = slices.SortedFunc(slices.Values(status.LeftOut), func(a, b models.LeftOut) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Reason, b.Reason))
	})
	return status
}

// setRemarks replaces what the status says of the services in Consul.
func (h *health) setRemarks(warning models.Problem, leftOut []models.LeftOut) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if warning.Message != "" && warning != h.remark {
		h.log.WithField("code", warning.Code).Warn(warning.Message)
	}
	h.remark, h.status.LeftOut = warning, leftOut
}

func (h *health) failed(key problemKey, code problem.Code, message string) {
	h.raise(key, problem.Error(code, problem.About(problem.Source, ""), message))
}

func (h *health) warned(key problemKey, code problem.Code, message string) {
	h.raise(key, problem.Warning(code, problem.About(problem.Source, ""), message))
}

func (h *health) raise(key problemKey, p models.Problem) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.status.Errors++
	h.status.LastError, h.status.LastErrorAt = p.Message, time.Now()
	p.Namespace = key.namespace
	if !strings.HasPrefix(key.service, "/") {
		p.Service = key.service
	}
	_, known := h.problems[key]
	h.problems[key] = p
	switch log := h.about(p).WithField("code", p.Code); {
	case known:
		log.Debug(p.Message)
	case p.Severity == models.SeverityError:
		log.Error(p.Message)
	default:
		log.Warn(p.Message)
	}
}

func (h *health) resolved(keys ...problemKey) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		if p, known := h.problems[key]; known {
			delete(h.problems, key)
			system := "Nomad"
			if problem.Code(p.Code).IsAboutConsul() {
				system = "Consul"
			}
			h.about(p).Info(system + " can be read again")
		}
	}
}

func (h *health) about(p models.Problem) logrus.FieldLogger {
	fields := logrus.Fields{}
	if p.Namespace != "" {
		fields["namespace"] = p.Namespace
	}
	if p.Service != "" {
		fields["service"] = p.Service
	}
	return h.log.WithFields(fields)
}

// setMode sets the watch mode, and reports whether it has changed.
func (h *health) setMode(mode models.WatchMode) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.status.Mode
	h.status.Mode = mode
	return before != mode
}

func (h *health) synced() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.status.LastSync = time.Now()
}
