package test

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

// visit is a request to a listener, and what should come of it.
type visit struct {
	// to is the listener, by default --http-bind. from is the client's loopback address.
	to, from    string
	method, url string
	// sends and wants are headers as "Name: value". In wants, an empty value means none.
	sends, wants []string
	upload       io.Reader
	tls          *tls.Config
	status       int
	body         string
}

func (s *stack) try(v visit) answer {
	request, err := http.NewRequest(cmp.Or(v.method, http.MethodGet), v.url, v.upload)
	if err != nil {
		return answer{err: err}
	}
	for _, line := range v.sends {
		name, value, _ := strings.Cut(line, ": ")
		request.Header.Add(name, value)
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(cmp.Or(v.from, "127.0.0.1"))}}
	client := oneShotClient()
	client.Transport = &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: v.tls,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", cmp.Or(v.to, s.ingress))
		},
	}
	reply, err := client.Do(request)
	if err != nil {
		return answer{err: err}
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return answer{reply.StatusCode, string(body), reply.Header, err}
}

func (v visit) judge(got answer) error {
	if got.status != v.status || v.body != "" && got.body != v.body {
		return fmt.Errorf("got %v, want %d %q", got, v.status, v.body)
	}
	for _, line := range v.wants {
		name, value, _ := strings.Cut(line, ": ")
		if found := strings.Join(got.header.Values(name), ", "); found != value {
			return fmt.Errorf("%s is %q, want %q", name, found, value)
		}
	}
	return nil
}

// await waits until each visit goes as it should.
func (s *stack) await(visits ...visit) {
	s.Helper()
	for _, v := range visits {
		s.eventually(v.url+" goes as it should", func() error { return v.judge(s.try(v)) })
	}
}

// check makes each visit once.
func (s *stack) check(visits ...visit) {
	s.Helper()
	for _, v := range visits {
		if err := v.judge(s.try(v)); err != nil {
			s.Errorf("%s %s %q from %q: %v", v.method, v.url, v.sends, v.from, err)
		}
	}
}

func headers(lines ...string) []string { return lines }

// urlOn gives the URL of a host and path, with the port of a listener.
func urlOn(listener, host, path string) string {
	return "http://" + host + strings.TrimPrefix(listener, "127.0.0.1") + path
}
