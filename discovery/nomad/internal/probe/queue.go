package probe

import (
	"container/list"
	"slices"
	"time"
)

const (
	// At most maxRecent running probes may be younger than recentAge. A probe that hangs for longer costs only a file
	// descriptor, so it stops counting and another may start.
	maxRecent = 128
	recentAge = 50 * time.Millisecond
	// Once a namespace runs half of the queue's limit, only its services with fewer than fewRunning running probes may start
	// another.
	fewRunning = 8
	// A service's repeated probes, unlike its first probes, wait while it has maxRepeats probes running.
	maxRepeats = 32
)

// Queue decides which probe starts next. Namespaces take turns, and so do the
// services in each, so that instances that never answer hold up nobody else.
// It reads no clock, and is not safe for concurrent use.
type Queue[T any] struct {
	limit      int
	running    int
	recent     []*Ticket[T]
	namespaces map[string]*namespaceLane[T]
	// turns holds the namespaces that have a probe waiting.
	turns list.List
}

type namespaceLane[T any] struct {
	name     string
	running  int
	services map[string]*serviceLane[T]
	// turns holds the services that have a probe waiting.
	turns list.List
}

type serviceLane[T any] struct {
	name            string
	running         int
	firsts, repeats []T
}

func (s *serviceLane[T]) waiting() int { return len(s.firsts) + len(s.repeats) }

// Ticket is a probe that may run. Pass it to Done when the probe has ended.
type Ticket[T any] struct {
	Probe     T
	started   time.Time
	namespace *namespaceLane[T]
	service   *serviceLane[T]
}

// NewQueue returns a queue that lets at most limit probes run at once.
func NewQueue[T any](limit int) *Queue[T] {
	return &Queue[T]{limit: limit, namespaces: map[string]*namespaceLane[T]{}}
}

// Push adds a probe. An instance's first probe goes ahead of its service's repeated ones.
func (q *Queue[T]) Push(namespace, service string, first bool, probe T) {
	n := q.namespaces[namespace]
	if n == nil {
		n = &namespaceLane[T]{name: namespace, services: map[string]*serviceLane[T]{}}
		q.namespaces[namespace] = n
	}
	s := n.services[service]
	if s == nil {
		s = &serviceLane[T]{name: service}
		n.services[service] = s
	}
	if n.turns.Len() == 0 {
		q.turns.PushBack(n)
	}
	if s.waiting() == 0 {
		n.turns.PushBack(s)
	}
	if first {
		s.firsts = append(s.firsts, probe)
	} else {
		s.repeats = append(s.repeats, probe)
	}
}

// Next returns a probe that may start now. If there is none, retry is when to ask
// again, or the zero time if only Push or Done can change the answer.
func (q *Queue[T]) Next(now time.Time) (ticket *Ticket[T], retry time.Time) {
	for len(q.recent) > 0 && now.Sub(q.recent[0].started) >= recentAge {
		q.recent = q.recent[1:]
	}
	switch {
	case q.turns.Len() == 0 || q.running >= q.limit:
		return nil, time.Time{}
	case len(q.recent) >= maxRecent:
		return nil, q.recent[0].started.Add(recentAge)
	}
	for turn := q.turns.Front(); turn != nil; turn = turn.Next() {
		n := turn.Value.(*namespaceLane[T])
		if ticket = q.take(n); ticket == nil {
			continue
		}
		endTurn(&q.turns, turn, n.turns.Len() > 0)
		ticket.started = now
		q.recent = append(q.recent, ticket)
		q.running++
		return ticket, time.Time{}
	}
	return nil, time.Time{}
}

func (q *Queue[T]) take(n *namespaceLane[T]) *Ticket[T] {
	if n.running >= q.limit*3/4 {
		return nil
	}
	for turn := n.turns.Front(); turn != nil; turn = turn.Next() {
		s := turn.Value.(*serviceLane[T])
		ticket := &Ticket[T]{namespace: n, service: s}
		switch last := len(s.firsts) - 1; {
		case n.running >= q.limit/2 && s.running >= fewRunning:
			continue
		case last >= 0:
			// The newest goes first, as the older ones may all hang.
			ticket.Probe, s.firsts = s.firsts[last], s.firsts[:last]
		case s.running < maxRepeats:
			ticket.Probe, s.repeats = s.repeats[0], s.repeats[1:]
		default:
			continue
		}
		endTurn(&n.turns, turn, s.waiting() > 0)
		n.running++
		s.running++
		return ticket
	}
	return nil
}

func endTurn(turns *list.List, turn *list.Element, wantsAnother bool) {
	if wantsAnother {
		turns.MoveToBack(turn)
	} else {
		turns.Remove(turn)
	}
}

// Done ends a probe that Next gave out.
func (q *Queue[T]) Done(ticket *Ticket[T]) {
	n, s := ticket.namespace, ticket.service
	q.running--
	n.running--
	s.running--
	q.recent = slices.DeleteFunc(q.recent, func(other *Ticket[T]) bool { return other == ticket })
	if s.running == 0 && s.waiting() == 0 {
		delete(n.services, s.name)
	}
	if len(n.services) == 0 {
		delete(q.namespaces, n.name)
	}
}
