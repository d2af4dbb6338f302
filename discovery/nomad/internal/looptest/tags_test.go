package looptest

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// publish registers a service under the host name.test, and waits until those addresses serve.
func (s *stack) publish(name string, tags []string, addresses ...string) (host string) {
	s.Helper()
	s.register("default", rig.Tagged(name, append(tags, "domain="+name+".test")...), addresses...)
	s.Serves(rig.BackendOf("default", name), addresses...)
	s.WaitForAnswer(name+".test", "/", http.StatusOK, "")
	return name + ".test"
}

func TestEachTagTakesEffect(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	tlsOrigin := func(s *stack, from *testbed.CA, protocols ...string) *rig.Origin {
		o := s.UnstartedOrigin("127.0.0.1")
		o.TLS = &tls.Config{Certificates: from.Config("app").Certificates, NextProtos: protocols}
		o.EnableHTTP2 = len(protocols) > 0
		o.StartTLS()
		return o
	}
	// With an HTTP check, a probe that spoke the wrong protocol would leave this to the interval.
	const probed, seldom = "check.path=/health", "check.interval=1h"

	for name, test := range map[string]func(*stack, string){
		"enable": func(s *stack, name string) {
			address := s.Origin().Address
			host := s.publish(name, nil, address)
			s.register("default", rig.Tagged(name, "enable=No", "domain="+host), address)
			s.WaitForAnswer(host, "/", http.StatusNotFound, "")
			s.Serves(rig.BackendOf("default", name))
		},
		"balance": func(s *stack, name string) {
			host := s.publish(name, []string{"balance=source"}, s.Addresses(3)...)
			if bodies := s.Tally(s.Ingress, host, 12); len(bodies) != 1 {
				s.Errorf("one client reached %v", bodies)
			}
		},
		"slots": func(s *stack, name string) {
			addresses := s.Addresses(12)
			s.publish(name, []string{"slots=12"}, addresses[0])
			unreloaded := s.NoReload()
			if bodies := s.Tally(s.Ingress, s.publish(name, []string{"slots=12"}, addresses...), 36); len(bodies) != 12 {
				s.Errorf("requests reached %v", bodies)
			}
			unreloaded()
		},
		"maxconn": func(s *stack, name string) {
			a, b := s.Origin(), s.Origin()
			host := s.publish(name, []string{"maxconn=1"}, a.Address, b.Address)
			full, release := s.Hold(host, a, b)
			if bodies := s.Tally(s.Ingress, host, 10); bodies[full.Address] != 0 {
				s.Errorf("a full server got more: %v", bodies)
			}
			release()
		},
		"timeout-server": func(s *stack, name string) {
			host := s.publish(name, []string{"timeout.server=1s"}, s.Origin().Address)
			// The defaults section would outwait the client.
			client := &http.Client{Transport: rig.OneShotClient().Transport, Timeout: 30 * time.Second}
			if got := rig.Send(client, "http://"+s.Ingress+"/hold", host, nil); got.Status != http.StatusGatewayTimeout {
				s.Errorf("got %v, want 504", got)
			}
		},
		"timeout-tunnel": func(s *stack, name string) {
			host := s.publish(name, []string{"timeout.tunnel=500ms"}, s.Origin().Address)
			ctx, cancel := context.WithTimeout(s.Context(), 30*time.Second)
			defer cancel()
			socket, _, err := websocket.Dial(ctx, "ws://"+s.Ingress+"/echo", &websocket.DialOptions{Host: host}) //nolint:bodyclose // Dial does.
			testbed.Must(s, err)
			if _, _, err := socket.Read(ctx); err == nil || ctx.Err() != nil {
				s.Errorf("the idle tunnel stayed open: %v", err)
			}
		},
		"weight": func(s *stack, name string) {
			light, heavy := s.Origin().Address, s.Origin().Address
			domain := "domain=" + name + ".test"
			s.run(testbed.Job{ID: name, Services: append(
				testbed.At(rig.Tagged(name, domain, "weight=10"), light), testbed.At(rig.Tagged(name, domain, "weight=30"), heavy)...)})
			s.Serves(rig.BackendOf("default", name), light, heavy)
			s.WaitForAnswer(name+".test", "/", http.StatusOK, "")
			if bodies := s.Tally(s.Ingress, name+".test", 200); bodies[heavy] < 140 || bodies[heavy] > 160 {
				s.Errorf("requests reached %v, want 150 of 200 at %s", bodies, heavy)
			}
		},
		"backup": func(s *stack, name string) {
			main, spare := s.Origin().Address, s.Origin().Address
			host := s.publish(name, nil, main)
			s.run(testbed.Job{ID: "spare", Services: testbed.At(rig.Tagged(name, "domain="+host, "backup"), spare)})
			s.Serves(rig.BackendOf("default", name), main, spare)
			if bodies := s.Tally(s.Ingress, host, 10); bodies[main] != 10 {
				s.Errorf("requests reached %v", bodies)
			}
			s.stopJob(testbed.Job{ID: name})
			s.WaitForAnswer(host, "/", http.StatusOK, spare)
		},
		"check-off": func(s *stack, name string) {
			o := s.Origin()
			o.Only.Store(new(func(*http.Request) bool { return false }))
			service := rig.Tagged(name, "domain="+name+".test", "check=off")
			service.Checks = testbed.HTTPCheck("/health", time.Second)
			s.register("default", service, o.Address)
			s.WaitForAnswer(name+".test", "/", http.StatusOK, o.Address)
		},
		"check-override": func(s *stack, name string) {
			o := s.Origin()
			o.Only.Store(new(func(r *http.Request) bool { return r.URL.Path == "/health/tag" && r.Host == "tag.test" }))
			service := rig.Tagged(name, "check.path=/health/tag", "check.host=tag.test", "check.interval=100ms")
			service.Checks = testbed.HTTPCheck("/health/job", time.Hour)
			s.register("default", service, o.Address)
			s.Serves(rig.BackendOf("default", name), o.Address)
			s.WaitForChecks(o, 10)
			s.Serves(rig.BackendOf("default", name), o.Address)
		},
		"ssl-verify": func(s *stack, name string) {
			trusted, stranger := tlsOrigin(s, ca), tlsOrigin(s, testbed.NewCA(s))
			s.register("default", rig.Tagged(name, "domain="+name+".test", "ssl=verify", probed), trusted.Address, stranger.Address)
			s.WaitForAnswer(name+".test", "/", http.StatusOK, trusted.Address)
			s.WaitForHealth(stranger.Address, models.HealthStarting)
			if bodies := s.Tally(s.Ingress, name+".test", 10); bodies[trusted.Address] != 10 {
				s.Errorf("requests reached %v", bodies)
			}
		},
		"ssl-noverify": func(s *stack, name string) {
			s.publish(name, []string{"ssl=noverify", probed, seldom}, tlsOrigin(s, testbed.NewCA(s)).Address)
		},
		"h2": func(s *stack, name string) {
			plain := s.UnstartedOrigin("127.0.0.1")
			plain.Config.Protocols = new(http.Protocols)
			plain.Config.Protocols.SetUnencryptedHTTP2(true)
			plain.Start()
			for _, host := range []string{
				s.publish(name, []string{"proto=h2", probed, seldom}, plain.Address),
				s.publish(name+"-tls", []string{"proto=h2", "ssl=verify", probed, seldom}, tlsOrigin(s, ca, "h2").Address),
			} {
				if got := rig.Ask(s.Ingress, host, "/").Header.Get("Seen-Proto"); got != "HTTP/2.0" {
					s.Errorf("%s spoke %s", host, got)
				}
			}
		},
		"send-proxy": func(s *stack, name string) {
			for version, signature := range map[string]string{"true": "PROXY ", "v2": "\r\n\r\n\x00\r\nQUIT\n"} {
				o := s.UnstartedOrigin("127.0.0.1")
				o.Listener = proxiedListener{o.Listener, signature}
				o.Start()
				s.publish(name+"-"+version, []string{"send-proxy=" + version, probed, seldom}, o.Address)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newRoutingStack(t)
			s.flags.BackendCAFile = ca.File
			s.start()
			test(s, name)
		})
	}
}

