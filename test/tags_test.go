package test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// proxiedListener hangs up on a connection that does not start with a PROXY header.
type proxiedListener struct {
	net.Listener
	signature string
}

func (l proxiedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &proxiedConn{Conn: conn, signature: l.signature}, err
}

type proxiedConn struct {
	net.Conn
	signature string
	rest      *bufio.Reader
}

func (c *proxiedConn) Read(buffer []byte) (int, error) {
	if c.rest == nil {
		c.rest = bufio.NewReader(c.Conn)
		head, err := c.rest.Peek(16)
		switch {
		case err != nil || !strings.HasPrefix(string(head), c.signature):
			c.Close()
			return 0, io.EOF
		case c.signature == "PROXY ":
			_, _ = c.rest.ReadString('\n')
		default:
			_, _ = c.rest.Discard(16 + int(head[14])<<8 + int(head[15]))
		}
	}
	return c.rest.Read(buffer)
}

// publish registers a service under the host name.test, and waits until those addresses serve.
func (s *stack) publish(name string, tags []string, addresses ...string) (host string) {
	s.Helper()
	s.register("default", tagged(name, append(tags, "domain="+name+".test")...), addresses...)
	s.serves(backendOf("default", name), addresses...)
	s.waitForAnswer(name+".test", "/", http.StatusOK, "")
	return name + ".test"
}

