package looptest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// fullHouse is HAProxy's maxconn in these tests, and the number of clients.
const fullHouse = 16

// burstPolicies are those that might want a further connection to HAProxy itself. AUTH is the auth server's address.
func burstPolicies() map[string]string {
	return map[string]string{
		"compress":             "{compress: true}",
		"forward_auth url":     "{forward_auth: {url: 'http://AUTH/'}}",
		"forward_auth service": "{forward_auth: {service: auth/login, path: /}}",
	}
}

// newFullStack serves web.test with a policy, and returns as many kept connections as HAProxy accepts.
func newFullStack(t *testing.T, policy string) (*stack, []*heldConnection) {
	s := prepareStack(t)
	config := testbed.ReadFile(t, s.HAProxy.ConfigFile)
	testbed.WriteFile(t, s.HAProxy.ConfigFile, regexp.MustCompile(`maxconn \d+`).ReplaceAllString(config, fmt.Sprint("maxconn ", fullHouse)))
	s.HAProxy.Start()
	s.flags.HTTPBind = s.Ingress
	app, auth := s.Origin().Address, s.AuthService().Listener.Addr().String()
	s.configurePolicies("picked: " + strings.ReplaceAll(policy, "AUTH", auth))
	s.register("auth", testbed.Service{Name: "login"}, auth)
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=picked"), app)
	s.register("default", rig.Routed("plain", "plain.test"), app)
	s.start()
	s.Await(visit{URL: "http://web.test", Sends: rig.Headers("Cookie: session=good"), Status: 200}, visit{URL: "http://plain.test", Status: 200})
	s.waitUntilReady()
	// No reload of the loop's may now move a connection to an old worker.
	s.stop()

	var connections []*heldConnection
	for range fullHouse {
		conn, err := net.Dial("tcp", s.Ingress)
		testbed.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		c := &heldConnection{conn, bufio.NewReader(conn)}
		// A reply shows that HAProxy has accepted the connection.
		testbed.Must(t, c.send("plain.test"))
		testbed.Must(t, c.receive(time.Now().Add(testbed.Patience)))
		connections = append(connections, c)
	}
	return s, connections
}

// heldConnection sends a request and reads its reply in separate steps.
type heldConnection struct {
	net.Conn
	replies *bufio.Reader
}

func (c *heldConnection) send(host string) error {
	_, err := io.WriteString(c, "GET /large HTTP/1.1\r\nHost: "+host+"\r\nAccept-Encoding: gzip\r\nCookie: session=good\r\n\r\n")
	return err
}

// receive wants a whole reply with status 200.
func (c *heldConnection) receive(deadline time.Time) error {
	if err := c.SetReadDeadline(deadline); err != nil {
		return err
	}
	reply, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	return errors.Join(err, rig.Same(reply.StatusCode, http.StatusOK))
}

func sendBurst(t *testing.T, connections []*heldConnection) {
	for _, c := range connections {
		testbed.Must(t, c.send("web.test"))
	}
}

func receiveBurst(t *testing.T, connections []*heldConnection) {
	t.Helper()
	// This is less than HAProxy's own timeouts, which would free connections.
	deadline := time.Now().Add(testbed.Patience / 2)
	var failures []error
	for _, c := range connections {
		if err := c.receive(deadline); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		t.Errorf("%d of %d requests failed, first: %v", len(failures), len(connections), failures[0])
	}
}

func TestABurstAtMaxconnIsServed(t *testing.T) {
	t.Parallel()
	for name, policy := range burstPolicies() {
		t.Run(name, func(t *testing.T) {
			_, connections := newFullStack(t, policy)
			sendBurst(t, connections)
			receiveBurst(t, connections)
		})
	}
}

func TestABurstAtMaxconnIsServedThroughAnOldWorker(t *testing.T) {
	t.Parallel()
	for name, policy := range burstPolicies() {
		t.Run(name, func(t *testing.T) {
			s, connections := newFullStack(t, policy)
			old := s.HAProxy.Worker()
			s.HAProxy.Reload()
			waitForOldWorker := func(what string, holds func(info string) bool) {
				s.Eventually("the old worker "+what, func() error {
					info, err := s.HAProxy.Master("@!" + old + " show info")
					return errors.Join(err, rig.Same(holds(info), true))
				})
			}
			waitForOldWorker("is stopping", func(info string) bool { return strings.Contains(info, "Stopping: 1") })

			// The new worker is paused, so that all the requests that are handed over reach it at once.
			worker, err := strconv.Atoi(s.HAProxy.Worker())
			testbed.Must(t, err)
			testbed.Must(t, syscall.Kill(worker, syscall.SIGSTOP))
			resume := sync.OnceFunc(func() { _ = syscall.Kill(worker, syscall.SIGCONT) })
			defer resume()
			sendBurst(t, connections)
			waitForOldWorker("has had a turn", func(info string) bool { return info != "" })
			resume()
			receiveBurst(t, connections)
		})
	}
}