func TestReplicasAgreeAndACookieHoldsAcrossThem(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	addresses := s.Addresses(4)
	s.publish("web", []string{"cookie=true"}, addresses[:2]...)
	s.publish("web", []string{"cookie=true"}, addresses[1:]...)
	// The second replica starts later, so its instances are in other slots.
	replica := anotherStack(t)
	replica.cluster, replica.flags.HTTPBind = s.cluster, replica.Ingress
	replica.HAProxy.Start()
	replica.start()
	replica.Serves(rig.WebBackend, addresses[1:]...)
	replica.WaitForAnswer("web.test", "/", http.StatusOK, "")
	if a, b := testbed.ReadFile(t, s.HAProxy.RoutesMap), testbed.ReadFile(t, replica.HAProxy.RoutesMap); a != b {
		t.Errorf("the routes differ:\n%s\n%s", a, b)
	}

	for range 3 {
		first := rig.Ask(s.Ingress, "web.test", "/")
		cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
		for _, ingress := range []string{s.Ingress, replica.Ingress, replica.Ingress, replica.Ingress} {
			if got := rig.Send(rig.OneShotClient(), "http://"+ingress, "web.test", http.Header{"Cookie": {cookie}}); got.Body != first.Body {
				t.Errorf("with cookie %q: %v, want %s", cookie, got, first.Body)
			}
		}
	}
}

