package rig

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Patrol makes some visits round after round. It fails the test for each that goes wrong, and reports that only once.
type Patrol struct {
	rig *Rig
	// rounds counts those on new connections, and those on kept ones.
	rounds  [2]atomic.Int64
	cancel  context.CancelFunc
	clients sync.WaitGroup
}

// StartPatrol makes each visit on new connections, and on one that is kept and so meets old workers.
// All are sent as POST, which the client never repeats.
func (s *Rig) StartPatrol(visits ...Visit) *Patrol {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), maxLoad)
	p := &Patrol{rig: s, cancel: cancel}
	for i, connection := range []string{"new", "kept"} {
		p.clients.Go(func() { p.makeRounds(ctx, visits, connection, &p.rounds[i]) })
	}
	s.Cleanup(p.clients.Wait)
	p.Run()
	return p
}

func (p *Patrol) makeRounds(ctx context.Context, visits []Visit, connection string, rounds *atomic.Int64) {
	clients, reported := make([]*http.Client, len(visits)), make([]bool, len(visits))
	for i, v := range visits {
		clients[i] = p.rig.clientFor(v, connection == "kept")
		defer clients[i].CloseIdleConnections()
	}
	pace := time.NewTicker(5 * time.Millisecond)
	defer pace.Stop()
	for ; ctx.Err() == nil; <-pace.C {
		for i, v := range visits {
			header := http.Header{}
			for _, line := range v.Sends {
				name, value, _ := strings.Cut(line, ": ")
				header.Add(name, value)
			}
			if err := v.Judge(Send(clients[i], v.URL, "", header)); err != nil && !reported[i] {
				reported[i] = true
				p.rig.Errorf("%s: %s %q from %q on a %s connection: %v", time.Now().Format("15:04:05.000"), v.URL, v.Sends, v.From, connection, err)
			}
		}
		rounds.Add(1)
	}
}

func (s *Rig) clientFor(v Visit, keepAlive bool) *http.Client {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(cmp.Or(v.From, "127.0.0.1"))}}
	client := OneShotClient()
	client.Transport = &http.Transport{
		DisableKeepAlives: !keepAlive, DisableCompression: true, TLSClientConfig: v.TLS,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", cmp.Or(v.To, s.Ingress))
		},
	}
	return client
}

// Run waits until each visit has been made a few more times, on both kinds of connection.
func (p *Patrol) Run() {
	p.rig.Helper()
	for i := range p.rounds {
		target := p.rounds[i].Load() + 3
		p.rig.Eventually("the patrol has made more rounds", func() error { return Same(p.rounds[i].Load() >= target, true) })
	}
}

// Stop ends the patrol after a few more rounds.
func (p *Patrol) Stop() {
	p.rig.Helper()
	p.Run()
	p.cancel()
	p.clients.Wait()
}