func TestEachTagTakesEffect(t *testing.T) {
	ca := testbed.NewCA(t)
	shared := newRoutingStack(t, "--backend-ca-file", ca.File)
	shared.start()
	tlsOrigin := func(s *stack, from *testbed.CA, protocols ...string) *origin {
		o := s.unstartedOrigin("127.0.0.1")
		o.TLS = &tls.Config{Certificates: from.Config("app").Certificates, NextProtos: protocols}
		o.EnableHTTP2 = len(protocols) > 0
		o.StartTLS()
		return o
	}
	// With an HTTP check, a probe that spoke the wrong protocol would leave this to the interval.
	const probed, seldom = "check.path=/health", "check.interval=1h"

	for name, test := range map[string]func(*stack, string){
		"enable": func(s *stack, name string) {
			address := s.origin().address
			host := s.publish(name, nil, address)
			s.register("default", tagged(name, "enable=No", "domain="+host), address)
			s.waitForAnswer(host, "/", http.StatusNotFound, "")
			s.serves(backendOf("default", name))
		},
		"balance": func(s *stack, name string) {
			host := s.publish(name, []string{"balance=source"}, s.addresses(3)...)
			if bodies := s.tally(s.ingress, host, 12); len(bodies) != 1 {
				s.Errorf("one client reached %v", bodies)
			}
		},
		"slots": func(s *stack, name string) {
			addresses := s.addresses(12)
			s.publish(name, []string{"slots=12"}, addresses[0])
			unreloaded := s.noReload()
			if bodies := s.tally(s.ingress, s.publish(name, []string{"slots=12"}, addresses...), 36); len(bodies) != 12 {
				s.Errorf("requests reached %v", bodies)
			}
			unreloaded()
		},
		"maxconn": func(s *stack, name string) {
			a, b := s.origin(), s.origin()
			host := s.publish(name, []string{"maxconn=1"}, a.address, b.address)
			full, release := s.hold(host, a, b)
			if bodies := s.tally(s.ingress, host, 10); bodies[full.address] != 0 {
				s.Errorf("a full server got more: %v", bodies)
			}
			release()
		},
		"timeout-server": func(s *stack, name string) {
			host := s.publish(name, []string{"timeout.server=1s"}, s.origin().address)
			// The defaults section would outwait the client.
			client := &http.Client{Transport: oneShotClient().Transport, Timeout: 30 * time.Second}
			if got := send(client, "http://"+s.ingress+"/hold", host, nil); got.status != http.StatusGatewayTimeout {
				s.Errorf("got %v, want 504", got)
			}
		},
		"timeout-tunnel": func(s *stack, name string) {
			host := s.publish(name, []string{"timeout.tunnel=500ms"}, s.origin().address)
			ctx, cancel := context.WithTimeout(s.Context(), 30*time.Second)
			defer cancel()
			socket, _, err := websocket.Dial(ctx, "ws://"+s.ingress+"/echo", &websocket.DialOptions{Host: host}) //nolint:bodyclose // Dial does.
			testbed.Must(s, err)
			if _, _, err := socket.Read(ctx); err == nil || ctx.Err() != nil {
				s.Errorf("the idle tunnel stayed open: %v", err)
			}
		},
		"weight": func(s *stack, name string) {
			light, heavy := s.origin().address, s.origin().address
			domain := "domain=" + name + ".test"
			s.nomad.Run(testbed.Job{ID: name, Services: append(
				testbed.At(tagged(name, domain, "weight=10"), light), testbed.At(tagged(name, domain, "weight=30"), heavy)...)})
			s.serves(backendOf("default", name), light, heavy)
			s.waitForAnswer(name+".test", "/", http.StatusOK, "")
			if bodies := s.tally(s.ingress, name+".test", 200); bodies[heavy] < 140 || bodies[heavy] > 160 {
				s.Errorf("requests reached %v, want 150 of 200 at %s", bodies, heavy)
			}
		},
		"backup": func(s *stack, name string) {
			main, spare := s.origin().address, s.origin().address
			host := s.publish(name, nil, main)
			s.nomad.Run(testbed.Job{ID: "spare", Services: testbed.At(tagged(name, "domain="+host, "backup"), spare)})
			s.serves(backendOf("default", name), main, spare)
			if bodies := s.tally(s.ingress, host, 10); bodies[main] != 10 {
				s.Errorf("requests reached %v", bodies)
			}
			s.nomad.StopJob(testbed.Job{ID: name})
			s.waitForAnswer(host, "/", http.StatusOK, spare)
		},
		"check-off": func(s *stack, name string) {
			o := s.origin()
			o.only.Store(new(func(*http.Request) bool { return false }))
			service := tagged(name, "domain="+name+".test", "check=off")
			service.Checks = testbed.HTTPCheck("/health", time.Second)
			s.register("default", service, o.address)
			s.waitForAnswer(name+".test", "/", http.StatusOK, o.address)
		},
		"check-override": func(s *stack, name string) {
			o := s.origin()
			o.only.Store(new(func(r *http.Request) bool { return r.URL.Path == "/health/tag" && r.Host == "tag.test" }))
			service := tagged(name, "check.path=/health/tag", "check.host=tag.test", "check.interval=100ms")
			service.Checks = testbed.HTTPCheck("/health/job", time.Hour)
			s.register("default", service, o.address)
			s.serves(backendOf("default", name), o.address)
			s.waitForChecks(o, 10)
			s.serves(backendOf("default", name), o.address)
		},
		"ssl-verify": func(s *stack, name string) {
			trusted, stranger := tlsOrigin(s, ca), tlsOrigin(s, testbed.NewCA(s))
			s.register("default", tagged(name, "domain="+name+".test", "ssl=verify", probed), trusted.address, stranger.address)
			s.waitForAnswer(name+".test", "/", http.StatusOK, trusted.address)
			s.waitForHealth(stranger.address, models.HealthStarting)
			if bodies := s.tally(s.ingress, name+".test", 10); bodies[trusted.address] != 10 {
				s.Errorf("requests reached %v", bodies)
			}
		},
		"ssl-noverify": func(s *stack, name string) {
			s.publish(name, []string{"ssl=noverify", probed, seldom}, tlsOrigin(s, testbed.NewCA(s)).address)
		},
		"h2": func(s *stack, name string) {
			plain := s.unstartedOrigin("127.0.0.1")
			plain.Config.Protocols = new(http.Protocols)
			plain.Config.Protocols.SetUnencryptedHTTP2(true)
			plain.Start()
			for _, host := range []string{
				s.publish(name, []string{"proto=h2", probed, seldom}, plain.address),
				s.publish(name+"-tls", []string{"proto=h2", "ssl=verify", probed, seldom}, tlsOrigin(s, ca, "h2").address),
			} {
				if got := ask(s.ingress, host, "/").header.Get("Seen-Proto"); got != "HTTP/2.0" {
					s.Errorf("%s spoke %s", host, got)
				}
			}
		},
		"send-proxy": func(s *stack, name string) {
			for version, signature := range map[string]string{"true": "PROXY ", "v2": "\r\n\r\n\x00\r\nQUIT\n"} {
				o := s.unstartedOrigin("127.0.0.1")
				o.Listener = proxiedListener{o.Listener, signature}
				o.Start()
				s.publish(name+"-"+version, []string{"send-proxy=" + version, probed, seldom}, o.address)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := *shared
			s.T = t
			test(&s, name)
			// Its origins are about to go, and a backend that changes would disturb the next case.
			s.nomad.StopJob(testbed.Job{ID: name})
		})
	}
}