func TestBadTagsKeepTheLastGoodSettingsAndReachNoFile(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	addresses := s.Addresses(2)
	host := s.publish("web", []string{"cookie=sticky"}, addresses[0])
	unreloaded, traffic := s.NoReload(), s.StartLoad(s.Ingress, host)
	s.register("default", rig.Tagged("web", "domain=moved.test", "maxconn=lots", "balanc=first"), addresses...)
	s.WaitForProblem("haproxy.maxconn", "lots", "last good settings")
	s.WaitForProblem("did you mean haproxy.balance?")
	s.Serves(rig.WebBackend, addresses...)
	if got := rig.Ask(s.Ingress, host, "/"); !strings.HasPrefix(got.Header.Get("Set-Cookie"), "sticky=") {
		t.Errorf("the cookie is gone: %v", got.Header)
	}
	traffic.LostNothing()
	unreloaded()

	hostile := testbed.Job{ID: "hostile"}
	for _, payload := range []string{"\n  server MARK", ";disable frontend MARK", " # MARK", `"MARK"`, "'MARK", "${MARK}", "%[env(MARK)]"} {
		for _, tag := range []string{"domain=a.test", "path=/a", "cookie=a", "check.path=/a", "check.host=a", "balance=first", "timeout.server=1s", "ssl=verify"} {
			service := rig.Tagged(fmt.Sprint("h", len(hostile.Services)), tag+payload, "domain=b.test")
			hostile.Services = append(hostile.Services, testbed.At(service, addresses[0])...)
		}
	}
	s.run(hostile)
	s.Serves(rig.BackendOf("default", hostile.Services[len(hostile.Services)-1].Name), addresses[0])
	for what, text := range map[string]string{
		"the backends file": testbed.ReadFile(t, s.HAProxy.BackendsFile), "the map": testbed.ReadFile(t, s.HAProxy.RoutesMap),
		"HAProxy's map": s.HAProxy.Command("show map " + s.HAProxy.RoutesMap), "HAProxy's output": s.HAProxy.Log(),
	} {
		if strings.Contains(strings.ToUpper(text), "MARK") {
			t.Errorf("a tag reached %s:\n%s", what, text)
		}
	}
	s.WaitForAnswer(host, "/", http.StatusOK, "")
}
