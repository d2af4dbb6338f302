package rig

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Origin is an instance that lives in the test. It answers with its address.
type Origin struct {
	*httptest.Server
	Address string
	// Sick makes it answer 503 to everything.
	Sick     atomic.Bool
	Requests atomic.Int64
	Checks   atomic.Int64
	// Held receives when a request to /hold arrives; it is answered when Release is closed.
	Held, Release chan struct{}
	// Only, if set, decides which health checks pass.
	Only atomic.Pointer[func(*http.Request) bool]
}

// UnstartedOrigin listens on a loopback address. The caller starts it, with or without TLS.
func (s *Rig) UnstartedOrigin(ip string) *Origin {
	o := &Origin{Held: make(chan struct{}, 16), Release: make(chan struct{})}
	o.Address = net.JoinHostPort(ip, strconv.Itoa(testbed.Port(s)))
	listener, err := net.Listen("tcp", o.Address)
	testbed.Must(s, err)
	o.Server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: o, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}}
	s.Cleanup(func() { o.Config.Close() })
	return o
}

// Origin starts an instance.
func (s *Rig) Origin() *Origin {
	o := s.UnstartedOrigin("127.0.0.1")
	o.Start()
	return o
}

// Addresses starts n instances.
func (s *Rig) Addresses(n int) (addresses []string) {
	for range n {
		addresses = append(addresses, s.Origin().Address)
	}
	return addresses
}

func (o *Origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isCheck := strings.HasPrefix(r.URL.Path, "/health")
	if isCheck {
		o.Checks.Add(1)
	} else {
		o.Requests.Add(1)
	}
	w.Header().Set("Seen-URI", r.RequestURI)
	w.Header().Set("Seen-For", strings.Join(r.Header.Values("X-Forwarded-For"), ", "))
	w.Header().Set("Seen-Headers", fmt.Sprint(r.Header))
	for name, values := range r.Header {
		w.Header().Set("Got-"+name, strings.Join(values, ", "))
	}
	w.Header().Set("Seen-Peer", r.RemoteAddr)
	w.Header().Set("Seen-Proto", r.Proto)
	w.Header().Set("Seen-Scheme", r.Header.Get("X-Forwarded-Proto"))
	switch only := o.Only.Load(); {
	case o.Sick.Load() || isCheck && only != nil && !(*only)(r):
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/hold":
		o.Held <- struct{}{}
		select {
		case <-o.Release:
		case <-r.Context().Done():
		}
	case r.URL.Path == "/large":
		_, _ = io.WriteString(w, strings.Repeat("text ", 1000))
	case r.URL.Path == "/echo":
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			stream := websocket.NetConn(context.Background(), conn, websocket.MessageText)
			_, _ = io.Copy(stream, stream)
			stream.Close()
		}
		return
	}
	_, _ = io.WriteString(w, o.Address)
}

// WaitForChecks waits until an origin has been checked n more times.
func (s *Rig) WaitForChecks(o *Origin, n int64) {
	s.Helper()
	target := o.Checks.Load() + n
	s.Eventually(o.Address+" is checked", func() error { return Same(o.Checks.Load() >= target, true) })
}

// Hold keeps a request in flight until the returned function is called.
func (s *Rig) Hold(host string, origins ...*Origin) (holder *Origin, release func() Answer) {
	done := make(chan Answer, 1)
	go func() { done <- Ask(s.Ingress, host, "/hold") }()
	s.Eventually("the request has arrived", func() error {
		for _, o := range origins {
			select {
			case <-o.Held:
				holder = o
			default:
			}
		}
		return Same(holder != nil, true)
	})
	return holder, func() Answer {
		close(holder.Release)
		return <-done
	}
}
