package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// origin is an instance that lives in the test. It answers with its address.
type origin struct {
	*httptest.Server
	address string
	// sick makes it answer 503 to everything.
	sick     atomic.Bool
	requests atomic.Int64
	checks   atomic.Int64
	// held receives when a request to /hold arrives; it is answered when release is closed.
	held, release chan struct{}
	// only, if set, decides which health checks pass.
	only atomic.Pointer[func(*http.Request) bool]
}

func (s *stack) unstartedOrigin(ip string) *origin {
	o := &origin{held: make(chan struct{}, 16), release: make(chan struct{})}
	o.address = net.JoinHostPort(ip, strconv.Itoa(testbed.Port(s)))
	listener, err := net.Listen("tcp", o.address)
	testbed.Must(s, err)
	o.Server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: o, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}}
	s.Cleanup(func() { o.Config.Close() })
	return o
}

func (s *stack) origin() *origin {
	o := s.unstartedOrigin("127.0.0.1")
	o.Start()
	return o
}

func (s *stack) addresses(n int) (addresses []string) {
	for range n {
		addresses = append(addresses, s.origin().address)
	}
	return addresses
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isCheck := strings.HasPrefix(r.URL.Path, "/health")
	if isCheck {
		o.checks.Add(1)
	} else {
		o.requests.Add(1)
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
	switch only := o.only.Load(); {
	case o.sick.Load() || isCheck && only != nil && !(*only)(r):
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/hold":
		o.held <- struct{}{}
		select {
		case <-o.release:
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
	_, _ = io.WriteString(w, o.address)
}

// answer is what a client got.
type answer struct {
	status int
	body   string
	header http.Header
	err    error
}

func (a answer) String() string { return fmt.Sprintf("%d %.60q (%v)", a.status, a.body, a.err) }

// send uses POST with a body, which no client repeats by itself, so that every failure shows.
func send(client *http.Client, url, host string, header http.Header) answer {
	request, err := http.NewRequest(http.MethodPost, url, io.NopCloser(strings.NewReader("x")))
	if err != nil {
		return answer{err: err}
	}
	if request.Host, request.ContentLength = host, 1; header != nil {
		request.Header = header
	}
	reply, err := client.Do(request)
	if err != nil {
		return answer{err: err}
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return answer{reply.StatusCode, string(body), reply.Header, err}
}

func oneShotClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testbed.Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func ask(address, host, path string) answer {
	return send(oneShotClient(), "http://"+address+path, host, nil)
}

// tally makes n requests and counts their bodies. Each must succeed.
func (s *stack) tally(address, host string, n int) map[string]int {
	s.Helper()
	bodies := map[string]int{}
	for range n {
		got := ask(address, host, "/")
		if got.status != http.StatusOK {
			s.Fatalf("a request to %s got %v", host, got)
		}
		bodies[got.body]++
	}
	return bodies
}

// waitForAnswer waits until a request through --http-bind gets a status and, unless that is empty, a body.
func (s *stack) waitForAnswer(host, path string, status int, body string) (got answer) {
	s.Helper()
	s.eventually(fmt.Sprintf("%s%s gives %d %s", host, path, status, body), func() error {
		if got = ask(s.ingress, host, path); got.status != status || body != "" && got.body != body {
			return errors.New(got.String())
		}
		return nil
	})
	return got
}

// load is four keep-alive clients that never retry.
type load struct {
	stack    *stack
	requests atomic.Int64
	stop     context.CancelFunc
	clients  sync.WaitGroup

	mu       sync.Mutex
	failures []string
}

// maxLoad ends a load that a stuck test has left running.
const maxLoad = 5 * time.Minute

func (s *stack) startLoad(address, host string) *load {
	s.Helper()
	return s.startLoadWith("http://"+address+"/", host, func() *http.Transport { return &http.Transport{} })
}

func (s *stack) startLoadWith(url, host string, transport func() *http.Transport) *load {
	ctx, stop := context.WithTimeout(s.Context(), maxLoad)
	l := &load{stack: s, stop: stop}
	for range 4 {
		l.clients.Go(func() {
			client := &http.Client{Transport: transport(), Timeout: testbed.Patience}
			defer client.CloseIdleConnections()
			pace := time.NewTicker(10 * time.Millisecond)
			defer pace.Stop()
			for ; ctx.Err() == nil; <-pace.C {
				if got := send(client, url, host, nil); got.status != http.StatusOK || got.err != nil {
					l.mu.Lock()
					l.failures = append(l.failures, time.Now().Format("15:04:05.000 ")+got.String())
					l.mu.Unlock()
				}
				l.requests.Add(1)
			}
		})
	}
	s.Cleanup(l.clients.Wait)
	l.run(20)
	return l
}

// run waits until n more requests have been made.
func (l *load) run(n int64) {
	l.stack.Helper()
	target := l.requests.Load() + n
	l.stack.eventually("the load has made more requests", func() error { return same(l.requests.Load() >= target, true) })
}

// lostNothing ends the load.
func (l *load) lostNothing() {
	l.stack.Helper()
	l.run(50)
	l.stop()
	l.clients.Wait()
	if len(l.failures) > 0 {
		l.stack.Fatalf("%d of %d requests failed, first: %q", len(l.failures), l.requests.Load(), l.failures[:min(5, len(l.failures))])
	}
	l.stack.Logf("%d requests, none failed", l.requests.Load())
}
