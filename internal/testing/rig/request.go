package rig

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Answer is what a client got.
type Answer struct {
	Status int
	Body   string
	Header http.Header
	Err    error
}

func (a Answer) String() string { return fmt.Sprintf("%d %.60q (%v)", a.Status, a.Body, a.Err) }

// Send uses POST with a body, which no client repeats by itself, so that every failure shows.
func Send(client *http.Client, url, host string, header http.Header) Answer {
	request, err := http.NewRequest(http.MethodPost, url, io.NopCloser(strings.NewReader("x")))
	if err != nil {
		return Answer{Err: err}
	}
	if request.Host, request.ContentLength = host, 1; header != nil {
		request.Header = header
	}
	reply, err := client.Do(request)
	if err != nil {
		return Answer{Err: err}
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return Answer{reply.StatusCode, string(body), reply.Header, err}
}

// OneShotClient keeps no connection and follows no redirect.
func OneShotClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testbed.Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Ask sends one request on a connection of its own.
func Ask(address, host, path string) Answer {
	return Send(OneShotClient(), "http://"+address+path, host, nil)
}

// Tally makes n requests and counts their bodies. Each must succeed.
func (s *Rig) Tally(address, host string, n int) map[string]int {
	s.Helper()
	bodies := map[string]int{}
	for range n {
		got := Ask(address, host, "/")
		if got.Status != http.StatusOK {
			s.Fatalf("a request to %s got %v", host, got)
		}
		bodies[got.Body]++
	}
	return bodies
}

// WaitForAnswer waits until a request to Ingress gets a status and, unless that is empty, a body.
func (s *Rig) WaitForAnswer(host, path string, status int, body string) (got Answer) {
	s.Helper()
	s.Eventually(fmt.Sprintf("%s%s gives %d %s", host, path, status, body), func() error {
		if got = Ask(s.Ingress, host, path); got.Status != status || body != "" && got.Body != body {
			return errors.New(got.String())
		}
		return nil
	})
	return got
}

// AnswersOnly waits until a host is answered by just these instances.
func (s *Rig) AnswersOnly(host string, addresses ...string) {
	s.Helper()
	s.Eventually(fmt.Sprint(host, " is answered by ", addresses), func() error {
		seen := map[string]bool{}
		for range max(12, 3*len(addresses)) {
			seen[Ask(s.Ingress, host, "/").Body] = true
		}
		return Same(fmt.Sprint(slices.Sorted(maps.Keys(seen))), fmt.Sprint(slices.Sorted(slices.Values(addresses))))
	})
}

// KeptConnection makes each request on one connection, until the server closes that.
func KeptConnection(config *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 77)}}).DialContext}}
}

// RawRequest sends text as it is, and gives the status of the reply.
func RawRequest(t testbed.T, network, address, text string) int {
	conn, err := net.Dial(network, address)
	testbed.Must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, text)
	testbed.Must(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testbed.Must(t, err)
	defer reply.Body.Close()
	return reply.StatusCode
}
