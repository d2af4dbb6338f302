package test

import (
	"crypto/tls"
	"io"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

// urlOn gives the URL of a host and path, with the port of a listener.
func urlOn(listener, host, path string) string {
	return "http://" + host + strings.TrimPrefix(listener, "127.0.0.1") + path
}

// visit is a rig.Visit.
type visit struct {
	to, from     string
	method, url  string
	sends, wants []string
	upload       io.Reader
	tls          *tls.Config
	status       int
	body         string
}

func (v visit) shared() rig.Visit {
	return rig.Visit{
		To: v.to, From: v.from, Method: v.method, URL: v.url, Sends: v.sends, Wants: v.wants,
		Upload: v.upload, TLS: v.tls, Status: v.status, Body: v.body,
	}
}

func (s *stack) try(v visit) answer { return answerOf(s.rig().Try(v.shared())) }

func (s *stack) await(visits ...visit) {
	s.Helper()
	for _, v := range visits {
		s.rig().Await(v.shared())
	}
}

func (s *stack) check(visits ...visit) {
	s.Helper()
	for _, v := range visits {
		s.rig().Check(v.shared())
	}
}

func (s *stack) keepVisiting(v visit, wanted ...int) (stop func()) {
	return s.rig().KeepVisiting(v.shared(), wanted...)
}

func headers(lines ...string) []string { return lines }
