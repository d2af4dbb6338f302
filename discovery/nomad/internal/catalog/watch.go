package catalog

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	// lookInterval is how often the services are listed, to compare Nomad's index with the index of the last event. A list
	// costs more in a large cluster, so the interval is at least lookPerService times the number of services.
	lookInterval   = 5 * time.Second
	lookPerService = 2 * time.Millisecond
	// eventGrace is how long the stream may lag behind the index.
	eventGrace      = time.Second
	maxBlockingWait = time.Minute
	minPause        = 20 * time.Millisecond

	// A stream that breaks maxShortStreams times in a row within shortStream counts as refused.
	shortStream     = 5 * time.Second
	maxShortStreams = 5
	// A refused stream is tried again after pauses that grow from firstStreamRetry to lastStreamRetry.
	firstStreamRetry = 2 * time.Second
	lastStreamRetry  = time.Minute
)

// watcher is the state of the watch loop.
type watcher struct {
	*Catalog
	skipped    map[client.ServiceID]bool
	sweptIndex uint64
	sweptAt    time.Time
	// unproven holds the namespaces of Known.Namespaces whose services have not yet been listed successfully by namespace.
	unproven []string
	toldRead bool

	retry        *backoff.ExponentialBackOff
	streamRetry  *backoff.ExponentialBackOff
	shortStreams int
}

func newBackOff(first, last time.Duration) *backoff.ExponentialBackOff {
	// Jitter adds up to a quarter, so the maximum is lowered to keep every pause within last.
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: last * 4 / 5, Multiplier: 2, RandomizationFactor: 0.25}
}

// watch runs one session after another until ctx ends. A session lasts until the stream or Nomad fails. Each session begins
// with a sweep, because Nomad may not replay the events that were missed in between.
func (c *Catalog) watch(ctx context.Context, namespaces []string) {
	w := &watcher{
		Catalog: c, unproven: namespaces, skipped: map[client.ServiceID]bool{},
		retry: newBackOff(minPause, c.config.RetryTimeout), streamRetry: newBackOff(firstStreamRetry, lastStreamRetry),
	}
	for {
		err := w.session(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, client.ErrStreamEnded):
			c.config.Log.WithError(err).Info("reconnecting to the event stream")
		case errors.Is(err, client.ErrDenied):
			c.health.setMode(models.WatchConnecting)
		default:
			c.health.setMode(models.WatchConnecting)
			c.health.failed(problemKey{}, problem.NomadUnreadable, err.Error()+"; the backends stay as they are")
		}
		if !pause(ctx, w.retry.NextBackOff()) {
			return
		}
	}
}

var errUnsteadyStream = errors.New("it keeps breaking")

func (w *watcher) session(ctx context.Context) error {
	var stream Stream
	err := errUnsteadyStream
	if w.shortStreams < maxShortStreams {
		stream, err = w.openStream(ctx)
	}
	if err != nil {
		if stream, err = w.block(ctx, err); err != nil {
			return err
		}
	}
	opened := time.Now()
	err = w.follow(ctx, stream)
	if time.Since(opened) > shortStream {
		w.shortStreams = 0
		w.streamRetry.Reset()
	} else if errors.Is(err, client.ErrStreamEnded) {
		w.shortStreams++
	}
	return err
}

// follow watches by the event stream until it or Nomad fails.
func (w *watcher) follow(ctx context.Context, stream Stream) error {
	ctx, end := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stream.Close()
	defer end(nil)

	l, err := w.list(ctx, client.Blocking{})
	if err != nil {
		return err
	}
	w.advance(l.index, true)
	if w.health.setMode(models.WatchStream) {
		w.config.Log.Info("watching Nomad's event stream")
	}
	replayedUpTo := l.index
	reader.Go(func() { end(w.readEvents(stream, replayedUpTo)) })
	w.retry.Reset()

	err = w.sweep(ctx, l, false)
	merged, partial := stream.(*mergedStream)
	// ahead is the index of the last list if no event had reached that index yet, and otherwise 0. If the events have not
	// caught up after eventGrace, some were lost, and a sweep follows.
	for ahead := uint64(0); err == nil; {
		wait := min(w.config.RetryTimeout, max(lookInterval, time.Duration(len(l.services))*lookPerService))
		if ahead != 0 {
			wait = eventGrace
		} else {
			w.noteSync(ctx, l)
		}
		seenBefore := w.wait(ctx, wait)
		if l, err = w.list(ctx, client.Blocking{}); err != nil {
			break
		}
		switch seen := w.advance(0, false); {
		case l.index != 0 && l.index < seenBefore:
			return errors.Join(client.ErrStreamEnded, errors.New("the index fell, as after a snapshot restore"))
		case partial && merged.misses(l):
			return errors.Join(client.ErrStreamEnded, errors.New("there is a new namespace"))
		case ahead > seen && (!partial || time.Since(w.sweptAt) >= partialSweepRest):
			ahead = 0
			w.advance(l.index, false)
			err = w.sweep(ctx, l, false)
		case time.Since(w.sweptAt) >= w.config.SweepInterval:
			ahead = 0
			w.advance(l.index, false)
			err = w.sweep(ctx, l, l.index == w.sweptIndex)
		default:
			ahead = 0
			if l.index > seen && (!partial || time.Since(w.sweptAt) >= partialSweepRest) {
				ahead = l.index
			}
			err = w.readDoubtful(ctx, l)
		}
	}
	return err
}

