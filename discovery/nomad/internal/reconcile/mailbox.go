package reconcile

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrStopped means that the loop no longer runs.
var ErrStopped = errors.New("the provider has stopped")

// mailbox is the loop's queue of work. Other goroutines post functions for the loop to run, and the loop spawns slow work in
// other goroutines.
type mailbox struct {
	mu     sync.Mutex
	mail   []func()
	posted chan struct{}
	closed chan struct{}

	// ctx ends at shutdown.
	ctx        context.Context
	background sync.WaitGroup
}

func newMailbox() *mailbox {
	return &mailbox{posted: make(chan struct{}, 1), closed: make(chan struct{})}
}

func (m *mailbox) open(ctx context.Context) { m.ctx = ctx }

func (m *mailbox) stopping() bool { return m.ctx.Err() != nil }

// close makes waiting and later calls of ask return ErrStopped.
func (m *mailbox) close() { close(m.closed) }

// post queues work for the loop. It never blocks.
func (m *mailbox) post(work func()) {
	m.mu.Lock()
	m.mail = append(m.mail, work)
	m.mu.Unlock()
	select {
	case m.posted <- struct{}{}:
	default:
	}
}

// ask runs a function in the loop and waits for its answer.
func ask[T any](ctx context.Context, m *mailbox, question func() T) (answer T, err error) {
	select {
	case <-m.closed:
		return answer, ErrStopped
	default:
	}
	answered := make(chan T, 1)
	m.post(func() { answered <- question() })
	select {
	case answer = <-answered:
		return answer, nil
	case <-m.closed:
		return answer, ErrStopped
	case <-ctx.Done():
		return answer, ctx.Err()
	}
}

// spawn runs read in a new goroutine, and posts the function that read returns to the loop. Shutdown cancels read and drops its
// result.
func (m *mailbox) spawn(read func(ctx context.Context) (then func())) {
	m.background.Go(func() {
		if then := read(m.ctx); !m.stopping() {
			m.post(then)
		}
	})
}

// spawnWrite is like spawn, for work that should not stop half-way. At shutdown, write is cancelled only after grace, and its
// result is still posted.
func (m *mailbox) spawnWrite(grace time.Duration, write func(ctx context.Context) (then func())) {
	m.background.Go(func() {
		ctx, cancel := context.WithCancel(context.WithoutCancel(m.ctx))
		defer cancel()
		defer context.AfterFunc(m.ctx, func() { time.AfterFunc(grace, cancel) })()
		m.post(write(ctx))
	})
}

// deliver runs what has been posted.
func (m *mailbox) deliver() {
	m.mu.Lock()
	mail := m.mail
	m.mail = nil
	m.mu.Unlock()
	for _, work := range mail {
		work()
	}
}

// serve is the loop. It calls pass after any posted work, and at the time that the last pass returned. It ends at shutdown, or
// when pass returns done.
func (m *mailbox) serve(pass func(now time.Time) (wake time.Time, done bool)) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for !m.stopping() {
		m.deliver()
		wake, done := pass(time.Now())
		if done {
			return
		}
		timer.Stop()
		if !wake.IsZero() {
			timer.Reset(time.Until(wake))
		}
		select {
		case <-m.posted:
		case <-timer.C:
		case <-m.ctx.Done():
		}
	}
}

// finish waits for the work in flight after shutdown, and takes its results.
func (m *mailbox) finish() {
	m.background.Wait()
	m.deliver()
}
