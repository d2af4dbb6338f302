package rig

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Visit is a request to a listener, and what should come of it.
type Visit struct {
	// To is the listener, by default Rig.Ingress. From is the client's loopback address.
	To, From    string
	Method, URL string
	// Sends and Wants are headers as "Name: value". In Wants, an empty value means none.
	Sends, Wants []string
	Upload       io.Reader
	TLS          *tls.Config
	Status       int
	Body         string
}

// Try makes a visit once, and does not judge it.
func (s *Rig) Try(v Visit) Answer {
	request, err := http.NewRequest(cmp.Or(v.Method, http.MethodGet), v.URL, v.Upload)
	if err != nil {
		return Answer{Err: err}
	}
	for _, line := range v.Sends {
		name, value, _ := strings.Cut(line, ": ")
		request.Header.Add(name, value)
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(cmp.Or(v.From, "127.0.0.1"))}}
	client := OneShotClient()
	client.Transport = &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: v.TLS,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", cmp.Or(v.To, s.Ingress))
		},
	}
	reply, err := client.Do(request)
	if err != nil {
		return Answer{Err: err}
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return Answer{reply.StatusCode, string(body), reply.Header, err}
}

// Judge says how an answer differs from what the visit wants.
func (v Visit) Judge(got Answer) error {
	if got.Status != v.Status || v.Body != "" && got.Body != v.Body {
		return fmt.Errorf("got %v, want %d %q", got, v.Status, v.Body)
	}
	for _, line := range v.Wants {
		name, value, _ := strings.Cut(line, ": ")
		if found := strings.Join(got.Header.Values(name), ", "); found != value {
			return fmt.Errorf("%s is %q, want %q", name, found, value)
		}
	}
	return nil
}

// Await waits until each visit goes as it should.
func (s *Rig) Await(visits ...Visit) {
	s.Helper()
	for _, v := range visits {
		s.Eventually(v.URL+" goes as it should", func() error { return v.Judge(s.Try(v)) })
	}
}

// Check makes each visit once.
func (s *Rig) Check(visits ...Visit) {
	s.Helper()
	for _, v := range visits {
		if err := v.Judge(s.Try(v)); err != nil {
			s.Errorf("%s %s %q from %q: %v", v.Method, v.URL, v.Sends, v.From, err)
		}
	}
}

// Headers lists lines for Visit.Sends and Visit.Wants.
func Headers(lines ...string) []string { return lines }

// KeepVisiting repeats a visit until the function that it returns is called, which fails the test if a reply was not wanted.
func (s *Rig) KeepVisiting(v Visit, wanted ...int) (stop func()) {
	var done atomic.Bool
	var visiting sync.WaitGroup
	seen := map[int]int{}
	visiting.Go(func() {
		for last := false; !last; last = done.Load() {
			seen[s.Try(v).Status]++
		}
	})
	s.Cleanup(func() { done.Store(true) })
	return func() {
		s.Helper()
		done.Store(true)
		visiting.Wait()
		for status := range seen {
			if !slices.Contains(wanted, status) {
				s.Errorf("%s got the statuses %v, want only %v", v.URL, seen, wanted)
			}
		}
	}
}
