package rig

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Load is four keep-alive clients that never retry.
type Load struct {
	rig      *Rig
	requests atomic.Int64
	stop     context.CancelFunc
	clients  sync.WaitGroup

	mu       sync.Mutex
	failures []string
}

// maxLoad ends a load that a stuck test has left running.
const maxLoad = 5 * time.Minute

// StartLoad sends requests for a host to a listener until LostNothing.
func (s *Rig) StartLoad(address, host string) *Load {
	s.Helper()
	return s.StartLoadWith("http://"+address+"/", host, func() *http.Transport { return &http.Transport{} })
}

// StartLoadWith is StartLoad with a transport for each client.
func (s *Rig) StartLoadWith(url, host string, transport func() *http.Transport) *Load {
	ctx, stop := context.WithTimeout(s.Context(), maxLoad)
	l := &Load{rig: s, stop: stop}
	for range 4 {
		l.clients.Go(func() {
			client := &http.Client{Transport: transport(), Timeout: testbed.Patience}
			defer client.CloseIdleConnections()
			pace := time.NewTicker(10 * time.Millisecond)
			defer pace.Stop()
			for ; ctx.Err() == nil; <-pace.C {
				if got := Send(client, url, host, nil); got.Status != http.StatusOK || got.Err != nil {
					l.mu.Lock()
					l.failures = append(l.failures, time.Now().Format("15:04:05.000 ")+got.String())
					l.mu.Unlock()
				}
				l.requests.Add(1)
			}
		})
	}
	s.Cleanup(l.clients.Wait)
	l.Run(20)
	return l
}

// Run waits until n more requests have been made.
func (l *Load) Run(n int64) {
	l.rig.Helper()
	target := l.requests.Load() + n
	l.rig.Eventually("the load has made more requests", func() error { return Same(l.requests.Load() >= target, true) })
}

// LostNothing ends the load.
func (l *Load) LostNothing() {
	l.rig.Helper()
	l.Run(50)
	l.stop()
	l.clients.Wait()
	if len(l.failures) > 0 {
		l.rig.Fatalf("%d of %d requests failed, first: %q", len(l.failures), l.requests.Load(), l.failures[:min(5, len(l.failures))])
	}
	l.rig.Logf("%d requests, none failed", l.requests.Load())
}
