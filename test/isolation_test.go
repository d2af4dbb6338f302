package test

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestJobsAndPortsThatShareANameGetOnlyTheirOwnRoutes(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start("--http-bind", s.ingress)
	public, admin, staging, twin, helper := s.origin(), s.origin(), s.origin(), s.origin(), s.origin()
	run := func(id string, services ...[]testbed.Service) testbed.Job {
		job := testbed.Job{ID: id, Services: slices.Concat(services...)}
		s.nomad.Run(job)
		return job
	}
	app := run("app", testbed.At(routed("web", "app.test", "www.test"), public.address), testbed.At(routed("web"), admin.address))
	s.answersOnly("app.test", public.address)
	s.waitForProblem("default/web", "another group or port")
	app1, www := s.startLoad(s.ingress, "app.test"), s.startLoad(s.ingress, "www.test")

	run("staging", testbed.At(routed("web", "staging.test"), staging.address))
	s.answersOnly("staging.test", staging.address)
	s.answersOnly("app.test", public.address)
	run("twin", testbed.At(routed("web", "www.test"), twin.address))
	s.answersOnly("www.test", public.address, twin.address)
	s.answersOnly("app.test", public.address)
	app1.lostNothing()
	www.lostNothing()

	s.daemon.Stop()
	unreloaded := s.noReload()
	s.start()
	run("helper", testbed.At(routed("web"), helper.address))
	s.answersOnly("app.test", public.address, helper.address)
	s.answersOnly("staging.test", staging.address)
	unreloaded()

	s.nomad.StopJob(app)
	s.answersOnly("www.test", twin.address)
	testbed.Must(t, same(admin.requests.Load(), 0))
}

func TestAnOldWorkerHandsRequestsToTheNewest(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	own, named, secure := testbed.Loopback(testbed.Port(t)), testbed.Loopback(testbed.Port(t)), testbed.Loopback(testbed.Port(t))
	testbed.WriteFile(t, s.haproxy.RoutesMap, "")
	blocks := s.manualBlocks("../docs/routing.md", "haproxy")
	s.writeOperatorConfig("frontend own\n  bind " + own + "\n  option forwardfor\n" + strings.ReplaceAll(blocks[0], "/etc/haproxy/nomad.map", s.haproxy.RoutesMap) +
		"frontend named\n  bind " + named + "\n  option forwardfor\n" + strings.ReplaceAll(blocks[1], "nomad-backend-nomad-default-shop", webBackend))
	ca, certDir := testbed.NewCA(t), testbed.Dir(t)
	certificate, key := ca.Issue("web.test")
	testbed.WriteFile(t, filepath.Join(certDir, "web.pem"), testbed.ReadFile(t, certificate)+testbed.ReadFile(t, key))
	s.start("--http-bind", s.ingress, "--https-bind", secure, "--cert-dir", certDir)
	s.eventually("the operator's file can be loaded", func() error { return same(s.storedCount("backend "+webBackend), 1) })
	s.haproxy.Start()
	first, second := s.origin(), s.origin()
	s.register("default", routed("web", "web.test"), first.address)
	s.waitForAnswer("web.test", "/", http.StatusOK, first.address)
	s.waitForOneWorker()

	clients := map[string]*http.Client{}
	for _, url := range []string{"http://" + s.ingress, "http://" + own, "http://" + named, "https://" + secure} {
		clients[url] = keptConnection(ca.Config("client"))
		defer clients[url].CloseIdleConnections()
		testbed.Must(t, same(send(clients[url], url, "web.test", nil).body, first.address))
	}
	s.haproxy.Reload()
	s.haproxy.Reload()
	s.register("default", routed("web", "web.test"), second.address)
	s.serves(webBackend, second.address)
	for url, client := range clients {
		got := send(client, url, "web.test", nil)
		if got.body != second.address || got.header.Get("Seen-For") != "127.0.0.77" || strings.Contains(got.header.Get("Seen-Headers"), "Relay") ||
			strings.HasPrefix(url, "https") && got.header.Get("Seen-Scheme") != "https" {
			t.Errorf("%s: got %v with %v", url, got, got.header)
		}
	}
}

