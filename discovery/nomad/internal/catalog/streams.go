package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

const (
	// maxStreams leaves room under the 100 connections that Nomad allows one address.
	maxStreams = 32
	// partialSweepRest applies while there is one stream for each namespace. It is the least time between two sweeps that are
	// started because the index is ahead of the events. Namespaces that the token can't read raise the index too, and send us
	// no events.
	partialSweepRest = 30 * time.Second
)

// openStream opens the source's event stream. Newer versions of Nomad refuse the stream for all namespaces if the token has
// rights only in named namespaces. openStream then opens one stream for each namespace, and merges them.
func (c *Catalog) openStream(ctx context.Context) (Stream, error) {
	stream, refusal := c.config.OpenStream(ctx, c.config.Namespace)
	if !errors.Is(refusal, client.ErrDenied) || c.config.Namespace != client.AllNamespaces || c.config.Namespaces == nil {
		return stream, refusal
	}
	namespaces, err := c.config.Namespaces(ctx)
	if err != nil {
		return nil, errors.Join(refusal, err)
	}
	if len(namespaces) > maxStreams {
		return nil, errors.Join(refusal, fmt.Errorf("one for each namespace is opened only for up to %d", maxStreams))
	}
	merged := &mergedStream{streams: map[string]Stream{}, tried: namespaces, news: make(chan streamNews), closed: make(chan struct{})}
	for _, namespace := range namespaces {
		stream, err := c.config.OpenStream(ctx, namespace)
		if err == nil {
			merged.streams[namespace] = stream
		} else if !errors.Is(err, client.ErrDenied) {
			merged.Close()
			return nil, err
		}
	}
	if len(merged.streams) == 0 {
		return nil, refusal
	}
	for _, stream := range merged.streams {
		go merged.forward(stream)
	}
	return merged, nil
}

// mergedStream is the streams of several namespaces as one. It ends when any of them does.
type mergedStream struct {
	streams map[string]Stream
	tried   []string
	news    chan streamNews
	closed  chan struct{}
}

type streamNews struct {
	events []client.Event
	err    error
}

func (m *mergedStream) forward(stream Stream) {
	for news := (streamNews{}); news.err == nil; {
		news.events, news.err = stream.Next()
		select {
		case m.news <- news:
		case <-m.closed:
			return
		}
	}
}

func (m *mergedStream) Next() ([]client.Event, error) {
	select {
	case news := <-m.news:
		return news.events, news.err
	case <-m.closed:
		return nil, client.ErrStreamEnded
	}
}

func (m *mergedStream) Close() {
	close(m.closed)
	for _, stream := range m.streams {
		stream.Close()
	}
}

// misses reports whether a list has a namespace that was not there when the streams were opened.
func (m *mergedStream) misses(l list) bool {
	return slices.ContainsFunc(l.services, func(id client.ServiceID) bool { return !slices.Contains(m.tried, id.Namespace) })
}