// wait pauses until the services are to be listed again: for longest, or less if a read has failed. It returns seenIndex.
func (w *watcher) wait(ctx context.Context, longest time.Duration) uint64 {
	select {
	case <-time.After(longest):
		w.retry.Reset()
	case <-w.failedRead:
		pause(ctx, min(longest, w.retry.NextBackOff()))
	case <-ctx.Done():
	}
	return w.advance(0, false)
}

// advance raises seenIndex to index, and returns the result. With reset, it may also lower seenIndex.
func (c *Catalog) advance(index uint64, reset bool) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if reset || index > c.seenIndex {
		c.seenIndex = index
	}
	return c.seenIndex
}

// noteSync is called after a sweep or a list. If no service is left unread, it records the source as in sync. Once Consul has
// been read too, it calls Sink.Read, the first time and whenever the denied namespaces change.
func (w *watcher) noteSync(ctx context.Context, l list) {
	w.mu.Lock()
	complete := l.index != 0 && len(w.unread) == 0
	awaitsConsul := w.consul != nil && !w.consul.isRead
	w.mu.Unlock()
	if !complete {
		return
	}
	w.health.synced()
	if awaitsConsul {
		return
	}
	before := len(w.unproven)
	w.unproven = slices.DeleteFunc(slices.Clone(w.unproven), func(namespace string) bool {
		_, _, err := w.config.Nomad.Services(ctx, namespace, client.Blocking{})
		return err == nil
	})
	if !w.toldRead || len(w.unproven) != before {
		w.toldRead = true
		w.sink.Read(w.unproven)
	}
}

func (c *Catalog) readEvents(stream Stream, replayedUpTo uint64) error {
	for {
		events, err := stream.Next()
		if err != nil {
			return err
		}
		now := time.Now()
		for _, event := range events {
			if event.Payload.Allocation != nil {
				c.noteAllocation(event)
			}
			if r := event.Payload.Service; r != nil && event.Index > replayedUpTo {
				c.advance(event.Index, false)
				if id := (client.ServiceID{Namespace: r.Namespace, Name: r.ServiceName}); c.config.Wants(id) {
					c.hints.push(id, hint{event.Index, now})
				}
			}
		}
	}
}

// block watches by blocking queries until the stream opens or Nomad fails.
func (w *watcher) block(ctx context.Context, refusal error) (Stream, error) {
	l, err := w.list(ctx, client.Blocking{})
	if err != nil {
		return nil, err
	}
	if w.health.setMode(models.WatchBlocking) {
		w.config.Log.WithError(refusal).Info("the event stream is not available; watching with blocking queries")
	}
	tryStreamAt := time.Now().Add(w.streamRetry.NextBackOff())
	for first := true; ; first = false {
		began := time.Now()
		switch moved := first || l.index != w.sweptIndex; {
		case moved || time.Since(w.sweptAt) >= w.config.SweepInterval:
			err = w.sweep(ctx, l, !moved)
		default:
			err = w.readDoubtful(ctx, l)
		}
		if err != nil {
			return nil, err
		}
		w.noteSync(ctx, l)
		// Pause for as long as the sweep took, so that sweeps keep Nomad busy for at most half of the time.
		pause(ctx, max(minPause, time.Since(began)))

		if time.Now().After(tryStreamAt) {
			if stream, err := w.openStream(ctx); err == nil {
				w.shortStreams = min(w.shortStreams, maxShortStreams-1)
				return stream, nil
			}
			tryStreamAt = time.Now().Add(w.streamRetry.NextBackOff())
		}
		if l, err = w.nextList(ctx, l, max(minPause, min(time.Until(tryStreamAt), w.config.RetryTimeout, maxBlockingWait))); err != nil {
			return nil, err
		}
	}
}

// nextList returns the next list of services, as soon as the index has moved or longest has passed.
func (w *watcher) nextList(ctx context.Context, last list, longest time.Duration) (list, error) {
	if last.index == 0 || len(w.failedRead) > 0 {
		w.wait(ctx, longest)
	} else {
		w.retry.Reset()
		l, err := w.list(ctx, client.Blocking{Index: last.index, Wait: longest})
		if err != nil || l.index != last.index {
			return l, err
		}
	}
	// Ask again without blocking. A blocking query that times out reports the index that it was given, even if the real index
	// fell.
	return w.list(ctx, client.Blocking{})
}