func TestTheRelayTakesHTTP2AndNothingWithoutItsSecret(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	// A worker that is stopping ends its HTTP/2 connections at once, so this frontend relays always.
	always := testbed.Loopback(testbed.Port(t))
	s.writeOperatorConfig("frontend always\n  bind " + always + "\n  use_backend %[str(nomad-relay)]\n")
	s.haproxy.Start()
	s.start()
	o := s.unstartedOrigin("127.0.0.1")
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	o.Config.Protocols = protocols
	o.Start()
	s.register("default", testbed.Service{Name: "web", Tags: []string{"haproxy.domain=web.test", "haproxy.proto=h2"}}, o.address)
	client := &http.Client{Transport: &http.Transport{Protocols: protocols, DisableKeepAlives: true}}
	s.eventually("HTTP/2 is relayed", func() error { return same(send(client, "http://"+always, "web.test", nil).body, o.address) })
	s.eventually("it has passed as HTTP/2", func() error {
		send(client, "http://"+always, "web.test", nil)
		stats, err := s.haproxy.Master("@1 show stat nomad-relay 4 -1")
		return errors.Join(err, same(strings.Contains(stats, "nomad-relay,h2,0,0,0,1,") || strings.Contains(stats, "nomad-relay,h2,0,0,1,"), true))
	})

	socket := regexp.MustCompile(`bind abns(@\S+)`).FindStringSubmatch(testbed.ReadFile(t, s.haproxy.BackendsFile))[1]
	// HAProxy pads the name of an abstract socket.
	socket += strings.Repeat("\x00", 108-len(socket))
	for _, header := range []string{"", "X-Nomad-Relay-Key: guess\r\n", "X-Nomad-Relay-Key:\r\n"} {
		request := "PROXY TCP4 127.0.0.9 127.0.0.1 1 80\r\nGET / HTTP/1.1\r\nHost: web.test\r\n" + header + "\r\n"
		testbed.Must(t, same(rawRequest(t, "unix", socket, request), http.StatusForbidden))
	}
}

func TestNoSpellingLeavesItsRoute(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	own := testbed.Loopback(testbed.Port(t))
	testbed.WriteFile(t, s.haproxy.RoutesMap, "")
	s.writeOperatorConfig("frontend own\n  bind " + own + "\n" + testbed.ReleasedRoutingLines(s.haproxy.RoutesMap))
	s.haproxy.Start()
	s.start("--http-bind", s.ingress)
	o := s.origin()
	s.register("default", testbed.Service{Name: "web", Tags: []string{"haproxy.domain=web.test", "haproxy.path=/public"}}, o.address)
	s.waitForAnswer("web.test", "/public", http.StatusOK, o.address)
	s.waitForOneWorker()
	for _, address := range []string{s.ingress, own} {
		get := func(path, host string) int {
			return rawRequest(t, "tcp", address, "GET "+path+" HTTP/1.1\r\nHost: "+host+"\r\nConnection: close\r\n\r\n")
		}
		before := o.requests.Load()
		for _, path := range []string{
			"/../private", "/%2e%2e/private", "/..%2fprivate", "/.%2E/private", "/..", "/x/..%5C..%5Cprivate", `/..\private`,
			"/..;/private", "/%252e%252e/private", "/x%2f..%2f..%2fprivate", "/..?x",
		} {
			if status := get("/public"+path, "web.test"); status != http.StatusBadRequest {
				t.Errorf("%s: /public%s gives %d", address, path, status)
			}
		}
		for _, host := range []string{"other.test,web.test", "web.test/x", "web.test:80@other.test", "web.test:x"} {
			if status := get("/public", host); status == http.StatusOK {
				t.Errorf("%s: host %s is served", address, host)
			}
		}
		testbed.Must(t, same(o.requests.Load(), before))
		for _, path := range []string{"/public/a..b", "/public/..a", "/public/a%2fb", "/public/?up=/../", "/public/.../x", "http://WEB.test.:80/public"} {
			if status := get(path, "WEB.test.:80"); status != http.StatusOK {
				t.Errorf("%s: %s gives %d", address, path, status)
			}
		}
	}
}

func TestASupervisedHAProxyWaitsForTheFirstRead(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	stranger, moved := s.origin(), s.origin()
	s.register("default", routed("web", "web.test"), stranger.address)
	s.start("--start-haproxy", "--http-bind", s.ingress)
	s.waitForAnswer("web.test", "/", http.StatusOK, stranger.address)
	s.daemon.Stop()

	s.register("default", routed("web", "web.test"), moved.address)
	s.eventually("Nomad has the move", func() error {
		registered, err := s.nomad.Registered("default", "web")
		return errors.Join(err, same(fmt.Sprint(registered), "["+moved.address+"]"))
	})
	before := stranger.requests.Load()
	s.nomad.Signal(syscall.SIGSTOP)
	s.start()
	for range 20 {
		ask(s.ingress, "web.test", "/")
		s.waitForProbe("/healthz")
	}
	s.nomad.Signal(syscall.SIGCONT)
	s.waitForAnswer("web.test", "/", http.StatusOK, moved.address)
	if !strings.Contains(s.daemon.Log(), "starts on the stored addresses") {
		testbed.Must(t, same(stranger.requests.Load(), before))
	}
	s.daemon.Stop()

	s.nomad.Signal(syscall.SIGSTOP)
	s.start()
	s.waitForAnswer("web.test", "/", http.StatusOK, moved.address)
	s.daemon.WaitForLog("starts on the stored addresses")
}