func TestReplicasAgreeAndACookieHoldsAcrossThem(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	addresses := s.addresses(4)
	s.publish("web", []string{"cookie=true"}, addresses[:2]...)
	s.publish("web", []string{"cookie=true"}, addresses[1:]...)
	// The second replica starts later, so its instances are in other slots.
	replica := stackOn(t, s.nomad)
	replica.haproxy.Start()
	replica.start("--http-bind", replica.ingress)
	replica.serves(webBackend, addresses[1:]...)
	replica.waitForAnswer("web.test", "/", http.StatusOK, "")
	if a, b := testbed.ReadFile(t, s.haproxy.RoutesMap), testbed.ReadFile(t, replica.haproxy.RoutesMap); a != b {
		t.Errorf("the routes differ:\n%s\n%s", a, b)
	}

	for range 3 {
		first := ask(s.ingress, "web.test", "/")
		cookie, _, _ := strings.Cut(first.header.Get("Set-Cookie"), ";")
		for _, ingress := range []string{s.ingress, replica.ingress, replica.ingress, replica.ingress} {
			if got := send(oneShotClient(), "http://"+ingress, "web.test", http.Header{"Cookie": {cookie}}); got.body != first.body {
				t.Errorf("with cookie %q: %v, want %s", cookie, got, first.body)
			}
		}
	}
}

func TestBadTagsKeepTheLastGoodSettingsAndReachNoFile(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	addresses := s.addresses(2)
	host := s.publish("web", []string{"cookie=sticky"}, addresses[0])
	unreloaded, traffic := s.noReload(), s.startLoad(s.ingress, host)
	s.register("default", tagged("web", "domain=moved.test", "maxconn=lots", "balanc=first"), addresses...)
	s.waitForProblem("haproxy.maxconn", "lots", "last good settings")
	s.waitForProblem("did you mean haproxy.balance?")
	s.serves(webBackend, addresses...)
	if got := ask(s.ingress, host, "/"); !strings.HasPrefix(got.header.Get("Set-Cookie"), "sticky=") {
		t.Errorf("the cookie is gone: %v", got.header)
	}
	traffic.lostNothing()
	unreloaded()

	hostile := testbed.Job{ID: "hostile"}
	for _, payload := range []string{"\n  server MARK", ";disable frontend MARK", " # MARK", `"MARK"`, "'MARK", "${MARK}", "%[env(MARK)]"} {
		for _, tag := range []string{"domain=a.test", "path=/a", "cookie=a", "check.path=/a", "check.host=a", "balance=first", "timeout.server=1s", "ssl=verify"} {
			service := tagged(fmt.Sprint("h", len(hostile.Services)), tag+payload, "domain=b.test")
			hostile.Services = append(hostile.Services, testbed.At(service, addresses[0])...)
		}
	}
	s.nomad.Run(hostile)
	s.serves(backendOf("default", hostile.Services[len(hostile.Services)-1].Name), addresses[0])
	for what, text := range map[string]string{
		"the backends file": testbed.ReadFile(t, s.haproxy.BackendsFile), "the map": testbed.ReadFile(t, s.haproxy.RoutesMap),
		"HAProxy's map": s.haproxy.Command("show map " + s.haproxy.RoutesMap), "HAProxy's output": s.haproxy.Log(),
	} {
		if strings.Contains(strings.ToUpper(text), "MARK") {
			t.Errorf("a tag reached %s:\n%s", what, text)
		}
	}
	s.waitForAnswer(host, "/", http.StatusOK, "")
}
