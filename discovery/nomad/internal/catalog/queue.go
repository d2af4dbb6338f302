package catalog

import (
	"context"
	"sync"
	"time"
)

// hint describes the events that caused a key to be queued.
type hint struct {
	// index is the Raft index of the newest of those events.
	index uint64
	// noticed is when the oldest of them arrived.
	noticed time.Time
}

// queue is first in, first out, and merges the hints for a key that is waiting.
type queue[K comparable] struct {
	mu      sync.Mutex
	order   []K
	waiting map[K]hint
	ready   chan struct{}
}

func newQueue[K comparable]() *queue[K] {
	return &queue[K]{waiting: map[K]hint{}, ready: make(chan struct{}, 1)}
}

func (q *queue[K]) push(key K, h hint) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if before, queued := q.waiting[key]; queued {
		h = hint{max(h.index, before.index), before.noticed}
	} else {
		q.order = append(q.order, key)
	}
	q.waiting[key] = h
	signal(q.ready)
}

func (q *queue[K]) pop() (key K, h hint, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.order) == 0 {
		return key, h, false
	}
	key, q.order = q.order[0], q.order[1:]
	h = q.waiting[key]
	delete(q.waiting, key)
	if len(q.order) > 0 {
		signal(q.ready)
	}
	return key, h, true
}

// drain handles keys until ctx ends. Several goroutines may drain one queue.
func (q *queue[K]) drain(ctx context.Context, handle func(K, hint)) {
	for ctx.Err() == nil {
		if key, h, ok := q.pop(); ok {
			handle(key, h)
			continue
		}
		select {
		case <-q.ready:
		case <-ctx.Done():
		}
	}
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// pause waits for d and returns true. It returns false as soon as ctx ends.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
