package looptest

import (
	"errors"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestAnOldWorkerHandsRequestsToTheNewest(t *testing.T) {
	s := prepareStack(t)
	own, named, secure := s.Listener(), s.Listener(), s.Listener()
	testbed.WriteFile(t, s.HAProxy.RoutesMap, "")
	blocks := s.ManualBlocks("../../../../docs/routing.md", "haproxy")
	s.WriteOperatorConfig("frontend own\n  bind " + own + "\n  option forwardfor\n" + strings.ReplaceAll(blocks[0], "/etc/haproxy/nomad.map", s.HAProxy.RoutesMap) +
		"frontend named\n  bind " + named + "\n  option forwardfor\n" + strings.ReplaceAll(blocks[1], "nomad-backend-nomad-default-shop", rig.WebBackend))
	ca, certDir := testbed.NewCA(t), testbed.Dir(t)
	s.WriteCertificate(ca, filepath.Join(certDir, "web.pem"), "web.test")
	s.flags.HTTPBind, s.flags.HTTPSBind, s.flags.CertDir = s.Ingress, secure, certDir
	s.start()
	s.Eventually("the operator's file can be loaded", func() error { return rig.Same(s.StoredCount("backend "+rig.WebBackend), 1) })
	s.HAProxy.Start()
	first, second := s.Origin(), s.Origin()
	s.register("default", rig.Routed("web", "web.test"), first.Address)
	s.WaitForAnswer("web.test", "/", http.StatusOK, first.Address)
	s.WaitForOneWorker()

	clients := map[string]*http.Client{}
	for _, url := range []string{"http://" + s.Ingress, "http://" + own, "http://" + named, "https://" + secure} {
		clients[url] = rig.KeptConnection(ca.Config("client"))
		defer clients[url].CloseIdleConnections()
		testbed.Must(t, rig.Same(rig.Send(clients[url], url, "web.test", nil).Body, first.Address))
	}
	s.HAProxy.Reload()
	s.HAProxy.Reload()
	s.register("default", rig.Routed("web", "web.test"), second.Address)
	s.Serves(rig.WebBackend, second.Address)
	for url, client := range clients {
		got := rig.Send(client, url, "web.test", nil)
		if got.Body != second.Address || got.Header.Get("Seen-For") != "127.0.0.77" || strings.Contains(got.Header.Get("Seen-Headers"), "Relay") ||
			strings.HasPrefix(url, "https") && got.Header.Get("Seen-Scheme") != "https" {
			t.Errorf("%s: got %v with %v", url, got, got.Header)
		}
	}
}

func TestTheRelayTakesHTTP2AndNothingWithoutItsSecret(t *testing.T) {
	s := prepareStack(t)
	// A worker that is stopping ends its HTTP/2 connections at once, so this frontend relays always.
	always := s.Listener()
	s.WriteOperatorConfig("frontend always\n  bind " + always + "\n  use_backend %[str(nomad-relay)]\n")
	s.HAProxy.Start()
	s.start()
	o := s.UnstartedOrigin("127.0.0.1")
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	o.Config.Protocols = protocols
	o.Start()
	s.register("default", testbed.Service{Name: "web", Tags: []string{"haproxy.domain=web.test", "haproxy.proto=h2"}}, o.Address)
	client := &http.Client{Transport: &http.Transport{Protocols: protocols, DisableKeepAlives: true}}
	s.Eventually("HTTP/2 is relayed", func() error { return rig.Same(rig.Send(client, "http://"+always, "web.test", nil).Body, o.Address) })
	s.Eventually("it has passed as HTTP/2", func() error {
		rig.Send(client, "http://"+always, "web.test", nil)
		stats, err := s.HAProxy.Master("@1 show stat nomad-relay 4 -1")
		return errors.Join(err, rig.Same(strings.Contains(stats, "nomad-relay,h2,0,0,0,1,") || strings.Contains(stats, "nomad-relay,h2,0,0,1,"), true))
	})

	socket := regexp.MustCompile(`bind abns(@\S+)`).FindStringSubmatch(testbed.ReadFile(t, s.HAProxy.BackendsFile))[1]
	// HAProxy pads the name of an abstract socket.
	socket += strings.Repeat("\x00", 108-len(socket))
	for _, header := range []string{"", "X-Nomad-Relay-Key: guess\r\n", "X-Nomad-Relay-Key:\r\n"} {
		request := "PROXY TCP4 127.0.0.9 127.0.0.1 1 80\r\nGET / HTTP/1.1\r\nHost: web.test\r\n" + header + "\r\n"
		testbed.Must(t, rig.Same(rig.RawRequest(t, "unix", socket, request), http.StatusForbidden))
	}
}
