package test

import (
	"net/http"
	"sync/atomic"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

// origin is a rig.Origin.
type origin struct {
	*rig.Origin
	address          string
	sick             *atomic.Bool
	requests, checks *atomic.Int64
	held, release    chan struct{}
	only             *atomic.Pointer[func(*http.Request) bool]
}

func originOf(o *rig.Origin) *origin {
	return &origin{o, o.Address, &o.Sick, &o.Requests, &o.Checks, o.Held, o.Release, &o.Only}
}

func (s *stack) unstartedOrigin(ip string) *origin { return originOf(s.rig().UnstartedOrigin(ip)) }
func (s *stack) origin() *origin                   { return originOf(s.rig().Origin()) }
func (s *stack) addresses(n int) []string          { return s.rig().Addresses(n) }

func (s *stack) waitForChecks(o *origin, n int64) {
	s.Helper()
	s.rig().WaitForChecks(o.Origin, n)
}

// hold keeps a request for shop.test open at an origin.
func (s *stack) hold(o *origin) (release func() answer) {
	s.Helper()
	_, end := s.rig().Hold("shop.test", o.Origin)
	return func() answer { return answerOf(end()) }
}

// answer is a rig.Answer.
type answer struct {
	status int
	body   string
	header http.Header
	err    error
}

func answerOf(a rig.Answer) answer { return answer{a.Status, a.Body, a.Header, a.Err} }

func (a answer) String() string {
	return rig.Answer{Status: a.status, Body: a.body, Err: a.err}.String()
}

func send(client *http.Client, url, host string, header http.Header) answer {
	return answerOf(rig.Send(client, url, host, header))
}

func ask(address, host, path string) answer { return answerOf(rig.Ask(address, host, path)) }

func (s *stack) waitForAnswer(host, path string, status int, body string) answer {
	s.Helper()
	return answerOf(s.rig().WaitForAnswer(host, path, status, body))
}

// load is a rig.Load.
type load struct {
	run         func(n int64)
	lostNothing func()
}

func loadOf(l *rig.Load) *load { return &load{l.Run, l.LostNothing} }

func (s *stack) startLoad(address, host string) *load {
	s.Helper()
	return loadOf(s.rig().StartLoad(address, host))
}

func (s *stack) startLoadWith(url, host string, transport func() *http.Transport) *load {
	s.Helper()
	return loadOf(s.rig().StartLoadWith(url, host, transport))
}
